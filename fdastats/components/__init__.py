"""What any estimator returns, and what follows from it: a subject's posterior, eigenpairs, prediction."""
