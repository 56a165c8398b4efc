"""A user's table as columns by name and rows by position."""

import difflib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from fdastats.data.columns import NotNumbers, as_column, to_pandas


class Table(Mapping[str, pd.Series]):
    """The columns and named index levels of a frame, by position, for the rows in `rows`."""

    def __init__(self, frame: pd.DataFrame, rows: Any = slice(None)) -> None:
        self.frame, self.rows = frame, rows

    def __contains__(self, name: object) -> bool:
        return name in self.frame.columns or name in self.frame.index.names

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self:
            cure = self.near_match(name) or " Add it."
            raise ValueError(f"The table lacks the column {name!r}, which the model uses.{cure}")
        values = self.frame[name] if name in self.frame.columns else self.frame.index.get_level_values(name)
        if values.ndim > 1:
            raise ValueError(f"The table has several columns named {name!r}. Rename or drop the extra ones.")
        return as_column(values.array[self.rows], name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.frame.columns)

    def __len__(self) -> int:
        return self.frame.shape[1]

    @property
    def index(self) -> pd.Index:
        """The labels of the rows."""
        return self.frame.index[self.rows]

    def where(self, keep: np.ndarray) -> "Table":
        """The rows for which `keep` is true."""
        if keep.all():
            return self
        return Table(self.frame, np.arange(len(self.frame))[self.rows][keep])

    def near_match(self, name: str) -> str:
        """A sentence on the column that `name` may stand for; empty if there is none."""
        names = {n.strip().casefold(): n for n in [*self, *self.frame.index.names] if isinstance(n, str)}
        close = difflib.get_close_matches(name.strip().casefold(), names, 1, 0.7)
        return f" Did you mean {names[close[0]]!r}? Rename it to {name!r}." if close else ""

    @contextmanager
    def quoting_any_row(self) -> Iterator[None]:
        """Blame the cell that made a column text even if its row was dropped, as a row of units is."""
        try:
            yield
        except NotNumbers as error:
            if error.name not in self:
                raise
            raise NotNumbers.of(self[error.name], error.name, error.remark) from None


def as_frame(data: Any) -> pd.DataFrame:
    """A DataFrame from a pandas, polars or pyarrow table, or anything else that pandas makes one of."""
    if isinstance(data := to_pandas(data), pd.DataFrame):
        return data
    try:
        if isinstance(data, Mapping | pd.Series) and not any(map(np.ndim, dict(data).values())):
            return pd.DataFrame([dict(data)])
        return pd.DataFrame(data)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The data must be a DataFrame or a dict of columns: {error}") from None
