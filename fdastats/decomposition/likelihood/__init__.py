"""The likelihood estimator: a penalised reduced-rank Gaussian model on cubic splines.

`splines` holds the basis, `gaussian` the likelihood and its derivatives, `priors` the smoothness of
each function, `scoring` the optimiser, and `search` the choice of rank, serial terms and knots.
`fit` and `errors` turn the outcome into the records that both estimators share.
"""
