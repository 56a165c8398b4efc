"""The curves to be smoothed, with their weights, cut into batches that a solver takes at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import linalg

from fdastats._options import MAX_CORRELATED
from fdastats._types import Floats, Ints
from fdastats.data.sample import Sample


class Singular(Exception):
    """A curve's visits do not determine its coefficients. The argument is the curve's position."""


@dataclass(frozen=True)
class Series:
    """A sample whose times are plain numbers, with what is known of its errors.

    Attributes
    ----------
    weights : array or None
        One per row.
    error_cov : callable or None
        From one curve's times to its errors' covariance, up to a constant.
    """

    sample: Sample
    weights: Floats | None = None
    error_cov: Callable[[Floats], Any] | None = None

    @cached_property
    def counts(self) -> Ints:
        """The visits of each curve that have weight."""
        if self.weights is None:
            return self.sample.visits
        return np.add.reduceat(self.weights > 0, self.sample.starts[:-1], dtype=np.intp)

    @cached_property
    def common_times(self) -> bool:
        """Whether all the curves have the same times."""
        return not np.ptp(self.sample.visits) and self._repeats(self.sample.time)

    @cached_property
    def common(self) -> bool:
        """Whether all the curves have the same times and weights."""
        return self.common_times and (self.weights is None or self._repeats(self.weights))

    def _repeats(self, by_row: Floats) -> bool:
        by_curve = by_row.reshape(self.sample.n_subjects, -1)
        return bool((by_curve == by_curve[0]).all())

    @cached_property
    def distinct(self) -> Ints:
        """The number of distinct times, among those with weight, of each curve."""
        sample = self.sample
        if self.common and sample.n_subjects > 1:
            return np.broadcast_to(self.take(np.arange(1)).distinct, sample.n_subjects)
        time = sample.time if self.weights is None else sample.time[self.weights > 0]
        is_new, starts = np.r_[True, time[1:] != time[:-1]], np.cumsum(self.counts) - self.counts
        is_new[starts] = True
        return np.add.reduceat(is_new, starts, dtype=np.intp)

    @property
    def spans(self) -> Floats:
        """The time from each curve's first visit to its last."""
        return self.sample.time[self.sample.starts[1:] - 1] - self.sample.time[self.sample.starts[:-1]]

    @cached_property
    def steps(self) -> Floats:
        """The positive steps between successive visits of a curve; of one curve, if their times are common."""
        sample = self.sample.part(slice(0, 1)) if self.common_times else self.sample
        steps = np.delete(np.diff(sample.time), sample.starts[1:-1] - 1)
        return steps[steps > 0]

    @cached_property
    def step(self) -> float:
        """The usual one: the upper quartile, since nearly tied visits may make most of them tiny."""
        return float(np.quantile(self.steps, 0.75)) if len(self.steps) else 0.0

    def alike(self, curves: Ints) -> list[tuple["Series", Ints]]:
        """The curves in at most two groups, so that a few lowered weights do not cost the rest their shared design.

        Each comes with a series that is right for its own curves.
        """
        if self.weights is None or self.common or not self.common_times:
            return [(self, curves)]
        weights = self.weights.reshape(self.sample.n_subjects, -1)
        is_usual = (weights == (usual := weights.max(axis=0))).all(axis=1)[curves]
        shared = replace(self, weights=None if (usual == 1).all() else np.tile(usual, len(weights)))
        return [(shared, curves[is_usual]), (self, curves[~is_usual])]

    def take(self, curves: Ints) -> "Series":
        weights = None if self.weights is None else self.sample.with_values(self.weights).take(curves).value
        return Series(self.sample.take(curves), weights, self.error_cov)

    def batches(self, curves: Ints, size: int, cells: int) -> list[Ints]:
        """Groups of curves of similar length, each holding about `cells` numbers with `size` functions."""
        visits = self.sample.visits[curves]
        if self.common:
            return np.array_split(
                curves, min(len(curves), 1 + int(visits.sum() + size * len(curves)) // cells)
            )
        order = np.argsort(visits, kind="stable")
        cost = np.cumsum((visits[order] + size) * size) // cells + len(curves) * np.log2(
            visits[order] + size
        ).astype(int)
        return np.split(curves[order], np.flatnonzero(np.diff(cost)) + 1)

    def arranged(self, curves: Ints) -> tuple[Floats, Floats, Floats]:
        """(times, root weights, values) by design and visit; the values have a last axis of curves.

        Curves on common times share one design. Others have one each, padded with visits of no weight.
        """
        sample = self.sample
        designs = curves[:1] if self.common else curves
        steps, visits = np.arange(sample.visits[designs].max()), sample.visits[designs, None]
        rows = sample.starts[designs, None] + np.minimum(steps, visits - 1)
        roots = (steps < visits) * (1.0 if self.weights is None else np.sqrt(self.weights[rows]))
        if self.common:
            return sample.time[rows], roots, sample.value.reshape(sample.n_subjects, -1)[curves].T[None]
        return sample.time[rows], roots, sample.value[rows][:, :, None]

    def whiten(self, curves: Ints, times: Floats, roots: Floats, *arrays: Floats) -> None:
        """Scale arrays laid out as in `arranged`, in place, so that their errors are independent and equal."""
        for array in arrays if not (roots == 1).all() else ():
            array *= roots[:, :, None]
        for design in range(len(times)) if self.error_cov else ():
            m = self.sample.visits[curves[design]]
            seen = np.flatnonzero(roots[design, :m])
            factor = self._error_factor(times[design, :m], seen)
            for array in arrays:
                array[design, seen] = linalg.solve_triangular(factor, array[design, seen], lower=True)

    def _error_factor(self, times: Floats, seen: Ints) -> Floats:
        assert self.error_cov is not None
        if len(times) > MAX_CORRELATED:
            raise ValueError(
                f"error_cov is limited to curves of {MAX_CORRELATED:,} visits, not {len(times):,}."
            )
        matrix = np.asarray(self.error_cov(times), dtype=float)
        if matrix.shape != (len(times),) * 2:
            raise ValueError(
                f"error_cov has shape {matrix.shape} for a curve of {len(times)} visits. If the curves have "
                "different times, pass a function from a curve's times to its matrix."
            )
        if np.isfinite(matrix).all() and np.abs(matrix - matrix.T).max() <= 1e-10 * np.abs(matrix).max():
            factor, failed = linalg.lapack.dpotrf(matrix[np.ix_(seen, seen)], lower=True)
            if not failed:
                return factor
        raise ValueError(
            "error_cov must be symmetric and positive definite. Add some variance to its diagonal."
        )


class Solver(Protocol):
    """Penalised least squares for a batch of curves. `lams` has a column per curve, or one for all."""

    def path(self, lams: Floats, with_cv: bool) -> Floats:
        """(df, SSE and, on request, leave-one-out error) by rows of `lams` by curves."""

    def coefficients(self, lams: Floats) -> Floats:
        """Curves by functions, for one row of lambdas."""

    def variances(self, lams: Floats, design: Any) -> Floats:
        """(Sampling, posterior) variance by curves by rows of `design`, if the errors have variance 1."""
