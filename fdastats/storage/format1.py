"""The migration from format 1, which held pandas objects, patsy's classes and pickled functions.

Records arrive as dicts with their kind under ``"__record__"``. They leave as dicts of format 2, or as
finished objects, which decoding leaves alone.
"""

import dis
import io
import opcode
import pickle
import types
from typing import Any

from fdastats.data.expression import Expression, plain_transform
from fdastats.data.references import Reference
from fdastats.storage import format1_fpca, lookup
from fdastats.storage.records import TAG, map_inside

_UNREADABLE = object()  # stands for an object that this installation cannot unpickle
_BEFORE_RESUME = {"COPY_FREE_VARS", "EXTENDED_ARG", "MAKE_CELL", "POP_TOP", "RETURN_GENERATOR"}


def upgrade(stored: dict[str, Any]) -> dict[str, Any]:
    """A format-1 file's contents as a record of format 2."""
    kind, parts = stored["result"], dict(stored["contents"])
    if kind in ("curves", "curves_pca"):
        return {TAG: kind} | parts
    parts.setdefault("computed", {"_design": parts.pop("design")} if "design" in parts else {})
    study = parts["study"]
    n_rows = len(study["index"]) if study else parts["computed"]["_design"]["n_rows"]
    parts = _with_functions(parts, n_rows)
    model = "fpc_model" if kind == "fpca" else "curve_model"
    parts["model"] = {TAG: model, "reader": parts.pop("reader"), "study": parts.pop("study")}
    return {TAG: kind} | (format1_fpca.upgrade(**parts) if kind == "fpca" else parts)


def _with_functions(value: Any, n_rows: int) -> Any:
    """Upgrade the records that held pickled objects of the user's."""
    value = map_inside(lambda item: _with_functions(item, n_rows), value)
    kind = value.get(TAG) if type(value) is dict else None
    if kind == "expression":
        outside = {name: _unpickled(pickled) for name, pickled in value["outside"].items()}
        states = [plain_transform(name, state) for name, (_, state) in value["transforms"].items()]
        expression = Expression(value["code"], value["columns"], outside, transforms=states)
        expression.detach(n_rows)
        for name, found in expression.outside.items():
            if isinstance(found, Reference):
                expression.outside[name] = _supplied_or(found)
        return expression
    if kind == "error_covariance" and (pickled := value.pop("pickled")):
        value["function"] = _supplied_or(Reference.to_function(_unpickled(pickled), "error_cov"))
    return value


def _supplied_or(stored: Reference) -> Reference:
    """The caller's function in place of a stored one. Stored tables are kept, so predictions do not change."""
    supplied = lookup.find(stored.name, stored.source)
    if stored.value is _UNREADABLE or (callable(stored.value) and callable(supplied.value)):
        return supplied
    return stored


def _unpickled(pickled: bytes) -> Any:
    try:
        return _Unpickler(io.BytesIO(pickled)).load()
    except Exception:  # another version's bytecode or pandas, or a missing module: the caller must supply it
        return _UNREADABLE


class _Unpickler(pickle.Unpickler):
    """Reads cloudpickle's functions, refusing those of another Python, which would crash this one."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name == "_builtin_type":
            return lambda kind: _checked_code if kind == "CodeType" else found(kind)
        return found


def _checked_code(*arguments: Any) -> types.CodeType:
    """Format 1 does not name its Python, but each version has its own opcodes and cache slots after them."""
    codes = arguments[6][::2]
    sizes: Any = opcode._inline_cache_entries  # type: ignore[attr-defined]
    expected = bytearray()
    for code in filter(None, codes):
        slots = sizes.get(dis.opname[code], 0) if isinstance(sizes, dict) else sizes[code]
        expected += bytes([code]) + bytes(slots)
    names = [dis.opname[code] for code in codes]
    start = next(name for name in names if name not in _BEFORE_RESUME)
    if expected != codes or start != "RESUME" or any(name.startswith("<") for name in names):
        raise pickle.UnpicklingError("The function was saved by another version of Python.")
    return types.CodeType(*arguments)
