"""Splitting subjects into groups in a way that ignores labels, row order, units and sign."""

from dataclasses import dataclass

import numpy as np

from fdastats import _kernels
from fdastats._types import Ints
from fdastats.data.sample import Sample


@dataclass(frozen=True)
class SubjectOrder:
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
    def of(cls, sample: Sample) -> "SubjectOrder":
        centre, scale = sample.moments
        even, odd = _kernels.subject_keys(sample.time, sample.value, sample.starts, centre, scale or 1)
        key = even + np.copysign(1, odd @ (odd * odd)) * odd  # the same if all values change sign
        order = np.argsort(key)
        key = key[order]
        distinct = np.diff(key, prepend=key[0]) > 1e-12 * np.abs(key)
        return cls(order, np.cumsum(distinct))

    def folds(self, count: int) -> Ints:
        """Each subject's fold, assigned in rotation. Subjects with the same data share one."""
        fold = np.empty_like(self.order)
        enough = self.rank[-1] >= min(count, len(fold) - 1)
        fold[self.order] = (self.rank if enough else np.arange(len(fold))) % count
        return fold

    def random_groups(self, count: int) -> Ints:
        """Each subject's group in a fixed pseudo-random split. Folds are too alike to show sampling error."""
        group = np.empty_like(self.order)
        shuffled = np.random.RandomState(0).permutation(self.order)  # this stream is frozen across releases
        group[shuffled] = np.arange(len(group)) % count
        return group

    def spread(self, count: int) -> Ints:
        """At most `count` subjects, evenly spaced in the order, by increasing number."""
        size = len(self.order)
        return np.sort(
            self.order[((np.arange(min(count, size)) + 0.5) * max(size / count, 1)).astype(np.intp)]
        )


def members(group: Ints) -> list[Ints]:
    """The subjects in each group, from each subject's group number."""
    sizes = np.bincount(group)
    by_group = np.argsort(group.astype(np.min_scalar_type(len(sizes))), kind="stable")
    return np.split(by_group, np.cumsum(sizes)[:-1])
