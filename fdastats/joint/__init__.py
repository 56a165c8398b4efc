"""Several responses at once, starting from each one's likelihood fit.

`spaces` gives each response a few functions in which its curves may share scores with the others'. `scoring`
has the likelihood of the loadings on those, `noise` the correlation at a visit, and `search` chooses which
responses each loading touches. `fixed` estimates every mean and effect together. `fit` and `errors` make the records.
"""
