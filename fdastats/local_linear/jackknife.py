"""Standard errors and bias corrections for the local-linear fit.

The smoothers are linear in sums that add over subjects, so the effect of leaving out a group of
subjects is the smooth of that group's residuals: a grouped jackknife that refits nothing. Smoothing
bias is corrected by twicing (smoothing the residuals once more), and the errors are those of the
twiced estimates, so the limits allow for the correction's own noise.
"""

from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from fdastats._types import Floats, Ints
from fdastats.components.estimate import Uncertainty
from fdastats.components.functions import Grid, Spline
from fdastats.components.limits import eigenpair_changes
from fdastats.components.model import LatentModel
from fdastats.components.posterior import best_scale
from fdastats.components.prediction import outside_span
from fdastats.data.folds import Deck, members
from fdastats.data.sample import Sample
from fdastats.local_linear.binning import bin_pairs, bin_points, nodes_for
from fdastats.local_linear.effects import estimate_effects, without_effects
from fdastats.local_linear.gaps import bridged
from fdastats.local_linear.rank import NOISE_FLOOR, unit_sums
from fdastats.local_linear.tuning import Smoothing
from fdastats.local_linear.windows import Smoother

if TYPE_CHECKING:
    from fdastats.local_linear.fit import LocalEstimate


def uncertainty(sample: Sample, estimate: "LocalEstimate") -> Uncertainty:
    """The sampling error of a local-linear fit."""
    model, components, options, n = estimate.model, estimate.components, estimate.smoothing, sample.n_subjects
    grid, functions = components.grid, components.eigenfunctions.coefficients
    h1, h2, _ = (bandwidth.value for bandwidth in estimate.bandwidths)
    nodes = Grid.even(nodes_for(h2, 4, 33, 513))
    adjusted = without_effects(sample, model.effects)
    centre, scale = adjusted.moments
    count = min(n, int(np.clip(400_000 // len(nodes.points) ** 2, 30, 100)))
    group = np.empty(n, np.intp)
    group[Deck.of(adjusted, centre, scale or 1).shuffled()] = np.arange(n) % count
    inflation = np.sqrt(count / (count - 1))

    omega = options.weighting.omega(sample.visits, h1)
    influence = estimate_effects(sample, omega, h1, options.kernel).influence(sample, model)
    effect_errors = np.array([influence[subjects].sum(axis=0) for subjects in members(group)])
    values = adjusted.with_values(adjusted.value - centre)
    mean_bias, mean_errors = (
        bridged(change, grid.points, estimate.gaps[0], axes=(-1,))
        for change in _mean_errors(values, model, grid, options, h1, group, effect_errors)
    )

    applied = _covariance_changes(adjusted, estimate, nodes, members(group))
    value_changes, function_changes = eigenpair_changes(
        components.eigenvalues, functions, components.duals, applied
    )

    eigenvalues = np.maximum(components.eigenvalues + value_changes[0], components.eigenvalues / 2)
    mean, corrected = model.mean.coefficients + mean_bias, functions + function_changes[0]
    loadings = model.loadings.like(corrected * np.sqrt(eigenvalues))
    sigma2, sigma2_variance = _noise_error(
        adjusted.less(grid.points, mean), loadings, model.family.sigma2, NOISE_FLOOR * scale**2
    )
    # Errors in the curves pass for noise, beyond the share that the curves took from the noise itself.
    outside = outside_span(components, inflation * mean_errors.T)
    for value, errors in zip(eigenvalues, function_changes[1:].T):
        outside += value * outside_span(components, errors)
    density = bin_points(sample, np.ones(n), len(nodes.points))[0, 0] / sample.n_rows
    leak = density @ grid.at(nodes.points, outside) - 2 * sigma2 * estimate.df[model.rank] / sample.n_rows
    leak = np.clip(leak, 0, sigma2 / 2)
    sigma2, sigma2_variance = sigma2 - leak, sigma2_variance + (leak / 4) ** 2
    value_errors = value_changes[1:, : estimate.retained]
    return Uncertainty(
        params=np.r_[model.effects, eigenvalues[: estimate.retained], sigma2],
        params_cov=linalg.block_diag(influence.T @ influence, value_errors.T @ value_errors, sigma2_variance),
        mean=model.mean.like(mean),
        eigenfunctions=model.mean.like(corrected),
        mean_errors=model.mean.like(inflation * mean_errors.T),
        effect_errors=effect_errors.T,
        eigenfunction_errors=model.mean.like(function_changes[1:].swapaxes(0, 1)),
        dof=count - 1,
    )


def _covariance_changes(
    adjusted: Sample, estimate: "LocalEstimate", nodes: Grid, groups: list[Ints]
) -> Floats:
    """The covariance's bias correction and then each group's error, applied to each eigenfunction."""
    model, options, grid, size = (
        estimate.model,
        estimate.smoothing,
        estimate.components.grid,
        len(nodes.points),
    )
    h, residuals = estimate.bandwidths[1].value, adjusted.less(grid.points, model.mean.coefficients)
    sums = bin_pairs(residuals, options.weighting.nu(adjusted.visits, h), size, groups)
    correction, errors = _twiced(sums, h, options)
    changes = np.concatenate([correction, np.sqrt(len(groups) / (len(groups) - 1)) * errors])
    weighted = nodes.weights[:, None] * estimate.components.eigenfunctions(nodes.points)
    applied = bridged(changes, nodes.points, estimate.gaps[1], axes=(1, 2)) @ weighted
    on_grid = nodes.at(grid.points.clip(0, 1), applied.transpose(1, 0, 2).reshape(size, -1))
    return on_grid.reshape(len(on_grid), len(changes), model.rank).transpose(1, 0, 2)


def _twiced(sums: Floats, h: float, options: Smoothing) -> tuple[Floats, Floats]:
    """From the sums by group: what twicing adds to the estimate, and each group's share of its error."""
    total = sums.sum(axis=1, keepdims=True)
    smoother = Smoother(total, None, h, options.kernel)
    estimate = smoother(total[2])
    correction = smoother(total[2] - total[1] * estimate)
    once = smoother(sums[2] - sums[1] * (estimate + correction))
    errors = 2 * once - smoother(total[1] * once)
    return correction, errors - errors.mean(axis=0)


def _mean_errors(
    values: Sample,
    model: LatentModel,
    grid: Grid,
    options: Smoothing,
    h: float,
    group: Ints,
    effect_errors: Floats,
) -> tuple[Floats, Floats]:
    nodes = Grid.even(nodes_for(h, 8, 129, 4097))
    omega = options.weighting.omega(values.visits, h)
    correction, errors = _twiced(bin_points(values, omega, len(nodes.points), group), h, options)
    for column, effect_error in zip((values.covariates - model.covariate_means).T, effect_errors.T):
        # An error in an effect shifts the mean wherever that covariate is off its overall average.
        sums = bin_points(values.with_values(column), omega, len(nodes.points))
        errors -= effect_error[:, None] * Smoother(sums, None, h, options.kernel)(sums[2])
    points = grid.points.clip(0, 1)
    return nodes.at(points, correction[0]), nodes.at(points, errors.T).T


def _noise_error(residuals: Sample, loadings: Spline, start: float, floor: float) -> tuple[float, float]:
    """sigma2 under the bias-corrected model, and its sandwich variance."""
    sums = unit_sums(residuals, loadings)
    sigma2, _ = best_scale(sums, None, start, floor, tolerance=0.02)
    slopes, _, information = np.hstack([part.scale_scores(sigma2)[1:] for part in sums])
    return sigma2, sigma2**2 * float(slopes @ slopes) / float(information.sum()) ** 2
