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
from fdastats.decomposition.tuning import Tuner, smoother_df
from fdastats.local.bandwidth import Bandwidth
from fdastats.local.gaps import LONG_GAP
from fdastats.local.smoothers import Smoothed, smooth_curve, smooth_surface

LARGEST_AUTOMATIC_GRID = 1001
_DOMINANCE = 20  # the variance between subjects, over sigma2


@dataclass(frozen=True)
class LocalDetails:
    """What is particular to a local-linear fit.

    Attributes
    ----------
    bandwidths : list of Bandwidth
        Of the mean, the covariance and V.
    widened : list of float
        The share of the mean's and of the covariance's grid whose windows were widened.
    gaps : list of array
        The (start, end) of the gaps in time across which the mean, and the covariance, are interpolated.
    refined : bool
        Whether the covariance was refined by likelihood.
    """

    bandwidths: list[Bandwidth]
    widened: list[float]
    rates: Rates
    gaps: list[Floats]
    refined: bool


def fit(sample: Sample, options: Options) -> Estimate:
    """Smooth the mean, then the covariance and V; then find eigenpairs, their number and sigma2."""
    check_span(sample)
    return _fit(sample, options)[0]


def refit(sample: Sample, subjects: Ints, estimate: Estimate, options: Options) -> Components:
    """Every component of a fit to the given subjects, at the bandwidths and on the grid of `estimate`."""
    half_widths = tuple(bandwidth.value for bandwidth in estimate.details.bandwidths)
    weighting = options.weighting.take(subjects)
    fixed = replace(
        options,
        half_widths=half_widths,
        weighting=weighting,
        n_components=None,
        may_refine=estimate.details.refined,
    )
    return _fit(sample.take(subjects), fixed)[1]


def _fit(sample: Sample, options: Options) -> tuple[Estimate, Components]:
    with progress("Local-linear fit", total=4) as bar:
        tuner = Tuner(sample, options)
        for_mean, for_covariance = tuner.mean_and_covariance()
        h1, h2 = for_mean.value, for_covariance.value
        grid, omega = options.grid or _automatic_grid(min(h1, h2)), options.weighting.omega(sample.visits, h1)
        bar.update()

        effects = estimate_effects(sample, omega, h1, options.kernel).values
        curve, factors = _mean(tuner, without_effects(sample, effects), omega, grid, h1, h2)
        mean = curve.values + tuner.offset
        bar.update()

        surface = _surface(tuner, factors, grid, h2)
        covariance = surface.values if options.center else surface.values - np.outer(mean, mean)
        for_variance, variance = smooth_squares(tuner, factors, omega, grid)
        del factors
        bar.update()

        unfitted = Components(
            grid, mean, effects, sample.covariates.mean(axis=0), np.empty(0), np.empty(0), 1.0
        )
        spectrum, full, automatic = _decomposed(tuner, unfitted, covariance, h2)
        better = None
        if (options.may_refine and _is_unsteady(tuner, automatic)) or (options.center and len(surface.gaps)):
            better = refined(sample, automatic, covariance, smoother_df(h2), tuner.floor)
        if better is not None:
            covariance = better
            spectrum, full, automatic = _decomposed(tuner, unfitted, covariance, h2)
        df = parameter_counts(smoother_df(h1), np.full(full.rank, smoother_df(h2)), len(effects))
        full = replace(full, sigma2=_noise_variance(tuner, automatic, df[automatic.rank]))
        retained = retained_count(options.n_components, automatic.rank, sample, full, spectrum, df)

    details = LocalDetails(
        bandwidths=[for_mean, for_covariance, for_variance],
        widened=[float(np.mean(smoothed.widened > 0)) for smoothed in (curve, surface)],
        gaps=[curve.gaps, surface.gaps],
        rates=rates_for(sample.visits, options.weighting, h1, h2, for_variance.value),
        refined=better is not None,
    )
    noise = noise_estimates(variance - np.diag(surface.values), grid, full.sigma2)
    model = full.leading(max(retained, automatic.rank))
    return Estimate(model, retained, spectrum, covariance, variance, noise, df, details), full


