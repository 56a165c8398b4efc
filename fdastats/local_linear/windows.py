"""Local-linear fits from binned sums, with thin windows widened.

A window earns a trust between 0 and 1. The estimate is ``trust * own fit + (1 - trust) * the
estimate of a wider window``, so it is the plain local-linear fit wherever the data allow one, and
changes continuously where they thin out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fdastats import _kernels
from fdastats._runtime import added
from fdastats._types import Floats
from fdastats.basis.bandwidth import WIDER, WIDEST
from fdastats.basis.kernels import Kernel

_BLOCK = 40  # grid points per block of the banded kernel matrix

# Each pair is where trust is 0 and where it is 1, for: the visits or pairs in the window; the least
# variance of their times, in squared half-widths; the squared distance of the target from their
# centre, in standard deviations (about 2.4 at an end of the domain and 5 in a corner).
_POINT_RAMPS = np.array([5, 20, 0.001, 0.004, 25, 12])
_PAIR_RAMPS = np.array([5, 20, 0.001, 0.004, 50, 20])


class Window:
    """Kernel sums from even nodes to an increasing grid (None: to the nodes), for one half-width h.

    The kernel matrix is banded, so it is held as blocks of grid points by the nodes near them.
    """

    def __init__(self, kernel: Kernel, n_nodes: int, grid: Floats | None, h: float) -> None:
        self.size, spacing = n_nodes if grid is None else len(grid), 1 / (n_nodes - 1)
        # Variances are judged against the half-width or, if that is wider, against the domain.
        self.ramp_units = np.ones(6)
        self.ramp_units[2:4] = (kernel.half_width / max(h, 1)) ** 2
        counted = h + 1.001 * spacing  # every node that a visit in the window is binned to
        margin = max(kernel.extent(h), counted)
        step = self.size if self.size <= 2 * _BLOCK else _BLOCK

        def block(nodes: Floats, points: Floats) -> Floats:
            return np.concatenate(
                [kernel.terms(nodes, points, h), [np.abs(nodes - points[:, None]) < counted]]
            )

        self.blocks = []
        if grid is None:  # all blocks are cut from the same one
            reach = min(int(margin / spacing), n_nodes - 1)
            shared = block(np.arange(-reach, step + reach) * spacing, np.arange(step) * spacing)
            for first in range(0, n_nodes, step):
                low, high = max(first - reach, 0), min(first + step + reach, n_nodes)
                columns = slice(low - first + reach, high - first + reach)
                self.blocks.append((slice(low, high), shared[:, : n_nodes - first, columns]))
        else:
            nodes = np.arange(n_nodes) * spacing
            for points in (grid[first : first + step] for first in range(0, self.size, step)):
                near = slice(*nodes.searchsorted((points[0] - margin, points[-1] + margin)))
                self.blocks.append((near, block(nodes[near], points)))

    def across(self, sums: Floats, terms: slice) -> Floats:
        """Sum over the last axis with K(u) u^p for the powers in `terms`; term 3 counts."""
        flat = sums.reshape(-1, sums.shape[-1])
        parts = [flat[:, near] @ block[terms].swapaxes(1, 2) for near, block in self.blocks]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        return joined.reshape(-1, *sums.shape[:-1], self.size)

    def down(self, sums: Floats, terms: slice) -> Floats:
        """The same over the rows of a stack of matrices."""
        parts = [block[terms, None] @ sums[:, near] for near, block in self.blocks]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-2)

    def count(self, counts: Floats) -> Floats:
        """At least the number of visits or pairs in each window."""
        within = self.across(counts, slice(3, 4))[0]
        return within if counts.ndim == 2 else self.down(within, slice(3, 4))[0]

    def design_sums(self, weights: Floats) -> list[Floats]:
        """The sums of weight K(u) (1, u, u^2), or for pairs of weight K(u) K(v) (1, u, u^2, u v)."""
        if weights.ndim == 2:
            return list(self.across(weights, slice(0, 3)))
        plain, tilted = self.across(weights, slice(0, 2))
        return [*self.down(plain, slice(0, 3)), *self.down(tilted, slice(1, 2))]

    def value_sums(self, totals: Floats) -> Floats:
        """The same sums of the totals, with (1, u) only."""
        if totals.ndim == 2:
            return self.across(totals, slice(0, 2))
        return self.down(self.across(totals, slice(0, 1))[0], slice(0, 2))


def window_for(kernel: Kernel, n_nodes: int, grid: Floats | None, h: float) -> Window:
    """A `Window`. Every search tries the same few on small sets of nodes, so those are kept."""
    if grid is None and n_nodes <= 129:
        return _kept_window(kernel, n_nodes, None, round(float(h), 14))
    return Window(kernel, n_nodes, grid, h)


_kept_window = lru_cache(maxsize=64)(Window)


@dataclass(frozen=True)
class LocalFit:
    """The intercepts of local lines or planes, as linear functions of the value sums."""

    level: Floats
    slope: Floats
    trust: Floats

    @classmethod
    def solve(cls, window: Window, sums: Floats, design_sums: list[Floats] | None = None) -> "LocalFit":
        """The fits in each window, from binned sums or, if given, from exact `design_sums`."""
        solver: Callable[..., Floats] = _kernels.solve_lines if sums.ndim == 3 else _kernels.solve_planes
        ramps = (_POINT_RAMPS if sums.ndim == 3 else _PAIR_RAMPS) * window.ramp_units
        return cls(*solver(window.count(sums[0]), *(design_sums or window.design_sums(sums[1])), ramps))

    def __call__(self, value_sums: Floats) -> Floats:
        tilt = self.slope * value_sums[1]
        return self.level * value_sums[0] + (tilt if tilt.ndim == 2 else tilt + tilt.swapaxes(1, 2))


class Smoother:
    """The linear map from binned totals to estimates on a grid, for given counts and weights.

    Parameters
    ----------
    sums : array
        Binned sums; their counts and weights fix the map.
    grid : array or None
        None stands for the nodes themselves.
    needed : array, optional
        Where an estimate is wanted. Elsewhere no window is widened.
    """

    def __init__(
        self, sums: Floats, grid: Floats | None, h: float, kernel: Kernel, needed: np.ndarray | bool = True
    ) -> None:
        self.steps: list[tuple[Window, LocalFit, Floats]] = []
        left = np.asarray(needed, dtype=float)
        while not self.steps or left.any():
            window = window_for(kernel, sums.shape[-1], grid, h)
            fit = LocalFit.solve(window, sums)
            share = left * (fit.trust if h < WIDEST else np.ones_like(fit.trust))
            if not self.steps or share.any():
                self.steps.append((window, fit, share))
            left, h = left - share, h * WIDER

    @property
    def widened(self) -> Floats:
        """The part of each estimate that comes from wider windows."""
        return 1 - self.steps[0][2]

    def __call__(self, totals: Floats) -> Floats:
        return added(share * fit(window.value_sums(totals)) for window, fit, share in self.steps)
