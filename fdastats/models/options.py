"""The options of the fits: checked, and converted to the unit interval of time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fdastats._options import MAX_COMPONENTS, MAX_GRID, count, count_or_share, is_number, one_of
from fdastats._types import Floats, Ints
from fdastats.basis.kernels import Kernel
from fdastats.components.functions import Grid
from fdastats.data.columns import TimeAxis, in_days, to_floats
from fdastats.local_linear.weights import SCHEMES, Weighting

ROLES = ("mean", "covariance", "variance")


def read_n_components(asked: Any) -> int | float | str | None:
    if asked is None or isinstance(asked, str):
        return None if asked is None else one_of("n_components", asked, ["aic", "bic"])
    return count_or_share(asked, MAX_COMPONENTS)


def read_weighting(weighting: Any, labels: pd.Index, visits: Ints) -> Weighting:
    if isinstance(weighting, str):
        return Weighting(one_of("weighting", weighting, SCHEMES))
    is_pair = isinstance(weighting, tuple | list) and len(weighting) == 2
    if not is_pair or not all(isinstance(part, pd.Series | Mapping) for part in weighting):
        raise ValueError(
            f"weighting must be one of {', '.join(map(repr, SCHEMES))}, or a pair (omega, nu) of Series "
            "indexed by subject."
        )
    omega, nu = (pd.Series(part) for part in weighting)
    return Weighting(
        "given", _weights(omega, "omega", labels, visits > 0), _weights(nu, "nu", labels, visits > 1)
    )


def _weights(given: pd.Series, name: str, labels: pd.Index, needed: np.ndarray) -> Floats:
    """One weight per subject. Only those `needed` are read: a subject with one visit has no pairs."""
    if given.index.has_duplicates:
        raise ValueError(f"The weights {name} repeat a subject. Give one weight per subject, not per row.")
    weights = np.zeros(len(labels))
    weights[needed] = to_floats(given.reindex(labels[needed]), name)
    if (bad := ~(weights >= 0)).any():
        raise ValueError(
            f"The weights {name} are missing or negative for subject {labels[bad].tolist()[0]!r}. "
            "Give every subject a weight of at least 0, indexed by its label."
        )
    if np.count_nonzero(weights) < min(2, int(needed.sum())):
        raise ValueError(
            f"The weights {name} are zero for nearly every subject. At least two must be positive."
        )
    return weights / weights.max()


def read_bandwidth(bandwidth: Any, kernel: Kernel, length: float) -> tuple[tuple[float | None, ...], str]:
    """Three half-widths as fractions of the domain, None where one is to be selected; and the rule."""
    if isinstance(bandwidth, str):
        return (None, None, None), one_of("bandwidth", bandwidth, ["cv", "loo"])
    if isinstance(bandwidth, pd.Series | Mapping) and set(bandwidth.keys()) == set(ROLES):
        bandwidth = [bandwidth[role] for role in ROLES]
    given = list(bandwidth) if pd.api.types.is_list_like(bandwidth) else [bandwidth] * 3
    given = [in_days(h) for h in given]
    if len(given) != 3 or not all(h is None or (is_number(h) and h > 0) for h in given):
        raise ValueError(
            "bandwidth must be 'cv', 'loo', a positive number, or three of them (h1, h2, h3) with None for "
            f"any to be selected, not {bandwidth!r}."
        )
    if any(h is not None and not 1e-6 <= h / length <= 1e6 for h in given):
        raise ValueError(
            f"bandwidth={bandwidth!r} is out of all proportion to the domain, whose length is {length:g}. "
            "Give it in the unit of time, or in days for dates."
        )
    return tuple(None if h is None else float(h) * kernel.half_width / length for h in given), "cv"


def read_grid(grid: Any, axis: TimeAxis) -> tuple[Grid | None, Floats | None]:
    """The grid on the unit interval and, if the user gave times, those times as plain numbers."""
    if grid is None:
        return None, None
    if not pd.api.types.is_list_like(grid):
        return Grid.even(count("grid", grid, 2, MAX_GRID)), None
    count("The number of grid points", len(grid), 2, MAX_GRID)
    numbers = axis.to_numbers(grid, "grid").copy()
    unit = axis.to_unit(numbers)
    if not (np.diff(unit) > 0).all():
        raise ValueError("The times in grid must increase, with none missing or repeated. Use np.unique.")
    if unit[0] < -0.25 or unit[-1] > 1.25 or unit[0] >= 1 or unit[-1] <= 0:
        low, high = axis.domain
        raise ValueError(
            f"grid reaches far outside the domain ({low} to {high}). Give it in the unit of {axis.name!r}, "
            "or give a count."
        )
    return Grid.through(unit), numbers
