"""Sums binned on even nodes of [0, 1], by group of subjects.

Binned sums are a (3, groups, nodes) array for single visits and a (3, groups, nodes, nodes) array
for pairs. Along the first axis are the count, the weight and the weighted total of the values or
products. They add over subjects, so leaving a group out is a subtraction.
"""

import math

import numpy as np

from fdastats import _kernels
from fdastats._runtime import added, each
from fdastats._types import Floats, Ints
from fdastats.data.folds import members
from fdastats.data.sample import PIECE_ROWS, Sample


def nodes_for(h: float, per_half_width: float = 16, least: int = 129, most: int = 4097) -> int:
    """The number of nodes, one more than a power of two, that puts `per_half_width` of them within h.

    Binning's error is about 1 / per_half_width^2 of the smoother's own bias. The defaults suit a curve.
    """
    return min(max(int(2 ** math.ceil(math.log2(per_half_width / h) - 1e-9)) + 1, least), most)


def bin_points(sample: Sample, weight: Floats, size: int, group: Ints | None = None) -> Floats:
    """Binned sums of the visits. `group` numbers each subject's group; by default there is one."""
    groups = np.zeros(sample.n_subjects, np.intp) if group is None else group
    count = int(groups.max()) + 1

    def binned(run: slice) -> Floats:
        starts = sample.starts[run.start : run.stop + 1]
        return _kernels.bin_points(sample.time, sample.value, starts, weight[run], groups[run], count, size)

    return added(each(binned, sample.pieces(5 * PIECE_ROWS + 10 * count * size)))


def bin_pairs(sample: Sample, weight: Floats, size: int, group: Ints | None = None) -> Floats:
    """The same for the pairs of distinct visits."""
    groups = [np.arange(sample.n_subjects)] if group is None else members(group)
    many = 10 + size // 12  # from this many visits on, a matrix product is faster than a list of pairs
    tasks = []
    for number, subjects in enumerate(groups):
        subjects = subjects[weight[subjects] > 0]
        visits = sample.visits[subjects]
        cost = visits.sum() + np.count_nonzero(visits >= many) * size
        pieces = np.array_split(subjects, 1 + cost // (3 * PIECE_ROWS + 4 * size**2))
        tasks += [(number, piece) for piece in pieces]

    def binned(task: tuple[int, Ints]) -> Floats:
        subjects = task[1]
        half, counts, totals = _kernels.bin_pairs(
            sample.time, sample.value, sample.starts, weight, subjects, size, many
        )
        half = half.transpose(2, 0, 1)
        if len(counts):
            root = np.sqrt(weight[subjects[sample.visits[subjects] >= many]] / 2)[:, None]
            for k, rows in enumerate((counts * np.sqrt(0.5), counts * root, totals * root)):
                half[k] += rows.T @ rows
        return half

    halves = np.zeros((len(groups), size, size, 3)).transpose(3, 0, 1, 2)
    for (number, _), half in zip(tasks, each(binned, tasks, parallel=sample.n_rows > PIECE_ROWS)):
        halves[:, number] += half
    return np.add(halves, halves.swapaxes(2, 3), order="C")


def coarsened(sums: Floats, size: int) -> Floats:
    """The sums that binning on `size` nodes would have given, from those on nodes 2, 4, 8, ... times as close."""
    while sums.shape[-1] > size:
        for axis in range(2, sums.ndim):
            fine = np.moveaxis(sums, axis, 0)
            coarse, between = fine[::2].copy(order="K"), 0.5 * fine[1::2]
            coarse[:-1] += between
            coarse[1:] += between
            sums = np.moveaxis(coarse, 0, axis)
    return np.ascontiguousarray(sums)


def on_finer_nodes(values: Floats, size: int) -> Floats:
    """Curves or surfaces, by group, interpolated linearly from their nodes to `size` of them."""
    while values.shape[-1] < size:
        for axis in range(1, values.ndim):
            coarse = np.moveaxis(values, axis, 0)
            fine = coarse.repeat(2, axis=0)
            values = np.moveaxis((fine[:-1] + fine[1:]) / 2, 0, axis)
    return np.ascontiguousarray(values)
