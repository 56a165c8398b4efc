"""The results' plots. Each takes `ax`, the Axes to draw on, and returns the Figure."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fdastats._options import is_count, one_of
from fdastats._types import Floats
from fdastats.data.columns import positions_of
from fdastats.data.sample import column_of
from fdastats.local_linear.binning import bin_pairs
from fdastats.models.fpca.fit import Fit
from fdastats.report import canvas, groups, plots
from fdastats.report.limits import symmetric_limits

if TYPE_CHECKING:
    from fdastats.models.fpca.levels import ComponentResults, ScoreResults
    from fdastats.models.fpca.results import FPCAResults

_NO_COMPONENTS = "No components were retained"


def plot(self: "FPCAResults", ax: Any = None) -> Any:
    """A one-page overview, in six panels.

    Parameters
    ----------
    ax : Axes, or one for each panel, optional
    """
    panels = canvas.panels(ax, 3, 2)
    self.plot_mean(panels[0])
    self.plot_eigenfunctions(panels[1])
    self.plot_scree(panels[2])
    self.plot_covariance(panels[3])
    self.plot_scores(panels[4])
    return self.plot_curves(panels[5]) if self._fit.study else self.plot_modes(panels[5])


def plot_mean(self: "FPCAResults", ax: Any = None, alpha: float = 0.05, simultaneous: bool = False) -> Any:
    """The mean curve with its band at level 1 - `alpha`, pointwise or `simultaneous`, over the visits.

    Parameters
    ----------
    ax : Axes, optional
    alpha : float
        Limits are at level 1 - alpha.
    simultaneous : bool
        Cover the whole curve at once, not each time on its own.
    """
    ax, kind = canvas.axes(ax, self.grid), "simultaneous" if simultaneous else "pointwise"
    handles = plots.band(ax, _as_response(self._fit, self.bands("mean", alpha, simultaneous)), alpha=0.35)
    entries = dict(
        zip(
            ["typical subject" if self._fit.counts else "mean", f"{100 * (1 - alpha):g}% {kind} band"],
            handles,
        )
    )
    if self._fit.counts:
        entries["average"] = plots.dashed(ax, self.population_curves["average"])
    if study := self._fit.study:
        times, is_gross = self._fit.reader.axis.unit_times(study.sample.time), self._fit.checks.trust < 1
        if self._fit.counts:  # single readings would show little but the values that they can take
            entries["observed"] = plots.averages(
                ax, times, study.sample.time, _rates(self._fit), study.sample.row_weights
            )
        else:
            entries |= plots.readings(ax, times, study.sample.value, is_gross)
    canvas.legend(ax, list(entries.values()), list(entries), above=True)
    return plots.titles(ax, "Mean", self._fit.reader.value_name, self.grid)


def plot_effects(self: "FPCAResults", ax: Any = None, names: Any = None, alpha: float = 0.05) -> Any:
    """Each effect curve with its bands, in a panel of its own.

    Parameters
    ----------
    ax : Axes, or one for each panel, optional
    names : str or list of str, optional
        Columns of `effect_curves`; by default all.
    alpha : float
    """
    names = np.atleast_1d(self.effect_curves.columns if names is None else names).tolist()
    if not names:
        (ax := canvas.axes(ax)).axhline(0, color=canvas.GREY, linewidth=0.6)
        plots.nothing_to_show(ax, "No effect varies: the formula has no varying()")
        return plots.titles(ax, "Effects")
    effects = [self.effect(name) for name in names]
    return [effect.plot(panel, alpha) for effect, panel in zip(effects, canvas.page(ax, len(names)))][-1]


def plot_groups(self: "FPCAResults", ax: Any = None, by: str | None = None, alpha: float = 0.05) -> Any:
    """Each group's population curve with its pointwise band. `by` and `alpha` are as in `group_curves`.

    If no effect varies, everyone is one group.

    Parameters
    ----------
    ax : Axes, optional
    by : str, optional
    alpha : float
        Limits are at level 1 - alpha.
    """
    if by is None and self.effect_curves.columns.empty:
        return self.plot_mean(ax, alpha)
    curves, ax = self.group_curves(by, alpha), canvas.axes(ax, self.grid)
    groups = curves.groupby(level=0, sort=False)
    plots.bands(ax, {group: _as_response(self._fit, limits.droplevel(0)) for group, limits in groups})
    return plots.titles(ax, f"Mean by {curves.index.names[0]}", self._fit.reader.value_name, self.grid)


def plot_eigenfunctions(
    self: "ComponentResults", ax: Any = None, components: Any = None, alpha: float = 0.05
) -> Any:
    """Eigenfunctions with pointwise bands: those named in `components`, or the first three.

    Parameters
    ----------
    ax : Axes, optional
    components : list of str or int, optional
    alpha : float
        Limits are at level 1 - alpha.
    """
    ax = canvas.axes(ax)
    names = (
        self.eigenvalues.index[:3]
        if components is None
        else [_component(self, name) for name in np.atleast_1d(components).tolist()]
    )
    ax.axhline(0, color=canvas.GREY, linewidth=0.6)
    plots.bands(ax, {_with_share(self, name): self.bands(name, alpha) for name in names})
    if not self.n_components:
        plots.nothing_to_show(ax, _NO_COMPONENTS)
    return plots.titles(ax, "Eigenfunctions", "eigenfunction", self.grid)


def plot_modes(self: "ComponentResults", ax: Any = None, component: str | int = "PC1") -> Any:
    """The mean, plus and minus two standard deviations of one component.

    Parameters
    ----------
    ax : Axes, optional
    component : str or int
        A name such as 'PC2', or its number.
    """
    ax = canvas.axes(ax)
    if not self.n_components:
        plots.nothing_to_show(ax, _NO_COMPONENTS)
        return plots.titles(ax, "Mode of variation", self._fit.reader.value_name, self.grid)
    name = _component(self, component)
    shift = 2 * np.sqrt(self.eigenvalues[name]) * self.eigenfunctions[name]
    plots.modes(ax, [_as_response(self._fit, self.mean + sign * shift) for sign in (1, 0, -1)], "2 SD")
    return plots.titles(
        ax, f"Mode of variation: {_with_share(self, name)}", self._fit.reader.value_name, self.grid
    )


def plot_scree(self: "ScoreResults", ax: Any = None) -> Any:
    """The share of variance of each retained component and of the next few.

    Parameters
    ----------
    ax : Axes, optional
    """
    ax, spectrum = canvas.axes(ax), self._level.components.spectrum
    plots.scree(ax, spectrum[: min(self.n_components + 3, 20)] / spectrum.sum(), self.n_components)
    return plots.titles(ax, "Scree", "variance explained (%)", "component")


def plot_covariance(self: "ComponentResults", ax: Any = None) -> Any:
    """The covariance surface.

    Parameters
    ----------
    ax : Axes, optional
    """
    plots.surface(ax := canvas.axes(ax), self.covariance, f"covariance of {self._fit.reader.curve_name}")
    return plots.titles(ax, "Covariance")


def plot_correlation(self: "ComponentResults", ax: Any = None) -> Any:
    """The correlation surface of the retained components.

    Parameters
    ----------
    ax : Axes, optional
    """
    plots.surface(ax := canvas.axes(ax), self.correlation, f"correlation of {self._fit.reader.curve_name}", 1)
    return plots.titles(ax, "Correlation")


def plot_design(self: "FPCAResults", ax: Any = None) -> Any:
    """How many pairs of a subject's visits fall at each pair of times. White cells have none.

    Parameters
    ----------
    ax : Axes, optional
    """
    sample = self._fit.visits("plot_design()").sample
    times = self._fit.reader.axis.even_times(61)
    counts = bin_pairs(sample, np.ones(sample.n_subjects), len(times))[0, 0]
    plots.surface(ax := canvas.axes(ax), pd.DataFrame(counts, times, times), "pairs of visits", counts=True)
    return plots.titles(ax, "Design")


def plot_curves(
    self: "FPCAResults", ax: Any = None, subjects: Any = None, alpha: float = 0.05, by: Any = None
) -> Any:
    """Subjects' curves with pointwise bands, over their visits.

    Parameters
    ----------
    ax : Axes, optional
    subjects : list, optional
        Their labels; by default four across the range of the first score. Covariates that change over
        visits are interpolated between them.
    alpha : float
    by : Series, optional
        Each subject's group. Up to 200 curves are then drawn without bands, coloured by it.
    """
    ax, fit, limits, drawn = canvas.axes(ax, self.grid), self._fit, {}, []
    labels = f"Curves by {fit.reader.subject_name}", fit.reader.value_name, self.grid
    if by is not None:
        every = slice(None, None, 1 + (len(fit.labels) - 1) // 200)
        chosen = self.curves().iloc[every if subjects is None else positions_of(fit.labels, subjects)]
        groups.lines(ax, _as_response(fit, chosen), groups.read_groups(by, fit.labels, fit.whole.study))
        return plots.titles(ax, *labels)
    sample, unit, row = fit.visits("plot_curves()").sample, fit.points, np.zeros(len(fit.points), np.intp)
    first_score = fit.scores.reported[:, 0] if self.n_components else np.arange(len(fit.labels))
    for k, position in enumerate(canvas.chosen_subjects(fit.labels, subjects, first_score)):
        own = fit.whole.sample.take(np.array([position]))
        covariates = (
            np.array([np.interp(unit, own.time, x) for x in own.covariates.T]).reshape(-1, len(unit)).T
        )
        scores, covariance = fit.whole.subjects(fit.labels[[position]], None, with_covariance=True)
        curve = fit.curves_at(unit, covariates, row, scores)
        variance = fit.errors.of_subjects(unit, covariates, row, scores, covariance)
        limits[fit.labels[position]] = symmetric_limits(
            pd.Series(curve, self.grid), np.sqrt(variance), self.df_resid, alpha
        )
        rows = sample.per_row(fit.positions == position)
        drawn.append((sample.time[rows], _rates(fit)[rows], fit.checks.trust[rows] < 1, canvas.colour(k)))
    plots.bands(ax, {label: _as_response(fit, own) for label, own in limits.items()})
    for time, value, is_gross, shade in sorted(drawn, key=lambda entry: entry[2].any()):
        plots.readings(ax, fit.reader.axis.unit_times(time), value, is_gross, shade, faint=len(time) > 100)
    return plots.titles(ax, *labels)


def plot_scores(
    self: "ScoreResults", ax: Any = None, x: str | int = "PC1", y: str | int | None = None, by: Any = None
) -> Any:
    """The scores of component `x` against those of `y` (PC2), or a histogram if there is only one.

    Parameters
    ----------
    ax : Axes, optional
    x : str or int
        A component's name or number.
    y : str or int, optional
    by : Series, optional
        Each subject's group, which sets its colour.
    """
    ax = canvas.axes(ax)
    if not self.n_components:
        plots.nothing_to_show(ax, _NO_COMPONENTS)
        return plots.titles(ax, "Scores")
    across = _component(self, x)
    found = None if by is None else _groups(self, by)
    if self.n_components == 1 and y is None:
        if found is None:
            ax.hist(self.scores[across], bins="sturges", color=canvas.BLUE, edgecolor="white")
        else:
            groups.histograms(ax, self.scores[across], found)
        return plots.titles(ax, "Scores", "subjects", _with_share(self, across))
    up = _component(self, y or "PC2")
    if found is None:
        plots.points(ax, self.scores[across], self.scores[up], canvas.BLUE)
    else:
        groups.points(ax, self.scores[across], self.scores[up], found)
    return plots.titles(ax, "Scores", _with_share(self, up), _with_share(self, across))


def plot_cv(self: "FPCAResults", ax: Any = None) -> Any:
    """The cross-validation curves that chose the bandwidths, each scaled to end at 1 at worst.

    Parameters
    ----------
    ax : Axes, optional
    """
    ax = canvas.axes(ax)
    curves = {
        role: table.dropna(axis=1, how="all").iloc[:, -1].dropna()
        for role, table in (self.cv_curves or {}).items()
    }
    chosen = {} if self.bandwidths is None else self.bandwidths.to_dict()
    plots.criterion(ax, {role: curve / (curve.max() or 1) for role, curve in curves.items()}, chosen)
    if not curves:
        plots.nothing_to_show(ax, "The bandwidths were given")
    unit = self._fit.reader.axis.name if self._fit.reader.axis.origin is None else "days"
    return plots.titles(
        ax, f"Cross-validation: {', '.join(curves)}", "held-out loss (scaled)", f"bandwidth ({unit})"
    )


def plot_residuals(self: "FPCAResults", ax: Any = None) -> Any:
    """The residuals against time, with gross errors marked. For counts, the `quantile_residuals`.

    Parameters
    ----------
    ax : Axes, optional
    """
    fit, sample = self._fit, self._fit.visits("plot_residuals()").sample
    times, is_gross = fit.reader.axis.unit_times(sample.time), fit.checks.trust < 1
    if fit.counts:
        plots.residuals(
            ax := canvas.axes(ax),
            times,
            fit.normal_scores(np.random.default_rng(0).uniform(size=len(times))),
            "",
        )
        return plots.titles(ax, "Residuals", "quantile residual")
    return plots.residuals(canvas.axes(ax), times, sample.value - fit.fitted, fit.reader.value_name, is_gross)


def _as_response(fit: Fit, curves: Any) -> Any:
    """Labelled curves on the response's scale."""
    flat = curves.to_numpy().ravel()
    return 0 * curves + fit.counts.expected(flat, 0 * flat).reshape(curves.shape) if fit.counts else curves


def _rates(fit: Fit) -> Floats:
    """The readings, as shares of their trials or for an exposure of 1."""
    return (
        fit.values
        if not fit.counts or fit.counts.is_binomial
        else fit.values / np.exp(column_of(fit.sample.extra, "offset"))
    )


def _groups(self: "ScoreResults", by: Any) -> pd.Series:
    """The group of each row of the scores."""
    labels = self.scores.index
    return groups.read_groups(
        by, labels, self._fit.whole.study if labels.nlevels == self._fit.labels.nlevels else None
    )


def _component(self: "ScoreResults", name: str | int) -> str:
    return one_of("component", f"PC{name}" if is_count(name) else name, self.eigenvalues.index)


def _with_share(self: "ScoreResults", name: str) -> str:
    return f"{name} ({self.explained_variance_ratio[name]:.1%})"
