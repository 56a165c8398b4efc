"""The format of saved results.

A result is pickled as a call of `restore` on a format version and plain contents: dicts, lists,
arrays and pandas objects. The package's own records are stored by a name and their fields, so
classes may move between releases. To change a record's fields, raise FORMAT_VERSION and add a
migration of the stored contents to MIGRATIONS.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

from fdastats.data.columns import TimeAxis
from fdastats.data.formula import Expression, Formula
from fdastats.data.sample import Sample
from fdastats.data.study import Reader, Study

FORMAT_VERSION = 1
MIGRATIONS: dict[int, Callable[[Any], Any]] = {}  # version -> upgrade of its contents to the next

_RECORDS: dict[str, Any] = {}


def register(**records: type) -> None:
    """Give dataclasses the names under which they are stored. A released name never changes."""
    _RECORDS.update(records)


register(axis=TimeAxis, expression=Expression, formula=Formula, reader=Reader, sample=Sample, study=Study)


def reduce(name: str, contents: dict[str, Any]) -> tuple[Any, ...]:
    """What ``__reduce__`` returns for a result whose class is registered as `name`.

    On loading, that class's ``_restored``, or else the class, is called with `contents` as keywords.
    """
    return restore, (FORMAT_VERSION, {"result": name, "contents": _encode(contents)})


def restore(version: int, stored: dict[str, Any]) -> Any:
    """Rebuild a saved result. Saved files name this function, so it must stay importable from here."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This result was saved in format {version}, but this fdastats reads formats up to "
            f"{FORMAT_VERSION}. Upgrade fdastats to open it."
        )
    for older in range(version, FORMAT_VERSION):
        stored = MIGRATIONS[older](stored)
    result = _RECORDS[stored["result"]]
    return getattr(result, "_restored", result)(**_decode(stored["contents"]))


def _encode(value: Any) -> Any:
    for name, record in _RECORDS.items():
        if type(value) is record and is_dataclass(record):
            state = value.__getstate__()
            return {"__record__": name} | {f.name: _encode(state[f.name]) for f in fields(record)}
    return _map_inside(_encode, value)


def _decode(value: Any) -> Any:
    value = _map_inside(_decode, value)
    if isinstance(value, dict) and "__record__" in value:
        return _RECORDS[value.pop("__record__")](**value)
    return value


def _map_inside(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    return type(value)(map(function, value)) if type(value) in (list, tuple) else value
