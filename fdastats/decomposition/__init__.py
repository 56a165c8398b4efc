"""FPCA on plain arrays: both estimators, eigenpairs, noise variance, scores and uncertainty."""
