"""The estimator of Yan, Pu, Zhou and Xun: local-linear smoothers under a general weighting scheme."""
