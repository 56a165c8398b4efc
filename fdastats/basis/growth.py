"""Whether a basis whose size was left open limits a fit, and how large it should then be."""

from dataclasses import replace

import numpy as np

from fdastats._options import MAX_CELLS, MAX_DENSE_BASIS, MAX_SPLINES
from fdastats._types import Floats
from fdastats.basis.base import dense
from fdastats.basis.least_squares import BATCH_CELLS, Problem

_FACTOR = 4  # so that all the fits before the last cost a third of it
_USED = 0.5  # up to this share of their functions, splines give the smoothing spline's fit within about 1%
_SERIAL = 2.5, 4.5  # standard errors of serial correlation, in all curves together or in any one
_ROUNDING_MARGIN = 1e6  # a solver's rounding errors are smooth too, and must not pass for a pattern
_MOST_COEFFICIENTS = MAX_CELLS // 10  # a fit holds several copies of them


def wanted_size(problem: Problem, df: Floats, coefficients: Floats | None) -> int:
    """The size to try next, which is no larger if the basis serves or cannot grow.

    A basis limits a curve that has more times than functions, and either uses most of those or leaves
    a pattern in its residuals. Without `coefficients` the patterns are not looked for.
    """
    series, size = problem.series, len(problem.basis)
    time, starts = series.sample.time, series.sample.starts
    functions = problem.basis.count_between(time[starts[:-1]], time[starts[1:] - 1])
    is_open = series.distinct > functions
    if not is_open.any():
        return size
    limited = (is_open & (df - problem.n_free > _USED * (functions - problem.n_free))).any()
    if not limited and coefficients is not None:
        counts = series.counts[is_open]
        serial = _serial_correlations(problem, coefficients)[:, is_open] * np.sqrt(counts)
        pooled = serial @ np.sqrt(counts / counts.sum())
        limited = pooled.max() > _SERIAL[0] or serial.max() > _SERIAL[1]
    # Two functions a visit are enough wherever the visits fall.
    enough = int(2 * size * (series.distinct / functions).max())
    most_dense = min(MAX_DENSE_BASIS, MAX_CELLS // (3 * int(series.sample.visits.max())))
    most = min(MAX_SPLINES if problem.can_be_banded else most_dense, _MOST_COEFFICIENTS // problem.n)
    return min(_FACTOR * size, enough, most) if limited else size


def _serial_correlations(problem: Problem, coefficients: Floats) -> Floats:
    """By curve: the residuals' correlation at lag 1, and a contrast with lag 2 for cycles of about four visits."""
    series, sample, basis = problem.series, problem.series.sample, problem.basis
    if series.common:
        design = basis.design(sample.time[: sample.visits[0]])
        fitted = (
            coefficients @ (dense(design) if problem.n > len(basis) else design).T
        )  # whichever is quicker
    else:
        fitted = basis.pointwise(coefficients, sample.per_row(np.arange(problem.n)), sample.time)
    left = replace(series, sample=sample.with_values(sample.value - fitted.ravel()))
    sums = np.empty((3, problem.n))
    for curves in left.batches(np.arange(problem.n), 1, BATCH_CELLS):
        times, roots, residuals = left.arranged(curves)
        left.whiten(curves, times, roots, residuals)
        for lag in range(3):
            earlier = residuals[:, : residuals.shape[1] - lag]
            sums[lag, curves] = np.einsum("dmc,dmc->dc", residuals[:, lag:], earlier).ravel()
    squares = sums[0] + series.counts * problem.rounding * _ROUNDING_MARGIN + 1e-300
    return np.array([sums[1], (sums[1] - sums[2]) / np.sqrt(2)]) / squares
