"""Functional data analysis for statsmodels."""

__version__ = "0.1.0"
