"""FPCA from local-linear smoothers under a general weighting scheme (Yan, Pu, Zhou and Xun)."""

from dataclasses import dataclass, replace

import numpy as np

from fdastats._runtime import progress
from fdastats._types import Floats, Ints
from fdastats.data.sample import Sample
from fdastats.decomposition.checks import check_span
from fdastats.decomposition.components import Components, Grid, eigenpairs
from fdastats.decomposition.effects import estimate_effects, without_effects
from fdastats.decomposition.estimate import Estimate, Options, noise_estimates
from fdastats.decomposition.rank import parameter_counts, retained_count
from fdastats.decomposition.rates import Rates, rates_for
from fdastats.decomposition.refinement import refined
from fdastats.decomposition.scores import all_sums, best_sigma2
from fdastats.decomposition.tuning import LIKELIHOOD_ROWS, Tuner, smoother_df
from fdastats.local.bandwidth import Bandwidth
from fdastats.local.smoothers import Smoothed, smooth_curve, smooth_surface

LARGEST_AUTOMATIC_GRID = 1001


@dataclass(frozen=True)
class LocalDetails:
    """What is particular to a local-linear fit.

    Attributes
    ----------
    bandwidths : list of Bandwidth
        Of the mean, the covariance and V.
    widened : list of float
        The share of the mean's and of the covariance's grid whose windows were widened.
    refined : bool
        Whether the covariance was refined by likelihood.
    """

    bandwidths: list[Bandwidth]
    widened: list[float]
    rates: Rates
    refined: bool


def fit(sample: Sample, options: Options) -> Estimate:
    """Smooth the mean, then the covariance and V; then find eigenpairs, their number and sigma2."""
    check_span(sample)
    return _fit(sample, options)[0]


def refit(sample: Sample, subjects: Ints, estimate: Estimate, options: Options) -> Components:
    """Every component of a fit to the given subjects, at the bandwidths and on the grid of `estimate`."""
    half_widths = tuple(bandwidth.value for bandwidth in estimate.details.bandwidths)
    weighting = options.weighting.take(subjects)
    fixed = replace(options, half_widths=half_widths, weighting=weighting, n_components=None)
    fixed = replace(fixed, may_refine=estimate.details.refined)
    return _fit(sample.take(subjects), fixed)[1]


def _fit(sample: Sample, options: Options) -> tuple[Estimate, Components]:
    with progress("Local-linear fit", total=5) as bar:
        tuner = Tuner(sample, options)
        for_mean, for_covariance = tuner.mean_and_covariance()
        h1, h2 = for_mean.value, for_covariance.value
        fine = _automatic_grid(min(h1, h2))
        grid = options.grid or fine
        bar.update()

        omega = options.weighting.omega(sample.visits, h1)
        effects = estimate_effects(sample, omega, h1, options.kernel).values
        adjusted = without_effects(sample, effects)
        values = tuner.centred(adjusted) if len(effects) else tuner.values
        smoothed = smooth_curve(values, omega, grid.points, h1, options.kernel)
        mean = smoothed.values + tuner.offset
        if not options.center:
            factors = adjusted
        elif grid is fine:
            factors = values.less(grid.points, smoothed.values)
        else:  # residuals must not depend on the grid that the user asked for
            factors = values.less(fine.points, smooth_curve(values, omega, fine.points, h1, options.kernel).values)
        del values, adjusted
        bar.update()

        surface = _surface(factors, options, grid, h2)
        covariance = surface.values if options.center else surface.values - np.outer(mean, mean)
        bar.update()
        for_variance, variance = smooth_squares(tuner, factors, omega, grid)
        del factors
        bar.update()

        unfitted = Components(grid, mean, effects, sample.covariates.mean(axis=0), np.empty(0), np.empty(0), 1.0)
        spectrum, full, automatic = _decomposed(tuner, unfitted, covariance, h2)
        may_refine = options.may_refine and sample.n_rows <= LIKELIHOOD_ROWS
        better = refined(sample, automatic, covariance, tuner.floor) if may_refine else None
        if better is not None:
            covariance = better
            spectrum, full, automatic = _decomposed(tuner, unfitted, covariance, h2)
        df = parameter_counts(smoother_df(h1), np.full(full.rank, smoother_df(h2)), len(effects))
        sigma2, _ = best_sigma2(all_sums(sample, automatic), automatic.rank, automatic.sigma2, tuner.floor)
        # As REML does, give back the noise that the fitted curves absorbed outside the components' span.
        within_span = automatic.rank * (automatic.rank + 3) / 2
        sigma2 *= 1 + max(df[automatic.rank] - within_span, 0) / sample.n_rows
        full = replace(full, sigma2=sigma2)
        retained = retained_count(options.n_components, automatic.rank, sample, full, spectrum, df)

    noise = noise_estimates(variance - np.diag(surface.values), grid, sigma2)
    widened = [float(np.mean(smoothed.widened > 0)), float(np.mean(surface.widened > 0))]
    rates = rates_for(sample.visits, options.weighting, h1, h2, for_variance.value)
    details = LocalDetails([for_mean, for_covariance, for_variance], widened, rates, better is not None)
    model = full.leading(max(retained, automatic.rank))
    return Estimate(model, retained, spectrum, covariance, variance, noise, df, details), full


def smooth_squares(tuner: Tuner, sample: Sample, omega: Floats, grid: Grid) -> tuple[Bandwidth, Floats]:
    """The paper's V, with its bandwidth: the local-linear fit to the squared values."""
    squares = sample.mapped(lambda _, value: value * value)
    bandwidth = tuner.variance(squares)
    return bandwidth, smooth_curve(squares, omega, grid.points, bandwidth.value, tuner.kernel).values


def _decomposed(tuner: Tuner, unfitted: Components, covariance: Floats, h: float) -> tuple[Floats, Components, Components]:
    """The spectrum, the model with every component, and the model with those that the data support."""
    spectrum, functions = eigenpairs(covariance, unfitted.grid, tuner.floor)
    full = replace(unfitted, eigenvalues=spectrum[: functions.shape[1]], eigenfunctions=functions)
    return spectrum, full, tuner.supported(tuner.sample, full, h)


def _automatic_grid(h: float) -> Grid:
    """At least three points to the half-width h."""
    return Grid.even(int(np.clip(25 * np.ceil(3 / h / 25 - 1e-9) + 1, 51, LARGEST_AUTOMATIC_GRID)))


def _surface(factors: Sample, options: Options, grid: Grid, h: float) -> Smoothed:
    nu = options.weighting.nu(factors.visits, h)
    coarse = _automatic_grid(h / 4)
    if options.grid or len(grid.points) <= max(len(coarse.points), 101):
        return smooth_surface(factors, nu, grid.points, h, options.kernel)
    # Only the mean needed so fine a grid: twelve points to the half-width hold the surface.
    surface = smooth_surface(factors, nu, coarse.points, h, options.kernel)
    values = coarse.at(grid.points, coarse.at(grid.points, surface.values).T)
    return Smoothed((values + values.T) / 2, surface.widened)
