"""What a model takes from the user's program: constants, which are saved, and the rest, saved by name."""

import sys
from dataclasses import dataclass
from itertools import accumulate
from types import FunctionType, ModuleType
from typing import Any, Self

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Reference:
    """A function, module or table of the user's. A saved file holds its names, never the object.

    Attributes
    ----------
    name : str
        Its name in the user's namespace.
    source : str
        Its import name, such as 'numpy' or 'scipy.special:expit'; empty if it has none.
    value
        None if it was not found on loading.
    """

    name: str
    source: str = ""
    value: Any = None

    @classmethod
    def to(cls, value: Any, name: str) -> Self:
        """Refer to `value`, by its shortest import name if it has one."""
        if isinstance(value, ModuleType):
            return cls(name, value.__name__, value)
        own = str(getattr(value, "__name__", name))
        packages = accumulate(str(getattr(value, "__module__", "")).split("."), "{}.{}".format)
        for home in (*packages, "numpy", "scipy.special"):  # a ufunc may not know its module
            if home != "__main__" and getattr(sys.modules.get(home), "__dict__", {}).get(own) is value:
                return cls(name, f"{home}:{own}", value)
        return cls(name, "", value)

    @classmethod
    def to_function(cls, function: Any, option: str) -> Self:
        """Refer to a callable by the name after its ``def``, or else by that of the `option` it was given as."""
        named = isinstance(function, FunctionType) and function.__name__.isidentifier()
        return cls.to(function, function.__name__ if named else option)

    def get(self) -> Any:
        """The object, or an error that says how to supply it."""
        if self.value is None:
            raise ValueError(
                f"The saved result uses {self.name!r}{f' ({self.source})' if self.source else ''}, which was "
                "not found on loading. Define or import it under that name and load the file again, or "
                f"pass it: load(file, eval_env={{{self.name!r}: ...}})."
            )
        return self.value

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def is_constant(value: Any, n_rows: int) -> bool:
    """Whether `value` is plain data with fewer entries than the table has rows, so not a copy of a column."""
    return _entries(value) < n_rows


def _entries(value: Any) -> float:
    if type(value) in (list, tuple, set, frozenset, range, dict):
        return sum(map(_entries, value.values() if type(value) is dict else value))
    if isinstance(value, np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _entries(list(np.ravel(value))) if value.dtype == object else value.size
    return 1 if pd.api.types.is_scalar(value) and not isinstance(value, pd.DateOffset) else np.inf
