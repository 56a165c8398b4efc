"""What a fitted model makes of each reading and each subject."""

from dataclasses import dataclass

import numpy as np

from fdastats._types import Floats
from fdastats.components.family import Readings
from fdastats.components.model import LatentModel
from fdastats.data.sample import Sample


@dataclass(frozen=True)
class Checks:
    """By reading: its weight, its noise variance, and what its subject's other visits say of its curve:
    what they `expected`, and the variance `spread` of that.
    By subject, or cluster: the squared Mahalanobis `distance` of its readings."""

    trust: Floats
    variances: Floats
    expected: Floats
    spread: Floats
    studentized: Floats
    distance: Floats

    @classmethod
    def of(cls, model: LatentModel, sample: Sample) -> "Checks":
        def of_run(readings: Readings) -> tuple[Floats, ...]:
            posterior = readings.posterior
            distance = readings.sums.squares - (posterior.portion(posterior.whitened) ** 2).sum(axis=(1, 2))
            distance = readings.rows.per_cluster(distance)
            residuals, spread = readings.left_out
            return (
                readings.trust,
                readings.variances,
                readings.values - residuals,
                spread,
                readings.studentized,
                distance,
            )

        return cls(*map(np.concatenate, zip(*model.over(sample, of_run))))
