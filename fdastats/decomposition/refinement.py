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


def refined(sample: Sample, model: Components, covariance: Floats, df: float, floor: float) -> Floats | None:
    """The covariance re-estimated on straight lines and none, one or all of the model's eigenfunctions.

    The choice is by AIC, with `df` parameters for each eigenfunction used. None if the model is best as it is.
    """
    best, least = None, df * model.rank - log_likelihood(sample, model)
    for rank in sorted({0, min(1, model.rank), model.rank}):
        span, within, likelihood = _on_span(sample, model, rank, floor)
        if (criterion := max(df - 2, 1) * rank + len(within) * (len(within) + 1) / 2 - likelihood) < least:
            best, least = (span, within), criterion
    if best is None:
        return None
    span, within = best
    # What lies outside the span is kept, for a user who asks for more components, but must not outrank it.
    outside = np.eye(len(span)) - span @ (span.T * model.grid.weights)
    rest, root = outside @ covariance @ outside.T, np.sqrt(model.grid.weights)
    size = np.linalg.norm(root[:, None] * rest * root, 2)
    surface = span @ within @ span.T + rest * min(1, linalg.eigvalsh(within)[0] / (2 * size or 1))
    return (surface + surface.T) / 2


def _on_span(sample: Sample, model: Components, rank: int, floor: float) -> tuple[Floats, Floats, float]:
    """An orthonormal span, the scores' covariance on it by EM, and the log-likelihood reached."""
    grid = model.grid
    functions = np.column_stack(
        [model.eigenfunctions[:, :rank], np.ones_like(grid.points), grid.points - 0.5]
    )
    sizes, vectors = linalg.eigh(functions.T * grid.weights @ functions)
    span = functions @ vectors[:, sizes > 1e-9] / np.sqrt(sizes[sizes > 1e-9])
    loadings = span.T @ model.duals * np.sqrt(model.eigenvalues)
    within, previous = loadings @ loadings.T + model.sigma2 * np.eye(len(loadings)), -np.inf
    for _ in range(_STEPS):
        values, turn = np.linalg.eigh(within)
        model = replace(model, eigenvalues=values.clip(floor), eigenfunctions=span @ turn)
        sums = all_sums(sample, model)
        sigma2, likelihood = best_sigma2(sums, model.rank, model.sigma2, floor, tolerance=0.05)
        model = replace(model, sigma2=sigma2)
        moments = (part.conditional(model, with_covariance=True) for part in sums)
        within = (
            turn @ sum(z.T @ z + spread.sum(axis=0) for z, spread in moments) @ turn.T / sample.n_subjects
        )
        if likelihood - previous < max(0.05, 1e-4 * sample.n_subjects):
            break
        previous = likelihood
    return span, within, likelihood
