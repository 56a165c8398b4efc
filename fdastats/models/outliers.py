"""How any result lists its gross errors."""

import warnings

import numpy as np
import pandas as pd

from fdastats._types import Floats, Ints
from fdastats.data.columns import TimeAxis
from fdastats.data.sample import Sample
from fdastats.data.study import Study


def warn_of_gross_errors(sample: Sample, labels: pd.Index, rows: Ints, stacklevel: int) -> None:
    """For `rows` of new visits, which no result lists."""
    if len(rows):
        label = labels[sample.subject_of(rows[:1])].tolist()[0]
        which = "" if "responses" in sample.extra else f" {sample.value[rows[0]]:g}"
        warnings.warn(
            f"{len(rows):,} reading(s) were taken for gross errors and set aside, such as subject {label!r}'s"
            f"{which}. To keep them, fit with robust=False.",
            stacklevel=stacklevel + 1,
        )


def outlier_table(
    study: Study, axis: TimeAxis, rows: Ints, expected: Floats, studentized: Floats, trust: Floats
) -> pd.DataFrame:
    """These increasing `rows` of the sample, in the order and on the index of the user's table."""
    sample = study.sample
    position = study.series(np.arange(sample.n_rows))
    position = position[np.isin(position, rows)]
    labels = study.labels[sample.subject_of(rows)]
    columns = {
        **dict(zip(["subject", "day"], map(labels.get_level_values, range(labels.nlevels)))),
        "time": axis.unit_times(sample.time[rows]),
        "value": sample.value[rows],
        "expected": expected,
        "studentized": studentized,
        "weight": trust,
    }
    return pd.DataFrame(columns).iloc[np.searchsorted(rows, position)].set_axis(position.index)
