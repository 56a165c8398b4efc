"""Formulas: the only code that touches patsy.

patsy parses the formula, runs its stateful transforms and chooses the contrasts. What it learns is
kept in plain records, so a saved model reads new rows without the training data.
"""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from fdastats._options import MAX_COVARIATES
from fdastats._types import Floats
from fdastats.data.columns import as_column, kind_of, not_numbers, refuse_infinite, to_floats
from fdastats.data.references import Reference, is_constant

Columns = Mapping[str, Any]


@dataclass
class _Categories:
    """What C(...) returns inside a formula. The arguments are those of patsy's C."""

    data: Any
    contrast: Any = None
    levels: Any = None


_BUILTINS = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__} | {"C": _Categories}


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
        The code that is run, if `detach` changed it.
    transforms : list of (str, dict)
        The name and the state of each transform, such as ``bs``, in order; set by `learn`.
    """

    code: str
    columns: list[str]
    outside: dict[str, Any]
    program: str = ""
    transforms: list[tuple[str, dict[str, Any]]] = field(default_factory=list)

    @classmethod
    def parse(cls, code: str, available: Columns, namespace: Any) -> "Expression":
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
        tables = {name for name, v in objects.items() if not (callable(v) or isinstance(v, ModuleType))}

        tree = ast.parse(self.code)
        options = {node.value for node in ast.walk(tree) if isinstance(node, ast.keyword)}

        class Folder(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                names = set(_names(node))
                if not names & tables or isinstance(node, ast.Lambda) or hasattr(node, "generators"):
                    return node
                if isinstance(node, ast.Call | ast.Attribute | ast.Subscript) and not names & columns:
                    with suppress(Exception):  # `learn` reports it
                        if is_constant(
                            value := eval(ast.unparse(node), {}, outside), n_rows if node in options else 2
                        ):
                            outside[name := f"_constant{len(outside)}"] = value
                            return ast.Name(name)
                return self.generic_visit(node)

        self.program = ast.unparse(Folder().visit(tree)) if tables else ""
        self.outside = {
            name: Reference.to(outside[name], name) if name in objects else outside[name]
            for name in _names(tree)
            if name in outside
        }

    def learn(self, columns: Columns) -> Any:
        """Fix the state of any transforms from the training rows, and evaluate on them."""
        if self.columns != [self.name]:
            factor, state = patsy.EvalFactor(self.program or self.code), dict[str, Any]()
            try:
                for which in range(factor.memorize_passes_needed(state, self._environment())):
                    factor.memorize_chunk(state, which, self._plain(columns))
                    factor.memorize_finish(state, which)
            except Exception as error:
                raise self._failure(error, columns) from None
            self.transforms = [
                plain_transform(name, vars(made)) for name, made in state["transforms"].items()
            ]
        return self(columns)

    def __call__(self, columns: Columns) -> Any:
        if self.columns == [self.name]:
            return columns[self.name]
        factor, state = patsy.EvalFactor(self.program or self.code), dict[str, Any]()
        factor.memorize_passes_needed(state, self._environment())
        try:
            for made, (_, learned) in zip(state["transforms"].values(), self.transforms, strict=True):
                vars(made).update(learned)
            with np.errstate(divide="ignore"):  # infinite results get a message of their own
                return factor.eval(state, self._plain(columns))
        except Exception as error:
            for name in self.columns:
                if kind_of(columns[name]) == "text" and _looks_numeric(columns[name]):
                    raise not_numbers(columns[name], name) from None
            raise self._failure(error, columns) from None

    def _environment(self) -> patsy.EvalEnvironment:
        outside = {name: v.get() if isinstance(v, Reference) else v for name, v in self.outside.items()}
        return patsy.EvalEnvironment([outside, _BUILTINS])

    def _plain(self, columns: Columns) -> dict[str, pd.Series]:
        return {name: _numpy_backed(columns[name]) for name in self.columns}

    def _failure(self, error: Exception, columns: Columns) -> ValueError:
        cause = error.__cause__ or error
        hint = f" The table's columns begin {list(columns)[:12]}. Write Q('a name') for a name with spaces."
        return ValueError(
            f"{self.code!r} in the formula cannot be evaluated: {type(cause).__name__}: {cause}."
            + (hint if isinstance(cause, NameError) else "")
        )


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


def _numpy_backed(column: pd.Series) -> pd.Series:
    """Widen narrow, nullable and Arrow numbers, so that arithmetic on them is that of a clean table."""
    if column.dtype == object:
        column = column.infer_objects()
    wide = {"b": bool, "i": np.int64, "f": np.float64}.get(column.dtype.kind)
    if column.dtype.kind == "u":
        wide = np.int64 if column.max() < 2**63 else np.uint64
    return column.astype(wide) if wide else column


def _looks_numeric(text: pd.Series) -> bool:
    """Whether a text column is a measurement in disguise: many distinct entries, mostly numbers."""
    distinct = pd.Series(text.head(10_000).unique()).astype(str)
    return len(distinct) > 10 and bool(distinct.str.fullmatch(r"[<>=\s]*[-+]?[\d.,]+\s*").mean() > 0.8)


@dataclass
class _Prototype:
    """A patsy factor that stands for an evaluated one, so that patsy need not scan the rows."""

    code: str
    value: Any
    origin = None

    def __hash__(self) -> int:
        return hash(self.code)

    def __eq__(self, other: object) -> bool:
        return self is other

    def name(self) -> str:
        return self.code

    def memorize_passes_needed(self, state: Any, eval_env: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        return self.value


@dataclass
class Formula:
    """A parsed formula with one special term, such as ``fpc(time, subject)``.

    Attributes
    ----------
    value, time, subject : Expression
        `subject` is None for a single series.
    factors : dict
        The covariates' expressions, by their code.
    terms : list of list of str
        The codes of the factors that each covariate term multiplies.
    names, levels, blocks
        Set by `learn_covariates`: the design's column names, the levels of each categorical factor,
        and for each block of columns its (factor, contrast matrix or None) pairs.
    """

    text: str
    value: Expression
    time: Expression
    subject: Expression | None
    factors: dict[str, Expression]
    terms: list[list[str]]
    names: list[str] = field(default_factory=list)
    levels: dict[str, list[Any]] = field(default_factory=dict)
    blocks: list[list[tuple[str, Floats | None]]] = field(default_factory=list)

    @classmethod
    def parse(cls, text: str, special: str, available: Columns, namespace: Any) -> "Formula":
        """Split `text` into its response, the arguments of the `special` term, and covariates."""
        usage = f"Write 'value ~ {special}(time, subject)'" + (
            ", with any covariates added by '+'." if special == "fpc" else f" or 'value ~ {special}(time)'."
        )
        try:
            description = patsy.ModelDesc.from_formula(str(text))
            codes = [[factor.code for factor in term.factors] for term in description.rhs_termlist]
            holding = [term for term in codes if any(_calls(code, special) for code in term)]
            responses = [factor.code for term in description.lhs_termlist for factor in term.factors]
            ast.parse("\n".join(responses))
        except (patsy.PatsyError, SyntaxError) as error:
            reason = error.message if isinstance(error, patsy.PatsyError) else error.msg
            raise ValueError(f"The formula {text!r} cannot be parsed: {reason}. {usage}") from None
        if len(responses) != 1:
            raise ValueError(f"The formula {text!r} needs exactly one response before '~'. {usage}")
        arguments = _arguments(holding[0][0], special) if len(holding) == len(holding[0:1]) == 1 else {}
        if "time" not in arguments or len(holding[0]) > 1 or (special == "fpc" and len(arguments) < 2):
            raise ValueError(
                f"The formula {text!r} needs exactly one {special}(time, subject) term, on its own and "
                f"in no interaction. {usage}"
            )

        def expression(code: str) -> Expression:
            return Expression.parse(code, available, namespace)

        terms = [term for term in codes if term and term != holding[0]]
        subject = expression(arguments["subject"]) if "subject" in arguments else None
        factors = {code: expression(code) for term in terms for code in term}
        return cls(text, expression(responses[0]), expression(arguments["time"]), subject, factors, terms)

    @property
    def expressions(self) -> list[Expression]:
        """Every expression in the formula."""
        return [self.value, self.time, *([self.subject] if self.subject else []), *self.factors.values()]

    def learn_covariates(self, columns: Columns, n_rows: int) -> Floats:
        """Fix levels and contrasts from the training rows, and return their design."""
        if not self.terms:
            return np.empty((n_rows, 0))
        values = {code: _typed(factor.learn(columns), factor.name) for code, factor in self.factors.items()}
        self.levels = {code: _levels(v, code) for code, v in values.items() if isinstance(v, _Categories)}
        prototypes = {code: _Prototype(code, self._prototype(code, value)) for code, value in values.items()}
        # The mean curve absorbs the intercept, so contrasts are always chosen as if there were one.
        terms = [patsy.INTERCEPT, *(patsy.Term([prototypes[code] for code in term]) for term in self.terms)]
        try:
            (design,) = patsy.design_matrix_builders([terms], lambda: iter([{}]), patsy.EvalEnvironment([]))
        except (patsy.PatsyError, TypeError, IndexError) as error:
            raise ValueError(f"The covariates of {self.text!r} cannot be coded: {error}") from None
        self.names = design.column_names[1:]
        check_covariate_count(len(self.names), "The formula")
        self.blocks = [
            [(f.code, getattr(block.contrast_matrices.get(f), "matrix", None)) for f in block.factors]
            for term, blocks in design.term_codings.items()
            if term.factors
            for block in blocks
        ]
        return self._design(values, n_rows)

    def covariates(self, columns: Columns, n_rows: int) -> Floats:
        """The design of new rows, coded as the training rows were."""
        values = {
            code: _typed(factor(columns), factor.name, categorical=code in self.levels)
            for code, factor in self.factors.items()
        }
        return self._design(values, n_rows)

    def _prototype(self, code: str, value: Any) -> Any:
        if code not in self.levels:
            return np.zeros((1, value.shape[1]))
        return patsy.builtins.C(self.levels[code][:1], value.contrast, self.levels[code])

    def _design(self, values: dict[str, Any], n_rows: int) -> Floats:
        parts = [np.empty((n_rows, 0))]
        for block in self.blocks:
            product = np.ones((n_rows, 1))
            for code, contrast in block:
                factor = values[code] if contrast is None else self._coded(code, values[code].data, contrast)
                if len(factor) != n_rows:
                    raise ValueError(f"{code!r} gives {len(factor):,} entries for {n_rows:,} rows.")
                # patsy's column order: the leftmost factor changes fastest.
                product = (factor[:, :, None] * product[:, None, :]).reshape(n_rows, -1)
            parts.append(product)
        return np.hstack(parts)

    def _coded(self, code: str, column: pd.Series, contrast: Floats) -> Floats:
        codes, seen = pd.factorize(column)
        position = {level: row for row, level in enumerate(self.levels[code])}
        if unknown := [level for level in seen.tolist() if level not in position]:
            raise ValueError(
                f"{code!r} has the level {unknown[0]!r}, which the fit does not know. "
                f"Its levels are {self.levels[code]}."
            )
        rows = contrast[[position[level] for level in seen.tolist()]]
        return np.vstack([rows, np.full(contrast.shape[1], np.nan)])[codes]


def check_covariate_count(count: int, source: str) -> None:
    """Refuse more covariate columns than the limit."""
    if count > MAX_COVARIATES:
        raise ValueError(
            f"{source} gives {count:,} covariate columns, past the limit of {MAX_COVARIATES}. "
            "Merge rare levels, or leave out identifiers."
        )


def _calls(code: str, function: str) -> bool:
    nodes = ast.walk(ast.parse(code))
    return any(isinstance(n, ast.Call) and getattr(n.func, "id", None) == function for n in nodes)


def _arguments(code: str, function: str) -> dict[str, str]:
    """The code of the `time` and `subject` arguments; empty unless `code` is just a valid call."""
    match ast.parse(code, mode="eval").body:
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords) if name == function:
            given = dict(zip(("time", "subject"), args)) | {str(k.arg): k.value for k in keywords}
            if len(given) == len(args) + len(keywords) and set(given) <= {"time", "subject"}:
                return {role: ast.unparse(node) for role, node in given.items()}
    return {}


def _typed(value: Any, name: str, categorical: bool | None = None) -> Floats | _Categories:
    """An evaluated factor as a matrix of numbers or as categories. None decides by patsy's rule."""
    if isinstance(value, _Categories):
        return _Categories(_numpy_backed(as_column(value.data, name)), value.contrast, value.levels)
    if getattr(value, "ndim", 1) == 2:
        matrix = np.asarray(value, dtype=float)
        refuse_infinite(matrix, name)
        return matrix
    column = _numpy_backed(as_column(value, name))
    if categorical is None:
        is_text = kind_of(column) == "text"
        categorical = is_text or column.dtype == bool or isinstance(column.dtype, pd.CategoricalDtype)
        if is_text and _looks_numeric(column):
            raise ValueError(f"{not_numbers(column, name)} If they are categories, write C({name}).")
    return _Categories(column) if categorical else to_floats(column, name)[:, None]


def _levels(value: _Categories, code: str) -> list[Any]:
    """The levels in use, in the order that the user gave or else sorted."""
    seen = value.data.dropna().drop_duplicates()
    with suppress(TypeError):  # levels of several types keep their order of appearance
        seen = seen.sort_values()
    levels = seen.tolist()
    check_covariate_count(len(levels) - 1, repr(code))
    if value.levels is not None:
        levels = [level for level in value.levels if level in levels]
    if len(levels) < 2:
        raise ValueError(f"{code!r} has a single level in the rows used. Remove it from the formula.")
    return levels


def caller_namespace(eval_env: Any, depth: int) -> Any:
    """The names a formula may use: `eval_env` as statsmodels takes it, counted from `depth` frames up."""
    if isinstance(eval_env, Mapping):
        return eval_env
    if eval_env == -1:
        return {}
    return patsy.EvalEnvironment.capture(eval_env or 0, reference=depth + 1).namespace
