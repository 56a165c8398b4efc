"""One column at a time: any ordinary dtype becomes plain numbers, dates or labels."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from fdastats._types import Floats, Ints

_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATES = {"datetime64", "datetime", "date", "period"}
_DURATIONS = {"timedelta64", "timedelta"}
_DAY = pd.Timedelta(days=1)
_ROUNDING = 1e-7  # of the domain: a time this near an end, as float32 may leave it, is on that end


def as_column(values: Any, name: str) -> pd.Series:
    """View one-dimensional `values` as a Series, by position."""
    if isinstance(values, np.ma.MaskedArray):
        values = pd.DataFrame(values)
    if isinstance(values, pd.DataFrame | np.ndarray) and values.ndim == 2 and values.shape[1] == 1:
        values = pd.DataFrame(values).iloc[:, 0]
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        values = values.astype(float, copy=False)
    if not pd.api.types.is_list_like(values) or getattr(values, "ndim", 1) != 1:
        raise ValueError(
            f"{name!r} must be one column with one entry per visit. "
            "For a table of subjects by times, use from_wide."
        )
    if isinstance(values, pd.MultiIndex):
        values = values.to_flat_index()
    return pd.Series(values, copy=False).reset_index(drop=True)


def _without_categories(column: pd.Series) -> pd.Series:
    return pd.Series(np.asarray(column)) if isinstance(column.dtype, pd.CategoricalDtype) else column


def kind_of(column: pd.Series) -> str:
    """What a column holds: 'number', 'datetime', 'timedelta' or 'text'."""
    column = _without_categories(column)
    by_code = {"M": "datetime", "m": "timedelta"} | dict.fromkeys("biuf", "number")
    if column.dtype.kind in by_code:
        return by_code[column.dtype.kind]
    inferred = infer_dtype(column.dropna())
    if inferred in _NUMBERS or column.isna().all():
        return "number"
    return "datetime" if inferred in _DATES else "timedelta" if inferred in _DURATIONS else "text"


def not_numbers(column: pd.Series, name: str) -> ValueError:
    """The error for a column that should hold numbers, with an example and the call that mends it."""
    entries = column.dropna().head(10_000).astype(str)
    unreadable = entries[pd.to_numeric(entries, errors="coerce").isna()]
    example = (unreadable if len(unreadable) else entries).iloc[0]
    source = f"data[{name!r}]"
    if kind_of(column) != "text":
        return ValueError(
            f"{name!r} holds dates or durations such as {example!r}, where numbers are needed. "
            f"Convert it, for instance with ({source} - start) / pd.Timedelta(days=1)."
        )
    if pd.Series([example]).str.match(r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|\d{4}-\d\d$|\w{3,9} \d+,").all():
        cure = f"pd.to_datetime({source}, format=...)"
    elif ":" in example or "day" in example:
        cure = f"pd.to_timedelta({source})"
    elif "," in example:
        cure = f"pd.to_numeric({source}.str.replace(',', '.')) for a decimal comma, or with '' for thousands"
    elif len(unreadable):
        cure = f"pd.to_numeric({source}, errors='coerce'), after deciding what such entries stand for"
    else:
        cure = f"pd.to_numeric({source})"
    return ValueError(f"{name!r} holds text such as {example!r}, not numbers. Convert it with {cure}.")


def to_floats(values: Any, name: str) -> Floats:
    """A numeric column as float64, with NaN where it is missing. It may share the user's memory."""
    column = _without_categories(as_column(values, name))
    if kind_of(column) != "number":
        raise not_numbers(column, name)
    numbers = np.ascontiguousarray(column.to_numpy(dtype=float, na_value=np.nan))
    refuse_infinite(numbers, name)
    return numbers


def refuse_infinite(numbers: Floats, name: str) -> None:
    """Infinite values are not missing ones: dropping them would bias the fit unseen."""
    if infinite := np.count_nonzero(np.isinf(numbers)):
        raise ValueError(
            f"{name!r} has {infinite:,} infinite value(s), as the log of 0 or a division by 0 gives. "
            "Use another transform (such as np.log1p), or set them to NaN to leave those rows out."
        )


def to_codes(values: Any, name: str) -> tuple[Ints, pd.Index]:
    """Subject labels as (codes, sorted distinct labels), with code -1 where the label is missing."""
    column = as_column(values, name)
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise ValueError(f"{name!r} must hold hashable labels, such as numbers or text: {error}.") from None
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.astype(distinct.categories.dtype)
    labels = pd.Index(distinct, name=name, tupleize_cols=False)
    if labels.dtype.kind == "f" and len(labels):
        exact_below = 2.0 ** (np.finfo(getattr(column.dtype, "numpy_dtype", labels.dtype)).nmant + 1)
        if np.abs(labels.to_numpy(dtype=float)).max() > exact_below:
            raise ValueError(
                f"{name!r} holds floating-point labels too large to be exact, so subjects may have merged. "
                "Read the column again with dtype='Int64' or dtype=str."
            )
    if labels.is_monotonic_increasing:
        return codes, labels
    try:
        order = labels.argsort()
    except TypeError:  # labels of several types have no order of their own
        order = labels.map(repr).argsort()
    rank = np.full(len(order) + 1, -1)
    rank[order] = np.arange(len(order))
    return rank[codes], labels[order]


def positions_of(labels: pd.Index, wanted: Any) -> Ints:
    """Where one subject, or a list of them, stands among `labels`."""
    is_one = isinstance(wanted, tuple) or not pd.api.types.is_list_like(wanted)
    wanted = pd.Index([wanted] if is_one else list(wanted), tupleize_cols=False)
    positions = labels.get_indexer(wanted)
    if (positions < 0).any():
        raise ValueError(
            f"Subject {wanted[positions < 0].tolist()[0]!r} is not known. The labels are like "
            f"{labels[:1].tolist()[0]!r}."
        )
    return positions


