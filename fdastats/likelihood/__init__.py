"""The likelihood estimator: a latent Gaussian model on cubic splines, with smoothness learned from the data.

`design` holds the rows and `covariance` the parameters. `restricted` gives their likelihood, `priors` and
`smoothness` each function's prior, and `scoring` the optimum. `search` chooses the model: it compares `moves`
by their `evidence`, with `knots` for the bases and `noise` and `sites` for the rows' weights. `large` carries a
subsample's fit to every row. `fit` and `errors` turn the outcome into the records that both estimators share.
"""
