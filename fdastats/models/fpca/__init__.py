"""The FPCA model. Its results class is built up in layers, each in a file of its own:

`fitted` labels the estimates, `inference` and `prediction` build on those, `plotting` on both, and
`results` adds the summary and saving.
"""
