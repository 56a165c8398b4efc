"""The record that both estimators return, and eigenpairs by quadrature."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from fdastats import _kernels
from fdastats._options import MAX_COMPONENTS
from fdastats._types import Floats
from fdastats.basis.pca import signs
from fdastats.data.sample import Sample

SMALLEST_SHARE = 1e-9  # of the first eigenvalue; below it an eigenvalue is rounding error


@dataclass(frozen=True)
class Grid:
    """The points on which functions are held, and between which they are linear.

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
        """A function, or the columns of a table, at the given times."""
        columns = np.ascontiguousarray(table if table.ndim > 1 else table[:, None])
        values = _kernels.interpolate(np.ascontiguousarray(time), self.points, columns)
        return values if table.ndim > 1 else values[:, 0]


@dataclass(frozen=True)
class Components:
    """A fitted Karhunen-Loeve model, in the user's unit of value and on the unit interval of time.

    Attributes
    ----------
    mean : (points,) array
        The mean curve with the covariates at `covariate_means`.
    effects, covariate_means : (covariates,) array
    eigenvalues : (K,) array
    eigenfunctions : (points, K) array
    sigma2 : float
    """

    grid: Grid
    mean: Floats
    effects: Floats
    covariate_means: Floats
    eigenvalues: Floats
    eigenfunctions: Floats
    sigma2: float

    @property
    def rank(self) -> int:
        return len(self.eigenvalues)

    @property
    def duals(self) -> Floats:
        """The eigenfunctions times the quadrature weights: ``duals.T @ f`` holds f's inner products with them."""
        return self.eigenfunctions * self.grid.weights[:, None]

    def leading(self, count: int) -> "Components":
        """The model with only its first `count` components."""
        return replace(
            self, eigenvalues=self.eigenvalues[:count], eigenfunctions=self.eigenfunctions[:, :count]
        )

    def outside_span(self, mean_errors: Floats, function_errors: Floats) -> tuple[Floats, Floats]:
        """The variance, on the grid, of the part of each curve's error that no scores can make up for."""

        def variance(errors: Floats) -> Floats:
            return ((errors - self.eigenfunctions @ (self.duals.T @ errors)) ** 2).sum(axis=0)

        return variance(mean_errors[:, :, None])[:, 0], variance(function_errors)

    def population(self, time: Floats, covariates: Floats) -> Floats:
        """The expected value at each row, for an average subject."""
        expected = self.grid.at(time, self.mean)
        if len(self.effects):
            expected += (covariates - self.covariate_means) @ self.effects
        return expected

    def residuals(self, sample: Sample) -> Floats:
        """The values less their `population` expectation."""
        return sample.value - self.population(sample.time, sample.covariates)


def eigenpairs(covariance: Floats, grid: Grid, noise_floor: float) -> tuple[Floats, Floats]:
    """The positive spectrum of a surface, and its leading eigenfunctions with unit norm.

    Eigenvalues under `noise_floor`, or negligible beside the first, count as zero.
    """
    root = np.sqrt(grid.weights[grid.shown])
    values, vectors = linalg.eigh(root[:, None] * covariance[grid.shown, grid.shown] * root, driver="evd")
    values, vectors = values[::-1], vectors[:, ::-1]
    spectrum = values[values > max(SMALLEST_SHARE * values[0], noise_floor)]
    count = min(len(spectrum), MAX_COMPONENTS)
    # The eigen-equation extends each function to the points that the quadrature leaves out.
    functions = covariance[:, grid.shown] @ (root[:, None] * vectors[:, :count]) / spectrum[:count]
    functions[grid.shown] = vectors[:, :count] / root[:, None]
    return spectrum, functions * signs(functions, grid.weights)
