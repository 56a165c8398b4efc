"""The fitted model of either estimator, in the user's unit of value and on the unit interval of time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from fdastats._runtime import each
from fdastats._types import Floats
from fdastats.components.family import Gaussian
from fdastats.components.functions import Spline
from fdastats.components.posterior import SubjectSums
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

    def sums(self, part: Sample) -> SubjectSums:
        """The sums of a run of subjects."""
        return self.family.sums(part, self.population(part.time, part.covariates), self.loadings(part.time))

    def over(self, sample: Sample, work: Callable[[SubjectSums], Result]) -> list[Result]:
        """`work` on the sums of each run of subjects."""
        return list(each(lambda run: work(self.sums(sample.part(run))), pieces_for(sample, self.rank)))
