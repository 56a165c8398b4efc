"""The paper's local-linear estimators of a curve (the mean, V) and of a surface (G)."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fdastats import _kernels
from fdastats._runtime import added, each
from fdastats._types import Floats
from fdastats.basis.kernels import Kernel
from fdastats.data.sample import PIECE_ROWS, Sample
from fdastats.local_linear.binning import bin_pairs, bin_points, coarsened, nodes_for
from fdastats.local_linear.gaps import bridged, unspanned
from fdastats.local_linear.windows import WIDER, LocalFit, Smoother, Window

EXACT_ROWS = 100_000  # above this, finely binned sums stand in for the visits themselves
_BINNING_TOLERANCE = 7e-4  # of the surface's largest value; past it the exact sums are used after all
_CELLS = 400_000  # subjects times grid points held at once


@dataclass(frozen=True)
class Smoothed:
    """An estimate on a grid.

    Attributes
    ----------
    widened : array
        The part of each value that comes from a widened window.
    gaps : array
        The (start, end) of the gaps across which the values are interpolated.
    """

    values: Floats
    widened: Floats
    gaps: Floats = field(default_factory=lambda: np.empty((0, 2)))

    def bridged(self, grid: Floats, gaps: Floats, h: float) -> "Smoothed":
        """The estimate, interpolated across those `gaps` that its windows of half-width h did not span."""
        gaps = unspanned(gaps, h, grid, self.widened)
        return Smoothed(bridged(self.values, grid, gaps, tuple(range(self.values.ndim))), self.widened, gaps)


def smooth_curve(sample: Sample, omega: Floats, grid: Floats, h: float, kernel: Kernel) -> Smoothed:
    """The local-linear fit to the values, with weight omega_i on each visit of subject i."""
    if sample.n_rows > EXACT_ROWS:
        return _binned(bin_points(sample, omega, nodes_for(h, 64, 1025, 16385)), grid, h, kernel)

    def sums(run: slice) -> Floats:
        return omega[run] @ kernel.subject_sums(sample.part(run), grid, h)

    exact = added(each(sums, sample.pieces(subjects=_CELLS // len(grid))))
    return _exact(
        exact, lambda size: bin_points(sample, omega, size), nodes_for(h, 16, 129, 4097), grid, h, kernel
    )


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
    return _exact(exact, lambda size: bin_pairs(sample, nu, size), nodes_for(h, 8, 65, 257), grid, h, kernel)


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
    """The kernel sums over pairs j != l, as the sums over all pairs less those over j = l.

    The product kernel factorises, so the sums over all of a subject's pairs are outer products.
    """

    def all_pairs(run: slice) -> Floats:
        a0, a1, a2, y0, y1 = kernel.subject_sums(sample.part(run), grid, h) * np.sqrt(nu[run, None])
        return np.array([a0.T @ a0, a1.T @ a0, a2.T @ a0, a1.T @ a1, y0.T @ y0, y1.T @ y0])

    times, which = np.unique(sample.time, return_inverse=True)
    weight = sample.per_row(nu)
    weights, squares = np.bincount(which, weight), np.bincount(which, weight * sample.value**2)
    width = min(1, 2 * kernel.extent(h)) * len(grid)
    step = int(np.clip(1e8 / (1 + width**2), 50, PIECE_ROWS))

    def self_pairs(first: int) -> Floats:
        rows = slice(first, first + step)
        return _kernels.self_pair_sums(
            times[rows], weights[rows], squares[rows], grid, h / kernel.half_width, kernel.code, kernel.reach
        )

    sums = added(each(all_pairs, sample.pieces(subjects=_CELLS // len(grid))))
    rounding = 1e-7 * sums[0]
    sums -= added(each(self_pairs, range(0, len(times), step)))
    return sums * (sums[0] > rounding)
