"""One column at a time: any ordinary dtype becomes plain numbers, dates or labels."""

import datetime as dt
import re
import warnings
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from fdastats._types import Floats, Ints

_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATES = {"datetime64", "datetime", "date", "period"}
_DURATIONS = {"timedelta64", "timedelta"}
_MONDAY = pd.Timestamp("2001-01-01")  # and a new year's day
_DAY = pd.Timedelta(days=1)
_ROUNDING = 1e-7  # of the domain: a time this near an end, as float32 may leave it, is on that end


def to_pandas(values: Any) -> Any:
    """A polars or pyarrow table or column as pandas'; anything else as it is."""
    return values.to_pandas() if hasattr(type(values), "to_pandas") else values


def in_days(length: Any) -> Any:
    """A duration of any library's as a number of days; anything else as it is."""
    return pd.Timedelta(length) / _DAY if isinstance(length, dt.timedelta | np.timedelta64) else length


def wrapped(unit: Floats) -> Floats:
    """Times on a circle of length 1, rounded so that the same time of different periods is the same number."""
    return np.round(unit % 1, 9) % 1


def duration_unit(days: float) -> tuple[str, int]:
    """The unit in which to show this long a time, and how many of it make a day."""
    units = {"day": 1, "hour": 24, "minute": 1440}
    return next((unit for unit in units.items() if days * unit[1] > 3), ("second", 86400))


