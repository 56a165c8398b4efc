"""Functions of time on the unit interval: splines, and the grid on which they are shown and integrated."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fdastats import _kernels
from fdastats._types import Floats
from fdastats.basis import _cubic
from fdastats.basis.splines import BSpline, interpolant


@dataclass(frozen=True)
class Spline:
    """Broken lines or cubic splines on one basis. The first axis of `coefficients` runs over the basis."""

    basis: BSpline
    coefficients: Floats

    @classmethod
    def through(cls, points: Floats, values: Floats) -> "Spline":
        """The broken lines through values at increasing points."""
        return cls(BSpline(breaks=points.tolist(), order=2), values)

    def __call__(self, time: Floats) -> Floats:
        """Times by functions."""
        shape, knots = (len(time), *self.coefficients.shape[1:]), self.basis.knots
        if not self._table.size:
            return np.empty(shape)
        if self.basis.order == 2:  # the local-linear fit's hot loop
            return _kernels.interpolate(np.ascontiguousarray(time), knots[1:-1], self._table).reshape(shape)
        return _cubic.evaluate(
            np.ascontiguousarray(self.basis.wrap(time), float), knots, self._table
        ).reshape(shape)

    def derivative(self, time: Floats, order: int) -> Floats:
        """Times by functions. Broken lines have those of the cubic splines through their corners."""
        basis, table = self.basis, self.coefficients.reshape(len(self.coefficients), -1)
        if not order or not table.size:
            return self(time)
        if basis.order == 2:
            basis, table = interpolant(np.array(basis.breaks), table, 4)
        return (basis.design(time, order) @ table).reshape(len(time), *self.coefficients.shape[1:])

    def __getitem__(self, which: int | slice) -> "Spline":
        """Some of the functions, by their last axis."""
        return self.like(self.coefficients[..., which])

    def like(self, coefficients: Floats) -> "Spline":
        """Other functions on the same basis."""
        return replace(self, coefficients=coefficients)

    @cached_property
    def _table(self) -> Floats:
        """A row for each B-spline on the knots. On a circle, the last repeat the first."""
        table = self.coefficients.reshape(len(self.coefficients), -1)
        return np.ascontiguousarray(
            table.take(range(len(self.basis.knots) - self.basis.order), 0, mode="wrap")
        )


@dataclass(frozen=True)
class Grid:
    """The points at which functions are shown and integrated.

    Attributes
    ----------
    points : array
        Increasing, and covering the unit interval.
    first, stop : int
        ``points[first:stop]`` is the grid that users see and integrals use. Other points exist only
        when the user's grid falls short of the domain.
    """

    points: Floats
    first: int
    stop: int

    @classmethod
    def even(cls, count: int) -> "Grid":
        return cls(np.arange(count) / (count - 1), 0, count)

    @classmethod
    def through(cls, points: Floats) -> "Grid":
        """The given points, extended to the ends of the unit interval if need be."""
        before = np.linspace(0, points[0], max(0, int(np.ceil(50 * (points[0] - 1e-9)))), endpoint=False)
        after = np.linspace(1, points[-1], max(0, int(np.ceil(50 * (1 - 1e-9 - points[-1])))), endpoint=False)
        return cls(np.r_[before, points, after[::-1]], len(before), len(before) + len(points))

    @property
    def shown(self) -> slice:
        return slice(self.first, self.stop)

    @property
    def weights(self) -> Floats:
        """Trapezoid weights, zero outside the grid that is shown."""
        weights = np.zeros(len(self.points))
        halves = np.diff(self.points[self.shown]) / 2
        weights[self.first : self.stop - 1] += halves
        weights[self.first + 1 : self.stop] += halves
        return weights

    def at(self, time: Floats, table: Floats) -> Floats:
        """A function, or the columns of a table, interpolated linearly from the points to the given times."""
        columns = np.ascontiguousarray(table if table.ndim > 1 else table[:, None])
        values = _kernels.interpolate(np.ascontiguousarray(time), self.points, columns)
        return values if table.ndim > 1 else values[:, 0]
