"""Penalised least squares for large B-spline bases, in time linear in their size."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from fdastats._runtime import added
from fdastats._types import Floats, Ints
from fdastats.basis import _banded
from fdastats.basis.base import dense, gauss_rule
from fdastats.basis.series import Series, leave_one_out
from fdastats.basis.splines import BSpline

_CELLS = 2_000_000  # numbers held for one call of the kernel


def _band_rows(basis: BSpline, times: Floats, matrix: Any) -> tuple[Ints, Floats]:
    """A sparse matrix with a row per time, as each row's first column and its `order` entries."""
    first = (np.searchsorted(basis.knots, times, side="right") - basis.order).clip(
        0, len(basis) - basis.order
    )
    entries, rows = matrix.tocoo(), np.zeros((len(times), basis.order))
    offset = entries.col - first[entries.row]
    inside = (offset >= 0) & (offset < basis.order)  # rounding at a knot can leave a zero outside
    rows[entries.row[inside], offset[inside]] = entries.data[inside]
    return first, rows


def _as_matrix(band: Floats) -> Any:
    """The upper triangular matrix whose row j starts at its diagonal."""
    size = len(band)
    return sparse.diags_array(
        [band[: size - a, a] for a in range(band.shape[1])], offsets=range(band.shape[1])
    ).tocsr()


class BandedPenalty:
    """The penalty on one derivative of a B-spline basis, as a banded triangular root."""

    def __init__(self, basis: BSpline, derivative: int) -> None:
        self.basis, self.n_free = basis, derivative
        cuts = basis.panels()[0]
        # No more Gauss points than needed, or rounding error would penalise the free polynomials.
        times, weights = gauss_rule(cuts, basis.order - derivative)
        first, rows = _band_rows(basis, times, basis.design(times, derivative))
        rows *= np.sqrt(weights)[:, None]
        self.root = _banded.reduce_rows(first, rows, len(basis), basis.order)[0]
        length = cuts[-1] - cuts[0]
        self.extremes = (
            (np.pi / length) ** (2 * derivative),
            (np.pi / np.quantile(np.diff(cuts), 0.25)) ** (2 * derivative),
        )


class Banded:
    """A `Solver` for the curves of one design."""

    def __init__(self, series: Series, curves: Ints, penalty: BandedPenalty, offset: float) -> None:
        basis, self.penalty = penalty.basis, penalty.root
        times, roots, values = (array[0] for array in series.arranged(curves))
        self.first, rows = _band_rows(basis, times, basis.design(times))
        self.rows, self.values = rows * roots[:, None], (values - offset) * roots[:, None]
        reduced, self.least_sse = _banded.reduce_rows(
            self.first, np.hstack([self.rows, self.values]), len(basis), basis.order
        )
        self.factor, self.projections = reduced[:, : basis.order], reduced[:, basis.order :]

    def _solve(self, lams: Floats, columns: slice) -> tuple[Floats, Floats, Floats]:
        return _banded.solve_penalised(
            np.hstack([self.factor, self.projections[:, columns]]), self.penalty, np.sqrt(lams)
        )

    def _by_lambda(self, lams: Floats) -> list[tuple[Floats, slice]]:
        """The columns of `lams`, each with the curves that it is for."""
        if lams.shape[-1] == 1:
            return [(lams[..., 0].reshape(-1), slice(None))]
        return [(lams[..., k].reshape(-1), slice(k, k + 1)) for k in range(lams.shape[-1])]

    def path(self, lams: Floats, with_cv: bool) -> Floats:
        scores, band = np.zeros((3, len(lams), self.values.shape[1])), self.rows.shape[1]
        # The reduced rows give df and SSE; only leave-one-out errors need the visits themselves.
        if with_cv or len(self.rows) < len(self.factor):
            first, rows, values, least = self.first, self.rows, self.values, np.zeros_like(self.least_sse)
        else:
            first, rows, values, least = (
                np.arange(len(self.factor)),
                self.factor,
                self.projections,
                self.least_sse,
            )
        at = np.minimum(first + np.arange(band)[:, None], len(self.factor) - 1)
        for column, curves in self._by_lambda(lams):
            step = max(
                1, _CELLS // (max(len(rows), len(self.factor)) * (2 * band + values[:, curves].shape[1]))
            )
            for start in range(0, len(column), step):
                _, solution, inverse = self._solve(column[start : start + step], curves)
                residuals = values[:, curves] - sum(
                    rows[:, a, None] * solution[:, at[a]] for a in range(band)
                )
                leverage = added(
                    (1 + (b > a)) * rows[:, a] * rows[:, b] * inverse[:, at[a], b - a]
                    for a in range(band)
                    for b in range(a, band)
                )[:, :, None]
                part = scores[:, start : start + step, curves]
                part[0], part[1] = leverage.sum(axis=1), least[curves] + (residuals**2).sum(axis=1)
                part[2] = leave_one_out(residuals, leverage) if with_cv else 0
        return scores

    def coefficients(self, lams: Floats) -> Floats:
        return np.vstack([self._solve(lam, curves)[1][0].T for lam, curves in self._by_lambda(lams)])

    def variances(self, lams: Floats, design: Any) -> Floats:
        variances, seen = np.empty((self.values.shape[1], design.shape[0])), _as_matrix(self.factor)
        step = max(1, _CELLS // len(self.factor))
        for lam, curves in self._by_lambda(lams):
            lower = self._solve(lam, slice(0))[0][0].T  # LAPACK's layout of the factor's transpose
            for start in range(0, design.shape[0], step):
                weights = linalg.cho_solve_banded((lower, True), dense(design[start : start + step]).T)
                variances[curves, start : start + step] = ((seen @ weights) ** 2).sum(axis=0)
        return variances
