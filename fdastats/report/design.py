"""What any summary says about the visits."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fdastats._types import Floats
from fdastats.data.columns import TimeAxis
from fdastats.data.reader import Reader
from fdastats.data.study import Study
from fdastats.report.summary import show

_FEW_TIMES = 12


def show_times(axis: TimeAxis, numbers: Floats | list[float], joint: str = ", ") -> str:
    """Times, given as plain numbers, with the digits that tell them apart on this domain."""
    times = axis.to_times(np.array(numbers))
    if axis.kind == "timedelta":
        unit, per_day = axis.shown_unit
        return joint.join(show(t.total_seconds() / 86400 * per_day, ".7g") for t in times) + f" {unit}s"
    if axis.kind == "datetime":  # without the rounding error of a count of days
        step = "s" if axis.length > 1 / 24 else "us"
        times = times.tz_convert("UTC").round(step).tz_convert(times.tz) if times.tz else times.round(step)
    digits = max(7, 5 + int(np.log10(max(abs(axis.low), abs(axis.high)) / axis.length)))
    return joint.join(show(time, f".{digits}g") for time in times)


def show_length(axis: TimeAxis, length: float) -> str:
    """A length of time, such as a bandwidth, with its unit unless time is numeric."""
    unit, per_day = axis.shown_unit
    return show(float(length) * per_day) + ("" if axis.origin is None else f" {unit}s")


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
    ends : list
        The first and the last time, likewise.
    is_binary : bool
        Whether every value is 0 or 1.
    n_effective : float or None
        Kish's number of subjects, if they have sampling weights.
    """

    n_rows: int
    n_subjects: int
    visits: list[float]
    n_missing: int
    n_outside: int
    span: float
    schedule: list[float]
    n_copies: int = 0
    n_clusters: int | None = None
    ends: list[float] = field(default_factory=list)
    is_binary: bool = False
    n_effective: float | None = None

    @classmethod
    def of(cls, study: Study, axis: TimeAxis) -> "Design":
        sample = study.sample
        times = np.unique(sample.time[:1000])
        times = np.unique(sample.time) if len(times) <= _FEW_TIMES else times
        schedule = axis.from_unit(times).tolist() if len(times) <= _FEW_TIMES else []
        visits = np.quantile(sample.visits, [0, 0.5, 1]).tolist()
        counts = study.n_missing, study.n_outside
        return cls(
            sample.n_rows,
            sample.n_subjects,
            visits,
            *counts,
            sample.longest_span,
            schedule,
            study.n_copies,
            None if sample.clusters is None else sample.level_sizes[1],
            axis.from_unit(np.array([sample.time.min(), sample.time.max()])).tolist(),
            bool(np.isin(sample.value[:100], (0, 1)).all() and np.isin(sample.value, (0, 1)).all()),
            sample.effective_sizes[-1] if sample.is_weighted else None,
        )

    def facts(self, reader: Reader) -> dict[str, Any]:
        """The first lines of any model's summary."""
        return {
            "Dep. Variable": reader.value_name,
            "Time": reader.axis.name,
            "Subject": reader.subject_name,
            "Domain": show_times(reader.axis, [reader.axis.low, reader.axis.high], " to "),
            "No. Observations": self.n_rows,
            "No. Subjects": self.n_clusters or self.n_subjects,
            **(
                {"Nested curves": day.name, "No. Curves": self.n_subjects}
                if (day := reader.formula.day)
                else {}
            ),
            **({"Effective subjects": round(self.n_effective)} if self.n_effective else {}),
            "Visits (min/median/max)": "/".join(f"{count:g}" for count in self.visits),
            "Rows dropped (missing)": self.n_missing,
            "Rows dropped (duplicates)": self.n_copies,
            "Rows outside domain": self.n_outside,
        }
