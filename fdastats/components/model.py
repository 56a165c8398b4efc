"""The fitted model of either estimator, in the user's unit of value and on the unit interval of time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fdastats._runtime import each
from fdastats._types import Floats
from fdastats.components.family import Gaussian, Readings
from fdastats.components.functions import Spline
from fdastats.data.sample import PIECE_ROWS, Sample

Result = TypeVar("Result")
_CELLS = 2_000_000  # numbers held for one piece of subjects


def pieces_for(sample: Sample, rank: int) -> list[slice]:
    """Runs of subjects whose working arrays stay small at this rank."""
    return sample.pieces(min(2 * PIECE_ROWS, _CELLS // (rank + 1)), max(_CELLS // (rank + 1) ** 2, 1))


@dataclass(frozen=True)
class LatentModel:
    """A subject's curve is the mean, plus the covariates' effects, plus the loadings times a standard
    normal vector z. The family says how readings scatter about it.

    Attributes
    ----------
    mean : Spline
        With the covariates at `covariate_means`.
    """

    mean: Spline
    effects: Floats
    covariate_means: Floats
    loadings: Spline
    family: Gaussian

    @property
    def rank(self) -> int:
        return self.loadings.coefficients.shape[1]

    def population(self, time: Floats, covariates: Floats) -> Floats:
        """The expected value at each row, for an average subject."""
        expected = self.mean(time)
        if len(self.effects):
            expected += (covariates - self.covariate_means) @ self.effects
        return expected

    def noise_variance(self, time: Floats, curve: Floats) -> Floats:
        """Of a reading at each time, where its subject's curve has that value."""
        if self.family.by_level is None:
            return self.family.variance(time)
        level = self.family.level(time, curve - self.mean(time), (self.loadings(time) ** 2).sum(axis=1))
        return self.family.variance_at(time, level)

    def unweighed(self, part: Sample) -> Readings:
        """A run of subjects' readings, all trusted, and with the noise variance of their times."""
        offsets = (part.covariates - self.covariate_means) @ self.effects
        rows = part.with_values(part.value - self.mean(part.time) - offsets)
        return Readings(
            rows, self.loadings(part.time), offsets, self.family.variance(part.time), np.ones(part.n_rows)
        )

    def over(self, sample: Sample, work: Callable[[Readings], Result]) -> list[Result]:
        """`work` on each run of subjects' readings, with the weights that the family gives them."""

        def of_run(run: slice) -> Result:
            return work(self.family.weighed(self.unweighed(sample.part(run))))

        return list(each(of_run, pieces_for(sample, self.rank)))
