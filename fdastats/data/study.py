"""From the training table to a sample, and the way back to the user's rows."""

import copy
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fdastats._options import one_of
from fdastats._types import Floats, Ints
from fdastats.data.columns import NotNumbers, TimeAxis, kind_of
from fdastats.data.copies import find_copies
from fdastats.data.formula import Formula
from fdastats.data.frames import Table
from fdastats.data.labels import clusters_of, nested_codes, warn_of_respellings
from fdastats.data.reader import Reader, Rows, of_rows, on_circle, renumbered, subject_codes
from fdastats.data.sample import Sample, in_table_order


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


def needed(study: Study | None, purpose: str) -> Study:
    """The training data, which `purpose` cannot do without."""
    if study is None:
        raise ValueError(f"{purpose} needs the visits, which remove_data() dropped. Fit again to get it.")
    return study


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
        sample, order = on_circle(study.sample, study.order)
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
        label = study.labels.get_level_values(0)[sample.subject_of(differs.argmax())]
        raise ValueError(
            f"sampling_weights differ between the rows of subject {label}. Give each subject one weight; for the "
            "precision of single readings, use var_weights."
        )
    units = units / units.max()
    return replace(
        sample, extra=sample.extra | {"sampling": (units * units.sum() / (units @ units)).repeat(rows)}
    )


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
    codes, labels = subject_codes(subjects, formula.subject.name if formula.subject else "subject", n_rows)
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
            table, time, value, extra = table.where(keep), time[keep], value[keep], of_rows(extra, keep)
            codes, labels = renumbered(codes[keep], labels)
        covariates = formula.learn_covariates(table, time, len(formula.values))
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
        expression.learn_scope(table, codes)
    sample, order = Sample.from_rows(axis.to_unit(time), value, covariates, codes, len(labels), **extra)
    return Study(sample, labels, table.index, table.rows, order, n_missing, n_outside), Reader(formula, axis)


def _some_rows(count: int, given: Table, formula: Formula) -> int:
    if count == 0:
        total = len(given.index)
        columns = list(dict.fromkeys(n for e in formula.expressions for n in e.columns))
        columns = [name for name in columns if given[name].isna().all()] or columns
        cause = f"each of the {total:,} rows lacks one of {columns}" if total else "the table is empty"
        raise ValueError(f"There are no rows to fit: {cause}. Check the data and any subset.")
    return count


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
