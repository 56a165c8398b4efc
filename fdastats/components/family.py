"""The distribution of a reading, given its subject's curve."""

from dataclasses import dataclass, replace

import numpy as np

from fdastats._types import Floats
from fdastats.components.posterior import SubjectSums
from fdastats.data.sample import Sample


@dataclass(frozen=True)
class Gaussian:
    """Gaussian noise of variance `sigma2`."""

    sigma2: float

    def variance(self, time: Floats, curve: Floats) -> Floats:
        """Of a reading at each time, where its subject's curve has that value."""
        return np.full(len(time), self.sigma2)

    def sums(self, part: Sample, population: Floats, loadings: Floats) -> SubjectSums:
        """The sums of the working values and weights, from which the subjects' posteriors follow."""
        sd = np.sqrt(self.sigma2)
        sums = SubjectSums.of(loadings / sd, (part.value - population) / sd, part.starts)
        return replace(sums, log_variances=part.n_rows * np.log(self.sigma2))
