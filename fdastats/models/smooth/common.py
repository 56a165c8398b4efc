"""What the results of penalised and of local smoothing share."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import Results

from fdastats import storage
from fdastats._runtime import threads
from fdastats._types import Floats, Ints
from fdastats.basis.screen import Outliers
from fdastats.data.columns import positions_of
from fdastats.models.base import CurveModel
from fdastats.models.outliers import outlier_table
from fdastats.models.smooth.setup import Setup
from fdastats.report import canvas, plots
from fdastats.report.design import Design
from fdastats.report.summary import Section, Summary


class SmoothedCurves(storage.Saved, Results):
    """Curves smoothed one by one. Subclasses give `df`, `sse` and `_pointwise`."""

    model: CurveModel
    df: pd.Series
    sse: pd.Series
    _setup: Setup

    def __init__(self, model: CurveModel, params: Any, labels: pd.Index, n_jobs: int | None) -> None:
        super().__init__(model._for_results([]), params)
        self._reader, self._axis = model._reader, model._reader.axis
        self._labels, self._n_jobs = labels, n_jobs

    @classmethod
    def _restored(cls, computed: dict[str, Any], **parts: Any) -> Self:
        parts["model"]._setup = parts["setup"]
        return super()._restored(computed, **parts)

    def _pointwise(self, positions: Ints, unit: Floats, derivative: int = 0) -> Floats:
        """The curve at each of `positions`, at that row's time on the unit interval."""
        raise NotImplementedError

    @property
    def nobs(self) -> int:
        """The number of visits used."""
        return self._design.n_rows

    @property
    def n_subjects(self) -> int:
        """The number of curves."""
        return len(self._labels)

    @property
    def domain(self) -> tuple[Any, Any]:
        """The range of time on which the curves are defined."""
        return self._axis.domain

    @cached_property
    def fittedvalues(self) -> pd.Series | None:
        """Each curve at its visits, on the index of the rows used. None after `remove_data`."""
        return self.model._study.series(self._fitted) if self.model._study else None

    @cached_property
    def resid(self) -> pd.Series | None:
        """The values less `fittedvalues`. None after `remove_data`."""
        study = self.model._study
        return study.series(study.sample.value - self._fitted) if study else None

    @cached_property
    def outliers(self) -> pd.DataFrame | None:
        """The readings taken for gross errors, on the table's index. None after `remove_data`.

        Beside each one's `subject`, `time` and `value` stand what the visits around it `expected` there, its
        `studentized` residual, and the `weight` that it kept in the fit.
        """
        study, found = self.model._study, self._outliers
        return study and outlier_table(
            study, self._axis, found.rows, found.expected, found.studentized, found.trust
        )

    @property
    def _outliers(self) -> Outliers:
        return self._setup.outliers or Outliers(np.empty(0, np.intp), *np.empty((3, 0)))

    def _is_gross(self, rows: slice) -> np.ndarray:
        return np.isin(np.arange(rows.start, rows.stop), self._outliers.rows)

    def predict(self, exog: Any = None, derivative: int = 0) -> pd.Series:
        """The curves, or a derivative, at each row of `exog`; by default at the rows of the fit.

        `exog` has the time and subject columns. Incomplete rows give NaN, and so, with a warning,
        do rows outside the domain.

        Parameters
        ----------
        exog : DataFrame, optional
            The rows to predict; by default those of the fit.
        derivative : int
            The order of the derivative.
        """
        rows = self.model._data("predict() without exog").rows() if exog is None else self._reader.rows(exog)
        with threads(self._n_jobs):
            values = self._pointwise(
                positions_of(self._labels, rows.labels)[rows.codes], rows.time, derivative
            )
        return pd.Series(rows.spread(values), rows.index)

    def plot_curves(self, ax: Any = None, subjects: Any = None, derivative: int = 0) -> Any:
        """Subjects' curves over their visits, or a derivative. By default four subjects are drawn.

        Parameters
        ----------
        ax : Axes, optional
        subjects : list, optional
            Their labels; by default a few.
        derivative : int
            The order of the derivative.
        """
        study, times = self.model._study, self._axis.even_times(401)
        ax = canvas.axes(ax, times)
        label, scale = canvas.per_time(self._reader.value_name, self._axis, derivative)
        size = (
            study.sample.per_subject(study.sample.value) / study.sample.visits
            if study
            else self.sse.to_numpy()
        )
        chosen = canvas.chosen_subjects(self._labels, subjects, size)
        limits = {
            self._labels[position]: self._drawn(position, times, derivative) * scale for position in chosen
        }
        lines = [plots.band(ax, frame, canvas.colour(k), 0.15)[0] for k, frame in enumerate(limits.values())]
        entries = (
            dict(zip(limits, lines)) if self._reader.formula.subject is not None and len(lines) <= 8 else {}
        )
        if study and not derivative:
            runs = [(study.sample.rows(slice(at, at + 1)), canvas.colour(k)) for k, at in enumerate(chosen)]
            # Marking an error fixes the axis, so every honest reading is drawn first.
            for errors in (False, True):
                for rows, shade in runs:
                    shown = self._is_gross(rows) == errors
                    at = self._axis.unit_times(study.sample.time[rows][shown])
                    values = study.sample.value[rows][shown]
                    entries |= plots.readings(ax, at, values, np.full(len(at), errors), shade, len(at) > 100)
        if entries:
            canvas.legend(ax, list(entries.values()), list(entries), above=True)
        title = f"Derivative {derivative}" if derivative else "Curves"
        return plots.titles(ax, title, label, times)

    def plot_residuals(self, ax: Any = None) -> Any:
        """The residuals against time, with gross errors marked.

        Parameters
        ----------
        ax : Axes, optional
        """
        sample = self.model._data("plot_residuals()").sample
        times, is_gross = self._axis.unit_times(sample.time), self._is_gross(slice(0, sample.n_rows))
        return plots.residuals(
            canvas.axes(ax), times, sample.value - self._fitted, self._reader.value_name, is_gross
        )

    def plot(self, ax: Any = None) -> Any:
        """A one-page overview, in three panels.

        Parameters
        ----------
        ax : Axes, or one for each panel, optional
        """
        if self.model._study is None:
            return self.plot_curves(ax)
        panels = canvas.panels(ax, 1, 3)
        self.plot_curves(panels[0])
        self.plot_residuals(panels[1])
        return self.plot_criterion(panels[2])

    def plot_criterion(self, ax: Any = None) -> Any:
        """The criterion that chose the amount of smoothing, with the choice marked."""
        raise NotImplementedError

    def _drawn(self, position: int, times: pd.Index, derivative: int) -> pd.DataFrame:
        """One curve for a plot; its limits are the curve itself unless a subclass knows better."""
        values = self._pointwise(np.full(len(times), position), np.linspace(0, 1, len(times)), derivative)
        return pd.DataFrame(dict.fromkeys(("estimate", "lower", "upper"), values), times)

    @cached_property
    def _fitted(self) -> Floats:
        sample = self.model._data("Residuals").sample
        with threads(self._n_jobs):
            return self._pointwise(sample.per_row(np.arange(sample.n_subjects)), sample.time)

    @cached_property
    def _design(self) -> Design:
        return Design.of(self.model._data("summary()"), self._axis)

    def _by_subject(self, values: Floats, name: str) -> pd.Series:
        return pd.Series(values, self._labels, name=name, copy=True)

    def _summary(
        self, title: str, facts: dict[str, Any], by_curve: list[pd.Series], notes: list[str]
    ) -> Summary:
        table, n_outliers = pd.concat(by_curve, axis=1), len(self._outliers.rows)
        facts = facts | {"Gross errors": n_outliers if self._setup.screen else "not sought"}
        if n_outliers:
            notes = [
                f"{n_outliers:,} reading(s) were taken for gross errors and set aside. See `outliers`.",
                *notes,
            ]
        if len(table) == 1:
            section = Section("Fit", table.set_axis(["curve"]))
        else:
            spread = table.quantile([0, 0.25, 0.5, 0.75, 1]).T.set_axis(
                ["min", "25%", "median", "75%", "max"], axis=1
            )
            section = Section("Fit by curve", spread)
        return Summary(
            title, [Section.facts("Design", self._design.facts(self._reader) | facts), section], notes
        )
