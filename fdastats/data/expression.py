"""One piece of Python in a formula: what it reads, what it learns from the training rows, and its values."""

import ast
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from fdastats._types import Ints
from fdastats.data.columns import NotNumbers, as_column, kind_of
from fdastats.data.frames import Table
from fdastats.data.references import Reference, is_constant

# The functions and methods through which a formula says what a missing entry stands for.
_FILLERS = {"fillna", "ffill", "bfill", "interpolate", "combine_first", "nan_to_num", "fmax", "fmin"}
_FILLERS |= {"isna", "isnull", "notna", "notnull", "isnan", "isfinite"}


@dataclass
class Categories:
    """What C(...) returns inside a formula. The arguments are those of patsy's C."""

    data: Any
    contrast: Any = None
    levels: Any = None


_BUILTINS = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__} | {"C": Categories}


@dataclass
class Expression:
    """One piece of Python in a formula, such as ``np.log(bili)`` or ``center(age)``.

    Attributes
    ----------
    code : str
        As the user wrote it.
    columns : list of str
        The table's columns that it reads.
    outside : dict
        What it takes from the user's namespace: after `detach`, constants and references.
    program : str
        The code that is run, with constants in place of what `detach` and `learn` worked out.
    transforms : list of (str, dict)
        The name and the state of each transform, such as ``bs``, in order; set by `learn`.
    scope : {'row', 'subject', 'table'}
        The rows on which one row's value depends, as a rank depends on the whole table.
    """

    code: str
    columns: list[str]
    outside: dict[str, Any]
    program: str = ""
    transforms: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    scope: str = "row"

    @classmethod
    def parse(cls, code: str, available: Table, namespace: Any) -> "Expression":
        """Find what `code` refers to, among the `available` columns and then in `namespace`."""
        names = _names(ast.parse(code))
        outside = {
            name: namespace[name]
            for name in names
            if name not in available and name != "C" and name in namespace
            if name not in _BUILTINS or namespace[name] is not _BUILTINS[name]
        }
        return cls(code, [name for name in names if name in available], outside)

    @property
    def name(self) -> str:
        """The label for reports: the code, without the Q() around a bare column name."""
        return _quoted(ast.parse(self.code, mode="eval").body) or self.code

    def detach(self, n_rows: int) -> None:
        """Keep the user's tables and functions out of saved files, for a table of `n_rows` rows.

        One number worked out from a table alone, such as ``data.age.mean()``, becomes a constant, and so
        does an option such as ``knots=``. Whatever else is not a constant becomes a `Reference`.
        """
        outside, columns = self.outside, set(self.columns)
        objects = {name: value for name, value in outside.items() if not is_constant(value, n_rows)}
        tables = {name for name, value in objects.items() if not _is_code(value)}
        if tables:
            self._fold(tables, columns, lambda code: eval(code, {}, outside), n_rows)
        self.outside = {
            name: Reference.to(outside[name], name) if name in objects else outside[name]
            for name in _names(ast.parse(self.program or self.code))
            if name in outside
        }

    def present(self, table: Table) -> np.ndarray:
        """Which rows have every column that this reads, other than those whose gaps it fills itself."""
        calls = (node for node in ast.walk(ast.parse(self.code)) if isinstance(node, ast.Call))
        filled = {n for c in calls if ast.unparse(c.func).rpartition(".")[2] in _FILLERS for n in _names(c)}
        present = np.ones(len(table.index), dtype=bool)
        for name in self.columns:
            if (column := table[name]).hasnans and name not in filled:
                present &= column.notna().to_numpy()
        return present

    def learn(self, table: Table) -> Any:
        """Fix transforms, and statistics such as ``age.mean()``, from the training rows; evaluate on them."""
        if self._is_column:
            return table[self.name]
        columns, environment = self._plain(table), self._environment()
        self._fold(
            set(columns), set(), lambda c: environment.eval(c, inner_namespace=columns), len(table.index)
        )
        factor, state = patsy.EvalFactor(self.program or self.code), dict[str, Any]()
        try:
            for which in range(factor.memorize_passes_needed(state, self._environment())):
                factor.memorize_chunk(state, which, columns)
                factor.memorize_finish(state, which)
        except Exception as error:
            raise self._failure(error, table) from None
        self.transforms = [plain_transform(name, vars(made)) for name, made in state["transforms"].items()]
        return self._evaluate(table, training=True)

    def learn_scope(self, table: Table, subjects: Ints) -> None:
        """Set `scope`, by seeing whether parts of the training rows give the values that the whole does."""
        if self._is_column or not (present := self.present(table)).any():
            return
        table, subjects = table.where(present), subjects[present]
        last, whole = subjects.max(), _entries(self._evaluate(table, training=True))
        parts = [("table", part) for part in (subjects == 0, subjects == last, subjects > last // 2)]
        parts += [("subject", np.arange(len(subjects)) % 3 == k) for k in (0, 1)]
        for scope, part in parts:
            # A part that cannot be evaluated fails as loudly when it comes as new rows.
            with suppress(ValueError), warnings.catch_warnings(action="ignore"):
                if not _agree(_entries(self._evaluate(table.where(part), training=True)), whole[part]):
                    self.scope = scope
                    return

    def __call__(self, table: Table) -> Any:
        """The values on new rows."""
        return table[self.name] if self._is_column else self._evaluate(table, training=False)

    def column(self, table: Table, training: bool) -> pd.Series:
        """One entry for each row: of the `training` rows, which it learns from, or of new ones."""
        column = as_column(self.learn(table) if training else self(table), self.name)
        n_rows = len(table.index)
        if len(column) != n_rows:
            raise ValueError(f"{self.code!r} gives {len(column):,} entries for {n_rows:,} complete rows.")
        return column

    @property
    def _is_column(self) -> bool:
        return self.columns == [self.name]

    def _fold(self, sources: set[str], unless: set[str], evaluate: Callable[[str], Any], n_rows: int) -> None:
        """Turn into constants the numbers, and the keywords' values, that are worked out from `sources`."""
        tree, outside = ast.parse(self.program or self.code, mode="eval"), self.outside
        options = {node.value for node in ast.walk(tree) if isinstance(node, ast.keyword)}

        class Folder(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                names = set(_names(node))
                if not names & sources or isinstance(node, ast.Lambda) or hasattr(node, "generators"):
                    return node
                code = ast.unparse(node)
                counts_rows = code.startswith("len(") or code.endswith((".size", ".shape", ".shape[0]"))
                if isinstance(node, ast.Call | ast.Attribute | ast.Subscript) and not names & unless:
                    with suppress(Exception), np.errstate(all="ignore"):  # evaluating the whole reports it
                        value = None if counts_rows or node is tree.body else evaluate(code)
                        if value is not None and is_constant(value, n_rows if node in options else 2):
                            name = next(n for k in count() if (n := f"_constant{k}") not in outside)
                            outside[name] = value
                            return ast.Name(name)
                return self.generic_visit(node)

        self.program = ast.unparse(Folder().visit(tree))

    def _evaluate(self, table: Table, training: bool) -> Any:
        factor, state = patsy.EvalFactor(self.program or self.code), dict[str, Any]()
        factor.memorize_passes_needed(state, self._environment())
        columns = self._plain(table)
        try:
            for made, (_, learned) in zip(state["transforms"].values(), self.transforms, strict=True):
                vars(made).update(learned)
            with np.errstate(divide="ignore"):  # infinite results get a message of their own
                values = factor.eval(state, columns)
            if self.name.isidentifier() and _is_code(values):  # such as Python's id, or the module time
                raise NameError(f"name {self.name!r} is not defined as a column")
        except Exception as error:
            raise self._failure(error, table) from None
        return self._on_rows(values, table, training)

    def _on_rows(self, values: Any, table: Table, training: bool) -> Any:
        """Values that came from another table, paired with this one's rows by label."""
        if isinstance(values, Categories):
            return replace(values, data=self._on_rows(values.data, table, training))
        if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(table.index):
            return values
        # A function that makes a Series afresh numbers it from 0, in the rows' order. So does pandas when it
        # pairs these rows with the same ones in another order.
        others = [v.value for v in self.outside.values() if isinstance(v, Reference)]
        indexes = [other.index for other in others if isinstance(other, pd.Series | pd.DataFrame)]
        reordered = any(len(index) == len(values) and not index.equals(table.index) for index in indexes)
        if isinstance(values.index, pd.RangeIndex) and len(values) == len(table.index) and not reordered:
            return values
        same_rows = training or len(values) == len(table.frame)
        if same_rows and values.index.is_unique and table.index.isin(values.index).all():
            return values.loc[table.index]
        raise ValueError(
            f"{self.code!r} reads another table, whose index does not match these rows. "
            "Add what it reads to the data as a column, and name that in the formula."
        )

    def _environment(self) -> patsy.EvalEnvironment:
        outside = {name: v.get() if isinstance(v, Reference) else v for name, v in self.outside.items()}
        return patsy.EvalEnvironment([outside, _BUILTINS])

    def _plain(self, table: Table) -> dict[str, pd.Series]:
        """The columns on the table's index, by which pandas pairs them with any other table's."""
        index = table.index
        return {name: numpy_backed(table[name]).set_axis(index) for name in self.columns}

    def _failure(self, error: Exception, table: Table) -> ValueError:
        for name in self.columns:
            if kind_of(table[name]) == "text" and looks_numeric(table[name]):
                return NotNumbers.of(table[name], name)
        cause, hint = error.__cause__ or error, ""
        if isinstance(cause, NameError):
            hint = table.near_match(str(cause).partition("'")[2].rpartition("'")[0]) or (
                f" The table's columns begin {list(table)[:12]}. If they look wrong, check read_csv's sep= "
                "and skiprows=. Write Q('a name') for a name with spaces."
            )
        return ValueError(
            f"{self.code!r} in the formula cannot be evaluated: {type(cause).__name__}: {cause}.{hint}"
        )


def complete(table: Table, expressions: list[Expression]) -> np.ndarray:
    """Which rows have what all the `expressions` need."""
    return np.logical_and.reduce([expression.present(table) for expression in expressions])


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, ModuleType)


def _entries(values: Any) -> np.ndarray:
    return np.asarray(values.data if isinstance(values, Categories) else values)


def _agree(these: np.ndarray, those: np.ndarray) -> bool:
    if these.dtype.kind == those.dtype.kind == "f":
        rounding = 1e-9 * np.abs(those[np.isfinite(those)]).max(initial=0)
        return np.allclose(these, those, rtol=0, atol=rounding, equal_nan=True)
    known = ~pd.isna(those)
    return np.array_equal(~pd.isna(these), known) and np.array_equal(these[known], those[known])


def plain_transform(name: str, state: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A transform's name without patsy's prefix, and its state without long doubles, which differ by machine."""
    wide = {k: v.astype(float) for k, v in state.items() if getattr(v, "dtype", None) == np.longdouble}
    return name.partition("__")[2].removesuffix("__"), state | wide


def _names(tree: ast.AST) -> list[str]:
    """The distinct names in some code, with those inside Q()."""
    names = (node.id if isinstance(node, ast.Name) else _quoted(node) for node in ast.walk(tree))
    return [name for name in dict.fromkeys(names) if name is not None]


def _quoted(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
            return name
    return None


def numpy_backed(column: pd.Series) -> pd.Series:
    """Widen narrow, nullable and Arrow numbers, so that arithmetic on them is that of a clean table."""
    if column.dtype == object:
        column = column.infer_objects()
    wide = {"b": bool, "i": np.int64, "f": np.float64}.get(column.dtype.kind)
    if column.dtype.kind in "biu" and column.hasnans:
        return column if wide is bool else column.astype(float)
    if column.dtype.kind == "u":
        wide = np.int64 if column.max() < 2**63 else np.uint64
    return column.astype(wide) if wide else column


def looks_numeric(text: pd.Series) -> bool:
    """Whether a text column is a measurement in disguise: many distinct entries, mostly numbers."""
    distinct = pd.Series(text.head(10_000).unique()).astype(str)
    return len(distinct) > 10 and bool(distinct.str.fullmatch(r"[<>=\s]*[-+]?[\d.,]+\s*").mean() > 0.8)
