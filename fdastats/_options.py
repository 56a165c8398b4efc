"""Checks on options, and the size limits that docs/limits.md states."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

MAX_GRID = 2001
MAX_COMPONENTS = 100
MAX_COVARIATES = 200
MAX_VARYING = 20  # columns whose effects are curves
MAX_RESPONSES = 30
MAX_DAYS = 20_000  # nested curves of one subject, which are worked on together
MAX_SPLINES = 200_000
MAX_DENSE_BASIS = 2001  # for a basis whose matrices are not banded
MAX_CORRELATED = 5000  # visits of one curve under an error covariance
MAX_CELLS = 250_000_000  # in any one table of results, such as subjects by times: 2 GB


def one_of(name: str, value: Any, valid: Iterable[str]) -> str:
    """Return `value` if it is among the `valid` names."""
    valid = list(valid)
    if not isinstance(value, str) or value not in valid:
        raise ValueError(f"{name}={value!r} is not known. Use one of: {', '.join(map(repr, valid))}.")
    return value


def is_count(value: Any) -> bool:
    """Whether `value` is an integer, and not True or False."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_number(value: Any) -> bool:
    """Whether `value` is a finite real number, and not True or False."""
    return isinstance(value, Real) and not isinstance(value, bool) and bool(np.isfinite(float(value)))


def flag(name: str, value: Any) -> bool:
    """Return `value` if it is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def count(name: str, value: Any, least: int, most: int | None = None) -> int:
    """Return `value` if it is an integer from `least` to `most`."""
    if not is_count(value) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and value > most:
        raise ValueError(f"{name} is {value:,}, past the limit of {most:,}. Ask for fewer.")
    return int(value)


def count_or_share(asked: Any, most: int | None = None) -> int | float:
    """Return `n_components` if it is a count, or a share of variance."""
    if is_count(asked):
        return count("n_components", asked, 0, most)
    if is_number(asked) and 0 < asked < 1:
        return float(asked)
    raise ValueError(
        f"n_components must be an integer count or a share of variance strictly between 0 and 1, not {asked!r}."
    )


def level(alpha: Any) -> float:
    """Return the significance level `alpha` if it is one."""
    if not is_number(alpha) or not 0 < alpha < 1:
        raise ValueError(f"alpha must lie strictly between 0 and 1 (0.05 gives 95% limits), not {alpha!r}.")
    return float(alpha)


def table_fits(what: str, rows: int, columns: int) -> None:
    """Refuse a table of results that would exhaust memory, before it is allocated."""
    if rows * columns > MAX_CELLS:
        raise ValueError(
            f"{what} would hold {rows:,} by {columns:,} numbers, past the limit of {MAX_CELLS:,}. "
            "Ask for a part at a time."
        )
