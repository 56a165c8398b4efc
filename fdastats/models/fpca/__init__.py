"""The FPCA model and its results.

`fit` holds a fit's state in plain arrays, and `results` labels it. The results' other methods are
functions of the results, by topic: `inference`, `prediction` and `plots`.
"""
