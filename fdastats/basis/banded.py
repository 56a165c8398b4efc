"""Penalised least squares for large B-spline bases, in time linear in their size."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from fdastats._types import Floats, Ints
from fdastats.basis import _banded
from fdastats.basis.base import dense, gauss_rule
from fdastats.basis.series import Series
from fdastats.basis.splines import BSpline

_CELLS = 2_000_000  # numbers held for one call of the kernel
_MARGIN = 10  # knots per unit of order: over so many, the pull of a curve's end falls to rounding error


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
        self.first, self.rows = _band_rows(basis, times, basis.design(times, derivative))
        self.rows *= np.sqrt(weights)[:, None]
        self.root = _banded.reduce_rows(self.first, self.rows, len(basis), basis.order)[0]
        length = cuts[-1] - cuts[0]
        self.extremes = (
            (np.pi / length) ** (2 * derivative),
            (np.pi / np.quantile(np.diff(cuts), 0.25)) ** (2 * derivative),
        )

    def within(self, start: int, stop: int) -> Floats:
        """The root of the penalty on the part of the domain that needs only these functions."""
        if stop - start == len(self.root):
            return self.root
        rows = slice(*np.searchsorted(self.first, [start, stop - self.basis.order + 1]))
        first = self.first[rows] - start
        return _banded.reduce_rows(first, self.rows[rows], stop - start, self.basis.order)[0]


class Banded:
    """A `Solver` for a batch of curves. Its loops over knots and visits release the GIL."""

    def __init__(self, series: Series, curves: Ints, penalty: BandedPenalty, offset: float) -> None:
        times, roots, values = series.arranged(curves)
        first, rows = _band_rows(penalty.basis, times.ravel(), penalty.basis.design(times.ravel()))
        arrays = (
            first.reshape(times.shape),
            rows.reshape(*times.shape, -1) * roots[:, :, None],
            np.ascontiguousarray((values - offset) * roots[:, :, None]),
        )
        self.designs = [
            _Design(penalty, *(array[k, :m] for array in arrays))
            for k, m in enumerate(series.sample.visits[curves[: len(times)]])
        ]

    def _by_lambda(self, lams: Floats) -> list[tuple["_Design", Floats, slice]]:
        """In the order of the curves: a design, a column of `lams`, and the design's curves that it is for."""
        if lams.shape[-1] == 1:
            return [(design, lams.reshape(-1), slice(None)) for design in self.designs]
        curves = [(d, slice(k, k + 1)) for d in self.designs for k in range(d.values.shape[1])]
        return [(design, lams[..., k].reshape(-1), own) for k, (design, own) in enumerate(curves)]

    def path(self, lams: Floats, with_cv: bool) -> Floats:
        return np.concatenate([d.path(own, curves, with_cv) for d, own, curves in self._by_lambda(lams)], 2)

    def coefficients(self, lams: Floats) -> Floats:
        return np.vstack([d.solved(own, curves)[1].T for d, own, curves in self._by_lambda(lams)])

    def variances(self, lams: Floats, design: Any) -> Floats:
        return np.concatenate(
            [d.variances(own, curves, design) for d, own, curves in self._by_lambda(lams)], 1
        )


class _Design:
    """The curves of one design. Lambda is sought on the functions near its visits, which may be a small part."""

    def __init__(self, penalty: BandedPenalty, first: Ints, rows: Floats, values: Floats) -> None:
        size, band = penalty.root.shape
        start, stop = max(first[0] - _MARGIN * band, 0), min(first[-1] + (_MARGIN + 1) * band, size)
        self.whole_penalty, self.penalty = penalty.root, penalty.within(start, stop)
        self.window, self.first, self.rows, self.values = slice(start, stop), first - start, rows, values
        reduced, self.least_sse = _banded.reduce_rows(
            self.first, np.hstack([rows, values]), stop - start, band
        )
        self.factor, self.projections = np.ascontiguousarray(reduced[:, :band]), reduced[:, band:]

    def path(self, lams: Floats, curves: slice, with_cv: bool) -> Floats:
        # The reduced rows give df and SSE; only leave-one-out errors need the visits themselves.
        is_reduced = not with_cv and len(self.rows) > len(self.factor)
        first, rows, values = (
            (np.arange(len(self.factor)), self.factor, self.projections)
            if is_reduced
            else (self.first, self.rows, self.values)
        )
        values = np.ascontiguousarray(values[:, curves])
        data = np.hstack([self.factor, self.projections[:, curves]])
        step, roots, parts = 1 + _CELLS // (2 * data.size), np.sqrt(lams), []
        for k in range(0, len(lams), step):
            _, solution, inverse = _banded.solve_penalised(data, self.penalty, roots[k : k + step])
            parts.append(_banded.score_rows(first, rows, values, solution, inverse))
        scores = np.concatenate(parts, axis=1)
        scores[1] += is_reduced * self.least_sse[curves]
        return scores

    def _whole(self, part: Floats) -> Floats:
        whole = np.zeros((len(self.whole_penalty), part.shape[1]))
        whole[self.window] = part
        return whole

    def solved(self, lam: Floats, curves: slice) -> tuple[Floats, Floats]:
        """The joint factor and the coefficients, on the whole basis."""
        data = self._whole(np.hstack([self.factor, self.projections[:, curves]]))
        factor, solution, _ = _banded.solve_penalised(data, self.whole_penalty, np.sqrt(lam))
        return factor[0], solution[0]

    def variances(self, lam: Floats, curves: slice, design: Any) -> Floats:
        lower = self.solved(lam, slice(0))[0].T  # LAPACK's layout of the transpose
        seen = _as_matrix(self.factor)
        variances, step = np.empty((2, 1, design.shape[0])), 1 + _CELLS // lower.shape[1]
        for rows in (slice(k, k + step) for k in range(0, design.shape[0], step)):
            wanted = dense(design[rows]).T
            weights = linalg.cho_solve_banded((lower, True), wanted)
            variances[:, 0, rows] = (
                ((seen @ weights[self.window]) ** 2).sum(axis=0),
                (wanted * weights).sum(axis=0),
            )
        return variances.repeat(self.values[:, curves].shape[1], axis=1)
