"""FPCA from local-linear smoothers under a general weighting scheme (Yan, Pu, Zhou and Xun)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fdastats._runtime import progress
from fdastats._types import Floats, Ints
from fdastats.basis.bandwidth import Bandwidth
from fdastats.components.eigenpairs import Components, eigenpairs
from fdastats.components.estimate import Estimate, Options, Uncertainty, parameter_counts
from fdastats.components.family import Gaussian
from fdastats.components.functions import Grid, Spline
from fdastats.components.model import LatentModel
from fdastats.components.posterior import best_scale
from fdastats.data.folds import SubjectOrder
from fdastats.data.sample import Sample
from fdastats.local_linear import jackknife
from fdastats.local_linear.effects import estimate_effects, without_effects
from fdastats.local_linear.rank import LAST_STEP, NOISE_FLOOR, smoother_df, subsample, supported, unit_sums
from fdastats.local_linear.rates import Rates, rates_for
from fdastats.local_linear.smoothers import Smoothed, smooth_curve, smooth_surface
from fdastats.local_linear.tuning import PILOT, Smoothing, choose_bandwidths

LARGEST_AUTOMATIC_GRID = 1001
_FEW_SUBJECTS = 20  # among so few, times repeat by schedule and not by rounding
_CHEAP_GRID = 101  # on this many points a surface costs too little to be worth interpolating


@dataclass(frozen=True)
class LocalEstimate(Estimate):
    """A local-linear fit. Its curves are linear between the grid's points.

    Attributes
    ----------
    bandwidths : list of Bandwidth
        Of the mean, the covariance and V.
    widened : list of float
        The share of the mean's and of the covariance's grid whose windows were widened.
    grid_is_given : bool
        Whether the user chose the grid.
    scheduled : bool
        Whether subjects mostly share their times, which are then not random.
    variance : array
        The paper's V, on the grid.
    noise : dict
        The `moment` and `trimmed` estimates of the noise variance.
    """

    smoothing: Smoothing
    bandwidths: list[Bandwidth]
    widened: list[float]
    grid_is_given: bool
    scheduled: bool
    rates: Rates
    variance: Floats
    noise: dict[str, float]

    method: ClassVar[str] = "local-linear"

    @property
    def _fixed(self) -> Smoothing:
        """The options, with the bandwidths that were chosen."""
        return replace(self.smoothing, half_widths=tuple(b.value for b in self.bandwidths))

    def uncertainty(self, sample: Sample) -> Uncertainty:
        return jackknife.uncertainty(sample, self, self._fixed)

    def refit(self, sample: Sample, subjects: Ints) -> Estimate | None:
        weighting = self.smoothing.weighting.take(subjects)
        if not weighting.has_weight():
            return None
        grid = self.components.grid if self.grid_is_given else None
        return _fit(sample.take(subjects), grid, replace(self._fixed, weighting=weighting))


def obstacle(sample: Sample) -> str | None:
    """Why the estimator does not exist for this sample, if it does not: it needs pairs far apart in time."""
    if np.ptp(sample.value) == 0:
        return "The values do not vary."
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
    """The estimate with every component that the data can hold."""
    kernel, weighting = smoothing.kernel, smoothing.weighting
    offset, floor = sample.moments[0] * smoothing.center, NOISE_FLOOR * sample.moments[1] ** 2
    values = sample.with_values(sample.value - offset)  # a large offset would cost the smoothers digits
    with progress("Local-linear fit", total=4) as bar:
        effects = estimate_effects(values, weighting.omega(sample.visits, PILOT), PILOT, kernel).values
        pilot = without_effects(values, effects)
        order, times = SubjectOrder.of(pilot), pilot.distinct_times
        bandwidths = choose_bandwidths(pilot, smoothing, order, floor)
        h1, h2, h3 = (bandwidth.value for bandwidth in bandwidths)
        bar.update()

        omega, fine = weighting.omega(sample.visits, h1), _automatic_grid(min(h1, h2))
        effects = estimate_effects(values, omega, h1, kernel).values
        values, grid = without_effects(values, effects), given or fine

        def smooth(rows: Sample, on: Grid, h: float) -> Smoothed:
            return smooth_curve(rows, omega, on.points, h, kernel).interpolated(on.points, times)

        curve = smooth(values, grid, h1)
        factors = residuals = values.less(grid.points, curve.values)
        if not smoothing.center:
            factors = values
        elif given:  # the products must not depend on the grid that the user asked for
            factors = values.less(fine.points, smooth(values, fine, h1).values)
        bar.update()

        surface = _surface(factors, times, smoothing, grid, h2, exact=bool(given))
        covariance = surface.values - (0 if smoothing.center else np.outer(curve.values, curve.values))
        variance = smooth(factors.squared(), grid, h3).values
        bar.update()

        spectrum, functions = eigenpairs(covariance, grid, floor)
        # With as many components as distinct times, nothing would be left to tell the noise from.
        functions = functions[:, : min(len(times), sample.n_subjects) - 1]
        roots = np.diag(np.sqrt(spectrum[: functions.shape[1]]))
        components = Components(grid, spectrum, Spline.through(grid.points, functions), roots, covariance)
        loadings = components.loadings
        rank, sigma2 = supported(residuals, subsample(sample, order), loadings, h2, floor)
        df = parameter_counts(smoother_df(h1) + len(effects) + 1, np.full(len(roots), smoother_df(h2)))
        sigma2, _ = best_scale(unit_sums(residuals, loadings[:rank]), rank, sigma2, floor, LAST_STEP)
        # As in REML, add the noise that the fitted curves took for signal outside the components' span.
        sigma2 *= 1 + max(df[rank] - rank * (rank + 3) / 2, 0) / sample.n_rows

    mean, few = loadings.like(curve.values + offset), sample.take(order.spread(_FEW_SUBJECTS))
    return LocalEstimate(
        LatentModel(mean, effects, sample.covariates.mean(axis=0), loadings, Gaussian(sigma2)),
        components,
        supported=rank,
        retained=rank,
        df=df,
        smoothing=smoothing,
        bandwidths=bandwidths,
        widened=[float(np.mean(smoothed.widened > 0)) for smoothed in (curve, surface)],
        grid_is_given=bool(given),
        scheduled=2 * len(np.unique(few.time)) <= few.n_rows,
        rates=rates_for(sample.visits, weighting, h1, h2, h3),
        variance=variance,
        noise=_noise_estimates(variance - np.diag(surface.values), grid),
    )


def _surface(
    factors: Sample, times: Floats, options: Smoothing, grid: Grid, h: float, exact: bool
) -> Smoothed:
    """The paper's G. If only the mean needed so fine a grid, twelve points to the half-width hold it."""
    nu, coarse = options.weighting.nu(factors.visits, h), _automatic_grid(h / 4)
    on = grid if exact or len(grid.points) <= max(len(coarse.points), _CHEAP_GRID) else coarse
    values, widened = smooth_surface(factors, nu, on.points, h, options.kernel).interpolated(on.points, times)
    values = on.at(grid.points, on.at(grid.points, values).T)
    return Smoothed((values + values.T) / 2, widened)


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
