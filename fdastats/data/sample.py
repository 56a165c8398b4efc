"""The sample: plain arrays sorted by subject and then by time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from fdastats import _kernels
from fdastats._runtime import added, each
from fdastats._types import Floats, Ints

PIECE_ROWS = 40_000  # a piece of this many rows takes far longer than handing it to a thread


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
    """

    time: Floats
    value: Floats
    covariates: Floats
    starts: Ints

    @classmethod
    def from_rows(
        cls, time: Floats, value: Floats, covariates: Floats, codes: Ints, n_subjects: int
    ) -> tuple["Sample", Ints | None]:
        """Sort rows into a sample. Also return each sorted row's position, or None if none moved."""
        starts, order = _kernels.group_rows(codes, n_subjects, time)
        if order is None:
            return cls(time, value.copy(), covariates, starts), None
        sample = cls(np.empty_like(time), np.empty_like(value), np.empty(covariates.shape), starts)

        def arrange(subjects: slice) -> None:
            rows = sample.rows(subjects)
            sample.time[rows] = time[order[rows]]
            _kernels.sort_visits(sample.time, order, starts[subjects.start : subjects.stop + 1])
            sample.value[rows], sample.covariates[rows] = value[order[rows]], covariates[order[rows]]

        list(each(arrange, sample.pieces()))
        return sample, order

    @property
    def n_subjects(self) -> int:
        return len(self.starts) - 1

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

    @cached_property
    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation of all the values."""
        first = self.value[0]  # any value is near enough to the mean to keep the digits

        def sums(run: slice) -> Floats:
            shifted = self.value[self.rows(run)] - first
            return np.array([shifted.sum(), shifted @ shifted])

        shift, square = added(each(sums, self.pieces(5 * PIECE_ROWS))) / self.n_rows
        return float(first + shift), float(np.sqrt(max(square - shift**2, 0)))

    def per_row(self, by_subject: np.ndarray) -> np.ndarray:
        """Repeat each subject's entry once for each of its visits."""
        return np.repeat(by_subject, self.visits, axis=0)

    def per_subject(self, by_row: Floats) -> Floats:
        """Add up the rows of each subject; every subject must have one."""
        return np.add.reduceat(by_row, self.starts[:-1], axis=0)

    def with_values(self, value: Floats) -> "Sample":
        """The same visits with other values."""
        return replace(self, value=np.ascontiguousarray(value))

    def mapped(self, function: Callable[[Floats, Floats], Floats]) -> "Sample":
        """The same visits with the values ``function(time, value)``, worked out a piece at a time."""
        value = np.empty_like(self.value)

        def fill(subjects: slice) -> None:
            rows = self.rows(subjects)
            value[rows] = function(self.time[rows], self.value[rows])

        list(each(fill, self.pieces(2 * PIECE_ROWS)))
        return self.with_values(value)

    def less(self, grid: Floats, curve: Floats) -> "Sample":
        """The same visits, with a curve that is linear between its grid points taken from the values."""
        table = np.ascontiguousarray(curve)[:, None]
        return self.mapped(lambda time, value: value - _kernels.interpolate(time, grid, table)[:, 0])

    def rows(self, subjects: slice) -> slice:
        """The rows of a run of subjects."""
        return slice(self.starts[subjects.start], self.starts[subjects.stop])

    def part(self, subjects: slice) -> "Sample":
        """A view of a run of subjects."""
        rows = self.rows(subjects)
        starts = self.starts[subjects.start : subjects.stop + 1] - rows.start
        return Sample(self.time[rows], self.value[rows], self.covariates[rows], starts)

    def take(self, subjects: Ints) -> "Sample":
        """A copy of the given subjects, in that order. A subject given twice becomes two."""
        visits = self.visits[subjects]
        starts = np.r_[0, np.cumsum(visits)]
        rows = np.repeat(self.starts[subjects] - starts[:-1], visits) + np.arange(starts[-1])
        return Sample(self.time[rows], self.value[rows], self.covariates[rows], starts)

    def pieces(self, rows: int = PIECE_ROWS, subjects: int | None = None) -> list[slice]:
        """Runs of subjects of about equal size: at most `subjects` each, and about `rows` rows."""
        if self.n_rows <= rows and self.n_subjects <= (subjects or self.n_subjects):
            return [slice(0, self.n_subjects)]
        count = -(-self.n_rows // rows)
        cuts = np.searchsorted(self.starts, np.linspace(0, self.n_rows, count + 1)[1:-1]).tolist()
        if subjects is not None:
            cuts += range(subjects, self.n_subjects, subjects)
        edges = sorted({0, *cuts, self.n_subjects})
        return [slice(*ends) for ends in pairwise(edges)]


def in_table_order(by_row: Floats, order: Ints | None) -> Floats:
    """Undo the sorting of `Sample.from_rows`."""
    if order is None:
        return by_row
    unsorted = np.empty_like(by_row)
    unsorted[order] = by_row
    return unsorted
