"""How any result lists its gross errors."""

import numpy as np
import pandas as pd

from fdastats._types import Floats, Ints
from fdastats.data.columns import TimeAxis
from fdastats.data.study import Study


def outlier_table(
    study: Study, axis: TimeAxis, rows: Ints, expected: Floats, studentized: Floats, trust: Floats
) -> pd.DataFrame:
    """These increasing `rows` of the sample, in the order and on the index of the user's table."""
    sample = study.sample
    position = study.series(np.arange(sample.n_rows))
    position = position[np.isin(position, rows)]
    columns = {
        "subject": study.labels[np.searchsorted(sample.starts, rows, side="right") - 1],
        "time": axis.unit_times(sample.time[rows]),
        "value": sample.value[rows],
        "expected": expected,
        "studentized": studentized,
        "weight": trust,
    }
    return pd.DataFrame(columns).iloc[np.searchsorted(rows, position)].set_axis(position.index)
