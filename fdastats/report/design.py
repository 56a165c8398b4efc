"""What any summary says about the visits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fdastats.data.columns import TimeAxis
from fdastats.data.study import Reader, Study
from fdastats.report.summary import show

_FEW_TIMES = 12


@dataclass(frozen=True)
class Design:
    """A description of the visits, kept so that they can be removed.

    Attributes
    ----------
    visits : list
        The least, median and greatest number per subject.
    span : float
        The longest follow-up, as a share of the domain.
    schedule : list
        The distinct times as plain numbers, if they are few.
    """

    n_rows: int
    n_subjects: int
    visits: list[float]
    n_missing: int
    n_outside: int
    span: float
    schedule: list[float]

    @classmethod
    def of(cls, study: Study, axis: TimeAxis) -> "Design":
        sample = study.sample
        times = np.unique(sample.time[:1000])
        times = np.unique(sample.time) if len(times) <= _FEW_TIMES else times
        schedule = axis.from_unit(times).tolist() if len(times) <= _FEW_TIMES else []
        visits = np.quantile(sample.visits, [0, 0.5, 1]).tolist()
        counts = study.n_missing, study.n_outside
        return cls(sample.n_rows, sample.n_subjects, visits, *counts, sample.longest_span, schedule)

    def facts(self, reader: Reader) -> dict[str, Any]:
        """The first lines of any model's summary."""
        return {
            "Dep. Variable": reader.value_name,
            "Time": reader.axis.name,
            "Subject": reader.subject_name,
            "Domain": " to ".join(show(end, ".7g") for end in reader.axis.domain),
            "No. Observations": self.n_rows,
            "No. Subjects": self.n_subjects,
            "Visits (min/median/max)": "/".join(f"{count:g}" for count in self.visits),
            "Rows dropped (missing)": self.n_missing,
            "Rows outside domain": self.n_outside,
        }
