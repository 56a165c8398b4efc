"""From long rows to a sample, and the way back to the user's labels."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fdastats._options import one_of
from fdastats._types import Floats, Ints
from fdastats.data import tables
from fdastats.data.columns import NotNumbers, TimeAxis, kind_of, to_codes, wrapped
from fdastats.data.copies import KEEP, find_copies
from fdastats.data.expression import Expression, complete
from fdastats.data.formula import Formula
from fdastats.data.frames import Table, as_frame
from fdastats.data.labels import NEW_DAY, clusters_of, nested_codes, warn_of_respellings
from fdastats.data.sample import Sample, in_table_order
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
        sample = _on_circle(sample, None)[0] if self.axis.cyclic else sample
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
        return Table(frame)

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
        codes, labels = _subjects(subject(table) if subject else None, self.subject_name, count)
        if subject and formula.day:
            codes, labels = nested_codes(
                codes, labels, day(table) if day else np.full(count, NEW_DAY), formula.day.name
            )
        keep = ~(np.isnan(time) | np.isnan(value) | np.isnan(covariates).any(axis=1)) & (codes >= 0)
        if not keep.all():
            usable[usable] = keep
            time, value, covariates, extra = time[keep], value[keep], covariates[keep], _kept(extra, keep)
            codes, labels = _renumbered(codes[keep], labels)
        return Rows(index, usable, time, covariates, codes, labels, extra), value


@dataclass(frozen=True)
class Study:
    """The training sample, with its place in the user's table.

    Attributes
    ----------
    labels : Index
        The subjects or, if nested, the pairs of subject and day, in the sample's order.
    index : Index
        The rows used, in the table's order.
    used : slice or array
        The positions of those rows in the table.
    order : array or None
        For each row of the sample, its position among the rows used; None if they were in order.
    n_missing, n_outside, n_copies : int
        The rows left out for a missing entry, for a time outside `domain`, and as copies of others.
    """

    sample: Sample
    labels: pd.Index
    index: pd.Index
    used: Any
    order: Ints | None
    n_missing: int
    n_outside: int
    n_copies: int = 0

    def series(self, by_row: Floats, name: str | None = None) -> pd.Series:
        """Values in the sample's order, put back on the user's rows."""
        return pd.Series(in_table_order(by_row, self.order), self.index, name=name)

    def rows(self) -> Rows:
        """The rows used, as rows to predict."""
        sample = self.sample
        columns = sample.time, sample.covariates, sample.per_row(np.arange(sample.n_subjects))
        time, covariates, codes = (in_table_order(column, self.order) for column in columns)
        extra = {role: in_table_order(column, self.order) for role, column in sample.extra.items()}
        return Rows(
            self.index, np.ones(sample.n_rows, dtype=bool), time, covariates, codes, self.labels, extra
        )

    def of_response(self, which: int) -> "Study":
        """That of one of several responses."""
        sample, subjects, rows = self.sample.of_response(which)
        places, order = np.unique(rows if self.order is None else self.order[rows], return_inverse=True)
        used = places if isinstance(self.used, slice) else self.used[places]
        n_missing = self.n_missing + self.sample.n_rows - sample.n_rows
        return Study(
            sample,
            self.labels[subjects],
            self.index[places],
            used,
            order,
            n_missing,
            self.n_outside,
            self.n_copies,
        )

    def in_sample_order(self, by_table_row: Floats) -> Floats:
        """Entries given for every row of the user's table, such as weights, in the sample's order."""
        by_used_row = by_table_row[self.used]
        return by_used_row if self.order is None else by_used_row[self.order]


def read_study(formula: Formula, frame: pd.DataFrame, missing: str, domain: Any) -> tuple[Study, Reader]:
    """Drop incomplete and copied rows, apply the domain, code the covariates and sort the rest into a sample."""
    one_of("missing", missing, ["drop", "raise", "none"])
    with (table := Table(frame)).quoting_any_row():
        study, reader = _read_rows(copy.deepcopy(formula), table, missing, domain)
    copies, verdict = find_copies(study.sample, study.order)
    if len(copies):  # read again, so that centres and knots are those of the clean table
        keep = np.ones(len(frame), dtype=bool)
        keep[study.in_sample_order(np.arange(len(frame)))[copies]] = False
        study, reader = _read_rows(formula, table.where(keep), missing, domain)
        if missing != "drop":  # this caller expects every row to be used
            warnings.warn(
                f"{len(copies):,} row(s) are duplicates of others, as a merge leaves, and were dropped. "
                "Remove them with drop_duplicates, or pass missing='drop'.",
                stacklevel=5,
            )
    if reader.axis.cyclic:  # only now, since the same hour of another day is not a copy
        sample, order = _on_circle(study.sample, study.order)
        study = replace(study, sample=sample, order=order)
    if formula.day:
        study = replace(study, sample=replace(study.sample, clusters=clusters_of(study.labels)))
    if formula.sampling:
        study = replace(study, sample=_with_effective_weights(study))
    for labels in study.labels.levels if formula.day else [study.labels]:
        warn_of_respellings(labels, str(labels.name))
    for code, levels in reader.formula.levels.items():
        warn_of_respellings(pd.Index(levels, tupleize_cols=False), code)
    return replace(study, n_copies=len(copies)), replace(reader, copies=verdict)


def _with_effective_weights(study: Study) -> Sample:
    """The sample with weights that add up to Kish's effective number of subjects."""
    sample = study.sample
    units = sample.of_level(1, sample.weights)
    rows = sample.per_cluster(sample.visits)
    if (differs := ~np.isclose(units.repeat(rows), sample.row_weights, rtol=1e-6, atol=0)).any():
        label = study.labels.get_level_values(0)[
            np.searchsorted(sample.starts, differs.argmax(), "right") - 1
        ]
        raise ValueError(
            f"sampling_weights differ between the rows of subject {label}. Give each subject one weight; for the "
            "precision of single readings, use var_weights."
        )
    units = units / units.max()
    return replace(
        sample, extra=sample.extra | {"sampling": (units * units.sum() / (units @ units)).repeat(rows)}
    )


