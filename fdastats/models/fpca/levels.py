"""One set of components in the user's units: a fit's own, or those of one level of nested curves."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats

from fdastats._options import level as checked_level
from fdastats._options import one_of
from fdastats._runtime import threads
from fdastats._types import Floats
from fdastats.components.estimate import Level
from fdastats.components.functions import Spline
from fdastats.components.limits import band, variance_limits
from fdastats.data.labels import clusters_of
from fdastats.models.fpca import plots
from fdastats.models.fpca.fit import Fit
from fdastats.report import canvas
from fdastats.report import plots as draw
from fdastats.report.limits import limits_frame

if TYPE_CHECKING:
    from fdastats.models.fpca.results import FPCAResults


class ScoreResults:
    """What any set of components has, whether of one response or of several."""

    scores: Any

    def _describe(self, fit: Fit, level: Level) -> None:
        # Estimators work on the unit interval. On a domain of length L, eigenvalues are L times theirs,
        # and eigenfunctions and scores are theirs divided and multiplied by sqrt(L).
        self._fit, self._level, self._root_length = fit, level, np.sqrt(fit.reader.axis.length)
        self._names = component_names(level)

    plot_scree, plot_scores = plots.plot_scree, plots.plot_scores

    @property
    def n_components(self) -> int:
        """The number of components retained."""
        return self._level.retained

    @cached_property
    def grid(self) -> pd.Index:
        """The times at which the curves are given."""
        return self._fit.reader.axis.to_times(self._fit.times)

    @cached_property
    def eigenvalues(self) -> pd.Series:
        """The variances of the scores, in value squared times time."""
        return pd.Series(
            self._level.eigenvalues * self._fit.reader.axis.length, self._names, name="eigenvalue"
        )

    @cached_property
    def explained_variance_ratio(self) -> pd.Series:
        """Each retained eigenvalue's share of the whole positive spectrum."""
        spectrum = self._level.components.spectrum
        return pd.Series(
            spectrum[: self.n_components] / spectrum.sum(), self._names, name="explained_variance_ratio"
        )


class ComponentResults(ScoreResults):
    """The components of one response."""

    bands: Any

    plot_eigenfunctions, plot_modes = plots.plot_eigenfunctions, plots.plot_modes
    plot_covariance, plot_correlation = plots.plot_covariance, plots.plot_correlation

    @cached_property
    def mean(self) -> pd.Series:
        """The mean curve, with covariates at their averages over the visits."""
        return pd.Series(self._fit.estimate.model.mean(self._fit.points), self.grid, name="mean")

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The covariance surface, before truncation to the retained components."""
        components = self._level.components
        return pd.DataFrame(
            components.covariance[components.grid.shown, components.grid.shown],
            self.grid,
            self.grid,
            copy=True,
        )

    @cached_property
    def correlation(self) -> pd.DataFrame:
        """The correlation surface of the retained components; NaN where they have no variance."""
        loadings = self.eigenfunctions * np.sqrt(self.eigenvalues)
        loadings = loadings.div(np.sqrt((loadings**2).sum(axis=1)), axis=0)
        return (
            (loadings @ loadings.T).clip(-1, 1).where(np.full(self.covariance.shape, self.n_components > 0))
        )

    @cached_property
    def eigenfunctions(self) -> pd.DataFrame:
        """Grid by components, each with unit L2 norm."""
        functions = self._level.components.eigenfunctions[: self.n_components](self._fit.points)
        return pd.DataFrame(functions / self._root_length, self.grid, self._names)

    def _band(
        self, name: str, corrected: Spline, errors: Spline, alpha: float, simultaneous: bool
    ) -> pd.DataFrame:
        k, estimate, points = self._names.get_loc(name), self.eigenfunctions[name], self._fit.points
        curves = corrected[k](points) / self._root_length, errors[k](points) / self._root_length
        dof = self._fit.uncertainty.dof
        return limits_frame(
            estimate, *band(estimate.to_numpy(), *curves, dof, checked_level(alpha), simultaneous)
        )


def component_names(level: Level) -> pd.Index:
    return pd.Index([f"PC{k + 1}" for k in range(level.retained)], dtype=str)


def level_names(fit: Fit) -> list[str]:
    """Of nested curves' levels, from the lowest; none for other fits."""
    return [day.name, fit.reader.subject_name] if (day := fit.reader.formula.day) else []


