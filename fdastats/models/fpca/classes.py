"""Classes of trajectory, from a fit of one response or of several."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from fdastats import storage
from fdastats._options import count
from fdastats._runtime import threads
from fdastats._types import Floats
from fdastats.components.mixture import Evidence, Mixture, directions_for, mixtures
from fdastats.components.prediction import latent_covariances
from fdastats.data.labels import clusters_of
from fdastats.models.fpca.fit import Fit
from fdastats.report import canvas, plots
from fdastats.report.summary import Section, Summary

if TYPE_CHECKING:
    from fdastats.models.fpca.base import FittedResults

MAX_CLASSES, _TRIED = 12, 6
_LEAST_COUNTED = 250  # subjects in a criterion's penalty: with fewer, chance would pay for classes
_LEAST_SIZE = 5  # subjects for each class


class ClusterResults(storage.Saved):
    """Classes of trajectory; see `FPCAResults.cluster`. They are numbered from 0, by decreasing size."""

    _parts: ClassVar[tuple[str, ...]] = ("directions", "mixtures", "chosen")

    def __init__(self, model: Any, directions: Floats, mixtures: list[Mixture], chosen: int) -> None:
        self.model, self._directions, self._mixtures, self._chosen = model, directions, mixtures, chosen

    def __repr__(self) -> str:
        return f"<ClusterResults: {self.n_clusters} class(es) of {len(self.labels)} subjects>"

    def remove_data(self) -> None:
        """Drop the visits. The fit that was clustered keeps its own."""
        self.model = copy.copy(self.model)
        self.model.remove_data()

    @property
    def _fit(self) -> Fit:
        return self.model._fit.whole

    @property
    def _mixture(self) -> Mixture:
        return self._mixtures[self._chosen - 1]

    @property
    def _classes(self) -> pd.Index:
        return pd.RangeIndex(self.n_clusters, name="class")

    @property
    def n_clusters(self) -> int:
        """The number of classes."""
        return self._chosen

    @property
    def shares(self) -> pd.Series:
        """Each class's share of the population."""
        return pd.Series(self._mixture.shares, self._classes, name="share")

    @property
    def criteria(self) -> pd.DataFrame:
        """For each number of classes that was tried: the gain in log-likelihood `llf` over one class, the further
        parameters `df`, and the criteria of Hannan and Quinn (`hqic`, which chooses) and of Schwarz (`bic`)."""
        return _criteria(self._fit, self._mixtures)

    @cached_property
    def probabilities(self) -> pd.DataFrame:
        """Subjects by classes, given their visits."""
        return self._probabilities(self._fit.scores.latent, self._fit.covariances, self._fit.labels)

    @cached_property
    def labels(self) -> pd.Series:
        """Each subject's likeliest class."""
        return self.probabilities.idxmax(axis=1).rename("class")

    @property
    def entropy(self) -> float:
        """The relative entropy: 1 if every subject's class is certain, and 0 if all are equally likely."""
        doubt = special.entr(self.probabilities.to_numpy()).sum(axis=1).mean()
        return float(1 - doubt / np.log(self.n_clusters)) if self.n_clusters > 1 else 1.0

    @cached_property
    def means(self) -> pd.DataFrame:
        """Each class's mean curve, indexed as the fit's `mean` is and on its scale."""
        fit, shift = self._fit, self._directions @ self._mixture.means.T
        models = [own.model for _, own in fit.estimate.responses][self.model._fit.share_of_whole[0]]
        curves = np.vstack(
            [own.mean(fit.points)[:, None] + own.loadings(fit.points) @ shift for own in models]
        )
        return pd.DataFrame(curves, self.model.mean.index, self._classes)

    def _probabilities(self, latent: Floats, covariances: Floats, labels: pd.Index) -> pd.DataFrame:
        rows, labels = _units(self._fit, labels)
        evidence = Evidence.of(latent[rows], covariances[rows], self._directions)
        return pd.DataFrame(self._mixture.probabilities(evidence), labels, self._classes)

    def predict_proba(self, data: Any) -> pd.DataFrame:
        """The `probabilities` of any subjects.

        Parameters
        ----------
        data : DataFrame
            Their visits, as for `FPCAResults.transform`.
        """
        with threads((fit := self._fit).n_jobs):
            sample, labels = fit.reader.visits(data)
            latent = fit.scores_of(sample, labels, stacklevel=2).latent
            found = self._probabilities(latent, latent_covariances(sample, fit.estimate.model), labels)
        return fit.reader.with_every_subject(found, data)

    def predict(self, data: Any) -> pd.Series:
        """The likeliest class of any subjects.

        Parameters
        ----------
        data : DataFrame
            As in `predict_proba`.
        """
        found = self.predict_proba(data)
        return found.dropna().idxmax(axis=1).reindex(found.index).rename("class")

    def summary(self) -> Summary:
        """The classes' sizes, how well they are told apart, and the criteria."""
        facts = {"Dep. Variable": self._fit.reader.value_name, "No. Subjects": len(self.labels)}
        facts |= {"Classes": self.n_clusters, "Relative entropy": self.entropy}
        sizes = self.labels.value_counts().reindex(self._classes, fill_value=0)
        average = self.probabilities.groupby(self.labels).mean().reindex(self._classes).add_prefix("in ")
        sections = [
            Section.facts("Design", facts, ".2f"),
            Section("Classes", pd.DataFrame({"subjects": sizes, "share": self.shares}), {"share": ".1%"}),
            Section("Average probabilities, by likeliest class", average, dict.fromkeys(average, ".2f")),
            Section("Number of classes", self.criteria, dict.fromkeys(["llf", "hqic", "bic"], ".1f")),
        ]
        notes = [
            f"Figures are relative to one class. The least hqic is at {self.criteria['hqic'].idxmin()}.",
            "Classes can also stand for skewness or unequal variance, so they need not be distinct groups.",
        ]
        return Summary("Classes of Trajectory", sections, notes)

    def plot(self, ax: Any = None) -> Any:
        """The classes' mean curves, over some of their subjects' fitted curves.

        Parameters
        ----------
        ax : Axes, or one for each response of a joint fit, optional
        """
        names = getattr(self.model, "responses", [self.model._fit.reader.value_name])
        for name, panel in zip(names, canvas.page(ax, len(names))):
            own, panel = self.model.response(name), canvas.axes(panel, self.model.grid)
            means = self.means.loc[name] if hasattr(self.model, "responses") else self.means
            every = slice(None, None, 1 + (len(own.scores) - 1) // 150)
            curves = own.inverse_transform(own.scores.iloc[every])
            classes = (
                self.labels[curves.index.get_level_values(0)]
                if self._fit.reader.formula.day
                else self.labels.iloc[every]
            )
            plots.classes(
                panel,
                means.rename(columns=lambda k: f"{k} ({self.shares[k]:.0%})"),
                curves,
                classes.to_numpy(),
            )
            figure = plots.titles(panel, "Classes", own._fit.reader.curve_name, own.grid)
        return figure

    def plot_criteria(self, ax: Any = None) -> Any:
        """Both criteria against the number of classes.

        Parameters
        ----------
        ax : Axes, optional
        """
        plots.criterion(
            ax := canvas.axes(ax), dict(self.criteria[["hqic", "bic"]]), {"hqic": self.n_clusters}, "linear"
        )
        return plots.titles(ax, "Number of classes", "criterion, less that of one class", "classes")


def _units(fit: Fit, labels: pd.Index) -> tuple[Any, pd.Index]:
    """A row for each subject, and their labels. Of nested curves, any day has its subject's scores."""
    return (clusters_of(labels)[:-1], labels.unique(0)) if fit.reader.formula.day else (slice(None), labels)


def _criteria(fit: Fit, found: list[Mixture]) -> pd.DataFrame:
    n = max(fit.design.n_effective or len(fit.subject_labels), _LEAST_COUNTED)
    index = pd.RangeIndex(1, len(found) + 1, name="classes")
    llf = np.array([own.llf - found[0].llf for own in found])
    df = (index.to_numpy() - 1) * (found[0].means.size + 1)
    criteria = {
        "hqic": 2 * np.log(np.log(n)) * df - 2 * llf,
        "bic": np.log(len(fit.subject_labels)) * df - 2 * llf,
    }
    return pd.DataFrame({"llf": llf, "df": df, **criteria}, index)


def cluster(self: "FittedResults", n_clusters: int | None = None) -> ClusterResults:
    """Find classes of trajectory, each with a mean curve and variation around it.

    The mixture is fitted to what each subject's visits say, so few visits give vague probabilities. Covariates' effects
    are set aside. Nested curves are classed by subject, and a joint fit by all its responses.

    Parameters
    ----------
    n_clusters : int, optional
        By default, the best of one to six by the criterion of Hannan and Quinn.

    Returns
    -------
    ClusterResults
    """
    fit, room = self._fit.whole, max(len(self._fit.whole.subject_labels) // _LEAST_SIZE, 1)
    most = (
        min(_TRIED, room)
        if n_clusters is None
        else count("n_clusters", n_clusters, 1, min(MAX_CLASSES, max(room, 2)))
    )
    rows, level = _units(fit, fit.labels)[0], fit.estimate.levels[-1].components
    entries = (
        np.eye(fit.estimate.model.rank)[:, -fit.estimate.model.shared :]
        if fit.reader.formula.day
        else np.eye(fit.estimate.model.rank)
    )
    with threads(fit.n_jobs):
        latent = fit.scores.latent[rows]
        covariances = fit.covariances[rows]
        sizes = level.projection.T @ entries
        directions = entries @ directions_for(entries.T @ covariances @ entries, sizes.T @ sizes)
        if not directions.size:
            if n_clusters not in (None, 1):
                raise ValueError(
                    "Subjects differ by no more than noise would explain, so there is only one class."
                )
            return ClusterResults(
                self, directions, [Mixture(np.ones(1), np.empty((1, 0)), np.empty((0, 0)))], 1
            )
        weights = fit.visits("cluster() with weights").sample.weights[rows] if fit.design.n_effective else 1.0
        found = mixtures(Evidence.of(latent, covariances, directions, weights), most)
    return ClusterResults(self, directions, found, n_clusters or int(_criteria(fit, found)["hqic"].idxmin()))


storage.register(classes=ClusterResults, mixture=Mixture)
