"""A joint fit in plain arrays, and each of its responses as a fit of its own."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from fdastats._runtime import threads
from fdastats._types import Ints
from fdastats.components.checks import Checks
from fdastats.components.estimate import Uncertainty
from fdastats.joint.fit import JointEstimate
from fdastats.models.fpca.fit import Fit


@dataclass(frozen=True)
class JointFit(Fit):
    """The state behind `JointResults`."""

    estimate: JointEstimate

    COMPUTED: ClassVar[tuple[str, ...]] = ("design", "uncertainty", "llf")

    @cached_property
    def responses(self) -> list["ResponseFit"]:
        shared = self.times, self.labels, self.scores, self.n_jobs
        return [
            ResponseFit(
                self.reader.of_response(r),
                self.study and self.study.of_response(r),
                self.options,
                own,
                *shared,
                joint=self,
                which=r,
            )
            for r, (_, own) in enumerate(self.estimate.responses)
        ]

    def computed(self, with_visits: bool) -> dict[str, Any]:
        return super().computed(with_visits) | {
            "by_response": [own.computed(with_visits) for own in self.responses]
        }

    def remembering(self, computed: dict[str, Any]) -> Self:
        for own, its in zip(self.responses, computed.pop("by_response")):
            own.remembering(its)
        return super().remembering(computed)


@dataclass(frozen=True)
class ResponseFit(Fit):
    """One response of a `joint` fit. Its `labels` and `scores` are everyone's, and its `study` is its own."""

    joint: JointFit = field(kw_only=True)
    which: int = field(kw_only=True)

    COMPUTED: ClassVar[tuple[str, ...]] = (
        "design",
        "levels",
        "local",
        "n_outliers",
        "overdispersion",
        "average",
        "reference",
        "subject_labels",
    )

    @property
    def whole(self) -> Fit:
        return self.joint

    @property
    def share_of_whole(self) -> tuple[slice, slice | Ints]:
        own, count = len(self.estimate.model.effects), len(self.joint.responses)
        last = count * own + self.estimate.retained
        noises = np.cumsum([last, *(len(x.family.parameters) for x in self.joint.estimate.model.responses)])
        parameters = np.r_[
            self.which * own + np.arange(own), count * own : last, noises[self.which] : noises[self.which + 1]
        ]
        return slice(self.which, self.which + 1), parameters

    @property
    def weight(self) -> float:
        return float(self.joint.estimate.weights[self.which])

    @cached_property
    def subject_labels(self) -> pd.Index:
        return self.visits("This").labels

    @property
    def positions(self) -> Ints:
        return self.labels.get_indexer(self.subject_labels)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return self.joint.uncertainty.responses[self.which]

    @cached_property
    def llf(self) -> float:
        return self.joint.llf

    @cached_property
    def checks(self) -> Checks:
        """A reading is judged by its subject's other readings of the same response."""
        alone = self.joint.estimate.separate[self.which].model
        with threads(self.n_jobs):
            checks = Checks.of(alone, self.sample)
        return replace(
            checks, variances=checks.variances * self.estimate.model.family.sigma2 / alone.family.sigma2
        )