class LevelResults(ComponentResults):
    """The components of one level of nested curves; see `FPCAResults.level`."""

    def __init__(self, fit: Fit, which: int) -> None:
        self._describe(fit, fit.estimate.levels[which])
        self._which = which

    def __repr__(self) -> str:
        return f"<LevelResults {level_names(self._fit)[self._which]}: {self.n_components} components>"

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Subjects, or pairs of subject and day, by components."""
        return self._scores(self._fit.scores.latent, self._fit.labels)

    def transform(self, data: Any) -> pd.DataFrame:
        """This level's scores for any subjects, from the visits in the table `data` alone.

        Parameters
        ----------
        data : DataFrame
            Visits, with the columns that the model was made from.
        """
        with threads(self._fit.n_jobs):
            sample, labels = self._fit.reader.visits(data)
            return self._scores(self._fit.scores_of(sample, labels, stacklevel=2).latent, labels)

    def bands(self, what: str = "PC1", alpha: float = 0.05, simultaneous: bool = False) -> pd.DataFrame:
        """Confidence limits for an eigenfunction, as in `FPCAResults.bands`.

        Parameters
        ----------
        what : str
        alpha : float
            Limits are at level 1 - alpha.
        simultaneous : bool
            Cover the whole curve at once, not each time on its own.
        """
        errors = self._fit.uncertainty.level_errors[self._which]
        return self._band(
            one_of("what", what, self._names),
            self._level.components.eigenfunctions,
            errors,
            alpha,
            simultaneous,
        )

    def plot(self, ax: Any = None) -> Any:
        """A one-page overview, in four panels.

        Parameters
        ----------
        ax : Axes, or one for each panel, optional
        """
        panels = canvas.panels(ax, 2, 2)
        self.plot_eigenfunctions(panels[0])
        self.plot_scree(panels[1])
        self.plot_covariance(panels[2])
        return self.plot_scores(panels[3])

    def _scores(self, latent: Floats, labels: pd.Index) -> pd.DataFrame:
        if self._which:
            latent, labels = latent[clusters_of(labels)[:-1]], labels.unique(0)
        scores = latent @ self._level.components.projection[:, : self.n_components] * self._root_length
        return pd.DataFrame(scores, labels, self._names)


def level(self: "FPCAResults", name: str) -> LevelResults:
    """The components between subjects, or between the curves within a subject.

    Parameters
    ----------
    name : str
        As in the formula: 'subject' or 'day' for ``fpc(time, subject/day)``.

    Returns
    -------
    LevelResults
    """
    if not (names := level_names(self._fit)):
        raise ValueError(
            "This fit has one level. For curves nested in subjects, write fpc(time, subject/day)."
        )
    return LevelResults(self._fit, names.index(one_of("name", name, names)))


def icc(self: "FPCAResults") -> float | None:
    """The intraclass correlation, which is the subjects' share of nested curves' variance, noise apart.

    None if they are not nested.
    """
    if not level_names(self._fit):
        return None
    own, shared = (level.components.variances[-1] for level in self._fit.estimate.levels)
    return float(shared / (own + shared)) if own + shared else np.nan


def icc_limits(self: "FPCAResults", alpha: float = 0.05, over_time: bool = False) -> pd.Series | pd.DataFrame:
    """The intraclass correlation of nested curves, with confidence limits.

    Parameters
    ----------
    alpha : float
    over_time : bool
        Give it at each time of the grid, with pointwise limits.

    Returns
    -------
    Series or DataFrame
        `estimate`, `lower` and `upper`.
    """
    self.level(self._fit.reader.subject_name)
    error, levels = self._fit.uncertainty, self._fit.estimate.levels
    own, shared = (level.components.variances for level in levels)
    ratio = (shared + 1e-200) / (own + 1e-100 * shared + 1e-200)
    ratios = (
        ratio,
        *variance_limits(ratio, ratio, stats.t.isf(checked_level(alpha) / 2, error.dof) * error.ratio_errors),
    )
    shares = np.where(own + shared > 0, np.array(ratios) / (1 + np.array(ratios)), np.nan).T
    if over_time:
        return pd.DataFrame(
            shares[levels[0].components.grid.shown], self.grid, ["estimate", "lower", "upper"]
        )
    return pd.Series(shares[-1], ["estimate", "lower", "upper"], name="icc")


def plot_icc(self: "FPCAResults", ax: Any = None, alpha: float = 0.05) -> Any:
    """The intraclass correlation of nested curves over time, with pointwise limits at level 1 - `alpha`.

    Parameters
    ----------
    ax : Axes, optional
    alpha : float
        Limits are at level 1 - alpha.
    """
    ax = canvas.axes(ax, self.grid)
    ax.axhline(0, color=canvas.GREY, linewidth=0.6)
    if self.icc is None:
        draw.nothing_to_show(ax, "The curves are not nested")
    else:
        draw.band(ax, self.icc_limits(alpha, over_time=True))
    ax.set_ylim(0, 1)
    return draw.titles(ax, "Intraclass correlation", "subjects' share of the curves' variance", self.grid)
