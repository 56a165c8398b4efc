"""Objects to plain values and back, with the records for Python's, NumPy's and pandas' types."""

import datetime as dt
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

TAG = "__record__"
_PLAIN = {type(None), bool, int, float, complex, str, bytes}
_WRITERS: dict[type, tuple[str, Callable[[Any], dict[str, Any]]]] = {}
_READERS: dict[str, Callable[..., Any]] = {}


def define(name: str, kind: Any, write: Callable[[Any], dict[str, Any]], read: Any = None) -> None:
    """Store a `kind` as the fields that `write` gives, which `read` (by default `kind`) takes as keywords."""
    _WRITERS[kind], _READERS[name] = (name, write), read or kind


def register(**kinds: Any) -> None:
    """Name dataclasses, and classes with `_stored` and `_restored`. A released name never changes."""
    for name, kind in kinds.items():
        if is_dataclass(kind):
            define(name, kind, lambda record: {f.name: getattr(record, f.name) for f in fields(record)})
        else:
            define(name, kind, kind._stored, kind._restored)


def encode(value: Any) -> Any:
    """`value` as plain values. Objects of the user's own classes, such as labels, are left to pickle."""
    kind = type(value)
    if kind in _PLAIN or (kind is np.ndarray and value.dtype != object):
        return value
    if kind in (list, tuple) or (kind is dict and all(type(key) is str and key != TAG for key in value)):
        return map_inside(encode, value)
    for base in kind.__mro__[: 1 if is_dataclass(kind) or isinstance(value, dict) else None]:
        if base in _WRITERS:
            name, write = _WRITERS[base]
            return {TAG: name} | map_inside(encode, write(value))
    if kind.__module__.partition(".")[0] in ("fdastats", "pandas", "patsy", "pyarrow"):
        raise TypeError(f"A {kind.__name__} cannot be saved. Use numbers, text or dates in its place.")
    return value


def decode(value: Any) -> Any:
    """The inverse of `encode`."""
    value = map_inside(decode, value)
    return _READERS[value.pop(TAG)](**value) if type(value) is dict and TAG in value else value


