"""FPCA from local-linear smoothers under a general weighting scheme (Yan, Pu, Zhou and Xun)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fdastats._runtime import progress
from fdastats._types import Floats, Ints
from fdastats.components.eigenpairs import Components, eigenpairs
from fdastats.components.estimate import Estimate, Options, Uncertainty, parameter_counts
from fdastats.components.family import Gaussian
from fdastats.components.functions import Grid, Spline
from fdastats.components.model import LatentModel
from fdastats.components.posterior import best_scale
from fdastats.data.sample import Sample
from fdastats.local_linear import jackknife
from fdastats.local_linear.bandwidth import Bandwidth
from fdastats.local_linear.effects import estimate_effects, without_effects
from fdastats.local_linear.rank import unit_sums
from fdastats.local_linear.rates import Rates, rates_for
from fdastats.local_linear.smoothers import Smoothed, smooth_curve, smooth_surface
from fdastats.local_linear.tuning import Smoothing, Tuner, smoother_df

LARGEST_AUTOMATIC_GRID = 1001


@dataclass(frozen=True)
class LocalEstimate(Estimate):
    """A local-linear fit. Its curves are linear between the grid's points.

    Attributes
    ----------
    bandwidths : list of Bandwidth
        Of the mean, the covariance and V.
    widened : list of float
        The share of the mean's and of the covariance's grid whose windows were widened.
    gaps : list of array
        The (start, end) of the gaps in time across which the mean, and the covariance, are interpolated.
    variance : array
        The paper's V, on the grid.
    noise : dict
        The `moment` and `trimmed` estimates of the noise variance.
    """

    smoothing: Smoothing
    bandwidths: list[Bandwidth]
    widened: list[float]
    gaps: list[Floats]
    rates: Rates
    variance: Floats
    noise: dict[str, float]

    method: ClassVar[str] = "local-linear"

    def uncertainty(self, sample: Sample) -> Uncertainty:
        return jackknife.uncertainty(sample, self)

    def refit(self, sample: Sample, subjects: Ints) -> Estimate | None:
        weighting = self.smoothing.weighting.take(subjects)
        if not weighting.has_weight():
            return None
        fixed = replace(
            self.smoothing, half_widths=tuple(b.value for b in self.bandwidths), weighting=weighting
        )
        grid = self.components.grid
        return _fit(sample.take(subjects), None if grid.first == 0 and _is_automatic(self) else grid, fixed)


def _is_automatic(estimate: LocalEstimate) -> bool:
    automatic = _automatic_grid(min(b.value for b in estimate.bandwidths[:2]))
    return np.array_equal(automatic.points, estimate.components.grid.points)


def obstacle(sample: Sample) -> str | None:
    """Why the estimator does not exist for this sample, if it does not: it needs pairs far apart in time."""
    if (span := sample.longest_span) >= 0.5 - 1e-9:
        return None
    return (
        f"No subject is followed for more than {span:.0%} of the time range, so {(1 - span) ** 2:.0%} of "
        "the covariance surface is uncovered by any pair of visits."
    )


def fit(sample: Sample, options: Options, smoothing: Smoothing) -> LocalEstimate:
    """Smooth the mean, then the covariance and V; then find eigenpairs, their number and sigma2."""
    if reason := obstacle(sample):
        raise ValueError(
            f'{reason} Use method="likelihood", which extrapolates it, or narrow the range with domain=.'
        )
    estimate = _fit(sample, options.grid, smoothing).retaining(options.n_components, sample)
    # Scores are conditional on the components that the data support, or on more if more were asked for.
    full, rank = estimate.components, max(estimate.supported, estimate.retained)
    kept = replace(full, eigenfunctions=full.eigenfunctions[:rank], projection=full.projection[:rank, :rank])
    return replace(estimate, model=replace(estimate.model, loadings=kept.loadings), components=kept)


def _fit(sample: Sample, given: Grid | None, smoothing: Smoothing) -> LocalEstimate:
    """The estimate with every component that has a positive eigenvalue."""
    with progress("Local-linear fit", total=4) as bar:
        tuner = Tuner(sample, smoothing)
        for_mean, for_covariance = tuner.mean_and_covariance()
        h1, h2 = for_mean.value, for_covariance.value
        grid, omega = given or _automatic_grid(min(h1, h2)), smoothing.weighting.omega(sample.visits, h1)
        bar.update()

        effects = estimate_effects(sample, omega, h1, smoothing.kernel).values
        adjusted = without_effects(sample, effects)
        curve, factors = _mean(tuner, adjusted, omega, given, h1, h2)
        mean = curve.values + tuner.offset
        bar.update()

        surface = _surface(tuner, factors, grid, h2, given is not None)
        covariance = surface.values if smoothing.center else surface.values - np.outer(mean, mean)
        for_variance, variance = _smooth_squares(tuner, factors, omega, grid)
        del factors
        bar.update()

        spectrum, functions = eigenpairs(covariance, grid, tuner.floor)
        roots = np.diag(np.sqrt(spectrum[: functions.shape[1]]))
        components = Components(grid, spectrum, Spline.through(grid.points, functions), roots, covariance)
        residuals, loadings = adjusted.less(grid.points, mean), components.loadings
        rank, sigma2 = tuner.supported(residuals, spectrum, loadings, h2)
        df = parameter_counts(smoother_df(h1) + len(effects) + 1, np.full(len(roots), smoother_df(h2)))
        sigma2, _ = best_scale(unit_sums(residuals, loadings[:rank]), rank, sigma2, tuner.floor)
        # As in REML, add the noise that the fitted curves took for signal outside the components' span.
        sigma2 *= 1 + max(df[rank] - rank * (rank + 3) / 2, 0) / sample.n_rows

    return LocalEstimate(
        LatentModel(loadings.like(mean), effects, sample.covariates.mean(axis=0), loadings, Gaussian(sigma2)),
        components,
        supported=rank,
        retained=rank,
        df=df,
        smoothing=smoothing,
        bandwidths=[for_mean, for_covariance, for_variance],
        widened=[float(np.mean(smoothed.widened > 0)) for smoothed in (curve, surface)],
        gaps=[curve.gaps, surface.gaps],
        rates=rates_for(sample.visits, smoothing.weighting, h1, h2, for_variance.value),
        variance=variance,
        noise=_noise_estimates(variance - np.diag(surface.values), grid),
    )


def _mean(
    tuner: Tuner, adjusted: Sample, omega: Floats, given: Grid | None, h1: float, h2: float
) -> tuple[Smoothed, Sample]:
    """The mean less the tuner's offset, and the values whose products and squares are smoothed next."""
    grid = given or _automatic_grid(min(h1, h2))
    values = tuner.values if adjusted is tuner.sample else tuner.centred(adjusted)
    curve = _curve(tuner, values, omega, grid, h1)
    if not tuner.options.center:
        return curve, adjusted
    if given is None:
        return curve, values.less(grid.points, curve.values)
    fine = _automatic_grid(min(h1, h2))  # residuals must not depend on the grid that the user asked for
    return curve, values.less(fine.points, _curve(tuner, values, omega, fine, h1).values)