def _on_circle(sample: Sample, order: Ints | None) -> tuple[Sample, Ints | None]:
    """The sample with its times taken around the circle and sorted again, and its rows' new `order`."""
    codes = sample.per_row(np.arange(sample.n_subjects))
    sample, moved = Sample.from_rows(
        wrapped(sample.time), sample.value, sample.covariates, codes, sample.n_subjects, **sample.extra
    )
    return sample, order if moved is None else moved if order is None else order[moved]


def _read_rows(formula: Formula, given: Table, missing: str, domain: Any) -> tuple[Study, Reader]:
    table = given.where(formula.complete(given, formula.beside_values))
    n_rows = _some_rows(len(table.index), given, formula)
    times = formula.time.column(table, True)
    subjects = formula.subject.column(table, True) if formula.subject else None
    _check_argument_order(formula, times, subjects)
    axis = TimeAxis.of(times, formula.time.name)
    if formula.period is not None:
        axis, domain = axis.around(formula.period, domain), None
    time = axis.to_numbers(times)
    value, extra = formula.readings(table, True)
    codes, labels = _subjects(subjects, formula.subject.name if formula.subject else "subject", n_rows)
    if formula.day:
        codes, labels = nested_codes(codes, labels, formula.day.column(table, True), formula.day.name)

    # An expression can be missing where its columns are not, as with the log of a negative number.
    keep = ~(np.isnan(time) | np.isnan(value)) & (codes >= 0)
    n_outside = 0
    if domain is not None:
        axis = axis.between(*_domain_ends(domain, axis))
        outside = keep & ((time < axis.low) | (time > axis.high))
        n_outside = int(np.count_nonzero(outside))
        if n_outside and n_outside == np.count_nonzero(keep):
            raise ValueError(
                f"No row has {axis.name!r} inside domain={domain!r}. Widen it, or check its unit."
            )
        keep &= ~outside
    while True:
        n_rows = _some_rows(int(np.count_nonzero(keep)), given, formula)
        if n_rows < len(keep):
            table, time, value, extra = table.where(keep), time[keep], value[keep], _kept(extra, keep)
            codes, labels = _renumbered(codes[keep], labels)
        covariates = formula.learn_covariates(table, time)
        keep = np.isfinite(covariates.sum(axis=1))
        if keep.all():
            break

    n_missing = len(given.index) - n_rows - n_outside
    if missing != "drop" and (
        n_missing := n_missing + int(np.isnan(extra.get("responses", [[]])).any(axis=1).sum())
    ):
        incomplete = [name for e in formula.expressions for name in e.columns if given[name].hasnans]
        raise ValueError(
            f"{n_missing:,} row(s) have a missing entry, in {sorted(set(incomplete)) or 'an expression'}. "
            "Fill them in, or pass missing='drop'."
        )
    first, last = time.min(), time.max()
    if not last - first > 1e-13 * max(abs(first), abs(last)):
        raise ValueError(f"{axis.name!r} takes one distinct value. Curves need at least two distinct times.")
    if domain is None and not axis.cyclic:
        axis = axis.between(first, last)
        _refuse_stray_time(time, axis)
    for expression in formula.expressions:
        if (present := expression.present(table)).any():
            expression.learn_scope(table.where(present), codes[present])
    sample, order = Sample.from_rows(axis.to_unit(time), value, covariates, codes, len(labels), **extra)
    return Study(sample, labels, table.index, table.rows, order, n_missing, n_outside), Reader(formula, axis)


