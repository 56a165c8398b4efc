"""The results of kernel, local polynomial and localised basis smoothing."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fdastats import storage
from fdastats._options import count, table_fits
from fdastats._runtime import threads
from fdastats._types import Floats, Ints
from fdastats.basis.bandwidth import Bandwidth
from fdastats.basis.kernels import Kernel
from fdastats.basis.local import LocalSmoother
from fdastats.models.base import CurveModel
from fdastats.models.smooth.common import SmoothedCurves
from fdastats.models.smooth.setup import Setup
from fdastats.report import canvas, plots
from fdastats.report.design import show_length
from fdastats.report.summary import Summary


class LocalSmoothResults(SmoothedCurves):
    """Curves smoothed locally; see `Smooth.fit_local`. They are computed from the visits when asked for.

    Attributes
    ----------
    bandwidth : float
        In the unit of time, or in days for dates.
    """

    _parts = ("setup", "smoother", "choice")

    def __init__(
        self,
        model: CurveModel,
        setup: Setup,
        smoother: LocalSmoother,
        choice: Bandwidth,
        n_jobs: int | None = None,
    ) -> None:
        self._study = model._data("A local fit")
        super().__init__(model, None, self._study.labels, n_jobs)
        del self.params  # it has none
        self._setup, self._smoother, self._choice = setup, smoother, choice
        self._series = setup.weighted(self._study.sample)
        self._per_half_width = self._axis.length / smoother.kernel.half_width
        self.bandwidth = smoother.h * self._per_half_width

    def curves(self, times: Any = None, derivative: int = 0) -> pd.DataFrame:
        """Subjects by times: the curves, or a derivative up to the polynomial's degree.

        By default `times` is 201 even points. Times outside the domain give NaN, with a warning.

        Parameters
        ----------
        times : array_like, optional
            By default, even points across the domain.
        derivative : int
            The order of the derivative.
        """
        index, numbers = self._axis.requested(times, 201)
        table_fits("The curves", self.n_subjects, len(numbers))
        known, values = ~np.isnan(numbers), np.full((self.n_subjects, len(numbers)), np.nan)
        targets, which = np.unique(self._axis.to_unit(numbers[known]), return_inverse=True)
        with threads(self._n_jobs):
            values[:, known] = self._smoother(self._series, targets, self._checked(derivative))[0][:, which]
        return pd.DataFrame(values / self._axis.length**derivative, self._labels, index)

    @cached_property
    def df(self) -> pd.Series:
        """By subject, the trace of the smoother matrix."""
        return self._weighted_totals(self._at_visits[1], "df")

    @cached_property
    def sse(self) -> pd.Series:
        """By subject, the weighted sum of squared residuals."""
        return self._weighted_totals((self._study.sample.value - self._fitted) ** 2, "sse")

    @cached_property
    def path(self) -> pd.Series | None:
        """The leave-one-out error above its least, by bandwidth; None if the bandwidth was given."""
        if self._choice.candidates is None:
            return None
        bandwidths = pd.Index(self._choice.candidates * self._per_half_width, name="bandwidth")
        return pd.Series(self._choice.squared_error, bandwidths, name="cv").sort_index()

    def summary(self, title: str | None = None, names: Mapping[str, str] | None = None) -> Summary:
        """The report of the fit.

        Parameters
        ----------
        title : str, optional
            Your own heading.
        names : mapping, optional
            New names for any terms or variables, by the old.
        """
        smoother, edge = self._smoother, self._choice.edge
        fitted = type(smoother.basis).__name__ + " basis" if smoother.basis else f"degree {smoother.degree}"
        facts = {"Local fit": fitted, "Kernel": smoother.kernel.name, "Bandwidth": self.bandwidth}
        if self._axis.origin is not None:
            facts["Bandwidth"] = show_length(self._axis, self.bandwidth)
        facts["Chosen by"] = "given" if self.path is None else "leave-one-out CV"
        notes = [f"The bandwidth is at the edge of the search: the {edge} that was tried."] if edge else []
        return self._summary("Local Smoothing", facts, [self.df, self.sse], notes).renamed(title, names)

    def plot_criterion(self, ax: Any = None) -> Any:
        """The leave-one-out error against the bandwidth, with the choice marked.

        Parameters
        ----------
        ax : Axes, optional
        """
        ax = canvas.axes(ax)
        if self.path is None:
            plots.nothing_to_show(ax, "The bandwidth was given")
        else:
            plots.criterion(ax, {"cv": self.path}, {"cv": self.bandwidth})
        return plots.titles(ax, "Choice of bandwidth", "error above the least", "bandwidth")

    def remove_data(self) -> None:
        """Refused: a local fit is nothing without its visits."""
        raise ValueError(
            "A local fit is computed from the visits, so they cannot be removed. Keep curves(times)."
        )

    def _checked(self, derivative: int) -> int:
        if count("derivative", derivative, 0) > self._smoother.degree and not self._smoother.basis:
            raise ValueError(
                f"Derivative {derivative} needs a higher degree. Fit with degree={derivative + 1}."
            )
        return derivative

    def _pointwise(self, positions: Ints, unit: Floats, derivative: int = 0) -> Floats:
        estimates = self._smoother.pointwise(self._series, positions, unit, self._checked(derivative))[0]
        return estimates / self._axis.length**derivative

    @cached_property
    def _at_visits(self) -> Floats:
        sample = self._study.sample
        with threads(self._n_jobs):
            return self._smoother.pointwise(
                self._series, sample.per_row(np.arange(sample.n_subjects)), sample.time
            )

    @cached_property
    def _fitted(self) -> Floats:
        return self._at_visits[0]

    def _weighted_totals(self, by_row: Floats, name: str) -> pd.Series:
        weights = 1 if self._series.weights is None else self._series.weights
        return self._by_subject(self._study.sample.per_subject(weights * by_row), name)


storage.register(
    local_smooth=LocalSmoothResults, local_smoother=LocalSmoother, bandwidth=Bandwidth, kernel=Kernel
)