def _curve(tuner: Tuner, sample: Sample, omega: Floats, grid: Grid, h: float) -> Smoothed:
    return smooth_curve(sample, omega, grid.points, h, tuner.kernel).bridged(grid.points, tuner.gaps, h)


def _surface(tuner: Tuner, factors: Sample, grid: Grid, h: float, is_given: bool = False) -> Smoothed:
    nu, coarse = tuner.options.weighting.nu(factors.visits, h), _automatic_grid(h / 4)
    if is_given or len(grid.points) <= max(len(coarse.points), 101):
        return smooth_surface(factors, nu, grid.points, h, tuner.kernel).bridged(grid.points, tuner.gaps, h)
    # Only the mean needed so fine a grid: twelve points to the half-width hold the surface.
    surface = _surface(tuner, factors, coarse, h)
    values = coarse.at(grid.points, coarse.at(grid.points, surface.values).T)
    return replace(surface, values=(values + values.T) / 2)


def _smooth_squares(tuner: Tuner, sample: Sample, omega: Floats, grid: Grid) -> tuple[Bandwidth, Floats]:
    """The paper's V, with its bandwidth: the local-linear fit to the squared values."""
    squares = sample.mapped(lambda _, value: value * value)
    bandwidth = tuner.variance(squares)
    return bandwidth, _curve(tuner, squares, omega, grid, bandwidth.value).values


def _noise_estimates(excess: Floats, grid: Grid) -> dict[str, float]:
    """The averages of the `excess` V(t) - G(t, t) over the grid and over its central half."""
    points = grid.points[grid.shown]
    low, high = points[0] + np.ptp(points) * np.array([0.25, 0.75])
    middle = np.r_[low, points[(points > low) & (points < high)], high]
    return {
        "moment": float(np.average(excess, weights=grid.weights)),
        "trimmed": float(np.trapezoid(grid.at(middle, excess), middle) / (high - low)),
    }


def _automatic_grid(h: float) -> Grid:
    """At least three points to the half-width h."""
    return Grid.even(int(np.clip(25 * np.ceil(3 / h / 25 - 1e-9) + 1, 51, LARGEST_AUTOMATIC_GRID)))