@dataclass(frozen=True)
class TimeAxis:
    """Converts between the user's times, plain numbers (days, for dates) and the unit interval.

    Attributes
    ----------
    name : str
        The time column or expression.
    origin : Timestamp, Timedelta or None
        The date or duration counted as day 0; None when time is numeric.
    low, high : float
        The ends of the domain, as plain numbers.
    """

    name: str
    origin: Any = None
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def of(cls, values: Any, name: str) -> "TimeAxis":
        """The axis for a time column. Its domain is set later, by `between`."""
        column = as_column(values, name)
        kind = kind_of(column)
        if kind == "text":
            raise not_numbers(column, name)
        return cls(name, None if kind == "number" else _temporal(column, kind, name).min())

    @property
    def kind(self) -> str:
        """'number', 'datetime' or 'timedelta'."""
        if self.origin is None:
            return "number"
        return "timedelta" if isinstance(self.origin, pd.Timedelta) else "datetime"

    @property
    def length(self) -> float:
        """The length of the domain in the user's unit, or in days."""
        return self.high - self.low

    @property
    def domain(self) -> tuple[Any, Any]:
        """The ends of the domain, in the user's type."""
        low, high = self.to_times(np.array([self.low, self.high]))
        return low, high

    def between(self, low: float, high: float) -> "TimeAxis":
        """The same axis with its domain set."""
        return replace(self, low=float(low), high=float(high))

    def to_numbers(self, values: Any, name: str | None = None) -> Floats:
        """Times of this axis's kind as plain numbers, with NaN where missing."""
        name = name or self.name
        column = as_column(values if pd.api.types.is_list_like(values) else [values], name)
        kind = kind_of(column)
        if column.isna().all():
            return np.full(len(column), np.nan)
        if kind == "text" and self.origin is None:
            raise not_numbers(column, name)
        if kind == "text" and self.kind == "datetime" and name != self.name:
            # In an option, such as domain=, a date may be written in ISO form, which is never ambiguous.
            with suppress(ValueError):
                dates = pd.to_datetime(column, format="ISO8601")
                column, kind = dates if dates.dt.tz else dates.dt.tz_localize(self.origin.tz), "datetime"
        if kind != self.kind:
            cure = {"number": "pd.to_numeric", "datetime": "pd.to_datetime", "timedelta": "pd.to_timedelta"}
            raise ValueError(
                f"{name!r} holds {kind} values such as {column.dropna().iloc[0]!r}, but the model's time "
                f"{self.name!r} is a {self.kind}. Give times of that type; see {cure[self.kind]}."
            )
        if self.origin is None:
            return to_floats(column, name)
        times = _temporal(column, kind, name)
        if kind == "datetime" and (times.tz is None) != (self.origin.tz is None):
            raise ValueError(
                f"Only one of {name!r} and the model's time has a time zone. "
                f"Match them with .tz_localize({str(self.origin.tz) if self.origin.tz else None!r})."
            )
        return np.asarray((times - self.origin) / _DAY, dtype=float)

    def to_times(self, numbers: Floats) -> pd.Index:
        """Plain numbers as an index of the user's type."""
        if self.origin is None:
            return pd.Index(numbers, name=self.name)
        unit, per_day = ("ns", 86400e9) if self.origin.unit == "ns" else ("us", 86400e6)
        steps = np.round(numbers * per_day).astype(f"timedelta64[{unit}]")
        return (self.origin + pd.TimedeltaIndex(steps)).rename(self.name)

    def to_unit(self, numbers: Floats) -> Floats:
        """Plain numbers on the scale where the domain is [0, 1]."""
        unit = numbers - self.low
        unit /= self.length
        return unit

    def from_unit(self, unit: Floats) -> Floats:
        """The inverse of `to_unit`, exact at both ends."""
        return np.where(unit == 1, self.high, self.low + unit * self.length)

    def unit_times(self, unit: Floats) -> pd.Index:
        """Points of the unit interval as an index of the user's type."""
        return self.to_times(self.from_unit(unit))

    def even_times(self, count: int) -> pd.Index:
        """Evenly spaced times across the domain."""
        return self.unit_times(np.linspace(0, 1, count))

    def requested(self, times: Any, default: int = 0) -> tuple[pd.Index, Floats]:
        """Times at which curves are wanted (if None, `default` even ones): as labels, and as plain
        numbers, with NaN and a warning where they are outside the domain."""
        times = self.even_times(default) if times is None else times
        index = pd.Index(times if pd.api.types.is_list_like(times) else [times], name=self.name)
        numbers = self.to_numbers(index, "times")
        return index, np.where(np.isnan(self.inside(numbers)), np.nan, numbers.clip(self.low, self.high))

    def inside(self, numbers: Floats) -> Floats:
        """`to_unit` for prediction: times outside the domain become NaN, with one warning."""
        unit = self.to_unit(numbers)
        outside = (unit < -_ROUNDING) | (unit > 1 + _ROUNDING)
        if outside.any():
            low, high = self.domain
            warnings.warn(
                f"{np.count_nonzero(outside):,} value(s) of {self.name!r} lie outside the fitted domain "
                f"({low} to {high}). Nothing is predicted at, or learned from, those times.",
                stacklevel=4,
            )
        return np.where(outside, np.nan, unit.clip(0, 1))


def _temporal(column: pd.Series, kind: str, name: str) -> Any:
    column = _without_categories(column)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    try:
        return pd.DatetimeIndex(column) if kind == "datetime" else pd.TimedeltaIndex(column)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name!r} cannot be read as one series of dates ({error}). "
            f"Convert it with pd.to_datetime(data[{name!r}], utc=True)."
        ) from None
