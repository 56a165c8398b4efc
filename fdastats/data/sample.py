"""The sample: plain arrays sorted by subject and then by time."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fdastats import _kernels
from fdastats._types import Floats, Ints

PIECE_ROWS = 40_000  # a piece of this many rows takes far longer than handing it to a thread
_TIME_STEPS = 4096  # finer than any grid or set of nodes that the times are read on

_NEUTRAL = {"trials": 1.0, "offset": 0.0, "precision": 1.0, "sampling": 1.0, "constant": 0.0}


def column_of(extra: dict[str, Floats], role: str) -> Any:
    """An extra column, or the number that its absence stands for."""
    return extra.get(role, _NEUTRAL[role])


@dataclass(frozen=True)
class Sample:
    """Visits of several subjects.

    Attributes
    ----------
    time : (rows,) array
        On the unit interval.
    value : (rows,) array
    covariates : (rows, columns) array
    starts : (subjects + 1,) array
        Subject i owns rows ``starts[i]`` up to ``starts[i + 1]``.
    clusters : (clusters + 1,) array or None
        For curves nested in people, such as days. Each curve then counts as a subject here, and person k owns
        subjects ``clusters[k]`` up to ``clusters[k + 1]``.
    extra : dict of arrays
        Further columns, by role: a count's `trials` and `offset`, a reading's relative `precision`, and its
        subject's `sampling` weight. Several `responses` stand side by side, with NaN where one was not read, and
        `value` is then each row's first.
    """

    time: Floats
    value: Floats
    covariates: Floats
    starts: Ints
    clusters: Ints | None = None
    extra: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def from_rows(
        cls, time: Floats, value: Floats, covariates: Floats, codes: Ints, n_subjects: int, **extra: Floats
    ) -> tuple["Sample", Ints | None]:
        """Sort rows into a sample. Also return each sorted row's position, or None if none moved."""
        starts, order = _kernels.group_rows(codes, n_subjects, time)
        if order is None:
            return cls(
                time, value.copy(), covariates, starts, None, {k: x.copy() for k, x in extra.items()}
            ), None
        time = time[order]
        _kernels.sort_visits(time, order, starts)
        extra = {role: column[order] for role, column in extra.items()}
        return cls(time, value[order], np.ascontiguousarray(covariates[order]), starts, None, extra), order

    @classmethod
    def of_single_visits(cls, time: Floats, value: Floats) -> "Sample":
        """Each row as a subject of its own."""
        return cls(time, value, np.empty((len(time), 0)), np.arange(len(time) + 1))

    @property
    def n_subjects(self) -> int:
        return len(self.starts) - 1

    @property
    def level_sizes(self) -> tuple[int, ...]:
        """The number of subjects and, if there are any, of clusters. The last counts the independent units."""
        return (self.n_subjects,) if self.clusters is None else (self.n_subjects, len(self.clusters) - 1)

    @property
    def unit_starts(self) -> Ints:
        """The `starts` of the independent units."""
        return self.starts if self.clusters is None else self.starts[self.clusters]

    @property
    def is_weighted(self) -> bool:
        return "sampling" in self.extra

    @property
    def row_weights(self) -> Any:
        """The sampling weight at each row, or 1."""
        return column_of(self.extra, "sampling")

    @cached_property
    def weights(self) -> Floats:
        """Each subject's sampling weight. Those of the independent units add up to Kish's effective number."""
        return self.extra["sampling"][self.starts[:-1]] if self.is_weighted else np.ones(self.n_subjects)

    @cached_property
    def effective_sizes(self) -> tuple[float, ...]:
        """The `level_sizes`, as sums of weights."""
        return tuple(float(self.of_level(k, self.weights).sum()) for k in range(len(self.level_sizes)))

    @property
    def n_rows(self) -> int:
        return len(self.time)

    @cached_property
    def visits(self) -> Ints:
        """The number of visits of each subject."""
        return np.diff(self.starts)

    @cached_property
    def longest_span(self) -> float:
        """The longest time from a subject's first visit to the last."""
        return float((self.time[self.starts[1:] - 1] - self.time[self.starts[:-1]]).max())

    @property
    def can_be_fitted(self) -> bool:
        """Whether a resample has two units, a change of time and of value, and every covariate."""
        if self.level_sizes[-1] < 2 or self.longest_span == 0 or np.ptp(self.value) == 0:
            return False
        centred = self.covariates - self.covariates.mean(axis=0)
        size = np.abs(centred).max(axis=0)
        return bool(
            (size > 0).all() and (not len(size) or np.linalg.matrix_rank(centred / size) == len(size))
        )

    @cached_property
    def mean_gap(self) -> float:
        """The average time from one of a subject's visits to the next."""
        spans = self.time[self.starts[1:] - 1] - self.time[self.starts[:-1]]
        return float(spans.sum() / max(self.n_rows - self.n_subjects, 1))

    @cached_property
    def distinct_times(self) -> Floats:
        """The times at which anyone is seen, rounded to 1/4096 of the domain."""
        seen = np.zeros(_TIME_STEPS + 1, dtype=bool)
        for run in self.pieces():
            # The odd offset keeps times on a regular schedule away from the rounding's ties.
            seen[(self.time[self.rows(run)] * _TIME_STEPS + 0.500123).astype(np.intp)] = True
            if seen.all():
                break
        return np.flatnonzero(seen) / _TIME_STEPS

    @cached_property
    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation of all the values."""
        return float(self.value.mean()), float(self.value.std())

    def per_row(self, by_subject: np.ndarray) -> np.ndarray:
        """Repeat each subject's entry once for each of its visits."""
        return np.repeat(by_subject, self.visits, axis=0)

    def subject_of(self, rows: Any) -> Any:
        """The subject who owns each of these rows."""
        return np.searchsorted(self.starts, rows, "right") - 1

    def per_subject(self, by_row: Floats) -> Floats:
        """Add up the rows of each subject; every subject must have one."""
        return np.add.reduceat(by_row, self.starts[:-1], axis=0)

    def per_cluster(self, by_subject: Floats) -> Floats:
        """Add up the subjects of each cluster, if there are any."""
        return (
            by_subject if self.clusters is None else np.add.reduceat(by_subject, self.clusters[:-1], axis=0)
        )

    def of_level(self, level: int, by_subject: Floats) -> Floats:
        """At level 1, the entry of each cluster's first subject."""
        return by_subject[self.clusters[:-1]] if level and self.clusters is not None else by_subject

    def designs(self, weights: Floats) -> tuple[Ints, Ints, Ints]:
        """Kinds of subject by times and rows' weights: the first of each, each subject's, and their numbers."""
        erratic = 12345.678 * self.time  # sums of an erratic function of these are equal only if they are
        erratic -= np.floor(erratic)
        key = self.per_subject((weights + np.pi) / (erratic + self.time + 1))
        return np.unique(key, True, True, True)[1:]

    def with_values(self, value: Floats) -> "Sample":
        """The same visits with other values."""
        return replace(self, value=np.ascontiguousarray(value))

    def squared(self) -> "Sample":
        """The same visits with the squares of the values."""
        return self.with_values(self.value * self.value)

    def less(self, grid: Floats, curve: Floats) -> "Sample":
        """The same visits, with a curve that is linear between its grid points taken from the values."""
        table = np.ascontiguousarray(curve)[:, None]
        at_visits = _kernels.interpolate(self.time, grid, table)[:, 0]
        return self.with_values(np.subtract(self.value, at_visits, out=at_visits))

    def rows(self, subjects: slice) -> slice:
        """The rows of a run of subjects."""
        return slice(self.starts[subjects.start], self.starts[subjects.stop])

    def part(self, subjects: slice) -> "Sample":
        """A view of a run of subjects."""
        rows = self.rows(subjects)
        starts = self.starts[subjects.start : subjects.stop + 1] - rows.start
        clusters = self.clusters
        if clusters is not None:
            first, last = np.searchsorted(clusters, [subjects.start, subjects.stop])
            clusters = clusters[first : last + 1] - subjects.start
        return self._of_rows(rows, starts, clusters)

    def _of_rows(self, rows: slice | Ints, starts: Ints, clusters: Ints | None = None) -> "Sample":
        extra = {role: column[rows] for role, column in self.extra.items()}
        return Sample(self.time[rows], self.value[rows], self.covariates[rows], starts, clusters, extra)

    def only(self, rows: Ints) -> tuple["Sample", Ints]:
        """A copy of these increasing rows, and the subjects who have any of them."""
        starts = np.searchsorted(rows, self.starts)
        subjects = np.flatnonzero(np.diff(starts))
        return self._of_rows(rows, np.append(starts[subjects], len(rows))), subjects

    def with_rows(self, rows: Ints, part: "Sample") -> "Sample":
        """A copy in which these rows have the values and the extra columns of `part`."""
        value, extra = self.value.copy(), {role: column.copy() for role, column in self.extra.items()}
        for column, new in zip((value, *extra.values()), (part.value, *map(part.extra.get, extra))):
            column[rows] = new
        return replace(self, value=value, extra=extra)

    def of_response(self, which: int) -> tuple["Sample", Ints, Ints]:
        """The readings of one of several responses, the subjects who have any, and their rows."""
        values = self.extra["responses"][:, which]
        extra = {
            role: x[:, which] if x.ndim > 1 else x for role, x in self.extra.items() if role != "responses"
        }
        rows = np.flatnonzero(~np.isnan(values))
        return *replace(self, value=values, extra=extra).only(rows), rows

    def take(self, subjects: Ints) -> "Sample":
        """A copy of the given subjects, in that order. A subject given twice becomes two."""
        return self._of_rows(*runs(self.starts, subjects))

    def take_units(self, units: Ints) -> "Sample":
        """`take` for the independent units: the clusters, if there are any."""
        if self.clusters is None:
            return self.take(units)
        subjects, clusters = runs(self.clusters, units)
        return replace(self.take(subjects), clusters=clusters)

    def pieces(self, rows: int = PIECE_ROWS, subjects: int | None = None) -> list[slice]:
        """Runs of subjects of about equal size: at most `subjects` each, and about `rows` rows.

        A cluster is never split.
        """
        if self.n_rows <= rows and self.n_subjects <= (subjects or self.n_subjects):
            return [slice(0, self.n_subjects)]
        count = -(-self.n_rows // rows)
        cuts = np.searchsorted(self.starts, np.linspace(0, self.n_rows, count + 1)[1:-1]).tolist()
        if subjects is not None:
            for first, stop in pairwise([0, *cuts, self.n_subjects]):
                cuts += np.linspace(first, stop, -((first - stop) // subjects), False, dtype=int).tolist()
        if self.clusters is not None:
            cuts = self.clusters[np.searchsorted(self.clusters, cuts)].tolist()
        edges = sorted({0, *cuts, self.n_subjects})
        return [slice(*ends) for ends in pairwise(edges)]


def runs(starts: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """The members of the chosen runs, and where each run starts among them."""
    sizes = starts[chosen + 1] - starts[chosen]
    new = np.r_[0, np.cumsum(sizes)]
    return np.repeat(starts[chosen] - new[:-1], sizes) + np.arange(new[-1]), new


def in_table_order(by_row: Floats, order: Ints | None) -> Floats:
    """Undo the sorting of `Sample.from_rows`."""
    if order is None:
        return by_row
    unsorted = np.empty_like(by_row)
    unsorted[order] = by_row
    return unsorted
