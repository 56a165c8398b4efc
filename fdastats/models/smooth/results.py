"""The results of penalised smoothing."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fdastats import basis as bases
from fdastats import storage
from fdastats._options import MAX_CORRELATED, count, table_fits
from fdastats._runtime import threads
from fdastats._types import Floats, Ints
from fdastats.basis.base import Basis
from fdastats.basis.curves import Curves
from fdastats.basis.least_squares import Choice, guard
from fdastats.basis.screen import Outliers, Screen
from fdastats.basis.series import Series
from fdastats.data.columns import positions_of
from fdastats.models.base import CurveModel
from fdastats.models.outliers import warn_of_gross_errors
from fdastats.models.smooth.common import SmoothedCurves
from fdastats.models.smooth.setup import ErrorCovariance, Setup, Solution, Tuning, in_units, solve
from fdastats.report import canvas, plots
from fdastats.report.design import Design
from fdastats.report.limits import symmetric_limits
from fdastats.report.summary import Summary

_RULES = {
    "none": "no penalty",
    "given": "given",
    "df": "target df",
    "pgcv": "penalised GCV",
    "gcv": "GCV",
    "cv": "leave-one-out CV",
}


class SmoothResults(SmoothedCurves):
    """Curves smoothed on a basis; see `Smooth.fit`.

    Attributes
    ----------
    curves : Curves
        The fitted curves. `params` holds their coefficients.
    lam : float or Series
        Lambda in the units of the values and of time; by subject if each curve has its own.
    df, sse, gcv : Series
        By subject: the trace of the smoother matrix, the weighted sum of squared residuals, and
        n SSE / (n - df)^2, which is NaN for a curve that is interpolated.
    sigma2 : Series
        Each curve's error variance, SSE / (n - df). Under 'pgcv' it is SSE / tr (I - S)^2, which does not
        fall to zero as the fit nears interpolation.
    """

    _parts = ("setup", "tuning", "solution", "labels")
    _from_visits = ("_design",)

    def __init__(
        self,
        model: CurveModel,
        setup: Setup,
        tuning: Tuning,
        solution: Solution,
        labels: pd.Index,
        n_jobs: int | None = None,
    ) -> None:
        params = pd.DataFrame(solution.coefficients, labels)
        super().__init__(model, params, labels, n_jobs)
        self._setup, self._tuning, self._solution = setup, tuning, solution
        self.curves = Curves(setup.basis, params, self._axis, self._reader.value_name)
        self._axis = replace(self._axis, periodic=setup.basis.periodic)
        self._reader = replace(self._reader, axis=self._axis)
        self.lam = self._by_subject(solution.lams, "lam") if tuning.per_curve else float(solution.lams[0])
        self.df, self.sse = self._by_subject(solution.df, "df"), self._by_subject(solution.sse, "sse")
        self.gcv = self._by_subject(solution.gcv, "gcv")
        self._spare = np.where(np.isnan(solution.gcv), np.nan, solution.counts - solution.df)
        self._noise_df = self._spare if solution.noise_df is None else solution.noise_df + 0 * self._spare
        self.sigma2 = self._by_subject(solution.sse / self._noise_df, "sigma2")
        self._dof = np.fmax(self._spare**2 / self._noise_df, 1)

    @property
    def basis(self) -> Basis:
        """The basis, with its defaults filled in. For dates, its time is in days from the first."""
        return self._setup.basis

    @cached_property
    def path(self) -> pd.DataFrame | None:
        """The average df and criterion at each lambda of the search; None if lambda was not searched for."""
        choice = self._solution.choice
        if choice is None:
            return None
        rule, counts = self._tuning.rule, self._solution.counts
        columns = {"df": choice.df, rule.removeprefix("p"): choice.criterion}
        if rule == "pgcv":
            total = counts.mean() if self._tuning.per_curve else counts.sum()
            columns[rule] = choice.criterion * guard(choice.df, counts.mean(), total)
        return pd.DataFrame(columns, pd.Index(choice.candidates, name="lam"))

    def standard_errors(self, times: Any = None, derivative: int = 0) -> pd.DataFrame:
        """Subjects by times: the pointwise standard errors of the curves, or of a derivative.

        They use each curve's own `sigma2`. Under 'pgcv', the default, they allow for smoothing bias and for
        the error in `sigma2`. With any other `lam` they are the sampling errors of the linear fit, as in R's fda.

        Parameters
        ----------
        times : array_like, optional
            By default, even points across the domain.
        derivative : int
            The order of the derivative.
        """
        errors = self._standard_errors(np.arange(self.n_subjects), times, derivative)
        if self._solution.noise_df is None:
            return errors
        return errors * np.sqrt(1 + 2 / self._dof[:, None])  # Student's t's variance, to first order

    def bands(
        self, subject: Any = None, times: Any = None, derivative: int = 0, alpha: float = 0.05
    ) -> pd.DataFrame:
        """One curve, or a derivative, with pointwise limits: the columns estimate, lower and upper.

        Parameters
        ----------
        subject : optional
            Its label, which a single series does not need.
        times : array_like, optional
            By default, even points across the domain.
        derivative : int
            The order of the derivative.
        alpha : float
            Limits are at level 1 - alpha.
        """
        position = self._position(subject)
        estimate = self.curves[self._labels[[position]]](times, derivative).iloc[0]
        se = self._standard_errors(np.array([position]), estimate.dropna().index.unique(), derivative).iloc[0]
        return symmetric_limits(estimate, se.reindex(estimate.index).to_numpy(), self._dof[position], alpha)

    def smoother_matrix(self, subject: Any = None) -> pd.DataFrame:
        """The matrix that turns one subject's values, in order of time, into its fitted values.

        Parameters
        ----------
        subject : optional
            Its label, which a single series does not need.
        """
        position = self._position(subject)
        series = self._series("smoother_matrix()", np.array([position]))
        m = count("The number of visits", series.sample.n_rows, 1, MAX_CORRELATED)
        copies = series.take(np.zeros(m, np.intp))
        impulses = replace(copies, sample=copies.sample.with_values(np.eye(m).ravel()))
        with threads(self._n_jobs):
            responses = self._setup.problem(impulses, pd.RangeIndex(m)).coefficients(
                self._lams(np.array([position]))
            )
        times = self._axis.to_times(series.sample.time)
        return pd.DataFrame(self.basis.design(series.sample.time) @ responses.T, times, times)

    def transform(self, data: Any) -> Curves:
        """Smooth other subjects' visits, with equal weights, on this basis and with this lambda.

        If each curve chose its own lambda, the new ones do so by the same rule. Gross errors are judged as
        in the fit, and set aside with a warning.

        Parameters
        ----------
        data : DataFrame
            Visits, with the columns that the model was made from.
        """
        sample, labels = self._reader.visits(data)
        if not len(labels):
            raise ValueError("The table has no complete row inside the domain.")
        if self._setup.weights is not None:
            raise ValueError(
                "This fit has weights, which new visits lack. Fit them with Smooth, fit.basis and fit.lam."
            )
        tuning = self._tuning
        if not tuning.per_curve or tuning.rule == "given":
            known = positions_of(self._labels, labels) if tuning.per_curve else np.arange(1)
            tuning = Tuning("given", self._lams(known), tuning.per_curve)
        with threads(self._n_jobs):
            setup = replace(self._setup, grows=False)
            setup = setup.screened(sample, setup.screen) if setup.screen else setup
            coefficients = solve(setup, tuning, self._axis, sample, labels)[1].coefficients
        if setup.outliers:
            warn_of_gross_errors(sample, labels, setup.outliers.rows, stacklevel=2)
        return Curves(self.basis, pd.DataFrame(coefficients, labels), self._axis, self.curves.name)

    def summary(self, title: str | None = None, names: Mapping[str, str] | None = None) -> Summary:
        """The report of the fit. Print it, or use its ``as_html()``, ``as_latex()``, ``as_csv()`` or ``frames``.

        Parameters
        ----------
        title : str, optional
            Your own heading.
        names : mapping, optional
            New names for any terms or variables, by the old.
        """
        setup, tuning, solution = self._setup, self._tuning, self._solution
        errors = [
            name
            for name, given in (("weighted", setup.weights), ("correlated", setup.error_cov))
            if given is not None
        ]
        facts = {
            "Basis": type(self.basis).__name__
            + (f", order {self.basis.order}" if isinstance(self.basis, bases.BSpline) else ""),
            "Basis size": len(self.basis),
            "Penalty": _describe(setup.operator),
            "Lambda": "per curve" if tuning.per_curve else self.lam,
            "Chosen by": _RULES[tuning.rule],
            "Errors": ", ".join(errors) or "independent",
        }
        notes = []
        if solution.choice and solution.choice.at_edge:
            which = f"For {solution.choice.at_edge:,} curve(s), lambda" if tuning.per_curve else "Lambda"
            notes.append(
                f"{which} is at the edge of the search: the fit is as smooth, or as rough, as it can be."
            )
        if solution.n_short:
            notes.append(f"{solution.n_short:,} curve(s) have too few times to smooth, and are interpolated.")
        if self._design.visits[1] < 6:
            notes.append(
                "With so few visits per subject, FPCA gives better curves: it borrows across subjects."
            )
        by_curve = [self.df, self.sse, self.gcv, self.sigma2, *([self.lam] if tuning.per_curve else [])]
        return self._summary("Basis Smoothing", facts, by_curve, notes).renamed(title, names)

    def plot_criterion(self, ax: Any = None) -> Any:
        """The criterion against lambda, with the choice marked.

        Parameters
        ----------
        ax : Axes, optional
        """
        ax, rule = canvas.axes(ax), self._tuning.rule
        if self.path is None:
            plots.nothing_to_show(ax, "Lambda was not searched for")
        else:
            plots.criterion(ax, {rule: self.path[rule]}, {} if self._tuning.per_curve else {rule: self.lam})
            if self.path[rule].min() > 0:
                ax.set_yscale("log")
        return plots.titles(
            ax, "Choice of lambda", f"average {rule.upper()}" if self.path is not None else "", "lambda"
        )

    def remove_data(self) -> None:
        """Drop the visits. The curves, `predict` and `summary` still work; standard errors do not."""
        _ = self._design
        for name in ("fittedvalues", "resid", "outliers", "_fitted"):
            self.__dict__.pop(name, None)
        self.model = self.model._around(self._reader, None)
        if found := self._setup.outliers:  # only their number is kept
            self._setup = replace(self._setup, outliers=Outliers(0 * found.rows, *np.empty((3, 0))))
        if self._setup.weights is not None:
            self._setup = replace(self._setup, weights=np.empty(0))
        if self._setup.error_cov is not None:
            self._setup = replace(self._setup, error_cov=replace(self._setup.error_cov, tabulated={}))

    def _pointwise(self, positions: Ints, unit: Floats, derivative: int = 0) -> Floats:
        return self.curves._pointwise(positions, self._axis.from_unit(unit), derivative)

    def _drawn(self, position: int, times: pd.Index, derivative: int) -> pd.DataFrame:
        if self.model._study is None:
            return super()._drawn(position, times, derivative)
        return self.bands(self._labels[[position]], times, derivative)

    def _position(self, subject: Any) -> int:
        if subject is None and self.n_subjects > 1:
            raise ValueError(f"Name a subject, such as {self._labels[:1].tolist()[0]!r}.")
        return 0 if subject is None else int(positions_of(self._labels, subject)[0])

    def _lams(self, positions: Ints) -> Floats:
        return self._solution.lams[positions] if self._tuning.per_curve else self._solution.lams

    def _series(self, purpose: str, positions: Ints) -> Series:
        return in_units(self._setup.weighted(self.model._data(purpose).sample).take(positions), self._axis)

    def _standard_errors(self, positions: Ints, times: Any, derivative: int) -> pd.DataFrame:
        index, numbers = self._axis.requested(times, 201)
        table_fits("The standard errors", max(len(positions), len(self.basis)), len(numbers))
        known, variances = ~np.isnan(numbers), np.full((len(positions), len(numbers)), np.nan)
        with threads(self._n_jobs):
            problem = self._setup.problem(self._series("Standard errors", positions), self._labels[positions])
            design = self.basis.design(numbers[known], derivative)
            sampling, posterior = problem.variances(self._lams(positions), design)
        variances[:, known] = sampling * self.sigma2.to_numpy()[positions, None]
        # Read as a prior, the penalty gives the mean squared bias of the derivatives below its own.
        if self._solution.noise_df is not None and derivative < len(self._setup.operator or ()) - 1:
            bias = (posterior - sampling).clip(0) * (self._solution.sse / self._spare)[positions, None]
            # Across a long gap that grows without bound, but a curve is not off by more than it varies.
            sample = problem.series.sample
            fitted = self.curves._pointwise(sample.per_row(positions), sample.time, derivative)
            fitted -= 0 if derivative else sample.per_row(sample.per_subject(fitted) / sample.visits)
            spread = sample.per_subject(fitted**2) / sample.visits
            variances[:, known] += np.minimum(bias, variances[:, known] + spread[:, None])
        return pd.DataFrame(np.sqrt(variances), self._labels[positions], index)


def _describe(operator: tuple[float, ...] | None) -> str:
    if operator is None:
        return "none"
    terms = [("" if c == 1 else f"{c:.4g} ") + f"D^{k}" for k, c in enumerate(operator) if c]
    return " + ".join(terms[::-1])


storage.register(smooth=SmoothResults, choice=Choice, design=Design, error_covariance=ErrorCovariance)
storage.register(setup=Setup, solution=Solution, tuning=Tuning, screen=Screen, outliers=Outliers)
