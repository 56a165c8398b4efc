"""From errors in a covariance to errors in its eigenpairs, and from those to limits."""

import numpy as np
from scipy import optimize, stats

from fdastats._types import Floats

_FREE = 4  # the least squared gap, in variances of the coupling: a turn then has an error of half a radian


def eigenpair_changes(
    values: Floats, functions: Floats, duals: Floats, applied: Floats
) -> tuple[Floats, Floats]:
    """First-order changes of the eigenvalues (changes, K) and eigenfunctions (changes, points, K).

    `applied` holds each change of the covariance operator applied to each eigenfunction. Functions
    may be held by value or by coefficient: ``duals.T @ f`` gives f's inner products with the eigenfunctions.
    """
    coupling = duals.T @ applied
    outside = (applied - functions @ coupling) / values
    # Two eigenvalues closer than their coupling's error cannot be told apart: such a pair turns freely.
    gaps = values - values[:, None]
    variances = (coupling**2).sum(axis=0)
    # Sampling pushes eigenvalues apart, so their squared gap is rid of what it adds.
    squares = gaps**2 - 4 * variances - np.add.outer(variances.diagonal(), variances.diagonal())
    turns = coupling * np.sign(gaps) / (np.sqrt(np.maximum(squares, _FREE * variances)) + 1e-12 * values)
    return np.diagonal(coupling, axis1=1, axis2=2), outside + functions @ turns


def variance_limits(estimate: Floats, corrected: Floats, margin: Floats) -> tuple[Floats, Floats]:
    """Limits on the log scale around the bias-corrected variances, stretched to hold the estimates too."""
    # Beyond a factor of e they grow linearly, or a variance that may be zero would get an absurd upper limit.
    ratio = margin / corrected
    factor = np.exp(ratio.clip(max=1))
    lower, upper = corrected * (2 - ratio).clip(0, 1) / factor, corrected * factor * ratio.clip(min=1)
    return np.minimum(lower, estimate), np.maximum(upper, estimate)


def band(
    estimate: Floats, corrected: Floats, errors: Floats, dof: Floats | float, alpha: float, simultaneous: bool
) -> tuple[Floats, Floats]:
    """Limits around the bias-corrected curve, stretched where need be to hold the estimate too.

    `errors` is times by deviations, and `dof` may differ between the times.
    """
    se = np.sqrt((errors**2).sum(axis=1))
    if simultaneous and (varies := se > 1e-9 * se.max()).any():
        length = np.linalg.norm(np.diff(errors[varies].T / se[varies], axis=1), axis=0).sum()
        typical = stats.hmean(np.broadcast_to(dof, se.shape)[varies])
        alpha = 2 * stats.t.sf(_tube_quantile(length, typical, alpha), typical)
    critical = stats.t.isf(alpha / 2, dof)
    return np.minimum(corrected - critical * se, estimate), np.maximum(corrected + critical * se, estimate)


def _tube_quantile(length: float, dof: float, alpha: float) -> float:
    """The quantile of the largest |t| along a curve, by Hotelling's tube formula."""

    def excess(q: float) -> float:
        return 2 * stats.t.sf(q, dof) + length / np.pi * (1 + q**2 / dof) ** (-dof / 2) - alpha

    high = 4.0
    while excess(high) > 0:
        high *= 2
    return float(optimize.brentq(excess, 0, high))
