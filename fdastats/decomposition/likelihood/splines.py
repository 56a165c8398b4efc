"""The cubic spline basis of the likelihood fit, and where its knots go."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline

from fdastats._types import Floats, Ints
from fdastats.basis.base import gauss_rule
from fdastats.data.sample import Sample

_FEW_TIMES = 32  # up to this many distinct times, each is a breakpoint
_CLOSEST = 1 / 2000  # breakpoints are at least this far apart


@dataclass(frozen=True)
class Splines:
    """Cubic B-splines on increasing breakpoints."""

    breaks: Floats

    @classmethod
    def for_sample(cls, sample: Sample, intervals: int, low: float, high: float) -> "Splines":
        """Breakpoints from `low` to `high`: at the times if they are few, or else closer where visits are."""
        times = np.unique(sample.time[:2000])
        if len(times) <= _FEW_TIMES and len(times := np.unique(sample.time)) <= _FEW_TIMES:
            inner = times[(np.diff(times, prepend=low) > 20.3 * _CLOSEST) & (times < high - 20.3 * _CLOSEST)]
            return cls(np.r_[low, inner, high])
        edges = np.linspace(low, high, 17)
        counts = np.histogram(sample.time, 16, (low - 1.23e-6, high + 4.56e-6))[0]  # edges off any schedule
        mass = np.r_[0, np.cumsum(np.sqrt(counts / counts.mean() + 0.1))]
        return cls(np.interp(np.linspace(0, mass[-1], intervals + 1), mass, edges))

    @property
    def size(self) -> int:
        return len(self.breaks) + 2

    @cached_property
    def knots(self) -> Floats:
        return np.r_[np.full(3, self.breaks[0]), self.breaks, np.full(3, self.breaks[-1])]

    @cached_property
    def sites(self) -> Floats:
        """The Greville sites, at which a function is interpolated to get its coefficients."""
        return (self.knots[1:-3] + self.knots[2:-2] + self.knots[3:-1]) / 3

    @cached_property
    def from_sites(self) -> Floats:
        """The matrix that turns a function's values at the sites into its coefficients."""
        return np.linalg.inv(self.at(self.sites))

    @cached_property
    def gram(self) -> Floats:
        """The integrals of the products of basis functions, by Gauss's rule, which is exact here."""
        nodes, weights = gauss_rule(self.breaks, 4)
        design = self.at(nodes)
        return design.T * weights @ design

    def at(self, time: Floats, coefficients: Floats | None = None) -> Floats:
        """Splines with these coefficients at the times; by default the design matrix."""
        return BSpline(self.knots, np.eye(self.size) if coefficients is None else coefficients, 3)(time)

    def rows(self, time: Floats) -> tuple[Ints, Floats]:
        """The design as each row's first column and its four values."""
        design = BSpline.design_matrix(time, self.knots, 3, extrapolate=True)
        return design.indices[::4].astype(np.intc), design.data.reshape(-1, 4)

    def split(self, intervals: Ints) -> "Splines":
        """The basis with these intervals halved. It holds every spline of this one."""
        return Splines(np.sort(np.r_[self.breaks, (self.breaks[intervals] + self.breaks[intervals + 1]) / 2]))

    def misfit(self, part: Sample, residuals: Floats) -> Floats:
        """Sums, by quarter of each interval, that show what the basis is too coarse for.

        The rows hold the sums of the residuals, of their squares, of the products of two residuals
        of one subject, and of the squares of each subject's total of those products.
        """
        quarters = 4 * (len(self.breaks) - 1)
        position = np.interp(part.time, self.breaks, np.arange(0, quarters + 1, 4))
        cell = np.minimum((position + 1.23e-6).astype(np.intp), quarters - 1)
        begins = np.diff(cell, prepend=-1) != 0
        begins[part.starts[:-1]] = True
        begins = np.flatnonzero(begins)
        totals, squares = np.add.reduceat(residuals, begins), np.add.reduceat(residuals**2, begins)
        products = totals**2 - squares
        return np.array(
            [np.bincount(cell[begins], x, quarters) for x in (totals, squares, products, products**2)]
        )

    def too_coarse(self, misfit: Floats, most: int) -> Ints:
        """The intervals, `most` at most, where residuals are off zero on average or agree within subjects."""
        totals, squares, products, spread = misfit.reshape(4, -1, 4)
        of_mean = (totals**2 / np.maximum(squares, 1e-300)).sum(axis=1) / 18  # about chi-square on under 4 df
        of_subjects = products.sum(axis=1) / np.sqrt(np.maximum(spread.sum(axis=1), 1e-300)) / 3.5
        divisible = ((squares > 0).sum(axis=1) > 1) & (np.diff(self.breaks) > 2 * _CLOSEST)
        excess = np.maximum(of_mean, of_subjects.clip(0) ** 2) * divisible
        worst = np.argsort(-excess)[: max(most, 0)]
        return worst[excess[worst] > max(1, excess.max() / 20)]
