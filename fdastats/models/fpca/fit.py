"""A fit in plain arrays: the estimate, the subjects' scores, and what is computed from the visits on first use."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import stats

from fdastats._runtime import threads
from fdastats._types import Floats, Ints
from fdastats.components import prediction
from fdastats.components.checks import Checks
from fdastats.components.counts import Counts
from fdastats.components.estimate import Estimate, Options, Uncertainty
from fdastats.components.prediction import PredictionErrors, Scores
from fdastats.components.reference import Chart
from fdastats.data.folds import SubjectOrder
from fdastats.data.labels import clusters_of, joined, observed_positions
from fdastats.data.reader import Reader
from fdastats.data.sample import Sample, column_of
from fdastats.data.study import Study, needed
from fdastats.likelihood.fit import LikelihoodEstimate
from fdastats.likelihood.priors import semivariances
from fdastats.local_linear import fit as local_linear
from fdastats.local_linear.weights import Weighting
from fdastats.models.outliers import warn_of_gross_errors
from fdastats.report.design import Design

_AVERAGED = 2000  # subjects, whose covariates stand for everyone's


@dataclass(frozen=True)
class Fit:
    """The state behind `FPCAResults`.

    Attributes
    ----------
    study : Study or None
        None once the data are removed.
    times : array
        The grid as plain numbers in the user's unit.
    inherited : dict
        What only files of format 1 hold: `notes`, and a likelihood fit's own `variance` and `noise`.
    """

    reader: Reader
    study: Study | None
    options: Options
    estimate: Estimate
    times: Floats
    labels: pd.Index
    scores: Scores
    n_jobs: int | None = None
    inherited: dict[str, Any] = field(default_factory=dict)

    # What a saved file holds besides the fields, so that a later release never has to rebuild it.
    COMPUTED: ClassVar[tuple[str, ...]] = (
        "design",
        "uncertainty",
        "levels",
        "llf",
        "local",
        "n_outliers",
        "overdispersion",
        "average",
        "reference",
    )

    @classmethod
    def of(
        cls,
        reader: Reader,
        study: Study,
        options: Options,
        estimate: Estimate,
        times: Any,
        n_jobs: int | None,
    ) -> Self:
        """The fit with its scores. `times` is None unless the user gave them."""
        times = reader.axis.from_unit(estimate.components.grid.points) if times is None else times
        scores, _ = Scores.of(study.sample, estimate, options.score_method)
        return cls(reader, study, options, estimate, times, study.labels, scores, n_jobs)

    def visits(self, purpose: str) -> Study:
        return needed(self.study, purpose)

    @property
    def sample(self) -> Sample:
        return self.visits("This").sample

    @property
    def whole(self) -> "Fit":
        """The fit that gives the scores, which for one response of a joint fit is that."""
        return self

    @property
    def share_of_whole(self) -> tuple[slice, slice | Ints]:
        """Its responses and its parameters, among those of the `whole`."""
        return slice(None), slice(None)

    @property
    def weight(self) -> float:
        """What its response's squares count for in the components."""
        return 1.0

    @property
    def positions(self) -> Ints:
        """Where the sample's subjects stand among the `labels`."""
        return np.arange(len(self.labels))

    @cached_property
    def subject_labels(self) -> pd.Index:
        """The independent units, which nested curves' labels begin with."""
        return self.labels.unique(0) if self.reader.formula.day else self.labels

    @property
    def df_resid(self) -> int:
        return max(len(self.subject_labels) - 1 - len(self.reader.formula.names), 1)

    @property
    def points(self) -> Floats:
        """The grid on the unit interval."""
        grid = self.estimate.components.grid
        return grid.points[grid.shown]

    @cached_property
    def design(self) -> Design:
        return Design.of(self.visits("summary()"), self.reader.axis)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        with threads(self.n_jobs):
            return self.estimate.uncertainty(self.sample)

    @cached_property
    def errors(self) -> PredictionErrors:
        return PredictionErrors(self.estimate, self.uncertainty)

    @cached_property
    def llf(self) -> float:
        with threads(self.n_jobs):
            return float(self.estimate.log_likelihoods(self.sample, [self.estimate.retained])[0])

    @cached_property
    def levels(self) -> Floats | None:
        """Each subject's shift by its constant effects, and then its centred covariates whose effects vary.
        None if any change over visits."""
        sample, model = self.whole.sample, self.estimate.model
        first = sample.covariates[sample.starts[:-1]]
        if not np.array_equal(sample.per_row(first), sample.covariates):
            return None
        constant, varying = np.hsplit(first - model.covariate_means, [len(model.effects)])
        return np.column_stack([constant @ model.effects, varying])

    @cached_property
    def covariances(self) -> Floats:
        """Of each subject's z."""
        with threads(self.n_jobs):
            return prediction.latent_covariances(self.sample, self.estimate.model)

    @property
    def counts(self) -> Counts | None:
        """The family, if it is not Gaussian."""
        return family if isinstance(family := self.estimate.model.family, Counts) else None

    @property
    def values(self) -> Floats:
        """The readings, with successes as shares of their trials."""
        return self.sample.value / column_of(self.sample.extra, "trials")

    @cached_property
    def fitted(self) -> Floats:
        """Each subject's curve at its visits, on the scale of the `values`."""
        sample, subject = self.sample, self.sample.per_row(self.positions)
        with threads(self.n_jobs):
            curves = self.curves_at(sample.time, sample.covariates, subject, self.scores)
            if self.counts is None:
                return curves
            variances = prediction.curve_variances(
                self.estimate.model, sample.time, subject, self.whole.covariances
            )
        return self.counts.expected(curves + column_of(sample.extra, "offset"), variances)

    @cached_property
    def average(self) -> Floats | None:
        """A count's expectation on the grid, over the subjects' scores and their first visits' covariates."""
        if self.counts is None:
            return None
        sample = self.sample
        model = self.estimate.model
        between = self.estimate.components.variance(self.points)
        chosen = SubjectOrder.of(sample).spread(_AVERAGED)
        kinds, which = np.unique(sample.covariates[sample.starts[chosen]], axis=0, return_inverse=True)
        curves = np.concatenate([model.fixed.curve(1, x - model.covariate_means)(self.points) for x in kinds])
        expected = self.counts.expected(curves, np.tile(between, len(kinds))).reshape(len(kinds), -1)
        return np.average(expected, 0, np.bincount(which.ravel(), sample.weights[chosen]))

    @cached_property
    def reference(self) -> Chart | None:
        """The distribution of Gaussian readings, for reference charts."""
        with threads(self.n_jobs):
            return None if self.counts or not self.study else Chart.of(self.estimate.model, self.sample)

    def normal_scores(self, within: Floats | float = 0.5) -> Floats:
        """Each reading's place in what its subject's other visits predict, so far `within` a count's probability."""
        if self.counts is None:
            return self.checks.studentized
        return self.counts.normal_scores(
            self.sample.value, self.sample.extra, self.checks.expected, self.checks.spread, within
        )

    @cached_property
    def overdispersion(self) -> tuple[float, float] | None:
        """Pearson's ratio, and its p-value."""
        if self.counts is None or (
            self.counts.is_binomial and np.max(column_of(self.sample.extra, "trials")) == 1
        ):
            return None
        assert isinstance(self.estimate, LikelihoodEstimate)
        sample, checks, serial = self.sample, self.checks, self.estimate.covariance.levels[0].serial
        rough = np.minimum(serial.values @ semivariances(serial.kinds, sample.mean_gap), checks.spread)
        expected = self.counts.moments(sample.extra, checks.expected, checks.spread)[0]
        centre = checks.expected + (rough + self.counts.excess) / 2 * (not self.counts.is_binomial)
        variances = replace(self.counts, excess=0).moments(sample.extra, centre, checks.spread - rough)[1]
        excess = sample.row_weights * ((self.values - expected) ** 2 / (variances + 1e-300) - 1)
        totals = sample.per_cluster(sample.per_subject(excess))
        z = totals.sum() / np.sqrt(len(totals) * totals.var() + 1e-300)
        return float(1 + totals.sum() / (sample.visits @ sample.weights)), float(
            stats.t.sf(z, len(totals) - 1)
        )

    @cached_property
    def checks(self) -> Checks:
        with threads(self.n_jobs):
            return Checks.of(self.estimate.model, self.sample)

    @cached_property
    def n_outliers(self) -> int:
        return int(np.count_nonzero(self.checks.trust < 1)) if self.estimate.model.family.gross else 0

    @cached_property
    def local(self) -> "Fit | local_linear.LocalEstimate | str | None":
        """The paper's estimator on the same rows, or why there is none. None if this fit is it.

        It has no effect curves and no nesting. So with those, it is a bare estimate from the values less
        their effects, with each curve as a subject.
        """
        if isinstance(self.estimate, local_linear.LocalEstimate):
            return None
        study, options = self.visits("local_linear"), replace(self.options, n_components=None)
        if self.counts or self.reader.formula.sampling or self.reader.formula.outcomes[0].given:
            return "It is for a Gaussian response without weights."
        rows, model = study.sample, self.estimate.model
        if is_bare := model.varying or self.reader.formula.day:
            value = rows.value - model.fixed.offsets(rows.time, rows.covariates - model.covariate_means)
            rows = replace(rows, value=value, covariates=rows.covariates[:, :0], clusters=None)
        if obstacle := local_linear.obstacle(rows):
            return obstacle
        with threads(self.n_jobs):
            estimate = local_linear.fit(rows, options, local_linear.Smoothing())
            if is_bare:
                return estimate
            return Fit.of(self.reader, study, options, estimate, options.grid and self.times, self.n_jobs)

    def curves_at(self, time: Floats, covariates: Floats, subject: Any, scores: Scores) -> Floats:
        """The curve of each row's subject, which points into `scores`."""
        own = prediction.deviations(self.estimate.components.eigenfunctions, time, scores.reported, subject)
        return self.estimate.model.population(time, covariates) + own

    def scores_of(self, sample: Sample, labels: pd.Index, stacklevel: int) -> Scores:
        """From new visits, with a warning if any are set aside."""
        scores, gross = Scores.of(sample, self.estimate, self.options.score_method)
        warn_of_gross_errors(sample, labels, gross, stacklevel + 1)
        return scores

    def subjects(self, labels: pd.Index, observed: Any, with_covariance: bool) -> tuple[Scores, Floats]:
        """The scores of these subjects: from `observed` where it has their visits, or else from the fit."""
        if self.reader.formula.day:
            return self._days(labels, observed, with_covariance)
        known, new = self.labels.get_indexer(labels), np.full(len(labels), -1)
        if observed is not None:
            sample, new_labels = self.reader.visits(observed)
            new = observed_positions(new_labels, labels)
        if (unknown := (known < 0) & (new < 0)).any():
            raise self._unknown(labels[unknown])
        scores, is_new, model = self.scores.take(known), new >= 0, self.estimate.model
        covariances = np.empty((len(labels) if with_covariance else 0, model.rank, model.rank))
        if is_new.any():
            sample = sample.take(new[is_new])
            fresh = self.scores_of(sample, labels[is_new], stacklevel=4)
            scores.reported[is_new], scores.latent[is_new] = fresh.reported, fresh.latent
            if with_covariance:
                covariances[is_new] = prediction.latent_covariances(sample, model)
        if with_covariance and self.study:
            covariances[~is_new] = prediction.latent_covariances(self.sample.take(known[~is_new]), model)
        elif with_covariance:
            covariances[~is_new] = self.covariances[known[~is_new]]
        return scores, covariances

    def _days(self, labels: pd.MultiIndex, observed: Any, with_covariance: bool) -> tuple[Scores, Floats]:
        """`subjects` for nested curves. An observed day joins its subject's others, and one with no visits
        has what those say of the subject."""
        model, subjects = self.estimate.model, labels.get_level_values(0)
        sources = [(self.labels, self.scores.latent, lambda: self.covariances)]
        if observed is not None:
            sample, days = self.reader.visits(observed)
            observed_positions(days.unique(0), subjects.unique())
            others = np.flatnonzero(self.labels.isin(days.unique(0), level=0) & ~self.labels.isin(days))
            if len(others):
                study = self.visits("observed= for a known subject")
                sample, days = joined([sample, study.sample.take(others)], days.append(self.labels[others]))
            fresh = self.scores_of(sample, days, stacklevel=5).latent
            sources.append((days, fresh, lambda: prediction.latent_covariances(sample, model)))
        latent = np.zeros((len(labels), model.rank))
        found = np.zeros(len(labels), bool)
        own = model.entries(0)
        covariances = np.empty((len(labels) if with_covariance else 0, model.rank, model.rank))
        for days, means, spreads in sources:
            subject = days.unique(0).get_indexer(subjects)
            rows = np.flatnonzero(subject >= 0)
            day = days.get_indexer(labels[rows])
            day, new = np.where(day < 0, clusters_of(days)[subject[rows]], day), rows[day < 0]
            latent[rows], found[rows] = means[day], True
            latent[new, own] = 0
            if with_covariance:
                covariances[rows] = spreads()[day]
                covariances[new, own], covariances[new, :, own] = 0, 0
                covariances[new, own, own] = np.eye(model.rank - model.shared)
        if not found.all():
            raise self._unknown(subjects[~found])
        return Scores(
            latent @ self.estimate.components.projection[:, : self.estimate.retained], latent
        ), covariances

    def _unknown(self, labels: pd.Index) -> ValueError:
        return ValueError(
            f"Subject {labels.tolist()[0]!r} has no usable visit in the fit, whose labels are like "
            f"{self.subject_labels[:1].tolist()[0]!r}. Pass its visits as observed=, or ask for the population "
            'curve with which="mean".'
        )

    def without_visits(self) -> Self:
        """The fit with everything that its summary and prediction limits need, and no reading."""
        estimate = self.estimate
        if isinstance(estimate, local_linear.LocalEstimate):  # the user's own weights are by subject
            scheme = Weighting(estimate.smoothing.weighting.name)
            estimate = replace(estimate, smoothing=replace(estimate.smoothing, weighting=scheme))
        return replace(self, study=None, estimate=estimate).remembering(self.computed(with_visits=False))

    def computed(self, with_visits: bool) -> dict[str, Any]:
        """What came from the visits and must outlast them."""
        names = [*self.COMPUTED, *([] if with_visits or self.whole is not self else ["covariances"])]
        computed = {name: getattr(self, name) for name in names}
        if isinstance(local := computed.get("local"), Fit):
            computed["local"] = (local if with_visits else local.without_visits()).stored()
        return computed

    def remembering(self, computed: dict[str, Any]) -> Self:
        """The inverse of `computed`."""
        vars(self).update(computed)
        if isinstance(local := computed.get("local"), dict):
            vars(self)["local"] = Fit.restored(self.reader, self.study, **local)
        return self

    def stored(self) -> dict[str, Any]:
        """The contents of a saved file, but for the reader and the study, which the model holds."""
        fields = ("options", "estimate", "times", "labels", "scores", "inherited")
        return {name: getattr(self, name) for name in fields} | {
            "computed": self.computed(self.study is not None)
        }

    @classmethod
    def restored(cls, reader: Reader, study: Study | None, computed: dict[str, Any], **fields: Any) -> Self:
        """The inverse of `stored`."""
        return cls(reader, study, **fields).remembering(computed)
