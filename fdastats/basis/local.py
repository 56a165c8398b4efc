"""Local fits to single curves: kernel, local polynomial and localised basis smoothing.

They use the kernels and the kernel sums of the FPCA smoothers. Times are on the unit interval.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import factorial

import numpy as np

from fdastats._runtime import each, progress
from fdastats._types import Floats, Ints
from fdastats.basis.bandwidth import WIDER, WIDEST, Bandwidth, ladder, narrowest_useful, vertex
from fdastats.basis.base import Basis, dense, orthonormaliser
from fdastats.basis.kernels import Kernel
from fdastats.basis.series import Series
from fdastats.data.folds import SubjectOrder

_MOST_INFLATION = 200  # of a fit's variance over that of the window's plain average; beyond it, widen
_CELLS = 1_000_000


@dataclass(frozen=True)
class LocalSmoother:
    """Kernel-weighted least squares around each time, on polynomials of `degree` or on a `basis`.

    Attributes
    ----------
    h : float
        The half-width, as a fraction of the domain.
    """

    kernel: Kernel
    h: float
    degree: int
    basis: Basis | None = None

    def __call__(self, series: Series, targets: Floats, derivative: int = 0) -> tuple[Floats, Floats]:
        """Curves by increasing targets: the estimates, and the leverage that a unit weight there would have."""
        size = (len(self.basis) if self.basis else self.degree + 1) ** 2 + 4 * self.degree
        block = min(
            len(targets), max(1, _CELLS // max(size, int(series.sample.visits.max()) if self.basis else 1))
        )
        runs = series.sample.pieces(subjects=max(1, _CELLS // (size * max(block, 1))))

        def of_run(run: slice) -> Floats:
            part = series.take(np.arange(run.start, run.stop))
            blocks = [
                self._widening(part, targets[k : k + block], derivative)
                for k in range(0, len(targets), block or 1)
            ]
            return np.concatenate([np.empty((2, part.sample.n_subjects, 0)), *blocks], axis=2)

        estimates, leverage = np.concatenate(
            list(progress("Smoothing", each(of_run, runs), len(runs))), axis=1
        )
        return estimates, leverage

    def pointwise(self, series: Series, curves: Ints, times: Floats, derivative: int = 0) -> Floats:
        """The estimate and the leverage for each pair of a curve and a time."""
        results, targets = np.empty((2, len(times))), np.unique(times)
        if len(targets) * series.sample.n_subjects <= 3 * len(times):
            return np.array(self(series, targets, derivative))[:, curves, np.searchsorted(targets, times)]
        order = np.lexsort((times, curves))
        for rows in progress("Smoothing", np.split(order, np.flatnonzero(np.diff(curves[order])) + 1)):
            results[:, rows] = np.array(self(series.take(curves[rows[:1]]), times[rows], derivative))[:, 0]
        return results

    def _fallbacks(self) -> Iterator["LocalSmoother"]:
        """This smoother with ever wider windows, and then with ever lower degree."""
        smoother = self
        while smoother.h < WIDEST:
            yield smoother
            smoother = replace(smoother, h=smoother.h * WIDER)
        yield smoother
        for degree in range((2 if self.basis else self.degree) - 1, -1, -1):
            yield replace(smoother, degree=degree, basis=None)

    def _widening(self, series: Series, targets: Floats, derivative: int) -> Floats:
        results = np.full((2, series.sample.n_subjects, len(targets)), np.nan)
        for smoother in self._fallbacks():
            pending = np.isnan(results[0])
            curves, points = np.flatnonzero(pending.any(axis=1)), np.flatnonzero(pending.any(axis=0))
            if not len(curves):
                break
            cells = np.ix_(np.arange(2), curves, points)
            fits = smoother._solve(series.take(curves), targets[points], derivative)
            results[cells] = np.where(np.isnan(results[cells]), fits, results[cells])
        return results

    def _solve(self, series: Series, targets: Floats, derivative: int) -> Floats:
        """The estimates and leverages, or NaN where the window cannot support them."""
        system = self._basis_system if self.basis else self._polynomial_system
        mass, normal, right, at_target, wanted = system(series, targets, derivative)
        values, vectors = np.linalg.eigh(normal)
        seen = values > 1e-12 * values[..., -1:]
        inverse = np.divide(1, values, out=np.zeros_like(values), where=seen & (values > 1e-200))
        right, at_target, wanted = (
            (x[..., None, :] @ vectors)[..., 0, :] for x in (right, at_target, wanted)
        )
        leverage = (at_target**2 * inverse).sum(axis=-1)
        sound = (mass > 1e-12) & (leverage * mass <= _MOST_INFLATION)
        for direction in (at_target, wanted):
            sound &= (direction**2 * ~seen).sum(axis=-1) <= 1e-12 * (direction**2).sum(axis=-1)
        return np.where(sound, [(wanted * right * inverse).sum(axis=-1), leverage], np.nan)

    def _polynomial_system(self, series: Series, targets: Floats, derivative: int) -> tuple[Floats, ...]:
        sample, degree, powers = series.sample, self.degree, np.arange(self.degree + 1)
        sums_of = partial(self.kernel.subject_sums, grid=targets, h=self.h)
        weighted = sample if series.weights is None else sample.with_values(sample.value * series.weights)
        sums = sums_of(weighted, degree=degree)
        moments = sums[: 2 * degree + 1]
        if series.weights is not None:  # as values, the weights give their own moments
            moments = sums_of(sample.with_values(series.weights), degree=2 * degree)[4 * degree + 1 :]
        # Powers are taken of the distance in half-widths, or in domains if those are shorter.
        unit = (max(self.h, 1) / self.kernel.half_width) ** np.arange(2 * degree + 1)
        moments = np.moveaxis(moments, 0, -1) * unit
        right = np.moveaxis(sums[2 * degree + 1 :], 0, -1) * unit[: degree + 1]
        wanted = (powers == derivative) * factorial(derivative) / min(self.h, 1) ** derivative
        return moments[..., 0], moments[..., powers[:, None] + powers], right, 1.0 * (powers == 0), wanted

    @cached_property
    def _to_basis(self) -> Floats:
        assert self.basis is not None
        return orthonormaliser(self.basis.root())

    def _basis_system(self, series: Series, targets: Floats, derivative: int) -> tuple[Floats, ...]:
        assert self.basis is not None
        basis, sample, (low, high) = self.basis, series.sample, self.basis.ends

        def design(unit: Floats, order: int = 0) -> Floats:
            return (
                dense(basis.design(low + unit * (high - low), order) @ self._to_basis) * (high - low) ** order
            )

        systems = []
        for rows in (sample.rows(slice(i, i + 1)) for i in range(sample.n_subjects)):
            weights, own = self.kernel.terms(sample.time[rows], targets, self.h)[0], design(sample.time[rows])
            weights = weights if series.weights is None else weights * series.weights[rows]
            normal = np.array(
                [(own[near].T * row[near]) @ own[near] for row, near in zip(weights, weights > 0)]
            )
            systems.append((weights.sum(axis=1), normal, weights @ (own * sample.value[rows, None])))
        return *map(np.array, zip(*systems)), design(targets), design(targets, derivative)


def leave_one_out_bandwidth(series: Series, smoother: LocalSmoother) -> Bandwidth:
    """The half-width that best predicts each visit from the rest of its curve.

    It is judged on at most 60 curves, spread evenly over the sample, and 200 visits of each.
    """
    series = series.take(SubjectOrder.of(series.sample).spread(60))
    sample = series.sample
    owner = sample.per_row(np.arange(sample.n_subjects))
    judged = (np.arange(sample.n_rows) - sample.starts[owner]) % (1 + sample.visits[owner] // 201) == 0
    weights = np.ones(np.count_nonzero(judged)) if series.weights is None else series.weights[judged]
    # Curves may each have their own dates, so the candidates go by the steps and the span of a curve.
    spans = series.spans
    span, is_longest = spans.max() or 1.0, sample.visits == sample.visits.max()
    narrowest = narrowest_useful(np.r_[0, series.steps.cumsum()])
    candidates = span * ladder(max(narrowest, 1.05 * spans[is_longest].max() / sample.visits.max()) / span)
    errors, scores = np.zeros(len(weights)), []
    for h in candidates:
        fitted, leverage = replace(smoother, h=h).pointwise(series, owner[judged], sample.time[judged])
        spare = 1 - weights * leverage
        # A visit that fixes its own fit cannot be left out of it, so it keeps its error from a wider window.
        errors = np.divide(sample.value[judged] - fitted, spare, out=errors, where=spare > 1e-4)
        scores.append(weights @ errors**2 / weights.sum())
    excess = np.array(scores) - min(scores)
    return Bandwidth(vertex(candidates, excess), "cv", candidates, excess)
