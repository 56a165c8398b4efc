"""The table in which every curve's limits are returned."""

from typing import Any

import pandas as pd
from scipy import stats

from fdastats._options import level


def limits_frame(estimate: pd.Series, lower: Any, upper: Any) -> pd.DataFrame:
    """The columns estimate, lower and upper, on the estimate's index."""
    return pd.DataFrame({"estimate": estimate, "lower": lower, "upper": upper}, estimate.index)


def symmetric_limits(estimate: pd.Series, se: Any, dof: float, alpha: float) -> pd.DataFrame:
    """Limits from Student's t."""
    margin = stats.t.isf(level(alpha) / 2, dof) * se
    return limits_frame(estimate, estimate.to_numpy() - margin, estimate.to_numpy() + margin)
