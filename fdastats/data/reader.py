"""Reading new tables as the training table was read."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fdastats._options import one_of
from fdastats._types import Floats, Ints
from fdastats.data import tables
from fdastats.data.columns import TimeAxis, to_codes, wrapped
from fdastats.data.copies import KEEP, find_copies
from fdastats.data.expression import Expression, complete
from fdastats.data.formula import Formula
from fdastats.data.frames import Table, as_frame
from fdastats.data.labels import NEW_DAY, clusters_of, nested_codes
from fdastats.data.sample import Sample
from fdastats.data.tables import Wide

SINGLE_SERIES = pd.Index([0], name="subject")


@dataclass(frozen=True)
class Rows:
    """New rows at which to predict. `usable` marks those that are complete and inside the domain;
    the arrays hold those rows only, and `codes` point into `labels`."""

    index: pd.Index
    usable: np.ndarray
    time: Floats
    covariates: Floats
    codes: Ints
    labels: pd.Index
    extra: dict[str, Floats] = field(default_factory=dict)

    def of_response(self, which: int) -> "Rows":
        return replace(self, extra={role: x[:, which] if x.ndim > 1 else x for role, x in self.extra.items()})

    def spread(self, by_usable_row: Floats | float) -> Floats:
        """One entry for every row, NaN where it was not usable."""
        full = np.full(len(self.usable), np.nan)
        full[self.usable] = by_usable_row
        return full


@dataclass(frozen=True)
class Reader:
    """Reads new tables as the training table was read. It holds no rows.

    `copies` is the verdict of `find_copies` on the training table.
    """

    formula: Formula
    axis: TimeAxis
    wide: bool = False
    copies: int | None = KEEP

    @property
    def value_name(self) -> str:
        return " + ".join(value.name for value in self.formula.values)

    @property
    def curve_name(self) -> str:
        """What the curves are of."""
        link = {"Gaussian": "", "Binomial": "log odds of "}.get(
            self.formula.outcomes[0].family, "log rate of "
        )
        return link + self.value_name

    @property
    def subject_name(self) -> str:
        return self.formula.subject.name if self.formula.subject else "subject"

    def of_response(self, which: int) -> "Reader":
        return replace(self, formula=self.formula.of_response(which))

    def rows(self, data: Any, with_subject: bool = True) -> Rows:
        """The times, covariates and (if wanted) subjects of rows to predict."""
        with (table := Table(as_frame(data))).quoting_any_row():
            rows = self._read(table, with_subject, with_value=False)[0]
        return replace(rows, time=wrapped(rows.time)) if self.axis.cyclic else rows

    def readings(self, data: Any) -> tuple[Rows, Floats]:
        """Every usable row of a table of visits, and its value."""
        bounded = replace(self, axis=replace(self.axis, periodic=self.axis.cyclic))
        with (table := self._long(data)).quoting_any_row():
            return bounded._read(table, self.formula.subject is not None, with_value=True)

    def visits(self, data: Any) -> tuple[Sample, pd.Index]:
        """The usable visits in a table, without copies, and the labels of the subjects who have any."""
        rows, value = self.readings(data)
        sample, order = Sample.from_rows(
            rows.time, value, rows.covariates, rows.codes, len(rows.labels), **rows.extra
        )
        if len(copies := find_copies(sample, order, self.copies)[0]):
            sample = sample.only(np.delete(np.arange(sample.n_rows), copies))[0]
        sample = on_circle(sample, None)[0] if self.axis.cyclic else sample
        return replace(sample, clusters=clusters_of(rows.labels) if self.formula.day else None), rows.labels

    def with_every_subject(self, by_subject: pd.DataFrame, data: Any) -> pd.DataFrame:
        """Results for the `visits` in `data`, with rows of NaN for subjects whose readings were all unusable."""
        formula, table = self.formula, self._long(data)
        if formula.subject is None or formula.day:
            return by_subject
        table = table.where(formula.complete(table, [formula.time, formula.subject]))
        codes, labels = to_codes(formula.subject(table), self.subject_name)
        if not (lost := by_subject.index.get_indexer(labels) < 0).any():
            return by_subject
        time = self.axis.to_numbers(formula.time(table))[lost[codes]]
        if (
            self.axis.cyclic or ((time >= self.axis.low) & (time <= self.axis.high)).any()
        ):  # the domain has its own warning
            warnings.warn(
                f"{np.count_nonzero(lost):,} subject(s), such as {labels[lost].tolist()[0]!r}, have no visit "
                "with every covariate, so their results are NaN. Fill in what is missing.",
                stacklevel=3,
            )
        return by_subject.reindex(labels)

    def setting(self, given: Any) -> Floats:
        """The design's row for a mapping from columns to values. Other covariates are at their averages."""
        factors = self.formula.factors
        known = list(dict.fromkeys(name for factor in factors.values() for name in factor.columns))
        if not isinstance(given, Mapping | pd.Series):
            raise ValueError(f"Give covariates as a dict from any of {known} to a value, not {given!r}.")
        for name, value in given.items():
            one_of("A covariate", name, known)
            if not pd.api.types.is_scalar(value) or pd.isna(value):
                raise ValueError(f"Give {name!r} one value, not {value!r}.")
        table = Table(pd.DataFrame([dict(given)]))
        named = {code: f for code, f in factors.items() if any(name in given for name in f.columns)}
        _check_scopes(list(named.values()), ["row"])
        return self.formula.setting({code: factor(table) for code, factor in named.items()})

    def _long(self, data: Any) -> Table:
        formula = self.formula
        frame = tables.side_by_side(data) if self.wide and formula.responses else as_frame(data)
        if self.wide and not any(value.name in list(frame.columns) for value in formula.values):
            names = [
                expression.name for expression in filter(None, [formula.time, formula.subject, formula.day])
            ]
            frame = Wide.read(frame, bool(formula.day)).long([formula.value.name, *names])[1]
        return Table(self._with_unread(frame) if formula.responses else frame)

    def _with_unread(self, frame: pd.DataFrame) -> pd.DataFrame:
        """With NaN for the responses that a table lacks, unless it lacks all or seems to misspell one."""
        table, used = Table(frame), {name for own in self.formula.expressions for name in own.columns}
        lacking = [name for own in self.formula.responses for name in own.columns if name not in table]
        others = Table(frame.iloc[:0].drop(columns=list(used), errors="ignore"))
        if all(set(own.columns) & set(lacking) for own in self.formula.responses):
            return frame
        return (
            frame.assign(**{name: np.nan for name in lacking if not others.near_match(name)})
            if lacking
            else frame
        )

    def _read(self, table: Table, with_subject: bool, with_value: bool) -> tuple[Rows, Floats]:
        formula, index = self.formula, table.index
        subject = formula.subject if with_subject else None
        day = formula.day if subject else None
        if day and not with_value and not any(name in table for name in day.columns):
            day = None  # a new one
        needed = [*filter(None, [formula.time, subject, day]), *formula.factors.values()]
        # Visits come as whole subjects; rows to predict need not.
        _check_scopes(needed + formula.values * with_value, ["row", "subject"] if with_value else ["row"])
        usable = formula.complete(table, needed) if with_value else complete(table, needed)
        table, count = table.where(usable), int(np.count_nonzero(usable))
        if count == 0:
            nothing, nobody = np.empty(0), pd.Index([], name=self.subject_name)
            no_covariates = np.empty((0, len(formula.names)))
            if formula.day:
                nobody = pd.MultiIndex.from_arrays([[], []], names=[self.subject_name, formula.day.name])
            extra = {"responses": np.empty((0, len(formula.responses)))} if formula.responses else {}
            return Rows(index, usable, nothing, no_covariates, np.empty(0, np.intp), nobody, extra), nothing
        time = self.axis.inside(self.axis.to_numbers(formula.time(table)))
        value, extra = (
            formula.readings(table, False) if with_value else (np.zeros(count), formula.beside(table))
        )
        covariates = formula.covariates(table, count)
        codes, labels = subject_codes(subject(table) if subject else None, self.subject_name, count)
        if subject and formula.day:
            codes, labels = nested_codes(
                codes, labels, day(table) if day else np.full(count, NEW_DAY), formula.day.name
            )
        keep = ~(np.isnan(time) | np.isnan(value) | np.isnan(covariates).any(axis=1)) & (codes >= 0)
        if not keep.all():
            usable[usable] = keep
            time, value, covariates, extra = time[keep], value[keep], covariates[keep], of_rows(extra, keep)
            codes, labels = renumbered(codes[keep], labels)
        return Rows(index, usable, time, covariates, codes, labels, extra), value


