"""The user's table in any of three forms (formula, arrays, wide), read as one: long rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fdastats._options import is_number
from fdastats._types import Floats
from fdastats.data.columns import as_column, kind_of, positions_of, to_floats, to_pandas
from fdastats.data.covariates import check_covariate_count
from fdastats.data.expression import Expression
from fdastats.data.formula import Formula
from fdastats.data.frames import Table, as_frame
from fdastats.data.outcomes import outcomes_of


def from_formula(
    text: str, special: str, data: Any, subset: Any, namespace: Any, options: dict[str, Any]
) -> tuple[Formula, pd.DataFrame]:
    """Parse a formula against a table. Arrays with one entry per row join the table as columns."""
    frame = as_frame(data)
    formula = Formula.parse(text, special, Table(frame), namespace)
    for expression in formula.expressions:
        for name, value in list(expression.outside.items()):
            if isinstance(value, np.ndarray | pd.Series | pd.Index | list) and np.shape(value) == (
                len(frame),
            ):
                if isinstance(value, pd.Series):
                    _check_aligned({"the table": frame, name: value})
                frame = frame.assign(**{name: as_column(value, name).array})
                expression.columns.append(name)
                del expression.outside[name]
        expression.detach(len(frame))
    formula, frame = with_options(formula, frame, options)
    if subset is not None:
        try:
            frame = frame.loc[to_pandas(subset)]
        except (KeyError, IndexError, ValueError, pd.errors.IndexingError) as error:
            raise ValueError(f"subset must be one boolean per row, or labels of rows: {error}") from None
    return formula, frame


def with_options(
    formula: Formula,
    frame: pd.DataFrame,
    options: dict[str, Any],
    by_row: Callable[[Any], Any] = lambda given: given,
) -> tuple[Formula, pd.DataFrame]:
    """With the `family` and the options that name a column. An array joins the table under its option's name."""
    options, columns = {option: given for option, given in options.items() if given is not None}, {}

    def source(option: str, given: Any) -> Any:
        if isinstance(given, Mapping):
            return {name: source(f"{name} {option}", own) for name, own in given.items()}
        if isinstance(given, str):
            if given not in (table := Table(frame)):
                raise ValueError(f"{option}={given!r} is not a column of the table.{table.near_match(given)}")
            return _column(given)
        if is_number(given) and option != "sampling_weights":
            return float(given)
        if np.shape(given := by_row(given)) != (len(frame),):
            raise ValueError(
                f"{option} must be a column's name, or have one entry for each of the {len(frame):,} rows."
            )
        _check_aligned({"the table": frame, option: given})
        own = getattr(given, "name", None)
        if isinstance(own, str) and own in frame.columns and frame[own].equals(given):
            return _column(own)
        columns[option := option + "_" * (option in frame.columns)] = as_column(given, option).array
        return _column(option)

    family = options.pop("family", None)
    sources = {option: source(option, x) for option, x in options.items()}
    sampling, names = sources.pop("sampling_weights", None), [value.name for value in formula.values]
    formula = replace(formula, outcomes=outcomes_of(names, family, sources), sampling=sampling)
    return formula, frame.assign(**columns) if columns else frame


