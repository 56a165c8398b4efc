"""The records of a penalised fit (what was asked, what was found) and the step from one to the other."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fdastats._options import is_number
from fdastats._types import Floats
from fdastats.basis.base import Basis
from fdastats.basis.growth import wanted_size
from fdastats.basis.least_squares import Choice, Problem, by_criterion, by_df
from fdastats.basis.screen import Outliers, Screen, spikiness
from fdastats.basis.series import Series, Singular
from fdastats.data.columns import TimeAxis
from fdastats.data.references import Reference
from fdastats.data.sample import Sample

CRITERIA = "pgcv", "gcv", "cv"  # the first is the default
_MAX_TABULATED = 1_000_000  # entries of a function's matrices that a result keeps: 8 MB


def ar1(rho: float) -> Callable[[Floats], Floats]:
    """The `error_cov` of AR(1) errors: visits that are k apart in a curve have correlation rho^k."""
    if not (is_number(rho) and -1 < rho < 1):
        raise ValueError(f"rho must lie strictly between -1 and 1, not {rho!r}.")
    return ErrorCovariance(rho=float(rho))


@dataclass(frozen=True)
class ErrorCovariance:
    """A function from a curve's times to its errors' covariance, in a form that can be saved.

    `tabulated` holds the values of the user's `function` by the fitted curves' times, so that their
    standard errors do not need it.
    """

    rho: float | None = None
    matrix: Floats | None = None
    function: Reference | None = None
    tabulated: dict[tuple[float, ...], Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Any, sample: Sample, axis: TimeAxis) -> "ErrorCovariance | None":
        if given is None or isinstance(given, cls):
            return given
        if not callable(given):
            return cls(matrix=np.array(given, dtype=float))
        distinct = sample.part(slice(0, 1)) if Series(sample).common else sample
        small = (distinct.visits**2).sum() <= _MAX_TABULATED
        curves = np.split(axis.from_unit(distinct.time), distinct.starts[1:-1]) if small else []
        tabulated = {tuple(times.tolist()): np.array(given(times), dtype=float) for times in curves}
        return cls(function=Reference.to_function(given, "error_cov"), tabulated=tabulated)

    def __call__(self, times: Floats) -> Any:
        if self.rho is not None:
            steps = np.arange(len(times))
            return (self.rho**steps)[np.abs(steps[:, None] - steps)]
        if (known := self.tabulated.get(tuple(times.tolist()))) is not None:
            return known
        return self.function.get()(times) if self.function else self.matrix


@dataclass(frozen=True)
class Setup:
    """The basis, the penalty's operator (None for none), and the errors' weights and covariance.

    `grows` says that the basis's size was left to the fit. `screen` and `outliers` are None unless gross
    errors were sought.
    """

    basis: Basis
    basis_given: bool
    operator: tuple[float, ...] | None
    weights: Floats | None
    error_cov: ErrorCovariance | None
    grows: bool = False
    screen: Screen | None = None
    outliers: Outliers | None = None

    def screened(self, sample: Sample, screen: Screen | None = None) -> "Setup":
        """With the gross errors of `sample`, by a screen that is given or else learned from it."""
        series = Series(sample, self.weights)
        spikes = spikiness(series)
        screen = screen or Screen.of(series, spikes)
        return replace(self, screen=screen, outliers=screen.outliers(series, spikes))

    def weighted(self, sample: Sample) -> Series:
        """The curves on the unit interval, with the weights that they have in the fit."""
        series = Series(sample, self.weights, self.error_cov)
        return replace(series, weights=self.outliers.weights(series)) if self.outliers else series

    def problem(self, series: Series, labels: pd.Index) -> Problem:
        try:
            return Problem(series, self.basis, self.operator)
        except Singular as singular:
            (position,) = singular.args
            cure = "add a penalty and lam > 0" if self.operator is None else "penalise a lower derivative"
            if self.outliers and len(self.outliers.rows):
                cure += ". Gross errors do not count, unless robust=False"
            raise ValueError(
                f"Subject {labels[[position]].tolist()[0]!r} has {series.distinct[position]} distinct time(s), "
                f"too few or too bunched to determine the {len(self.basis)} functions of the "
                f"{type(self.basis).__name__} basis. Use a smaller basis, or {cure}."
            ) from None


@dataclass(frozen=True)
class Tuning:
    """How lambda is set: `rule` is 'none', 'given', 'df', 'pgcv', 'gcv' or 'cv', and `values` are lambdas or the df."""

    rule: str
    values: Floats
    per_curve: bool


@dataclass(frozen=True)
class Solution:
    """A fit: the lambdas (one, or one per curve), and the rest by curve.

    `noise_df` is there if standard errors are to allow for the smoothing.
    """

    lams: Floats
    coefficients: Floats
    df: Floats
    sse: Floats
    gcv: Floats
    counts: np.ndarray
    n_short: int
    choice: Choice | None
    noise_df: Floats | None = None


def in_units(series: Series, axis: TimeAxis) -> Series:
    """The curves with their times in the unit of the basis."""
    return replace(series, sample=replace(series.sample, time=axis.from_unit(series.sample.time)))


def solve(
    setup: Setup, tuning: Tuning, axis: TimeAxis, sample: Sample, labels: pd.Index
) -> tuple[Setup, Solution]:
    """Fit every curve, on a basis that grows, if it may, until it no longer limits the fit."""
    series = in_units(setup.weighted(sample), axis)

    def larger(df: Floats, coefficients: Floats | None = None) -> Basis | None:
        size = wanted_size(problem, df, coefficients) if setup.grows and problem.penalised else 0
        basis = setup.basis.grown(axis, sample, size) if size > len(setup.basis) else setup.basis
        return basis if len(basis) > len(setup.basis) else None

    while True:
        problem = setup.problem(series, labels)
        if not (basis := larger(tuning.values) if tuning.rule == "df" else None):
            found = _solution(problem, tuning)
            # A lambda that is given may leave patterns on any basis.
            if not (basis := larger(found.df, found.coefficients if found.choice else None)):
                return setup, found
        setup = replace(setup, basis=basis)


def _solution(problem: Problem, tuning: Tuning) -> Solution:
    choice, lams = None, tuning.values
    if tuning.rule == "df":
        lams = by_df(problem, float(tuning.values[0]), tuning.per_curve)
    elif tuning.rule in CRITERIA:
        choice = by_criterion(problem, tuning.rule, tuning.per_curve) if problem.penalised else None
        lams = choice.lams if choice else np.zeros(problem.n if tuning.per_curve else 1)
    path, n_short = problem.path(lams[None]), int(problem.short.sum())
    by_curve = problem.coefficients(lams), path.df[0], path.sse[0], path.gcv[0], problem.series.counts
    return Solution(
        lams, *by_curve, n_short, choice, problem.noise_df(lams) if tuning.rule == "pgcv" else None
    )