def on_circle(sample: Sample, order: Ints | None) -> tuple[Sample, Ints | None]:
    """The sample with its times taken around the circle and sorted again, and its rows' new `order`."""
    codes = sample.per_row(np.arange(sample.n_subjects))
    sample, moved = Sample.from_rows(
        wrapped(sample.time), sample.value, sample.covariates, codes, sample.n_subjects, **sample.extra
    )
    return sample, order if moved is None else moved if order is None else order[moved]


def of_rows(extra: dict[str, Floats], rows: np.ndarray) -> dict[str, Floats]:
    return {role: column[rows] for role, column in extra.items()}


def _check_scopes(expressions: list[Expression], allowed: list[str]) -> None:
    for expression in expressions:
        if expression.scope not in allowed:
            raise ValueError(
                f"{expression.code!r} depends on the other rows of its {expression.scope}, so new rows "
                "would not be read as the fit's were. Fit with center() or standardize(), which keep "
                "the training values, or work it out as a column beforehand."
            )


def subject_codes(column: Any, name: str, n_rows: int) -> tuple[Ints, pd.Index]:
    return (np.zeros(n_rows, np.intp), SINGLE_SERIES) if column is None else to_codes(column, name)


def renumbered(codes: Ints, labels: pd.Index) -> tuple[Ints, pd.Index]:
    """Drop the labels that no row has any longer."""
    present = np.bincount(codes, minlength=len(labels)) > 0
    return (np.cumsum(present) - 1)[codes], labels[present]
