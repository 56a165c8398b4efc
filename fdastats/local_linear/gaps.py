"""Stretches of time in which nobody is seen, as between scheduled visits."""

import numpy as np

from fdastats._runtime import each
from fdastats._types import Floats, Ints
from fdastats.data.sample import PIECE_ROWS, Sample

LONG_GAP = 0.15  # of the domain
_CELLS = 4096


def find_gaps(sample: Sample) -> Floats:
    """The (start, end) of the stretch between each two neighbouring times, to 1/4096 of the domain."""

    def cells(run: slice) -> Ints:
        # The odd offset keeps times on a regular schedule away from the edges of the cells.
        return np.flatnonzero(
            np.bincount((sample.time[sample.rows(run)] * _CELLS + 0.500123).astype(np.intp))
        )

    seen = np.zeros(_CELLS + 1, dtype=bool)
    for occupied in each(cells, sample.pieces(2 * PIECE_ROWS)):
        seen[occupied] = True
        if seen.all():
            break
    times = np.flatnonzero(seen) / _CELLS
    return np.column_stack([times[:-1], times[1:]])


def narrowest_useful(gaps: Floats) -> float:
    """A half-width below which windows would mostly hold a single time."""
    return 1.03 * float(np.sort(np.diff(gaps).ravel())[len(gaps) // 4]) if len(gaps) else 1.0


def unspanned(gaps: Floats, h: float, grid: Floats, widened: Floats) -> Floats:
    """The gaps that are long or over half of h, if windows had to be widened in any of them."""
    thin = grid[(widened > 0).reshape(len(grid), -1).any(axis=1)]
    wide = gaps[np.diff(gaps).ravel() > min(h / 2, LONG_GAP)]
    has_thin = np.searchsorted(thin, wide[:, 1]) > np.searchsorted(thin, wide[:, 0], side="right")
    return wide if has_thin.any() else wide[:0]


def bridged(values: Floats, grid: Floats, gaps: Floats, axes: tuple[int, ...]) -> Floats:
    """`values` with each gap replaced by straight lines between its ends, along the `axes` of time.

    Inside a gap, widened windows reach now one group of visits and now another, and jump about.
    """
    if not len(gaps):
        return values
    values = values.copy()
    for first, last in np.abs(grid - gaps[:, :, None]).argmin(axis=2):
        share = (grid[first + 1 : last] - grid[first]) / (grid[last] - grid[first] or 1)
        for along in (np.moveaxis(values, axis, -1) for axis in axes):
            along[..., first + 1 : last] = along[..., [first]] * (1 - share) + along[..., [last]] * share
    return values
