"""Penalised least squares for any number of curves, and the choice of lambda."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fdastats._options import MAX_DENSE_BASIS, table_fits
from fdastats._runtime import each, progress
from fdastats._types import Floats, Ints
from fdastats.basis.banded import Banded, BandedPenalty
from fdastats.basis.base import Basis
from fdastats.basis.series import Series, Solver
from fdastats.basis.spectral import Coordinates, Spectral
from fdastats.basis.splines import BSpline

BATCH_CELLS = 1_000_000
# Where each curve is decomposed: about 20 ms, so that small samples use threads too.
_OWN_TIMES_CELLS = 250_000
_KEPT_CELLS = 50_000_000  # decompositions are kept between calls while they hold no more numbers
_FINEST = 0.05  # of the step between visits: detail that is finer still is no part of the search
# With 1, 5% of series of 10 visits are still interpolated; with 4, the error at 6 visits is 20% more.
_GUARD = 2


def _can_be_banded(series: Series, basis: Basis, operator: tuple[float, ...] | None) -> bool:
    one_derivative = operator is not None and operator[-1] == 1 and not any(operator[:-1])
    return isinstance(basis, BSpline) and basis.repeats == 1 and one_derivative and series.error_cov is None


class Problem:
    """Curves, a basis and a penalty (None for plain least squares), ready for any lambda.

    A curve with fewer distinct times than the penalty leaves free has many equally good fits. It is
    `short`: it gets the smoothest curve through its visits, and no say in the choice of lambda.
    """

    def __init__(self, series: Series, basis: Basis, operator: tuple[float, ...] | None) -> None:
        self.series, self.basis, self.n = series, basis, series.sample.n_subjects
        table_fits("The coefficients", self.n, len(basis))
        self.can_be_banded = _can_be_banded(series, basis, operator)
        penalty = self._penalty(operator)
        self.n_free, self.penalised = penalty.n_free, penalty.n_free < len(basis)
        self.short = (series.distinct < self.n_free) & self.penalised
        # A large offset would cost digits, so it is set aside where the penalty ignores it.
        self.level = basis.level() if operator is None or operator[0] == 0 else None
        self.offset = (
            0.0 if self.level is None else float(series.sample.value[series.sample.starts[:-1]].mean())
        )

        self.range = self._range(penalty, len(operator) - 1 if operator else 0)
        self.solvers: list[tuple[Ints, Solver, float | None]] = []
        self._add(np.flatnonzero(~self.short), penalty, None)
        for count in np.unique(series.distinct[self.short]):
            lower = self._penalty(basis.operator(int(count)))
            least = self._range(lower, int(count))[0 if count > 1 else 1]
            self._add(np.flatnonzero(self.short & (series.distinct == count)), lower, least)

    @cached_property
    def rounding(self) -> float:
        """A mean squared residual that rounding alone could leave."""
        values = self.series.sample.value
        return float((1e-12 * max(abs(values.min()), abs(values.max()))) ** 2)

    def _penalty(self, operator: tuple[float, ...] | None) -> Coordinates | BandedPenalty:
        basis = self.basis
        large = len(basis) > 300 or (len(basis) > 60 and not self.series.common_times)
        if large and _can_be_banded(self.series, basis, operator):
            assert isinstance(basis, BSpline) and operator is not None
            return BandedPenalty(basis, len(operator) - 1)
        if len(basis) > MAX_DENSE_BASIS:
            raise ValueError(
                f"The basis has {len(basis):,} functions, past the limit of {MAX_DENSE_BASIS:,}. Larger ones "
                "must be B-splines on distinct breaks, with a derivative penalty and no error_cov."
            )
        table_fits("One curve's basis matrix", int(self.series.sample.visits.max()), 3 * len(basis))
        return Coordinates(basis, operator)

    def _range(self, penalty: Coordinates | BandedPenalty, order: int) -> tuple[float, float]:
        """Lambdas that reach from next to no smoothing of any curve to next to nothing but."""
        series, (low, high) = self.series, self.basis.ends
        mass = series.counts if series.weights is None else series.sample.per_subject(series.weights)
        density = mass[mass > 0] / (high - low)
        if series.error_cov is not None:
            times, roots, _ = series.arranged(longest := np.array([np.argmax(series.counts)]))
            probes = np.stack([np.ones(times.size), (-1.0) ** np.arange(times.size)], axis=1)[None]
            series.whiten(longest, times, roots, probes)
            density = np.outer(density, (probes[0] ** 2).sum(axis=0) / (roots**2).sum())
        roughest = penalty.extremes[1]
        if order and series.step:
            roughest = min(
                roughest, max((np.pi / (_FINEST * series.step)) ** (2 * order), penalty.extremes[0])
            )
        return 1e-4 * density.min() / roughest, 1e3 * density.max() / penalty.extremes[0]

    def _add(self, curves: Ints, penalty: Coordinates | BandedPenalty, fixed: float | None) -> None:
        for series, group in self.series.alike(curves):
            if len(group):
                self._add_alike(series, group, penalty, fixed)

    def _add_alike(
        self, series: Series, curves: Ints, penalty: Coordinates | BandedPenalty, fixed: float | None
    ) -> None:
        size = len(self.basis)
        keep = series.common or (series.sample.n_rows + self.n * size) * size < _KEPT_CELLS
        # A banded row costs about as much as a dense one of 20 functions.
        width = 20 if isinstance(penalty, BandedPenalty) and not series.common else size
        batches = series.batches(curves, width, BATCH_CELLS if series.common else _OWN_TIMES_CELLS)

        def solver(batch: Ints) -> Solver:
            if isinstance(penalty, BandedPenalty):
                return Banded(series, batch, penalty, self.offset)
            return Spectral(series, batch, penalty, self.offset, keep)

        solvers = progress("Preparing the curves", each(solver, batches), len(batches))
        self.solvers += [(batch, made, fixed) for made, batch in zip(solvers, batches)]

    def _gathered(self, lams: Floats, work: Callable[[Solver, Floats], Floats], axis: int) -> Floats:
        """Each solver's result for its curves' lambdas, joined along the `axis` of curves."""

        def run(entry: tuple[Ints, Solver, float | None]) -> Floats:
            curves, solver, fixed = entry
            own = lams if lams.shape[-1] == 1 else lams[..., curves]
            return work(solver, own if fixed is None else np.full((*lams.shape[:-1], 1), fixed))

        joined = np.concatenate(list(progress("Smoothing", each(run, self.solvers), len(self.solvers))), axis)
        return joined.take(np.argsort(np.concatenate([entry[0] for entry in self.solvers])), axis)

    def path(self, lams: Floats, with_cv: bool = False) -> "Path":
        """The criteria for each row of `lams`, which has a column per curve or one for all."""
        df, sse, cv = self._gathered(lams, lambda solver, own: solver.path(own, with_cv), axis=2)
        counts = self.series.counts
        spare = np.where(counts - df > 1e-6, counts - df, np.nan)
        return Path(df, sse, counts * sse / spare**2, np.where(np.isnan(spare), np.nan, cv / counts))

    def coefficients(self, lams: Floats) -> Floats:
        coefficients = self._gathered(lams, lambda solver, own: solver.coefficients(own), axis=0)
        return coefficients if self.level is None else coefficients + self.offset * self.level

    def variances(self, lams: Floats, design: Any) -> Floats:
        """(Sampling, posterior) variance of the fit, by curves by rows of `design`, for errors of variance 1."""
        return self._gathered(lams, lambda solver, own: solver.variances(own, design), axis=1)

    def noise_df(self, lams: Floats) -> Floats:
        """By curve, tr (I - S)^2, which is SSE's expectation for noise of variance 1.

        With a = tr (I - S), it is a (1 - d log a / d log lambda).
        """
        step = 0.02
        df = self.path(np.exp(step * np.arange(-1, 2)[:, None]) * lams).df
        below, spare, above = np.maximum(self.series.counts - df, 1e-300)
        return np.clip(spare * (1 - np.log(above / below) / (2 * step)), spare**2 / self.series.counts, spare)


@dataclass(frozen=True)
class Path:
    """Lambdas by curves. GCV is n SSE / (n - df)^2, and CV the mean squared leave-one-out error."""

    df: Floats
    sse: Floats
    gcv: Floats
    cv: Floats


@dataclass(frozen=True)
class Choice:
    """The lambdas chosen (one for all, or one per curve) and the averages over curves along the way."""

    lams: Floats
    candidates: Floats
    df: Floats
    criterion: Floats
    at_edge: int


def guard(df: Floats, counts: Floats | float, total: Floats | float) -> Floats:
    """The factor that turns GCV into 'pgcv', for curves of `counts` visits and `total` visits in all.

    It is a prior that vanishes at interpolation, and whose say falls as the visits grow many.
    """
    return np.maximum(1 - df / counts, 1e-300) ** (-_GUARD / np.maximum(total, _GUARD))


def by_criterion(problem: Problem, rule: str, per_curve: bool) -> Choice:
    """Minimise 'pgcv', 'gcv' or 'cv' for each curve, or its average over the curves that have a say."""
    low, high = np.log10(problem.range)
    grid = np.linspace(low, high, int(np.ceil(2.5 * (high - low) - 1e-6)) + 1)
    voters = ~problem.short & (problem.series.counts > problem.n_free)
    counts, n_voters = problem.series.counts, max(voters.sum(), 1)
    total = 1.0 * counts if per_curve else max(float(counts @ voters), 1)

    def scored(exponents: Floats) -> Floats:
        """The df and the criterion with and without its guard: averages, or with `per_curve` each curve's."""
        parts = []
        for rows in np.array_split(
            exponents, min(len(exponents), 1 + len(exponents) * problem.n // 5_000_000)
        ):
            path = problem.path(10**rows, with_cv=rule == "cv")
            criterion = np.where(voters, np.nan_to_num(path.cv if rule == "cv" else path.gcv, nan=np.inf), 0)
            both = np.array([path.df * voters, criterion])
            parts.append(both if per_curve else both.sum(axis=2, keepdims=True) / n_voters)
        df, plain = np.concatenate(parts, axis=1)
        factor = guard(df, total if per_curve else total / n_voters, total) if rule == "pgcv" else 1
        return np.array([df, plain * factor, plain])

    df, criterion, plain = scored(grid[:, None])
    # Of lambdas that do equally well, as all do for a noiseless straight line, the largest is taken.
    least = criterion.min(axis=0) * (1 + 1e-9) + problem.rounding
    best = len(grid) - 1 - np.argmax(criterion[::-1] <= least, axis=0)
    exponent, inner, step = grid[best], (best > 0) & (best < len(grid) - 1), grid[1] - grid[0]
    around = np.take_along_axis(criterion, (best + np.array([[-1], [0], [1]])).clip(0, len(grid) - 1), axis=0)
    for refinement in range(3):  # parabolas through ever closer points
        below, middle, above = np.where(inner & np.isfinite(around).all(axis=0), around, 0)
        bend = below - 2 * middle + above
        exponent = exponent + step * np.divide(
            below - above, 2 * bend, out=np.zeros_like(bend), where=bend > 0
        ).clip(-1, 1)
        if refinement < 2:
            step /= 4
            around = scored(exponent + step * np.array([[-1], [0], [1]]))[1]
    count = n_voters if per_curve else 1
    averages = df.sum(axis=1) / count, plain.sum(axis=1) / count
    at_edge = np.count_nonzero(~inner & (voters if per_curve else voters.any()))
    return Choice(
        10**exponent,
        10**grid,
        averages[0],
        np.where(np.isinf(averages[1]), np.nan, averages[1]),
        int(at_edge),
    )


def by_df(problem: Problem, target: float, per_curve: bool) -> Floats:
    """The lambdas at which each curve's df, or the average df, is `target`."""

    def df(exponents: Floats) -> Floats:
        each_curve = problem.path(10 ** exponents[None]).df[0]
        return each_curve if per_curve else each_curve.mean(keepdims=True)

    low, high = (
        np.full(problem.n if per_curve else 1, end) for end in np.log10(problem.range) + np.array([-4, 5])
    )
    most, least = df(low), df(high)
    if (target > most + 1e-4).any() or (target < least - 1e-4).any():
        raise ValueError(
            f"df={target:g} cannot be reached: with this basis, penalty and these visits it must lie between "
            f"{least.max():.4g} and {most.min():.4g}."
        )
    for _ in range(36):  # df falls as lambda rises
        middle = (low + high) / 2
        too_rough = df(middle) > target
        low, high = np.where(too_rough, middle, low), np.where(too_rough, high, middle)
    return 10 ** ((low + high) / 2)
