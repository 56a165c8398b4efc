"""Standard errors and bias corrections for the local-linear fit.

The smoothers are linear in sums that add over subjects, so the effect of leaving out a group of
subjects is the smooth of that group's residuals: a grouped jackknife that refits nothing. Smoothing
bias is corrected by twicing (smoothing the residuals once more), and the errors are those of the
twiced estimates, so the limits allow for the correction's own noise.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from fdastats._types import Floats, Ints
from fdastats.data.sample import Sample
from fdastats.decomposition.components import Components, Grid
from fdastats.decomposition.effects import estimate_effects, without_effects
from fdastats.decomposition.estimate import Estimate, Options, Uncertainty, moments
from fdastats.decomposition.perturbation import eigenpair_changes
from fdastats.decomposition.scores import NOISE_FLOOR, all_sums, best_sigma2
from fdastats.local.binning import bin_pairs, bin_points, nodes_for
from fdastats.local.dealing import Deck, members
from fdastats.local.gaps import bridged
from fdastats.local.windows import Smoother


def uncertainty(sample: Sample, estimate: Estimate, options: Options) -> Uncertainty:
    """The sampling error of a local-linear fit."""
    model, n = estimate.model, sample.n_subjects
    h1, h2, _ = (bandwidth.value for bandwidth in estimate.details.bandwidths)
    nodes = Grid.even(nodes_for(h2, 4, 33, 513))
    adjusted = without_effects(sample, model.effects)
    centre, scale = moments(adjusted)
    count = min(n, int(np.clip(400_000 // len(nodes.points) ** 2, 30, 100)))
    group = np.empty(n, np.intp)
    group[Deck.of(adjusted, centre, scale or 1).shuffled()] = np.arange(n) % count
    inflation = np.sqrt(count / (count - 1))

    omega = options.weighting.omega(sample.visits, h1)
    influence = estimate_effects(sample, omega, h1, options.kernel).influence(sample, model)
    effect_errors = np.array([influence[subjects].sum(axis=0) for subjects in members(group)])
    values = adjusted.with_values(adjusted.value - centre)
    mean_bias, mean_errors = (
        bridged(change, model.grid.points, estimate.details.gaps[0], axes=(-1,))
        for change in _mean_errors(values, model, options, h1, group, effect_errors)
    )

    applied = _covariance_changes(adjusted, estimate, options, nodes, members(group))
    value_changes, function_changes = eigenpair_changes(
        model.eigenvalues, model.eigenfunctions, model.duals, applied
    )

    eigenvalues = np.maximum(model.eigenvalues + value_changes[0], model.eigenvalues / 2)
    corrected = replace(
        model,
        mean=model.mean + mean_bias,
        eigenvalues=eigenvalues,
        eigenfunctions=model.eigenfunctions + function_changes[0],
    )
    sigma2, sigma2_variance = _noise_error(sample, corrected, NOISE_FLOOR * scale**2)
    if not estimate.details.refined:
        # Errors in the curves pass for noise, beyond the share that the curves took from the noise itself.
        of_mean, of_functions = model.outside_span(inflation * mean_errors, function_changes[1:])
        density = bin_points(sample, np.ones(n), len(nodes.points))[0, 0] / sample.n_rows
        leak = density @ model.grid.at(nodes.points, of_mean + of_functions @ eigenvalues)
        leak = np.clip(leak - 2 * sigma2 * estimate.df[model.rank] / sample.n_rows, 0, sigma2 / 2)
        sigma2, sigma2_variance = sigma2 - leak, sigma2_variance + (leak / 4) ** 2
    value_errors = value_changes[1:, : estimate.retained]
    return Uncertainty(
        params=np.r_[model.effects, eigenvalues[: estimate.retained], sigma2],
        params_cov=linalg.block_diag(influence.T @ influence, value_errors.T @ value_errors, sigma2_variance),
        mean=corrected.mean,
        eigenfunctions=corrected.eigenfunctions,
        mean_errors=inflation * mean_errors,
        effect_errors=effect_errors,
        eigenfunction_errors=function_changes[1:],
        dof=count - 1,
    )


def _covariance_changes(
    adjusted: Sample, estimate: Estimate, options: Options, nodes: Grid, groups: list[Ints]
) -> Floats:
    """The covariance's bias correction and then each group's error, applied to each eigenfunction."""
    model, details, size = estimate.model, estimate.details, len(nodes.points)
    h, residuals = details.bandwidths[1].value, adjusted.less(model.grid.points, model.mean)
    sums = bin_pairs(residuals, options.weighting.nu(adjusted.visits, h), size, groups)
    correction, errors = _twiced(sums, h, options)
    if details.refined:  # refinement has removed the smoothing bias already
        correction[:] = 0
    changes = np.concatenate([correction, np.sqrt(len(groups) / (len(groups) - 1)) * errors])
    weighted = nodes.weights[:, None] * model.grid.at(nodes.points, model.eigenfunctions)
    applied = bridged(changes, nodes.points, details.gaps[1], axes=(1, 2)) @ weighted
    on_grid = nodes.at(model.grid.points.clip(0, 1), applied.transpose(1, 0, 2).reshape(size, -1))
    return on_grid.reshape(len(on_grid), len(changes), model.rank).transpose(1, 0, 2)


def _twiced(sums: Floats, h: float, options: Options) -> tuple[Floats, Floats]:
    """From the sums by group: what twicing adds to the estimate, and each group's share of its error."""
    total = sums.sum(axis=1, keepdims=True)
    smoother = Smoother(total, None, h, options.kernel)
    estimate = smoother(total[2])
    correction = smoother(total[2] - total[1] * estimate)
    once = smoother(sums[2] - sums[1] * (estimate + correction))
    errors = 2 * once - smoother(total[1] * once)
    return correction, errors - errors.mean(axis=0)


def _mean_errors(
    values: Sample, model: Components, options: Options, h: float, group: Ints, effect_errors: Floats
) -> tuple[Floats, Floats]:
    nodes = Grid.even(nodes_for(h, 8, 129, 4097))
    omega = options.weighting.omega(values.visits, h)
    correction, errors = _twiced(bin_points(values, omega, len(nodes.points), group), h, options)
    for column, effect_error in zip((values.covariates - model.covariate_means).T, effect_errors.T):
        # An error in an effect shifts the mean wherever that covariate is off its overall average.
        sums = bin_points(values.with_values(column), omega, len(nodes.points))
        errors -= effect_error[:, None] * Smoother(sums, None, h, options.kernel)(sums[2])
    points = model.grid.points.clip(0, 1)
    return nodes.at(points, correction[0]), nodes.at(points, errors.T).T


def _noise_error(sample: Sample, model: Components, floor: float) -> tuple[float, float]:
    """sigma2 under the bias-corrected model, and its sandwich variance."""
    sums = all_sums(sample, model)
    sigma2, _ = best_sigma2(sums, model.rank, model.sigma2, floor, tolerance=0.02)
    slopes, information = (
        np.concatenate(part) for part in zip(*(s.noise_scores(model.rank, sigma2) for s in sums))
    )
    return sigma2, sigma2**2 * float(slopes @ slopes) / float(information.sum()) ** 2