def from_arrays(
    endog: Any, time: Any, subject: Any, exog: Any, varying: Any = None, period: Any = None, day: Any = None
) -> tuple[Formula, pd.DataFrame]:
    """Gather arrays into a table, with the formula that reads it. `subject` is None for one series."""
    if isinstance(endog, Mapping) or (np.ndim(endog := to_pandas(endog)) == 2 and np.shape(endog)[1] > 1):
        return _with_responses(from_arrays(_first(endog), time, subject, exog, varying, period, day), endog)
    given = {"value": endog, "time": time} | {
        role: x for role, x in {"subject": subject, "day": day}.items() if x is not None
    }
    index = _check_aligned(given | {"exog": exog, "varying": varying})
    names = [array.name if isinstance(getattr(array, "name", None), str) else role
             for role, array in given.items()]  # fmt: skip
    if len(set(names)) < len(names):
        names = list(given)
    columns = {name: as_column(array, name) for name, array in zip(names, given.values())}
    covariates, changing = _covariates(exog, varying)
    _refuse_shared(covariates, names)
    lengths = {name: len(column) for name, column in (columns | covariates).items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The arrays need one entry per visit each, but their lengths are {lengths}.")
    frame = pd.DataFrame(columns | covariates, copy=False)
    return _plain_formula(
        names, list(covariates), changing, period
    ), frame if index is None else frame.set_axis(index)


def _first(endog: Any) -> Any:
    """The first of several responses, under no name that another column could have."""
    first = as_frame(endog).iloc[:, 0]
    return first.rename(None) if isinstance(endog, pd.DataFrame) else first.to_numpy()


def _with_responses(plain: tuple[Formula, pd.DataFrame], endog: Any) -> tuple[Formula, pd.DataFrame]:
    """A table and its formula, with the columns of `endog` in the place of its one response."""
    (formula, frame), values = plain, _named_columns(as_frame(endog), "endog", "y")
    frame = frame.drop(columns=formula.value.name)
    if shared := set(values) & set(frame.columns):
        raise ValueError(f"The response {shared.pop()!r} has the name of another column. Rename it.")
    responses = list(map(_column, values))
    formula = replace(
        formula, value=responses[0], responses=responses if len(responses) > 1 else [], outcomes=[]
    )
    return formula, frame.assign(**{name: column.array for name, column in values.items()})


def _refuse_shared(covariates: dict[str, pd.Series], names: list[str]) -> None:
    if shared := set(covariates) & set(names):
        raise ValueError(f"exog repeats the column {shared.pop()!r}, which cannot be a covariate. Drop it.")


def _covariates(exog: Any, varying: Any) -> tuple[dict[str, pd.Series], list[str]]:
    """The columns of both tables by name, and the names of the last, which are those of `varying`."""
    constant, changing = _covariate_columns(exog, "exog", "x"), _covariate_columns(varying, "varying", "v")
    return {name: c for name, c in constant.items() if name not in changing} | changing, list(changing)


def _covariate_columns(table: Any, source: str, prefix: str) -> dict[str, pd.Series]:
    if table is None:
        return {}
    frame = pd.DataFrame(to_pandas(table))
    check_covariate_count(frame.shape[1], source)
    columns = _named_columns(frame, source, prefix)
    # The mean curve absorbs the intercept that add_constant supplies.
    return {name: column for name, column in columns.items() if not (column == 1).all()}


def _named_columns(frame: pd.DataFrame, source: str, prefix: str) -> dict[str, pd.Series]:
    names = [name if isinstance(name, str) else f"{prefix}{k + 1}" for k, name in enumerate(frame.columns)]
    if len(set(names)) < len(names):
        raise ValueError(f"{source} has columns of the same name ({names}). Rename them.")
    return {name: as_column(frame.iloc[:, k], name) for k, name in enumerate(names)}


def _check_aligned(arrays: dict[str, Any]) -> pd.Index | None:
    indexes = {name: a.index for name, a in arrays.items() if isinstance(a, pd.Series | pd.DataFrame)}
    first = next(iter(indexes.values()), None)
    if not all(index.equals(first) for index in indexes.values()):
        raise ValueError(
            f"The indexes of {', '.join(indexes)} differ, so their rows may not match. "
            "Take them from one table, or pass plain arrays to match them by position."
        )
    return first


def _column(name: str) -> Expression:
    return Expression(name if name.isidentifier() else f"Q({name!r})", [name], {})


def _plain_formula(names: list[str], covariates: list[str], varying: list[str], period: Any) -> Formula:
    value, time, *labels = map(_column, names)
    subject, day = [*labels, None, None][:2]
    factors = {name: _column(name) for name in covariates}
    terms, changing = [[name] for name in covariates], [[name] for name in varying]
    return Formula("", time, factors, terms, changing, value=value, subject=subject, period=period, day=day)


def side_by_side(tables: Any) -> pd.DataFrame:
    """A wide table, from one or from a dict of them by response. Its headers are then pairs of response and time."""
    if isinstance(tables, Mapping) and tables and all(np.ndim(table) == 2 for table in tables.values()):
        return pd.concat({name: as_frame(table) for name, table in tables.items()}, axis=1)
    return as_frame(tables)


@dataclass(frozen=True)
class Wide:
    """A table of subjects by times, with NaN where a subject was not seen. `responses` may name each column's."""

    values: Floats
    times: pd.Index
    labels: pd.Index
    responses: pd.Index | None = None

    @classmethod
    def read(cls, frame: Any, nested: bool = False) -> "Wide":
        """Check the labels, read the headers as times and the cells as numbers.

        If `nested`, the labels stay pairs of subject and day.
        """
        frame, responses = side_by_side(frame), None
        if frame.columns.nlevels == 2:
            frame, responses = frame.droplevel(0, axis=1), frame.columns.get_level_values(0)
        if nested and frame.index.nlevels != 2:
            raise ValueError("nested=True needs an index of two levels. Use frame.set_index([subject, day]).")
        if frame.index.has_duplicates or frame.index.to_flat_index().hasnans:
            frame = frame.dropna(how="all")
        labels = frame.index.to_flat_index()
        if labels.has_duplicates:
            raise ValueError(
                f"The wide table has several rows for subject {labels[labels.duplicated()][0]!r}. "
                "Give each row its own label, for instance with frame.reset_index(drop=True)."
            )
        times, labels = header_times(frame.columns), frame.index if nested else labels
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes):
            return cls(frame.to_numpy(dtype=float), times, labels, responses)
        cells = [to_floats(frame.iloc[:, k], str(name)) for k, name in enumerate(frame.columns)]
        return cls(np.column_stack(cells), times, labels, responses)

    def long(
        self, names: list[str] | None = None, exog: Any = None, varying: Any = None, period: Any = None
    ) -> tuple[Formula, pd.DataFrame]:
        """The observed cells as a long table indexed by (subject, time), with its formula.

        `exog` and `varying` hold covariates by subject.
        """
        if self.responses is not None:
            return self._joint(self.responses, names, exog, varying, period)
        levels = [self.labels.get_level_values(k) for k in range(self.labels.nlevels)]
        if names is None:
            roles = ["value", "time", "subject", "day"][: 2 + len(levels)]
            names = ["value", *map(_name, [self.times, *levels], roles[1:])]
            names = names if len(set(names)) == len(roles) else roles
        seen = ~np.isnan(self.values)
        time_codes, times = pd.factorize(self.times)
        row = np.repeat(np.arange(len(seen)), seen.sum(axis=1))
        column = np.broadcast_to(time_codes.astype(np.int32), seen.shape)[seen]
        codes, labels = zip(*((own[row], distinct) for own, distinct in map(pd.factorize, levels)))
        index = pd.MultiIndex(
            [*labels, times], [*codes, column], names=[*names[2:], names[1]], verify_integrity=False
        )
        columns = self.values[seen], times.array[column], *map(pd.Categorical.from_codes, codes, labels)
        covariates, changing = _covariates(self._by_subject(exog), self._by_subject(varying))
        _refuse_shared(covariates, names)
        table = dict(zip(names, columns)) | {name: x.array[row] for name, x in covariates.items()}
        return _plain_formula(names, list(covariates), changing, period), pd.DataFrame(
            table, index, copy=False
        )

    def _joint(self, responses: pd.Index, *options: Any) -> tuple[Formula, pd.DataFrame]:
        """`long` for several responses, with a row for each time at which any was read."""
        (which, named), (when, times) = pd.factorize(responses), pd.factorize(self.times)
        if len(np.unique(which * len(times) + when)) < len(when):
            raise ValueError("The wide table has a time twice for one response. Give it as a long table.")
        cells = np.full((len(self.values), len(times), len(named)), np.nan)
        cells[:, when, which] = self.values
        seen = ~np.isnan(cells).all(axis=2)
        visits = Wide(np.where(seen, 0, np.nan), times.rename(self.times.name), self.labels).long(*options)
        return _with_responses(visits, pd.DataFrame(cells[seen], columns=named))

    def by_row(self, given: Any, index: pd.Index) -> Any:
        """A table of subjects by times, or an entry for each subject, on the rows of `long`."""
        if np.ndim(given) == 1:
            subjects = self.labels.get_indexer(
                index.droplevel(-1).to_flat_index() if self.labels.nlevels == 1 else index.droplevel(-1)
            )
            return np.asarray(self._by_subject(given))[subjects]
        if not isinstance(given, pd.DataFrame):
            given = pd.DataFrame(given, self.labels, self.times.unique())
        return Wide.read(given, self.labels.nlevels > 1).long()[1]["value"].reindex(index).to_numpy()

    def _by_subject(self, table: Any) -> Any:
        """Covariates in the subjects' order: by label if they have any, or else by position."""
        if isinstance(table, pd.Series | pd.DataFrame) and table.index.is_unique:
            own = self.labels.to_flat_index() if table.index.nlevels > 1 else self.labels.get_level_values(0)
            return table.iloc[positions_of(table.index.to_flat_index(), own)]
        if table is not None and len(table) != len(self.labels):
            raise ValueError(f"The covariates have {len(table):,} rows for {len(self.labels):,} subjects.")
        return table


def _name(index: pd.Index, default: str) -> str:
    return index.name if isinstance(index.name, str) else default


def header_times(headers: pd.Index) -> pd.Index:
    headers = headers.to_flat_index()
    if kind_of(pd.Series(headers)) != "text":
        return headers
    numbers = pd.to_numeric(headers.astype(str), errors="coerce")
    if not numbers.hasnans:
        return numbers
    try:
        return pd.to_datetime(headers, format="ISO8601")
    except (TypeError, ValueError):
        raise ValueError(
            f"The headers of a wide table must be times, but one is {headers[numbers.isna()][0]!r}. "
            "Move labels to a pandas index with set_index, and convert headers with pd.to_numeric or "
            "pd.to_datetime(frame.columns, format=...)."
        ) from None
