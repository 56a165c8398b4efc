"""From the user's units to standardised values and covariates, and back."""

from dataclasses import dataclass

import numpy as np

from fdastats._types import Floats
from fdastats.components.model import LatentModel
from fdastats.data.sample import Sample


@dataclass(frozen=True)
class Scaling:
    """The means and standard deviations of the values and of the covariates."""

    centre: float
    scale: float
    covariate_means: Floats
    covariate_scales: Floats

    @classmethod
    def of(cls, sample: Sample, kept: np.ndarray) -> "Scaling":
        """The values' are those of the rows that are `kept`."""
        values = sample.value[kept]
        return cls(
            float(values.mean()),
            float(values.std()),
            sample.covariates.mean(axis=0),
            sample.covariates.std(axis=0),
        )

    def apply(self, sample: Sample) -> Sample:
        covariates = (sample.covariates - self.covariate_means) / self.covariate_scales
        return Sample(sample.time, (sample.value - self.centre) / self.scale, covariates, sample.starts)

    def restore(self, model: LatentModel) -> LatentModel:
        """A model of standardised rows, in the user's units."""
        return LatentModel(
            model.mean.like(self.centre + self.scale * model.mean.coefficients),
            self.scale * model.effects / self.covariate_scales,
            self.covariate_means,
            model.loadings.like(self.scale * model.loadings.coefficients),
            model.family.scaled(self.scale),
        )
