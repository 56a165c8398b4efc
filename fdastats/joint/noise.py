"""The noise's variances, and its correlation between the responses that are read at one visit."""

from dataclasses import replace
from functools import partial

import numpy as np

from fdastats._runtime import added, each
from fdastats._types import Floats
from fdastats.components.joint import LEAST_EIGENVALUE
from fdastats.joint.scoring import State
from fdastats.likelihood.linear import Cholesky

_CHANCE = 2.6  # standard errors: a correlation within so many is zero, and one far beyond is left as it is
_STRIDE = 0.35  # of a correlation in one step: a great one would drive out loadings yet to be shared
_REACH = 3  # the factor by which one step may change a variance


def with_noise(state: State, has_noise: np.ndarray) -> tuple[State, float]:
    """The state after a scoring step in the noise of the responses that have any, and that step's greatest
    change in standard errors."""
    old, count = state.rows.noise, len(has_noise)
    by_matrix, products, left = added(each(partial(_sums, state, state.shift), state.rows.runs))
    a, b = np.nonzero(np.triu(np.outer(has_noise, has_noise)))
    # The curves take up some of each response's readings, which then tell nothing of its noise.
    spare, twice = (left[0] / left[1]).clip(1e-3) ** 0.25, np.where(a == b, 0.5, 1)
    products = products.reshape((count,) * 4)
    information = products[a[:, None], a, b[:, None], b] + products[a[:, None], b, b[:, None], a]
    information *= np.outer(*[twice * spare[a] * spare[b]] * 2)
    sd = np.sqrt(old.diagonal())
    errors = Cholesky.of(information + np.diag(1 / (sd[a] * sd[b]) ** 2)).whitener
    target, se = old[a, b] + errors.T @ (errors @ (twice * by_matrix[a, b])), np.linalg.norm(errors, axis=0)
    target *= np.where(a == b, 1, (1 - (_CHANCE * se / (np.abs(target) + 1e-20)) ** 4).clip(0))
    new = old.copy()
    new[a, b] = new[b, a] = target
    sd = np.sqrt(new.diagonal().clip(old.diagonal() / _REACH, old.diagonal() * _REACH))
    correlation = (new / sd / sd[:, None]).clip(-1, 1) * (1 - np.eye(count))
    before = old / np.sqrt(np.outer(old.diagonal(), old.diagonal())) - np.eye(count)
    correlation = before + (correlation - before) / max(np.abs(correlation - before).max() / _STRIDE, 1)
    correlation /= max(-np.linalg.eigvalsh(correlation)[0] / (1 - LEAST_EIGENVALUE), 1)
    new = (correlation + np.eye(count)) * sd * sd[:, None]
    change = float(np.abs((new - old)[a, b] / se).max(initial=0))
    return State(replace(state.rows, noise=new), state.parameters), change


def _sums(state: State, shift: Floats, run: slice) -> tuple[Floats, Floats, Floats]:
    """A run's share of twice the gradient; of the products of the entries of visits' noise precisions; and of
    each response's diagonals of V^-1 and of that precision."""
    stacked, functions = state.rows.stacked(run)
    noise = state.rows.noise
    sums, _, posterior = state.solved(run)
    posterior = posterior.given(state.factor.T @ (sums.cross - (sums.gram @ shift)[:, :, None]), slice(None))
    rows, whitener, loadings = stacked.rows, stacked.whitener(noise), functions @ state.factor
    residuals = rows.value - functions @ shift - np.einsum("ij,ij->i", loadings, rows.per_row(posterior.mean))
    columns = np.column_stack([residuals, posterior.errors_at(loadings, rows.starts)])
    columns = (
        whitener.T @ (whitener @ columns) * np.sqrt(rows.row_weights / (stacked.weights + 1e-300))[:, None]
    )
    (patterns, pattern), trust = stacked.patterns, rows.extra["trust"] * rows.row_weights
    roots = stacked.roots(noise)
    counts = np.bincount(pattern[stacked.visit], trust) / stacked.patterns[0].sum(axis=1)
    precisions = roots.swapaxes(1, 2) @ roots
    total, flat = np.tensordot(counts, precisions, 1), precisions.reshape(len(roots), -1)

    together = (patterns.sum(axis=1) > 1)[pattern]
    at = np.flatnonzero(together[stacked.visit])
    table = np.zeros((len(noise), together.sum(), columns.shape[1]))
    table[stacked.response[at], np.cumsum(together)[stacked.visit[at]] - 1] = columns[at]
    outer = (table := table.reshape(len(noise), -1)) @ table.T
    of_curves = np.bincount(
        stacked.response, np.einsum("ij,ij->i", columns[:, 1:], columns[:, 1:]), len(noise)
    )
    np.fill_diagonal(outer, of_curves + np.bincount(stacked.response, columns[:, 0] ** 2, len(noise)))
    return (
        outer - total,
        flat.T * counts @ flat,
        np.array([total.diagonal() - of_curves, total.diagonal() + 1e-300]),
    )