def map_inside(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to the entries of a dict, list or tuple."""
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    if type(value) in (list, tuple) and not _PLAIN.issuperset(map(type, value)):
        return type(value)(map(function, value))
    return value


def _write_zone(zone: Any) -> Any:
    """A time zone's name, or else its fixed offset in seconds."""
    if hasattr(zone, "_filename"):
        return "dateutil/" + zone._filename.rpartition("zoneinfo/")[2]
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    offset = zone and zone.utcoffset(None)
    return name or (zone if offset is None else offset.total_seconds())


def _in_zone(utc: Any, zone: Any) -> Any:
    zone = dt.timezone(dt.timedelta(seconds=zone)) if isinstance(zone, float) else zone
    return utc if zone is None else utc.tz_localize("UTC").tz_convert(zone)


def _write_dates(index: pd.DatetimeIndex) -> dict[str, Any]:
    utc = (index.tz_convert(None) if index.tz else index).to_numpy()
    return {"utc": utc, "zone": _write_zone(index.tz), "name": index.name, "freq": index.freqstr}


def _read_dates(utc: np.ndarray, zone: Any, name: Any, freq: str | None) -> pd.DatetimeIndex:
    index = _in_zone(pd.DatetimeIndex(utc, name=name), zone)
    with suppress(ValueError):  # a custom calendar has no name to be rebuilt from
        index.freq = freq
    return index


def _write_index(index: pd.Index) -> dict[str, Any]:
    if isinstance(index.dtype, np.dtype):
        return {"values": index.to_numpy(), "name": index.name}
    # Nullable, text and Arrow dtypes. pandas reads 'string[pyarrow]' as its own string dtype.
    dtype = "utf8[pyarrow]" if str(index.dtype) == "string[pyarrow]" else str(index.dtype)
    return {"values": index.to_numpy(dtype=object), "name": index.name, "dtype": dtype}


def _read_index(values: np.ndarray, name: Any, dtype: str | None = None) -> pd.Index:
    index = pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    if dtype is None:
        return index
    if dtype != "str":  # which before pandas 3 would turn NaN into text
        with suppress(ImportError, NameError, NotImplementedError, TypeError):
            if digits := re.fullmatch(
                r"decimal128\((\d+), (\d+)\)\[pyarrow\]", dtype
            ):  # pandas cannot parse it
                import pyarrow

                return index.astype(pd.ArrowDtype(pyarrow.decimal128(*map(int, digits.groups()))))
            return index.astype(dtype)
    return index.infer_objects()  # as near as this installation has, for instance without pyarrow


def _attributes(name: str, kind: type, names: str, read: Any = None) -> None:
    define(name, kind, lambda value: {key: getattr(value, key) for key in names.split()}, read)


def _converted(name: str, kind: type, write: Callable[[Any], Any], read: Any = None) -> None:
    define(name, kind, lambda value: {"value": write(value)}, lambda value: (read or kind)(value))


_converted("mapping", dict, lambda mapping: list(mapping.items()))
_converted("set", set, list)
_converted("frozenset", frozenset, list)
_converted("slice", slice, lambda s: (s.start, s.stop, s.step), lambda ends: slice(*ends))
_converted("range", range, lambda r: (r.start, r.stop, r.step), lambda ends: range(*ends))
_converted("decimal", Decimal, str)
_converted("fraction", Fraction, str)
_converted("uuid", UUID, str)
_converted("date", dt.date, dt.date.isoformat, dt.date.fromisoformat)
_converted("time", dt.time, dt.time.isoformat, dt.time.fromisoformat)
_converted("datetime", dt.datetime, pd.Timestamp, pd.Timestamp.to_pydatetime)
_attributes("duration", dt.timedelta, "days seconds microseconds")
_converted("scalar", np.generic, np.asarray, lambda array: array[()])
define(
    "objects",
    np.ndarray,
    lambda array: {"items": array.ravel().tolist(), "shape": array.shape},
    lambda items, shape: np.fromiter(items, object).reshape(shape),
)
define("na", type(pd.NA), lambda _: {}, lambda: pd.NA)
define("nat", type(pd.NaT), lambda _: {}, lambda: pd.NaT)
_converted("timedelta", pd.Timedelta, pd.Timedelta.to_timedelta64)
_attributes("interval", pd.Interval, "left right closed")
define("period", pd.Period, lambda period: {"ordinal": period.ordinal, "freq": period.freqstr})
define(
    "timestamp",
    pd.Timestamp,
    lambda time: {"utc": time.to_datetime64(), "zone": _write_zone(time.tz)},
    lambda utc, zone: _in_zone(pd.Timestamp(utc), zone),
)
define("index", pd.Index, _write_index, _read_index)
_attributes("range_index", pd.RangeIndex, "start stop step name")
_attributes("interval_index", pd.IntervalIndex, "left right closed name", pd.IntervalIndex.from_arrays)
_attributes(
    "categorical_index",
    pd.CategoricalIndex,
    "codes categories ordered name",
    lambda name, **coding: pd.CategoricalIndex(pd.Categorical.from_codes(**coding), name=name),
)
define("datetime_index", pd.DatetimeIndex, _write_dates, _read_dates)
define(
    "period_index",
    pd.PeriodIndex,
    lambda index: {"ordinals": index.array.asi8, "freq": index.freqstr, "name": index.name},
    pd.PeriodIndex.from_ordinals,
)
define("multi_index", pd.MultiIndex, lambda i: {n: list(getattr(i, n)) for n in ("levels", "codes", "names")})
_converted("array", pd.api.extensions.ExtensionArray, pd.Index, lambda index: index.array)
define("series", pd.Series, lambda s: {"data": pd.Index(s), "index": s.index, "name": s.name})
define("frame", pd.DataFrame, lambda f: {"data": f.to_numpy(), "index": f.index, "columns": f.columns})
