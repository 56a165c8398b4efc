"""Eigenpairs of a covariance, by the trapezoid rule on a grid."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from fdastats._options import MAX_COMPONENTS
from fdastats._types import Floats
from fdastats.basis.pca import signs
from fdastats.components.functions import Grid, Spline

SMALLEST_SHARE = 1e-9  # of the first eigenvalue; below it an eigenvalue is rounding error


@dataclass(frozen=True)
class Components:
    """Principal components, and how a subject's scores follow from the model's z.

    Attributes
    ----------
    spectrum : array
        Every positive eigenvalue. There may be more than there are eigenfunctions.
    eigenfunctions : Spline
    projection : (z's size, eigenfunctions) array
        The inner products of the model's loadings with the eigenfunctions: scores are z @ projection.
    surface : array or None
        The covariance on the grid, if it is more than the eigenpairs say.
    """

    grid: Grid
    spectrum: Floats
    eigenfunctions: Spline
    projection: Floats
    surface: Floats | None = None

    @classmethod
    def of_factor(cls, factor: Spline, loadings: Spline, grid: Grid, floor: float, most: int) -> "Components":
        """The leading components, `most` at most, of the covariance ``factor(s) @ factor(t)``."""
        root = np.sqrt(grid.weights)[:, None]
        _, singular, turn = np.linalg.svd(root * factor(grid.points), full_matrices=False)
        spectrum = _positive(singular**2, floor)[:most]
        count = min(len(spectrum), MAX_COMPONENTS)
        functions = factor.like(factor.coefficients @ turn[:count].T / singular[:count])
        functions = functions.like(functions.coefficients * signs(functions(grid.points), grid.weights))
        return cls(
            grid, spectrum, functions, (root * loadings(grid.points)).T @ (root * functions(grid.points))
        )

    def for_loadings(self, loadings: Spline) -> "Components":
        """The same components, for a model with other loadings."""
        return replace(self, projection=loadings(self.grid.points).T @ self.duals)

    @property
    def eigenvalues(self) -> Floats:
        return self.spectrum[: self.projection.shape[1]]

    @property
    def loadings(self) -> Spline:
        """The eigenfunctions times the roots of their eigenvalues."""
        return self.eigenfunctions.like(self.eigenfunctions.coefficients * np.sqrt(self.eigenvalues))

    @property
    def duals(self) -> Floats:
        """``duals.T @ f`` holds the inner products of f, given on the grid, with the eigenfunctions."""
        return self.eigenfunctions(self.grid.points) * self.grid.weights[:, None]

    @property
    def covariance(self) -> Floats:
        """The surface on the grid."""
        loadings = self.loadings(self.grid.points)
        return loadings @ loadings.T if self.surface is None else self.surface

    @property
    def variances(self) -> Floats:
        """At each grid point, and then overall."""
        return self.with_overall((self.loadings(self.grid.points) ** 2).sum(axis=1))

    def variance(self, time: Floats) -> Floats:
        """Of a new subject's curve around the population's."""
        return (self.loadings(time) ** 2).sum(axis=1) + self.remainder

    def with_overall(self, by_point: Floats) -> Floats:
        """Values along the grid on their last axis, followed by their average."""
        return np.concatenate(
            [by_point, (by_point @ self.grid.weights)[..., None] / self.grid.weights.sum()], -1
        )

    @property
    def remainder(self) -> float:
        """The average variance of the components that have no eigenfunction."""
        return float(self.spectrum[len(self.eigenvalues) :].sum() / self.grid.weights.sum())


def joint_components(
    factors: list[Spline], loadings: list[Spline], weights: Floats, grid: Grid
) -> tuple[Components, ...]:
    """Each response's part of the components of several, whose squares count by the `weights`. Otherwise as
    `Components.of_factor`."""
    every = np.concatenate([weight * grid.weights for weight in weights])
    whole, of_z = (np.vstack([own(grid.points) for own in splines]) for splines in (factors, loadings))
    _, singular, turn = np.linalg.svd(np.sqrt(every)[:, None] * whole, full_matrices=False)
    spectrum = _positive(singular**2, 0)
    turn = turn[: len(spectrum)].T / np.sqrt(spectrum)
    # The response with the greatest share of a component sets its sign.
    parts = np.array(np.vsplit(whole @ turn, len(weights)))
    norms = np.sqrt(grid.weights @ parts**2) + 1e-300
    leading = np.argmax((shares := norms**2 * weights[:, None]) > 0.999 * shares.max(axis=0), axis=0)
    turn *= signs((parts / norms[:, None])[leading, :, np.arange(len(leading))].T, grid.weights)
    projection = of_z.T * every @ (whole @ turn)
    return tuple(Components(grid, spectrum, own.like(own.coefficients @ turn), projection) for own in factors)


def eigenpairs(surface: Floats, grid: Grid, floor: float) -> tuple[Floats, Floats]:
    """The positive spectrum of a surface, and its leading eigenfunctions on the grid, with unit norm."""
    root = np.sqrt(grid.weights[grid.shown])
    values, vectors = linalg.eigh(root[:, None] * surface[grid.shown, grid.shown] * root, driver="evd")
    spectrum, vectors = _positive(values[::-1], floor), vectors[:, ::-1]
    count = min(len(spectrum), MAX_COMPONENTS)
    # The eigen-equation extends each function to the points that the quadrature leaves out.
    functions = surface[:, grid.shown] @ (root[:, None] * vectors[:, :count]) / spectrum[:count]
    functions[grid.shown] = vectors[:, :count] / root[:, None]
    return spectrum, functions * signs(functions, grid.weights)


def _positive(values: Floats, floor: float) -> Floats:
    """Eigenvalues under `floor`, or negligible beside the largest, count as zero."""
    return values[values > max(SMALLEST_SHARE * values.max(initial=0), floor)]
