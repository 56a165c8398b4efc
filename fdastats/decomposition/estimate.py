"""What goes into a fit and what comes out, for either estimator."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fdastats._runtime import added, each
from fdastats._types import Floats
from fdastats.data.sample import PIECE_ROWS, Sample
from fdastats.decomposition.components import Components, Grid
from fdastats.local.kernels import KERNELS, Kernel
from fdastats.local.weights import Weighting

OPTIMAL = Weighting("optimal")


@dataclass(frozen=True)
class Options:
    """The checked options of a fit, with times on the unit interval.

    Attributes
    ----------
    half_widths : tuple
        For the mean, the covariance and V; None where one is to be selected by `rule`.
    grid : Grid or None
        None asks for an automatic one.
    may_refine : bool
        Whether a local-linear covariance may be refined; see `refinement`.
    """

    method: str = "local-linear"
    n_components: int | float | str | None = None
    weighting: Weighting = OPTIMAL
    half_widths: tuple[float | None, ...] = (None, None, None)
    rule: str = "cv"
    kernel: Kernel = KERNELS["epanechnikov"]
    center: bool = True
    grid: Grid | None = None
    score_method: str = "conditional"
    may_refine: bool = False


@dataclass(frozen=True)
class Estimate:
    """The result of either estimator.

    Attributes
    ----------
    model : Components
        The components that the data support, or more if more were asked for. Scores are conditional
        on all of them, so that a score does not depend on how many are `retained`.
    spectrum : array
        Every positive eigenvalue of `covariance`.
    covariance, variance : array
        The surface before truncation and the paper's V, on the model's grid.
    noise : dict
        The three estimates of the noise variance.
    df : array
        The effective number of parameters with 0, 1, ... components retained.
    details
        What is particular to the estimator.
    """

    model: Components
    retained: int
    spectrum: Floats
    covariance: Floats
    variance: Floats
    noise: dict[str, float]
    df: Floats
    details: Any

    @property
    def kept(self) -> Components:
        """The model with the retained components only."""
        return self.model.leading(self.retained)

    @property
    def remainder(self) -> float:
        """The average variance of the components beyond the model's."""
        return float(self.spectrum[self.model.rank :].sum() / self.model.grid.weights.sum())


@dataclass(frozen=True)
class Uncertainty:
    """Sampling error, in one form for both estimators.

    Attributes
    ----------
    params, params_cov : array
        The effects, the retained eigenvalues and sigma2, corrected for smoothing bias; their covariance.
    mean, eigenfunctions : array
        The curves corrected for smoothing bias.
    mean_errors, effect_errors, eigenfunction_errors : array
        Joint deviations along a first axis, whose outer products add up to the covariance.
    dof : float
        The degrees of freedom of the curves' standard errors.
    """

    params: Floats
    params_cov: Floats
    mean: Floats
    eigenfunctions: Floats
    mean_errors: Floats
    effect_errors: Floats
    eigenfunction_errors: Floats
    dof: float


def moments(sample: Sample) -> tuple[float, float]:
    """The mean and the standard deviation of all the values."""
    first = sample.value[0]  # any value is near enough to the mean to keep the digits

    def sums(run: slice) -> Floats:
        shifted = sample.value[sample.rows(run)] - first
        return np.array([shifted.sum(), shifted @ shifted])

    shift, square = added(each(sums, sample.pieces(5 * PIECE_ROWS))) / sample.n_rows
    return float(first + shift), float(np.sqrt(max(square - shift**2, 0)))


def noise_estimates(excess: Floats, grid: Grid, likelihood: float) -> dict[str, float]:
    """The three noise variances, given the `excess` V(t) - G(t, t) on the grid."""
    points = grid.points[grid.shown]
    low, high = points[0] + np.ptp(points) * np.array([0.25, 0.75])
    middle = np.r_[low, points[(points > low) & (points < high)], high]
    return {
        "moment": float(np.average(excess, weights=grid.weights)),
        "trimmed": float(np.trapezoid(grid.at(middle, excess), middle) / (high - low)),
        "likelihood": likelihood,
    }
