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
_CELLS = 700_000  # numbers held for one piece of subjects


def pieces_for(sample: Sample, rank: int) -> list[slice]:
    """Runs of subjects whose working arrays stay small at this rank."""
    return sample.pieces(min(2 * PIECE_ROWS, _CELLS // (rank + 1)), max(_CELLS // (rank + 1) ** 2, 1))


@dataclass(frozen=True)
class Fixed:
    """The fixed part of a model: the mean, the constant effects, and the effect curves on the mean's basis.

    All three may have one further axis, such as one over their errors.
    """

    mean: Spline
    effects: Floats
    varying: Spline | None = None

    def offsets(self, time: Floats, centred: Floats) -> Floats:
        """What these centred covariates add to the mean at each row."""
        constant = centred[..., : len(self.effects)] @ self.effects
        if self.varying is None:
            return constant
        return constant + np.einsum("ij,ij...->i...", centred[:, len(self.effects) :], self.varying(time))

    def curve(self, of_mean: float, centred: Floats) -> Spline:
        """`of_mean` times the mean, plus the effects of one row of centred covariates."""
        coefficients = of_mean * self.mean.coefficients + centred[: len(self.effects)] @ self.effects
        if self.varying:
            coefficients += np.tensordot(centred[len(self.effects) :], self.varying.coefficients, (0, 1))
        return self.mean.like(coefficients)


@dataclass(frozen=True)
class LatentModel:
    """A subject's curve is the mean, plus the covariates' effects, plus the loadings times a standard
    normal vector z. The family says how readings scatter about it.

    Attributes
    ----------
    mean : Spline
        With the covariates at `covariate_means`.
    effects, varying : array, Spline or None
        The constant effects of the first covariates, and the effect curves of the rest.
    shared : int
        The number of last entries of z that are common to a cluster, such as a person's days.
    """

    mean: Spline
    effects: Floats
    covariate_means: Floats
    loadings: Spline
    family: Gaussian
    varying: Spline | None = None
    shared: int = 0

    @property
    def fixed(self) -> Fixed:
        return Fixed(self.mean, self.effects, self.varying)

    @property
    def rank(self) -> int:
        return self.loadings.coefficients.shape[1]

    def entries(self, level: int) -> slice:
        """Those of z that are a curve's own (level 0) or its cluster's (1)."""
        return slice(self.rank - self.shared, None) if level else slice(self.rank - self.shared)

    def loadings_of(self, level: int | None) -> Spline:
        """With zeros for those of any other level."""
        if level is None:
            return self.loadings
        kept = np.zeros(self.rank)
        kept[self.entries(level)] = 1
        return self.loadings.like(self.loadings.coefficients * kept)

    def population(self, time: Floats, covariates: Floats) -> Floats:
        """The expected value at each row, for an average subject."""
        return self.mean(time) + self.fixed.offsets(time, covariates - self.covariate_means)

    def noise_variance(self, time: Floats, curve: Floats) -> Floats:
        """Of a reading at each time, where its subject's curve has that value."""
        if self.family.by_level is None:
            return self.family.variance(time)
        level = self.family.level(time, curve - self.mean(time), (self.loadings(time) ** 2).sum(axis=1))
        return self.family.variance_at(time, level)

    def unweighed(self, part: Sample) -> Readings:
        """A run of subjects' readings, all trusted, and with the noise variance of their times."""
        offsets = self.fixed.offsets(part.time, part.covariates - self.covariate_means)
        rows = part.with_values(part.value - self.mean(part.time) - offsets)
        return Readings(
            rows,
            part.value,
            self.loadings(part.time),
            offsets,
            self.family.variances(part),
            np.ones(part.n_rows),
            self.shared,
        )

    def over(self, sample: Sample, work: Callable[[Readings], Result]) -> list[Result]:
        """`work` on each run of subjects' readings, with the weights that the family gives them."""

        def of_run(run: slice) -> Result:
            return work(self.family.weighed(self.unweighed(sample.part(run))))

        return list(each(of_run, pieces_for(sample, self.rank)))