def _mean(
    tuner: Tuner, adjusted: Sample, omega: Floats, grid: Grid, h1: float, h2: float
) -> tuple[Smoothed, Sample]:
    """The mean less the tuner's offset, and the values whose products and squares are smoothed next."""
    values = tuner.values if adjusted is tuner.sample else tuner.centred(adjusted)
    curve = _curve(tuner, values, omega, grid, h1)
    if not tuner.options.center:
        return curve, adjusted
    if tuner.options.grid is None:
        return curve, values.less(grid.points, curve.values)
    fine = _automatic_grid(min(h1, h2))  # residuals must not depend on the grid that the user asked for
    return curve, values.less(fine.points, _curve(tuner, values, omega, fine, h1).values)


def _curve(tuner: Tuner, sample: Sample, omega: Floats, grid: Grid, h: float) -> Smoothed:
    return smooth_curve(sample, omega, grid.points, h, tuner.kernel).bridged(grid.points, tuner.gaps, h)


def _surface(tuner: Tuner, factors: Sample, grid: Grid, h: float) -> Smoothed:
    nu, coarse = tuner.options.weighting.nu(factors.visits, h), _automatic_grid(h / 4)
    if tuner.options.grid or len(grid.points) <= max(len(coarse.points), 101):
        return smooth_surface(factors, nu, grid.points, h, tuner.kernel).bridged(grid.points, tuner.gaps, h)
    # Only the mean needed so fine a grid: twelve points to the half-width hold the surface.
    surface = _surface(tuner, factors, coarse, h)
    values = coarse.at(grid.points, coarse.at(grid.points, surface.values).T)
    return replace(surface, values=(values + values.T) / 2)


def smooth_squares(tuner: Tuner, sample: Sample, omega: Floats, grid: Grid) -> tuple[Bandwidth, Floats]:
    """The paper's V, with its bandwidth: the local-linear fit to the squared values."""
    squares = sample.mapped(lambda _, value: value * value)
    bandwidth = tuner.variance(squares)
    return bandwidth, _curve(tuner, squares, omega, grid, bandwidth.value).values


def _is_unsteady(tuner: Tuner, model: Components) -> bool:
    """Whether visits are far apart, or subjects' differences dwarf the noise."""
    between = model.eigenvalues.sum() / model.grid.weights.sum()
    if np.diff(tuner.gaps).max(initial=0) > LONG_GAP:
        return True
    return not tuner.is_large and between > _DOMINANCE * model.sigma2


def _noise_variance(tuner: Tuner, model: Components, df: float) -> float:
    """The likelihood's maximum, raised as in REML by the noise that the fitted curves took for signal."""
    sigma2, _ = best_sigma2(all_sums(tuner.sample, model), model.rank, model.sigma2, tuner.floor)
    within_span = model.rank * (model.rank + 3) / 2  # these parameters compete with the scores instead
    return sigma2 * (1 + max(df - within_span, 0) / tuner.sample.n_rows)


def _decomposed(
    tuner: Tuner, unfitted: Components, covariance: Floats, h: float
) -> tuple[Floats, Components, Components]:
    """The spectrum, the model with every component, and the model with those that the data support."""
    spectrum, functions = eigenpairs(covariance, unfitted.grid, tuner.floor)
    full = replace(unfitted, eigenvalues=spectrum[: functions.shape[1]], eigenfunctions=functions)
    return spectrum, full, tuner.supported(tuner.sample, full, h)


def _automatic_grid(h: float) -> Grid:
    """At least three points to the half-width h."""
    return Grid.even(int(np.clip(25 * np.ceil(3 / h / 25 - 1e-9) + 1, 51, LARGEST_AUTOMATIC_GRID)))
