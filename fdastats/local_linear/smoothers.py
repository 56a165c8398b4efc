"""The paper's local-linear estimators of a curve (the mean, V) and of a surface (G)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fdastats._runtime import added, each
from fdastats._types import Floats
from fdastats.basis.bandwidth import WIDER
from fdastats.basis.kernels import Kernel
from fdastats.data.sample import Sample
from fdastats.local_linear.binning import bin_pairs, bin_points, coarsened, nodes_for
from fdastats.local_linear.windows import LocalFit, Smoother, Window

EXACT_ROWS = 100_000  # above this, finely binned sums stand in for the visits themselves
_BINNING_TOLERANCE = 7e-4  # of the surface's largest value; past it the exact sums are used after all
_FINE_NODES = 64, 1025, 16385  # a curve binned on these is as good as exact
_THIN_NODES = 8, 65, 257  # enough for a surface's thin windows, which are only a guess
_SUBJECTS = 500  # whose exact sums are held at once
_ROUNDING = 1e-7  # a window with less than this share of its weight left by the subtraction holds no pair


class Smoothed(NamedTuple):
    """An estimate on a grid, and the part of each value that comes from a widened window."""

    values: Floats
    widened: Floats

    def interpolated(self, grid: Floats, times: Floats) -> "Smoothed":
        """The estimate with its widened part interpolated linearly between the `times` of visits.

        In a gap, a widened window first reaches the visits on one side, and would extrapolate from them.
        """
        seen = np.unique(np.interp(times, grid, np.arange(len(grid))).round().astype(int))
        lines = self.values
        for axis in range(lines.ndim if len(seen) < len(grid) else 0):
            lines = np.apply_along_axis(lambda row: np.interp(grid, grid[seen], row[seen]), axis, lines)
        return Smoothed(self.values + self.widened * (lines - self.values), self.widened)


def smooth_curve(sample: Sample, omega: Floats, grid: Floats, h: float, kernel: Kernel) -> Smoothed:
    """The local-linear fit to the values, with weight omega_i on each visit of subject i."""
    if sample.n_rows > EXACT_ROWS:
        return _binned(bin_points(sample, omega, nodes_for(h, *_FINE_NODES)), grid, h, kernel)

    def sums(run: slice) -> Floats:
        return omega[run] @ kernel.subject_sums(sample.part(run), grid, h)

    exact = added(each(sums, sample.pieces(subjects=_SUBJECTS)))
    return _exact(exact, lambda size: bin_points(sample, omega, size), nodes_for(h), grid, h, kernel)


def smooth_surface(sample: Sample, nu: Floats, grid: Floats, h: float, kernel: Kernel) -> Smoothed:
    """The local-linear fit to the products of two distinct visits, with weight nu_i for subject i."""
    if sample.n_rows > EXACT_ROWS:
        sums = bin_pairs(sample, nu, size := 2 * int(np.clip(np.ceil(10 / h), 100, 512)) + 1)
        fine, coarse = (_binned(coarsened(sums, nodes), grid, h, kernel) for nodes in (size, size // 2 + 1))
        # Binning's error goes with the squared spacing, so halving the nodes shows three times that error.
        error = np.abs(fine.values - coarse.values)[fine.widened == 0].max(initial=0) / 3
        if error < _BINNING_TOLERANCE * np.abs(fine.values).max():
            return fine
    exact = _pair_sums(sample, nu, grid, h, kernel)
    return _exact(
        exact, lambda size: bin_pairs(sample, nu, size), nodes_for(h, *_THIN_NODES), grid, h, kernel
    )


def _binned(sums: Floats, grid: Floats, h: float, kernel: Kernel) -> Smoothed:
    smoother = Smoother(sums, grid, h, kernel)
    return Smoothed(smoother(sums[2])[0], smoother.widened[0])


def _exact(
    exact: Floats, bin_on: Callable[[int], Floats], size: int, grid: Floats, h: float, kernel: Kernel
) -> Smoothed:
    """Solve the exact sums. Binned ones only count the windows' contents and fill the thin windows."""
    sums = bin_on(size)
    fit = LocalFit.solve(Window(kernel, size, grid, h), sums, list(exact[:-2, None]))
    values = fit.trust * fit(exact[-2:, None])
    if (thin := fit.trust < 1).any():
        values += (1 - fit.trust) * Smoother(sums, grid, h * WIDER, kernel, thin)(sums[2])
    return Smoothed(values[0], 1 - fit.trust[0])


def _pair_sums(sample: Sample, nu: Floats, grid: Floats, h: float, kernel: Kernel) -> Floats:
    """The kernel sums over pairs j != l, as the sums over all pairs less those over j = l."""
    times, which = np.unique(sample.time, return_inverse=True)
    weight = sample.per_row(nu)
    weights, squares = np.bincount(which, weight), np.bincount(which, weight * sample.value**2)
    singles = Sample.of_single_visits(times, np.sqrt(squares / np.where(weights > 0, weights, 1)))
    every, own = _outer_sums(sample, nu, grid, h, kernel), _outer_sums(singles, weights, grid, h, kernel)
    return (every - own) * (every[0] - own[0] > _ROUNDING * every[0])


def _outer_sums(sample: Sample, weight: Floats, grid: Floats, h: float, kernel: Kernel) -> Floats:
    """The sums over all of each subject's pairs. The product kernel factorises, so they are outer products."""

    def of_run(run: slice) -> tuple[slice, Floats]:
        part, reach = sample.part(run), kernel.extent(h)
        near = slice(*grid.searchsorted((part.time.min() - reach, part.time.max() + reach)))
        a0, a1, a2, y0, y1 = kernel.subject_sums(part, grid[near], h) * np.sqrt(weight[run, None])
        return near, np.array([a0.T @ a0, a1.T @ a0, a2.T @ a0, a1.T @ a1, y0.T @ y0, y1.T @ y0])

    sums = np.zeros((6, len(grid), len(grid)))
    for near, block in each(of_run, sample.pieces(subjects=_SUBJECTS)):
        sums[:, near, near] += block
    return sums