def as_column(values: Any, name: str) -> pd.Series:
    """View one-dimensional `values` as a Series, by position."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):
        values = pd.array(values).__arrow_array__()  # dictionary-encoded, so it becomes a Categorical
    values = to_pandas(values)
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


class NotNumbers(ValueError):
    """A column that should hold numbers does not. The message has an example and the call that mends it."""

    @classmethod
    def of(cls, column: pd.Series, name: str, remark: str = "") -> "NotNumbers":
        entries = column.dropna().drop_duplicates().astype(str)
        unreadable = entries[pd.to_numeric(entries, errors="coerce").isna()]
        example, source = (unreadable if len(unreadable) else entries).iloc[0], f"data[{name!r}]"
        if kind_of(column) == "text":
            cure = _conversion(source, unreadable.tolist(), len(entries))
            message = f"holds text such as {example!r}, not numbers. Convert it with {cure}."
        else:
            message = (
                f"holds dates or durations such as {example!r}, where numbers are needed. "
                f"Convert it, for instance with ({source} - start) / pd.Timedelta(days=1)."
            )
        error = cls(f"{name!r} {message}{remark}")
        error.name, error.remark = name, remark
        return error

    name: str
    remark: str


def _conversion(source: str, unreadable: list[str], n_distinct: int) -> str:
    """The call that turns a text column into numbers or times without erasing it."""
    if not unreadable:
        return f"pd.to_numeric({source})"
    example = unreadable[0]
    if re.fullmatch(r"\s*[-+]?[\d.]*,[\d.,]+\s*", example):
        return f"pd.to_numeric({source}.str.replace(',', '.')) for a decimal comma, or with '' for thousands"
    if len(unreadable) < n_distinct:
        return f"pd.to_numeric({source}, errors='coerce'), after deciding what such entries stand for"
    if re.match(r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|\d{4}-\d\d$|\w{3,9} \d+,", example):
        return f"pd.to_datetime({source}, format=...)"
    if re.search(r"\d:\d|\d *day", example):
        return f"pd.to_timedelta({source})"
    if n_distinct == 2:
        return f"{source}.map({dict(zip(sorted(unreadable), (0, 1)))}), which recodes it as 0 and 1"
    if re.search(r"\d", example):
        return f"pd.to_numeric({source}.str.extract(r'(-?[\\d.]+)')[0]), if the number in it is what you mean"
    return f"{source}.map({{{example!r}: 0, ...}}), giving each label its number"


def to_floats(values: Any, name: str) -> Floats:
    """A numeric column as float64, with NaN where it is missing. It may share the user's memory."""
    column = _without_categories(as_column(values, name))
    if kind_of(column) != "number":
        raise NotNumbers.of(column, name)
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
    """Where one subject, a list of them, or those marked True in a mask stand among `labels`."""
    if isinstance(wanted, slice):
        raise ValueError("Subjects are chosen by label, not by a slice. Give a list, such as labels[:5].")
    if pd.api.types.is_list_like(wanted) and infer_dtype(wanted) == "boolean" != labels.inferred_type:
        if len(wanted) != len(labels) and not isinstance(wanted, pd.Series):
            raise ValueError(f"The mask has {len(wanted):,} entries for {len(labels):,} subjects.")
        mask = wanted.iloc[positions_of(wanted.index, labels)] if isinstance(wanted, pd.Series) else wanted
        return np.flatnonzero(pd.array(mask, dtype="boolean").fillna(False))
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
    periodic : bool
        Whether the curves repeat, so that times outside the domain have values too.
    cyclic : bool
        Whether readings' times are taken around that circle too. Dates are then durations since a Monday's
        midnight, by their own clock.
    """

    name: str
    origin: Any = None
    low: float = 0.0
    high: float = 1.0
    periodic: bool = False
    cyclic: bool = False

    @classmethod
    def of(cls, values: Any, name: str) -> "TimeAxis":
        """The axis for a time column. Its domain is set later, by `between`."""
        column = as_column(values, name)
        kind = kind_of(column)
        if kind == "text":
            raise NotNumbers.of(column, name)
        return cls(name, None if kind == "number" else _temporal(column, kind, name).min())

    def around(self, period: Any, domain: Any) -> "TimeAxis":
        """The axis as a circle of length `period`, which starts at 0 or where `domain` does."""
        is_number = self.origin is None
        if isinstance(period, str) and not is_number:
            period = pd.to_timedelta(period, errors="coerce")
        length: Any = in_days(period) if isinstance(period, Real) == is_number else None
        if isinstance(length, bool) or not isinstance(length, Real) or not 0 < float(length) < np.inf:
            wanted = "number, such as 24" if is_number else "timedelta, such as '24h' or '365.25D'"
            raise ValueError(
                f"{self.name!r} holds {self.kind}s, so period must be a positive {wanted}; not {period!r}."
            )
        axis = TimeAxis(self.name, None if is_number else pd.Timedelta(0), 0.0, float(length), True, True)
        if domain is None:
            return axis
        ends = axis.to_numbers(domain, "domain")
        if len(ends) != 2 or not np.isclose(ends[1] - ends[0], axis.length):
            raise ValueError(
                f"With a period, domain only says where the circle is cut, so it must be one period long; "
                f"not {domain!r}. To leave rows out, use subset=."
            )
        return axis.between(ends[0], ends[0] + axis.length)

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
    def shown_unit(self) -> tuple[str, int]:
        """The unit in which reports give lengths of time, and how many of it make one plain number."""
        if self.origin is None:
            return self.name, 1
        ends = [abs(end / _DAY) for end in self.domain] if self.kind == "timedelta" else [self.length]
        return duration_unit(max(ends))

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
            raise NotNumbers.of(column, name)
        if self.cyclic and kind == "datetime" and self.origin is not None:
            return np.asarray((_temporal(column, kind, name).tz_localize(None) - _MONDAY) / _DAY, dtype=float)
        written = kind == "text" or (kind == "datetime" and column.dtype == object)
        if written and self.kind == "datetime" and name != self.name:
            # In an option, such as domain=, a date may be written in ISO form, and with any offset from UTC.
            column, kind = column.map(lambda date: self._iso_date(date, name), na_action="ignore"), "datetime"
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

    def _iso_date(self, text: Any, name: str) -> pd.Timestamp:
        date, zone = pd.to_datetime(text, format="ISO8601", errors="coerce"), self.origin.tz
        if date is pd.NaT:
            raise ValueError(f"{name!r} holds {text!r}. Write dates as '2021-03-28', or use pd.to_datetime.")
        if date.tz:
            return date.tz_convert(zone or "UTC")
        if (date := date.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")) is pd.NaT:
            raise ValueError(
                f"{name!r} holds {text!r}, which a clock change in {zone} skips or repeats. "
                "Add its offset from UTC, such as '+01:00'."
            )
        return date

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
        if self.periodic:
            return index, self.from_unit(wrapped(self.to_unit(numbers))) if self.cyclic else numbers
        return index, np.where(np.isnan(self.inside(numbers)), np.nan, numbers.clip(self.low, self.high))

    def inside(self, numbers: Floats) -> Floats:
        """`to_unit` for prediction: times outside the domain become NaN, with one warning."""
        unit = self.to_unit(numbers)
        if self.periodic:
            return unit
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
