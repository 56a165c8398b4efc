"""Finding the user's functions again when a file is loaded."""

import inspect
import pkgutil
import sys
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from fdastats.data.references import Reference

EVAL_ENV: ContextVar[Any] = ContextVar("eval_env", default=None)  # as given to the `load` under way

# Packages that unpickle on their caller's behalf.
_LOADERS = {*sys.stdlib_module_names, "fdastats", "joblib", "pandas", "statsmodels"}


def find(name: str, source: str) -> Reference:
    """Look for an object in `eval_env`, then by its import name, and then where the file is being loaded."""
    given = EVAL_ENV.get()
    if source and (given is None or name not in given):
        with suppress(ImportError, AttributeError):
            return Reference(name, source, pkgutil.resolve_name(source))
    return Reference(name, source, (_caller() if given is None else given).get(name))


def _caller() -> dict[str, Any]:
    """The names of the code that asked for the file; in a pool's thread, those of the main script."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LOADERS:
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals} if frame else vars(sys.modules["__main__"])
