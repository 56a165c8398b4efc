"""Formulas: with `expression`, the only code that touches patsy.

patsy parses the formula, runs its stateful transforms and chooses the contrasts. What it learns is
kept in plain records, so a saved model reads new rows without the training data.
"""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from fdastats._options import MAX_COVARIATES, is_count
from fdastats._types import Floats
from fdastats.data.columns import NotNumbers, as_column, kind_of, refuse_infinite, to_floats
from fdastats.data.expression import Categories, Expression, looks_numeric, numpy_backed
from fdastats.data.frames import Table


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
    def parse(cls, text: str, special: str, available: Table, namespace: Any) -> "Formula":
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

    @property
    def term_columns(self) -> dict[str, list[int]]:
        """The design's columns by term. patsy names a column by its factors, each with a suffix in brackets."""
        patterns = {
            ":".join(term): ":".join(rf"{re.escape(code)}(\[.*\])?" for code in term) for term in self.terms
        }
        columns: dict[str, list[int]] = {term: [] for term in patterns}
        for k, name in enumerate(self.names):
            # A term may be coded with only some of its factors, where others would repeat earlier terms.
            found = [term for term, pattern in patterns.items() if re.fullmatch(pattern, name)]
            columns[max(found, key=len) if found else self._term_holding(name)].append(k)
        return {term: at for term, at in columns.items() if at}

    def _term_holding(self, name: str) -> str:
        return ":".join(max(self.terms, key=lambda term: (sum(code in name for code in term), -len(term))))

    def learn_covariates(self, columns: Table, n_rows: int) -> Floats:
        """Fix levels and contrasts from the training rows, and return their design."""
        if not self.terms:
            return np.empty((n_rows, 0))
        values = {code: _typed(factor.learn(columns), factor.name) for code, factor in self.factors.items()}
        self.levels = {code: _levels(v, code) for code, v in values.items() if isinstance(v, Categories)}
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

    def covariates(self, columns: Table, n_rows: int) -> Floats:
        """The design of new rows, coded as the training rows were."""
        values = {
            code: _typed(factor(columns), factor.name, categorical=code in self.levels)
            for code, factor in self.factors.items()
        }
        return self._design(values, n_rows)

    def _prototype(self, code: str, value: Any) -> Any:
        if code not in self.levels:
            return np.zeros((1, value.shape[1]))
        return patsy.builtins.C(self.levels[code][:1], _contrast(value, self.levels[code]), self.levels[code])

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


def linear_constraint(names: list[str], given: Any) -> tuple[Floats, Floats]:
    """Linear hypotheses on named parameters, in any form that statsmodels takes, as (matrix, right side)."""
    constraint = patsy.DesignInfo(names).linear_constraint(given)
    return constraint.coefs, constraint.constants[:, 0]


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


def _typed(value: Any, name: str, categorical: bool | None = None) -> Floats | Categories:
    """An evaluated factor as a matrix of numbers or as categories. None decides by patsy's rule."""
    if isinstance(value, Categories):
        return Categories(numpy_backed(as_column(value.data, name)), value.contrast, value.levels)
    if getattr(value, "ndim", 1) == 2:
        matrix = np.asarray(value, dtype=float)
        refuse_infinite(matrix, name)
        return matrix
    column = numpy_backed(as_column(value, name))
    if categorical is None:
        is_text = kind_of(column) == "text"
        categorical = is_text or column.dtype.kind == "b" or isinstance(column.dtype, pd.CategoricalDtype)
        if is_text and looks_numeric(column):
            raise NotNumbers.of(column, name, f" If they are categories, write C({name}).")
    return Categories(column) if categorical else to_floats(column, name)[:, None]


def _levels(value: Categories, code: str) -> list[Any]:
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


def _contrast(value: Categories, used: list[Any]) -> Any:
    """The contrast, with its reference level by name: patsy counts positions over unused levels too."""
    kind = type(value.contrast)
    option = {patsy.Treatment: "reference", patsy.Sum: "omit"}.get(kind)
    declared = getattr(value.data.dtype, "categories", used) if value.levels is None else value.levels
    if option is None or (level := getattr(value.contrast, option)) is None:
        return value.contrast
    if level not in (declared := list(declared)) and is_count(level):
        level = declared[level] if -len(declared) <= level < len(declared) else level
    if level not in used:
        raise ValueError(f"No row in use has the reference level {level!r}. Choose one of {used}.")
    return kind(level)


def caller_namespace(eval_env: Any, depth: int) -> Any:
    """The names a formula may use: `eval_env` as statsmodels takes it, counted from `depth` frames up."""
    if isinstance(eval_env, Mapping):
        return eval_env
    if eval_env == -1:
        return {}
    return patsy.EvalEnvironment.capture(eval_env or 0, reference=depth + 1).namespace
