"""The statsmodels classes that users call, and their results."""
