"""A formula's covariates, as columns of numbers.

patsy runs the stateful transforms and chooses the contrasts. What it learns is kept in plain records,
so a saved model reads new rows without the training data.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from fdastats._options import MAX_COVARIATES, MAX_VARYING, is_count
from fdastats._types import Floats
from fdastats.data.columns import NotNumbers, as_column, kind_of, refuse_infinite, to_floats
from fdastats.data.expression import Categories, Expression, looks_numeric, numpy_backed
from fdastats.data.frames import Table
from fdastats.data.terms import Term

_MOST_GROUPS = 6  # a varying covariate with more values is shown at its 10th, 50th and 90th centiles


@dataclass(frozen=True)
class Columns:
    """Where a term stands in the design, where the terms within it do, and whether its effect `varies`."""

    own: list[int]
    within: list[int]
    varies: bool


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
class Covariates:
    """The part of a formula that codes its covariates.

    Attributes
    ----------
    text : str
        The whole formula.
    time : Expression
    factors : dict
        The covariates' expressions, by their code.
    terms, varying : list of Term
        The covariates' terms, and the last of them, whose effects change over time.
    names, levels, blocks
        Set by `learn_covariates`: the design's column names, the levels of each categorical factor,
        and for each block of columns its (factor, contrast matrix or None) pairs.
    averages, groups : dict
        Set likewise: each factor's average (for categories, their shares), and values that stand for
        each varying one.
    timed : list of str
        The factors of interactions that are functions of time.
    """

    text: str
    time: Expression
    factors: dict[str, Expression]
    terms: list[Term]
    varying: list[Term] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    levels: dict[str, list[Any]] = field(default_factory=dict)
    blocks: list[list[tuple[str, Floats | None]]] = field(default_factory=list)
    averages: dict[str, Floats] = field(default_factory=dict)
    groups: dict[str, list[Any]] = field(default_factory=dict)
    timed: list[str] = field(default_factory=list)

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

    @property
    def structure(self) -> dict[str, Columns]:
        """How the terms stand to one another."""
        columns, factors = self.term_columns, {":".join(term): term for term in self.terms}
        return {
            name: Columns(
                own,
                [k for other, at in columns.items() if set(factors[other]) < set(factors[name]) for k in at],
                factors[name] in self.varying,
            )
            for name, own in columns.items()
        }

    @property
    def constant_names(self) -> list[str]:
        """The design's first columns, whose effects are the same at all times."""
        varying = sum(len(term.own) for term in self.structure.values() if term.varies) if self.varying else 0
        return self.names[: len(self.names) - varying]

    def _term_holding(self, name: str) -> str:
        return ":".join(max(self.terms, key=lambda term: (sum(code in name for code in term), -len(term))))

    def learn_covariates(self, columns: Table, time: Floats, n_responses: int) -> Floats:
        """Fix levels and contrasts from the training rows, and return their design."""
        if not self.terms:
            return np.empty((len(time), 0))
        values = {code: _typed(factor.learn(columns), factor.name) for code, factor in self.factors.items()}
        self.levels = {code: _levels(v, code) for code, v in values.items() if isinstance(v, Categories)}
        self.averages = {code: self._average(code, value) for code, value in values.items()}
        self.groups = {code: self._groups(code, values[code]) for term in self.varying for code in term}
        interacting = dict.fromkeys(code for term in self.terms if len(term) > 1 for code in term)
        self.timed = [code for code in interacting if self._is_timed(code, values[code], time)]
        prototypes = {code: _Prototype(code, self._prototype(code, value)) for code, value in values.items()}
        # The mean curve absorbs the intercept and functions of time, so contrasts are chosen as if they were there.
        terms = [patsy.Term([prototypes[code] for code in term]) for term in self.terms]
        absorbed = [patsy.Term([prototypes[code] for code in self._absorbed(term)]) for term in self.terms]
        every = list(dict.fromkeys([patsy.INTERCEPT, *absorbed, *terms]))
        try:
            (design,) = patsy.design_matrix_builders([every], lambda: iter([{}]), patsy.EvalEnvironment([]))
        except (patsy.PatsyError, TypeError, IndexError) as error:
            raise ValueError(f"The covariates of {self.text!r} cannot be coded: {error}") from None
        varying = terms[len(terms) - len(self.varying) :]
        ordered = sorted((term for term in design.terms if term in terms), key=varying.__contains__)
        self.names = [name for term in ordered for name in design.column_names[design.term_slices[term]]]
        self.blocks = [
            [(f.code, getattr(block.contrast_matrices.get(f), "matrix", None)) for f in block.factors]
            for term in ordered
            for block in design.term_codings[term]
        ]
        check_covariate_count(
            len(self.names) * n_responses,
            "The formula, over all its responses," if n_responses > 1 else "The formula",
        )
        self._check_varying()
        return self._design(values, len(time))

    def covariates(self, columns: Table, n_rows: int) -> Floats:
        """The design of new rows, coded as the training rows were."""
        values = {
            code: _typed(factor(columns), factor.name, categorical=code in self.levels)
            for code, factor in self.factors.items()
        }
        return self._design(values, n_rows)

    def setting(self, values: dict[str, Any]) -> Floats:
        """The design's row at one value of each of some factors, with the others at their averages."""
        typed = {code: _typed(v, code, categorical=code in self.levels) for code, v in values.items()}
        for term in self.terms:
            if set(term) & set(self.timed) and set(term) & set(values):
                raise ValueError(
                    f"The effect of {':'.join(term)!r} is not held as a curve. Test its coefficients with "
                    "t_test, or put varying() in its place."
                )
        return self._design(typed, 1)[0]

    def _check_varying(self) -> None:
        if (columns := len(self.names) - len(self.constant_names)) > MAX_VARYING:
            raise ValueError(
                f"varying() holds {columns:,} columns, past the limit of {MAX_VARYING}. Merge rare levels, "
                "or give some terms a constant effect."
            )
        for term in self.terms if self.varying else []:
            untimed = set(term) - set(self.timed)
            if len(untimed) < len(term) and any(untimed <= set(other) for other in self.varying):
                raise ValueError(
                    f"{':'.join(term)!r} is an interaction with time, which varying() already makes. "
                    "Leave the time out of it, or remove the term."
                )

    def _is_timed(self, code: str, value: Any, time: Floats) -> bool:
        """Whether a factor is worked out from the time alone, or is the same at each time of a schedule."""
        if len(self.time.columns) == 1 and self.factors[code].columns == self.time.columns:
            return True
        numbers = pd.factorize(value.data)[0] if isinstance(value, Categories) else value
        if len(numbers) != len(time):
            return False
        which, distinct = pd.factorize(time)
        one_row = np.empty(len(distinct), np.intp)
        one_row[which] = np.arange(len(time))
        return 2 * len(distinct) <= len(time) and np.array_equal(numbers[one_row[which]], numbers)

    def _absorbed(self, term: Term) -> Term:
        """The part of an interaction that is a function of time, if the formula leaves that to the mean curve."""
        part = [code for code in term if code in self.timed]
        return [] if set(part) in map(set, self.terms) else part

    def _average(self, code: str, value: Any) -> Floats:
        if code not in self.levels:
            return np.nan_to_num(value).mean(axis=0)
        shares = value.data.value_counts(normalize=True).to_dict()
        return np.array([shares[level] for level in self.levels[code]])

    def _groups(self, code: str, value: Any) -> list[Any]:
        if code in self.levels or value.shape[1] > 1:
            return self.levels.get(code, [])
        distinct = np.unique(value)
        return (distinct if len(distinct) <= _MOST_GROUPS else np.quantile(value, [0.1, 0.5, 0.9])).tolist()

    def _prototype(self, code: str, value: Any) -> Any:
        if code not in self.levels:
            return np.zeros((1, value.shape[1]))
        return patsy.builtins.C(self.levels[code][:1], _contrast(value, self.levels[code]), self.levels[code])

    def _design(self, values: dict[str, Any], n_rows: int) -> Floats:
        parts = [np.empty((n_rows, 0))]
        for block in self.blocks:
            parts.append(self._product(block, values, n_rows))
            # What multiplies a function of time is centred. Otherwise the penalised mean curve would be
            # that of the reference level, and results would depend on which level that is.
            if absorbed := self._absorbed([code for code, _ in block]):
                parts[-1] -= self._product(block, {c: values[c] for c in absorbed if c in values}, n_rows)
        return np.hstack(parts)

    def _product(self, block: list[tuple[str, Floats | None]], values: dict[str, Any], n_rows: int) -> Floats:
        """A block's columns. Factors that have no `values` are at their averages."""
        product = np.ones((n_rows, 1))
        for code, contrast in block:
            if code not in values:
                factor = (self.averages[code] if contrast is None else self.averages[code] @ contrast)[None]
            else:
                factor = values[code] if contrast is None else self._coded(code, values[code].data, contrast)
                if len(factor) != n_rows:
                    raise ValueError(f"{code!r} gives {len(factor):,} entries for {n_rows:,} rows.")
            # patsy's column order: the leftmost factor changes fastest.
            product = (factor[:, :, None] * product[:, None, :]).reshape(n_rows, -1)
        return product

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
