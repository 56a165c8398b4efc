"""The plots of an FPCA. Each takes `ax`, the Axes to draw on, and returns the Figure."""

from typing import Any

import numpy as np
import pandas as pd

from fdastats._options import is_count, one_of
from fdastats.decomposition import prediction
from fdastats.local.binning import bin_pairs
from fdastats.models.fpca.inference import Inference
from fdastats.models.fpca.prediction import Prediction
from fdastats.report import canvas, plots
from fdastats.report.limits import symmetric_limits

_NO_COMPONENTS = "No components were retained"


class Plotting(Inference, Prediction):
    """The part of `FPCAResults` that draws."""

    def plot(self, ax: Any = None) -> Any:
        """A one-page overview. `ax` may be six Axes, or one whose place the six panels take."""
        panels = canvas.panels(ax, 3, 2)
        self.plot_mean(panels[0])
        self.plot_eigenfunctions(panels[1])
        self.plot_scree(panels[2])
        self.plot_covariance(panels[3])
        self.plot_scores(panels[4])
        return self.plot_curves(panels[5]) if self._study else self.plot_modes(panels[5])

    def plot_mean(self, ax: Any = None, alpha: float = 0.05, simultaneous: bool = False) -> Any:
        """The mean curve with its band, over the visits."""
        ax = canvas.axes(ax)
        if self._study:
            plots.points(ax, self._axis.unit_times(self._study.sample.time), self._study.sample.value)
        handles = plots.band(ax, self.bands("mean", alpha, simultaneous), alpha=0.35)
        kind = "simultaneous" if simultaneous else "pointwise"
        canvas.legend(ax, list(handles), ["mean", f"{100 * (1 - alpha):g}% {kind} band"])
        return plots.titles(ax, "Mean", self._reader.value_name, self.grid)

    def plot_eigenfunctions(self, ax: Any = None, components: Any = None, alpha: float = 0.05) -> Any:
        """Eigenfunctions with pointwise bands: those named in `components`, or the first three."""
        ax = canvas.axes(ax)
        names = (
            self._components[:3]
            if components is None
            else map(self._component, np.atleast_1d(components).tolist())
        )
        ax.axhline(0, color=canvas.GREY, linewidth=0.6)
        plots.bands(ax, {self._with_share(name): self.bands(name, alpha) for name in names})
        if not self.n_components:
            plots.nothing_to_show(ax, _NO_COMPONENTS)
        return plots.titles(ax, "Eigenfunctions", "eigenfunction", self.grid)

    def plot_modes(self, ax: Any = None, component: str | int = "PC1") -> Any:
        """The mean, plus and minus two standard deviations of one component."""
        ax = canvas.axes(ax)
        if not self.n_components:
            plots.nothing_to_show(ax, _NO_COMPONENTS)
            return plots.titles(ax, "Mode of variation", self._reader.value_name, self.grid)
        name = self._component(component)
        plots.modes(ax, self.mean, 2 * np.sqrt(self.eigenvalues[name]) * self.eigenfunctions[name], "2 SD")
        return plots.titles(
            ax, f"Mode of variation: {self._with_share(name)}", self._reader.value_name, self.grid
        )

    def plot_scree(self, ax: Any = None) -> Any:
        """The share of variance of each retained component and of the next few."""
        ax, spectrum = canvas.axes(ax), self._estimate.spectrum
        plots.scree(ax, spectrum[: self.n_components + 3] / spectrum.sum(), self.n_components)
        return plots.titles(ax, "Scree", "variance explained (%)", "component")

    def plot_covariance(self, ax: Any = None) -> Any:
        """The covariance surface."""
        plots.surface(ax := canvas.axes(ax), self.covariance, f"covariance of {self._reader.value_name}")
        return plots.titles(ax, "Covariance")

    def plot_correlation(self, ax: Any = None) -> Any:
        """The correlation surface of the retained components."""
        plots.surface(ax := canvas.axes(ax), self.correlation, f"correlation of {self._reader.value_name}", 1)
        return plots.titles(ax, "Correlation")

    def plot_design(self, ax: Any = None) -> Any:
        """How many pairs of a subject's visits fall at each pair of times. White cells have none."""
        sample = self.model._data("plot_design()").sample
        times = self._axis.even_times(61)
        counts = bin_pairs(sample, np.ones(sample.n_subjects), len(times))[0, 0]
        plots.surface(
            ax := canvas.axes(ax), pd.DataFrame(counts, times, times), "pairs of visits", counts=True
        )
        return plots.titles(ax, "Design")

    def plot_curves(self, ax: Any = None, subjects: Any = None, alpha: float = 0.05) -> Any:
        """Subjects' curves with pointwise bands, over their visits.

        `subjects` lists their labels; by default four are taken across the range of the first score.
        Covariates that change over visits are interpolated between them.
        """
        ax, sample = canvas.axes(ax), self.model._data("plot_curves()").sample
        model, unit = self._estimate.model, self._estimate.model.grid.points[self._shown]
        first_score = self._scores.expected[:, 0] if model.rank else np.arange(self.n_subjects)
        limits = {}
        for k, position in enumerate(canvas.chosen_subjects(self._labels, subjects, first_score)):
            own, row = sample.take(np.array([position])), np.zeros(len(unit), np.intp)
            covariates = (
                np.array([np.interp(unit, own.time, x) for x in own.covariates.T]).reshape(-1, len(unit)).T
            )
            scores, covariance = self._subjects(self._labels[[position]], None, with_covariance=True)
            curve = model.population(unit, covariates) + prediction.deviations(
                model, unit, scores.reported, row
            )
            variance = prediction.subject_variance(
                self._estimate, self._uncertainty, unit, covariates, row, scores, covariance
            )
            limits[self._labels[position]] = symmetric_limits(
                pd.Series(curve, self.grid), np.sqrt(variance), self.df_resid, alpha
            )
            plots.points(
                ax, self._axis.unit_times(own.time), own.value, canvas.colour(k), faint=own.n_rows > 100
            )
        plots.bands(ax, limits)
        return plots.titles(ax, f"Curves by {self._reader.subject_name}", self._reader.value_name, self.grid)

    def plot_scores(self, ax: Any = None, x: str | int = "PC1", y: str | int | None = None) -> Any:
        """The scores of one component against another's (PC2), or a histogram if there is only one."""
        ax = canvas.axes(ax)
        if not self.n_components:
            plots.nothing_to_show(ax, _NO_COMPONENTS)
            return plots.titles(ax, "Scores")
        across = self._component(x)
        if self.n_components == 1 and y is None:
            ax.hist(self.scores[across], bins="sturges", color=canvas.BLUE, edgecolor="white")
            return plots.titles(ax, "Scores", "subjects", self._with_share(across))
        up = self._component(y or "PC2")
        plots.points(ax, self.scores[across], self.scores[up], canvas.BLUE)
        return plots.titles(ax, "Scores", self._with_share(up), self._with_share(across))

    def plot_cv(self, ax: Any = None) -> Any:
        """The cross-validation curves that chose the bandwidths, each scaled to end at 1 at worst."""
        ax = canvas.axes(ax)
        curves = {
            role: table.dropna(axis=1, how="all").iloc[:, -1].dropna()
            for role, table in self.cv_curves.items()
        }
        chosen = {} if self.bandwidths is None else self.bandwidths.to_dict()
        plots.criterion(ax, {role: curve / (curve.max() or 1) for role, curve in curves.items()}, chosen)
        if not curves:
            plots.nothing_to_show(ax, "The bandwidths were given")
        unit = self._axis.name if self._axis.origin is None else "days"
        return plots.titles(
            ax, f"Cross-validation: {', '.join(curves)}", "held-out loss (scaled)", f"bandwidth ({unit})"
        )

    def plot_residuals(self, ax: Any = None) -> Any:
        """The residuals against time."""
        study = self.model._data("plot_residuals()")
        residuals = study.sample.value - self._fitted(study)
        return plots.residuals(
            canvas.axes(ax), self._axis.unit_times(study.sample.time), residuals, self._reader.value_name
        )

    def _component(self, name: str | int) -> str:
        return one_of("component", f"PC{name}" if is_count(name) else name, self._components)

    def _with_share(self, name: str) -> str:
        return f"{name} ({self.explained_variance_ratio[name]:.1%})"
