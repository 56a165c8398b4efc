"""A second look at the covariance, where smoothing products is least reliable.

Kernel smoothers average whoever is in the window. When subjects' levels dwarf the noise, as with
heights or firm sizes, a few missed visits move the surface by more than its small components are
worth. And with a few scheduled visits, no pairs lie near the diagonal. In both cases the leading
eigenfunctions are still useful, so the covariance within their span is estimated again by likelihood.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from fdastats._types import Floats
from fdastats.data.sample import Sample
from fdastats.decomposition.components import Components
from fdastats.decomposition.scores import all_sums, best_sigma2, log_likelihood

_STEPS = 20


def is_dominant(model: Components) -> bool:
    """Whether the variance between subjects is 20 times the noise variance or more."""
    return bool(model.eigenvalues.sum() >= 20 * model.sigma2 * model.grid.weights.sum())


def refined(sample: Sample, model: Components, covariance: Floats, floor: float) -> Floats | None:
    """The covariance re-estimated by EM on the span of the model's eigenfunctions and straight lines.

    Returns None if that gains less than a unit of log-likelihood per parameter.
    """
    grid = model.grid
    functions = np.column_stack([model.eigenfunctions, np.ones_like(grid.points), grid.points - 0.5])
    sizes, vectors = linalg.eigh(functions.T * grid.weights @ functions)
    span = functions @ vectors[:, sizes > 1e-9] / np.sqrt(sizes[sizes > 1e-9])
    loadings = span.T @ model.duals * np.sqrt(model.eigenvalues)
    within, current = loadings @ loadings.T + model.sigma2 * np.eye(len(loadings)), model
    for _ in range(_STEPS):
        values, turn = linalg.eigh(within)
        current = replace(current, eigenvalues=values.clip(floor), eigenfunctions=span @ turn)
        sums = all_sums(sample, current)
        sigma2, likelihood = best_sigma2(sums, current.rank, current.sigma2, floor, tolerance=0.05)
        current = replace(current, sigma2=sigma2)
        moments = (part.conditional(current, with_covariance=True) for part in sums)
        within = (
            turn @ sum(z.T @ z + spread.sum(axis=0) for z, spread in moments) @ turn.T / sample.n_subjects
        )
    if likelihood - log_likelihood(sample, model) < current.rank * (current.rank + 1) / 2:
        return None
    outside = np.eye(len(span)) - span @ (span.T * grid.weights)
    surface = span @ within @ span.T + outside @ covariance @ outside.T
    return (surface + surface.T) / 2
