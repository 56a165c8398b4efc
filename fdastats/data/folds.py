"""Splitting subjects into groups in a way that ignores labels, row order, units and sign."""

from dataclasses import dataclass

import numpy as np

from fdastats import _kernels
from fdastats._runtime import each
from fdastats._types import Ints
from fdastats.data.sample import PIECE_ROWS, Sample


@dataclass(frozen=True)
class Deck:
    """The subjects in the order of a continuous key made from their standardised data.

    Attributes
    ----------
    order : array
        The subjects, by increasing key.
    rank : array
        For each of those, the number of distinct keys below its own.
    """

    order: Ints
    rank: Ints

    @classmethod
    def of(cls, sample: Sample, centre: float, scale: float) -> "Deck":
        def keys(run: slice) -> np.ndarray:
            starts = sample.starts[run.start : run.stop + 1]
            return _kernels.subject_keys(sample.time, sample.value, starts, centre, scale)

        even, odd = np.hstack(list(each(keys, sample.pieces(5 * PIECE_ROWS))))
        key = even + np.copysign(1, odd @ (odd * odd)) * odd  # the same if all values change sign
        order = np.argsort(key)
        key = key[order]
        distinct = np.diff(key, prepend=key[0]) > 1e-12 * np.abs(key)
        return cls(order, np.cumsum(distinct))

    def folds(self, count: int) -> Ints:
        """Each subject's fold when they are dealt round. Subjects with the same data share one."""
        fold = np.empty_like(self.order)
        enough = self.rank[-1] >= min(count, len(fold) - 1)
        fold[self.order] = (self.rank if enough else np.arange(len(fold))) % count
        return fold

    def shuffled(self) -> Ints:
        """The subjects in a fixed pseudo-random order, so that any run of them is a random sample."""
        return np.random.RandomState(0).permutation(self.order)  # this stream is frozen across releases

    def spread(self, count: int) -> Ints:
        """At most `count` subjects, evenly spaced in the order."""
        size = len(self.order)
        return self.order[((np.arange(min(count, size)) + 0.5) * max(size / count, 1)).astype(np.intp)]


def members(group: Ints) -> list[Ints]:
    """The subjects in each group, from each subject's group number."""
    sizes = np.bincount(group)
    by_group = np.argsort(group.astype(np.min_scalar_type(len(sizes))), kind="stable")
    return np.split(by_group, np.cumsum(sizes)[:-1])
