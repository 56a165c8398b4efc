"""From the user's units to standardised values and covariates, and back."""

from dataclasses import dataclass, replace

import numpy as np

from fdastats._types import Floats
from fdastats.components.model import Fixed, LatentModel
from fdastats.data.covariates import Columns
from fdastats.data.sample import Sample
from fdastats.likelihood.linear import Cholesky


@dataclass(frozen=True)
class Scaling:
    """The mean and the standard deviation of the values, and what standardises the covariates.

    Attributes
    ----------
    whitener : (covariates, covariates) array
        It makes each term's centred covariates orthonormal, and orthogonal to the terms within it. Priors on
        their effects then mean the same however a factor is coded and wherever a covariate has its zero.
    """

    centre: float
    scale: float
    covariate_means: Floats
    whitener: Floats

    @classmethod
    def of(cls, sample: Sample, values: Floats, terms: list[Columns]) -> "Scaling":
        """For a sample's covariates, and some of its values. With none, values stay as they are."""
        weights = sample.row_weights * np.ones(sample.n_rows)
        means = weights @ sample.covariates / weights.sum()
        centred, whitener = sample.covariates - means, np.zeros((len(means),) * 2)
        covariance = centred.T * weights @ centred / weights.sum()
        for term in terms:
            columns = term.within + term.own
            own = Cholesky.of(covariance[np.ix_(columns, columns)]).whitener[len(term.within) :]
            whitener[np.ix_(columns, term.own)] = own.T
        return cls(
            *((float(values.mean()), float(values.std())) if len(values) else (0.0, 1.0)), means, whitener
        )

    def apply(self, sample: Sample) -> Sample:
        covariates = (sample.covariates - self.covariate_means) @ self.whitener
        return replace(sample, value=(sample.value - self.centre) / self.scale, covariates=covariates)

    def in_units(self, fixed: Fixed, centred: bool = False) -> Fixed:
        """The fixed part for standardised rows in the user's units, less the values' mean if `centred`."""
        to_effects, first = self.scale * self.whitener, len(fixed.effects)
        mean = fixed.mean.like(self.scale * fixed.mean.coefficients + (0 if centred else self.centre))
        levels = to_effects[:, :first] @ fixed.effects
        varying = fixed.varying and mean.like(
            np.einsum("jk,bk...->bj...", to_effects[first:, first:], fixed.varying.coefficients)
            + levels[first:]
        )
        return Fixed(mean, levels[:first], varying)

    def restore(self, model: LatentModel) -> LatentModel:
        """A model of standardised rows, in the user's units."""
        fixed = self.in_units(model.fixed)
        loadings = model.loadings.like(self.scale * model.loadings.coefficients)
        family = model.family.scaled(self.scale)
        return LatentModel(
            fixed.mean, fixed.effects, self.covariate_means, loadings, family, fixed.varying, model.shared
        )
