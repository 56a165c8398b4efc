"""The likelihood estimator: a latent Gaussian model on cubic splines, with smoothness learned from the data.

`design` holds the rows and `covariance` the parameters. `restricted` gives their likelihood, `priors` the
smoothness of each function, and `scoring` the optimum. `search` chooses the model, with `knots` for its
bases. `fit` and `errors` turn the outcome into the records that both estimators share.
"""
