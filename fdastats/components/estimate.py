"""What goes into a fit and what comes out, for either estimator."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from fdastats._types import Floats, Ints
from fdastats.basis.pca import count_for
from fdastats.components.contrasts import VaryingErrors
from fdastats.components.eigenpairs import Components
from fdastats.components.family import Readings
from fdastats.components.functions import Grid, Spline
from fdastats.components.model import LatentModel
from fdastats.components.posterior import SubjectSums, best_scale
from fdastats.components.sandwich import Sandwich
from fdastats.data.sample import Sample

MOST_BY_CRITERION = 20  # AIC and BIC look at this many components, or at all that the fit keeps unasked


@dataclass(frozen=True)
class Options:
    """The checked options that both estimators take. A `grid` of None asks for an automatic one."""

    n_components: int | float | str | None = None
    grid: Grid | None = None
    score_method: str = "conditional"


@dataclass(frozen=True)
class Uncertainty:
    """Sampling error, in one form for both estimators.

    Attributes
    ----------
    params, params_cov : array
        The effects, the retained eigenvalues and sigma2, corrected for smoothing bias; their covariance.
    mean, eigenfunctions : Spline
        The curves corrected for smoothing bias.
    mean_errors, effect_errors : Spline, (effects, errors) array
        Joint deviations along a last axis, whose outer products add up to the covariance.
    eigenfunction_errors : Spline
        Each eigenfunction's deviations, as basis by errors by components.
    dof : float
        The degrees of freedom of the curves' standard errors.
    variance_dof : array or None
        Those of each variance's, if they differ.
    sandwich : Sandwich or None
        What gives the effects' tests their degrees of freedom, if the subjects' count does not.
    unidentified : float
        The part of sigma2 that the design cannot tell from a further component.
    unsure : float or array
        The same, with what it cannot tell from a serial term; for each sigma2 of a joint fit.
    unseen : array or float
        What each variance may hold in a heavy tail that a sample of this size seldom shows.
    selection : float
        The p-value for the readings that were seen averaging what the mean says of everyone.
    varying : VaryingErrors or None
        Those of any effect curves.
    level_errors : tuple of Spline
        The `eigenfunction_errors` of each level of nested curves.
    ratio_errors : array or None
        The standard error of the clusters' variance over the curves' own: at each grid point, and then overall.
    responses : tuple of Uncertainty
        Of each response of a joint fit. The curves above are then the first's.
    """

    params: Floats
    params_cov: Floats
    mean: Spline
    eigenfunctions: Spline
    mean_errors: Spline
    effect_errors: Floats
    eigenfunction_errors: Spline
    dof: float
    variance_dof: Floats | None = None
    sandwich: Sandwich | None = None
    unidentified: float = 0.0
    unsure: Floats | float = 0.0
    unseen: Floats | float = 0.0
    selection: float = np.nan
    varying: VaryingErrors | None = None
    level_errors: tuple[Spline, ...] = ()
    ratio_errors: Floats | None = None
    responses: tuple["Uncertainty", ...] = ()


@dataclass(frozen=True)
class Level:
    """The components of one level, of which the leading ones are `retained`."""

    components: Components
    retained: int

    @property
    def eigenvalues(self) -> Floats:
        return self.components.eigenvalues[: self.retained]


@dataclass(frozen=True)
class Estimate:
    """The result of an estimator, each of which adds what is particular to it.

    Attributes
    ----------
    model : LatentModel
        Scores are conditional on the whole of it, so they do not depend on how many are `retained`.
    supported : int
        The number of components that are retained unless the user says otherwise.
    df : array
        The effective number of parameters with 0, 1, ... components.
    """

    model: LatentModel
    components: Components
    supported: int
    retained: int
    df: Floats

    method: ClassVar[str]

    @property
    def levels(self) -> tuple[Level, ...]:
        """Those whose eigenvalues are parameters: the `components` or, for nested curves, the curves' own
        and then their clusters'."""
        return (Level(self.components, self.retained),)

    @property
    def responses(self) -> list[tuple[float, "Estimate"]]:
        """Each response's weight in the components, and its estimate."""
        return [(1.0, self)]

    def uncertainty(self, sample: Sample) -> Uncertainty:
        """The sampling error of the fit to `sample`."""
        raise NotImplementedError

    def refit(self, sample: Sample, subjects: Ints) -> "Estimate | None":
        """A fit to the given subjects, or clusters, with the smoothness held fixed, or None if they allow none."""
        raise NotImplementedError

    @cached_property
    def params(self) -> Floats:
        """The effects, the retained eigenvalues from the highest level down, and sigma2."""
        eigenvalues = [level.eigenvalues for level in self.levels[::-1]]
        return np.concatenate([self.model.effects, *eigenvalues, [*self.model.family.parameters.values()]])

    def log_likelihoods(self, sample: Sample, ranks: list[int]) -> Floats:
        """Of the models with only the leading components. One that leaves out supported components has
        its noise variance estimated again, since their variance must go somewhere."""
        leading, family = self.components.loadings[: max(ranks)], self.model.family

        def of_run(readings: Readings) -> SubjectSums:
            rows = readings.rows
            return replace(
                readings, loadings=leading(rows.time), variances=family.variances(rows), shared=0
            ).sums

        sums = self.model.over(sample, of_run)
        return np.array(
            [
                best_scale(sums, rank, 1.0, 1.0)[1]
                if rank < self.supported and family.has_noise
                else sum(part.log_likelihood(rank=rank) for part in sums)
                for rank in ranks
            ]
        )

    def retaining(self, asked: int | float | str | None, sample: Sample) -> Self:
        """The estimate with the number of components that the option `n_components` asks for."""
        spectrum = self.components.spectrum
        limit = min(len(self.components.eigenvalues), sample.n_subjects - 1)
        if isinstance(asked, str):
            ranks = list(range(1 + min(limit, max(MOST_BY_CRITERION, self.supported))))
            penalty = 2 if asked == "aic" else np.log(sample.n_subjects)
            asked = int(np.argmin(-2 * self.log_likelihoods(sample, ranks) + penalty * self.df[ranks]))
        return (
            self
            if asked is None
            else replace(self, retained=count_for(asked, spectrum / spectrum.sum(), limit))
        )


def parameter_counts(without_components: float, component_df: Floats) -> Floats:
    """Effective parameters with 0, 1, ... components. Component k is orthogonal to the k before it."""
    return (
        without_components + np.r_[0, np.cumsum(np.maximum(component_df - np.arange(len(component_df)), 1))]
    )