def _kept(extra: dict[str, Floats], rows: np.ndarray) -> dict[str, Floats]:
    return {role: column[rows] for role, column in extra.items()}


def _check_scopes(expressions: list[Expression], allowed: list[str]) -> None:
    for expression in expressions:
        if expression.scope not in allowed:
            raise ValueError(
                f"{expression.code!r} depends on the other rows of its {expression.scope}, so new rows "
                "would not be read as the fit's were. Fit with center() or standardize(), which keep "
                "the training values, or work it out as a column beforehand."
            )


def _some_rows(count: int, given: Table, formula: Formula) -> int:
    if count == 0:
        total, columns = (
            len(given.index),
            list(dict.fromkeys(n for e in formula.expressions for n in e.columns)),
        )
        columns = [name for name in columns if given[name].isna().all()] or columns
        cause = f"each of the {total:,} rows lacks one of {columns}" if total else "the table is empty"
        raise ValueError(f"There are no rows to fit: {cause}. Check the data and any subset.")
    return count


def _subjects(column: Any, name: str, n_rows: int) -> tuple[Ints, pd.Index]:
    return (np.zeros(n_rows, np.intp), SINGLE_SERIES) if column is None else to_codes(column, name)


def _renumbered(codes: Ints, labels: pd.Index) -> tuple[Ints, pd.Index]:
    """Drop the labels that no row has any longer."""
    present = np.bincount(codes, minlength=len(labels)) > 0
    return (np.cumsum(present) - 1)[codes], labels[present]


def _check_argument_order(formula: Formula, times: pd.Series, subjects: pd.Series | None) -> None:
    if formula.subject and kind_of(times) == "text" and kind_of(subjects) != "text":
        raise NotNumbers.of(
            times,
            formula.time.name,
            " If it labels the subjects, the arguments are swapped: the order is (time, subject), "
            f"so write ({formula.subject.code}, {formula.time.code}).",
        )


def _domain_ends(domain: Any, axis: TimeAxis) -> tuple[float, float]:
    pair = pd.api.types.is_list_like(domain) and len(domain) == 2
    low, high = axis.to_numbers(list(domain), "domain") if pair else (np.nan, np.nan)
    if not low < high:
        raise ValueError(f"domain must be (low, high) with low before high, not {domain!r}.")
    return low, high


def _refuse_stray_time(time: Floats, axis: TimeAxis) -> None:
    """Refuse a gap over half the range with next to no rows beyond it: a mistyped time."""
    late = time > axis.low + axis.length / 2  # such a gap must hold the midpoint
    n_late = int(np.count_nonzero(late))
    few = min(n_late, len(time) - n_late)
    alone = few == 1 and len(time) >= 10  # one row is over 1% of a small table, so ask for a wider gap
    if few >= 0.01 * len(time) and not alone:
        return
    before, after = time[~late].max(), time[late].min()
    if after - before > (0.5 if few < 0.01 * len(time) else 0.9) * axis.length:
        first, start, end, last = axis.to_times(np.array([axis.low, before, after, axis.high]))
        low, high = (first, start) if few == n_late else (end, last)
        raise ValueError(
            f"{axis.name!r} has a gap from {start} to {end}, over half its range, with only {few:,} row(s) "
            f"beyond it. Correct the stray time, or leave it out with domain=({low}, {high})."
        )
