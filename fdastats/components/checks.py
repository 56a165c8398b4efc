"""What a fitted model makes of each reading and each subject."""

from dataclasses import dataclass

import numpy as np

from fdastats._types import Floats
from fdastats.components.family import Readings
from fdastats.components.model import LatentModel
from fdastats.data.sample import Sample


@dataclass(frozen=True)
class Checks:
    """By reading: its weight, its noise variance, and what its subject's other visits say of it.
    By subject, or cluster: the squared Mahalanobis `distance` of its readings."""

    trust: Floats
    variances: Floats
    expected: Floats
    studentized: Floats
    distance: Floats

    @classmethod
    def of(cls, model: LatentModel, sample: Sample) -> "Checks":
        def of_run(readings: Readings) -> tuple[Floats, ...]:
            posterior = readings.sums.posterior()
            distance = readings.sums.squares - (posterior.portion(posterior.whitened) ** 2).sum(axis=(1, 2))
            distance = readings.rows.per_cluster(distance)
            return readings.trust, readings.variances, readings.left_out[0], readings.studentized, distance

        trust, variances, residuals, *rest = map(np.concatenate, zip(*model.over(sample, of_run)))
        return cls(trust, variances, sample.value - residuals, *rest)
