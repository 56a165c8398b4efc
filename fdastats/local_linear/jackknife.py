"""Standard errors and bias corrections for the local-linear fit.

The smoothers are linear in sums that add over subjects, so the effect of leaving out a group of
subjects is the smooth of that group's residuals: a grouped jackknife that refits nothing. Smoothing
bias is corrected by twicing (smoothing the residuals once more), and the errors are those of the
twiced estimates, so the limits allow for the correction's own noise.
"""

import numpy as np
from scipy import linalg

from fdastats._types import Floats
from fdastats.basis.kernels import Kernel
from fdastats.components.estimate import Estimate, Uncertainty
from fdastats.components.functions import Grid, Spline
from fdastats.components.limits import eigenpair_changes
from fdastats.components.posterior import best_scale
from fdastats.components.prediction import outside_span
from fdastats.data.folds import SubjectOrder, members
from fdastats.data.sample import Sample
from fdastats.local_linear.binning import bin_pairs, bin_points, nodes_for
from fdastats.local_linear.effects import estimate_effects, without_effects
from fdastats.local_linear.rank import LAST_STEP, NOISE_FLOOR, unit_sums
from fdastats.local_linear.tuning import Smoothing
from fdastats.local_linear.windows import Smoother

_SURFACE_NODES = 4, 33, 513  # coarse, since every group has a surface
_GROUPS, _CELLS = (30, 100), 400_000  # as many groups, within these bounds, as their surfaces have room for


def uncertainty(sample: Sample, estimate: Estimate, options: Smoothing) -> Uncertainty:
    """The sampling error of a local-linear fit, whose bandwidths the `options` give."""
    model, components, kernel, n = estimate.model, estimate.components, options.kernel, sample.n_subjects
    grid, functions, points = components.grid, components.eigenfunctions, components.grid.points.clip(0, 1)
    h1, h2, _ = np.array(options.half_widths)
    fine, nodes = Grid.even(nodes_for(h1)), Grid.even(nodes_for(h2, *_SURFACE_NODES))
    adjusted = without_effects(sample, model.effects)
    centre, scale = adjusted.moments
    count = min(n, int(np.clip(_CELLS // len(nodes.points) ** 2, *_GROUPS)))
    group = SubjectOrder.of(adjusted).random_groups(count)

    omega = options.weighting.omega(sample.visits, h1)
    influence = estimate_effects(sample, omega, h1, kernel).influence(sample, model)
    effect_errors = np.array([influence[subjects].sum(axis=0) for subjects in members(group)]).T
    sums = bin_points(adjusted.with_values(adjusted.value - centre), omega, len(fine.points), group)
    changes = _twiced(sums, h1, kernel)
    for column, effect_error in zip((sample.covariates - model.covariate_means).T, effect_errors):
        # An error in an effect shifts the mean wherever that covariate is off its overall average.
        sums = bin_points(sample.with_values(column), omega, len(fine.points))
        changes[1:] -= effect_error[:, None] * Smoother(sums, None, h1, kernel)(sums[2])
    changes = fine.at(points, changes.T)
    mean, mean_errors = model.mean.coefficients + changes[:, 0], changes[:, 1:]

    residuals = adjusted.less(grid.points, model.mean.coefficients)
    sums = bin_pairs(residuals, options.weighting.nu(sample.visits, h2), len(nodes.points), group)
    applied = _twiced(sums, h2, kernel) @ (nodes.weights[:, None] * functions(nodes.points))
    applied = Spline.through(nodes.points, applied.swapaxes(0, 1))(points).swapaxes(0, 1)
    value_changes, function_changes = eigenpair_changes(
        components.eigenvalues, functions.coefficients, components.duals, applied
    )
    # A first-order correction must not take an eigenvalue to zero.
    eigenvalues = np.maximum(components.eigenvalues + value_changes[0], components.eigenvalues / 2)
    corrected, function_errors = functions.coefficients + function_changes[0], function_changes[1:]
    value_errors = value_changes[1:, : estimate.retained]

    loadings = functions.like(corrected * np.sqrt(eigenvalues))
    sigma2, sigma2_variance = _noise_error(
        adjusted.less(grid.points, mean), loadings, model.family.sigma2, NOISE_FLOOR * scale**2
    )
    # Errors in the curves pass for noise, beyond the share that the curves took from the noise itself.
    outside = outside_span(components, mean_errors)
    for value, errors in zip(eigenvalues, function_errors.T):
        outside += value * outside_span(components, errors)
    leak = grid.at(sample.time, outside).mean() - 2 * sigma2 * estimate.df[model.rank] / sample.n_rows
    leak = np.clip(
        leak, 0, sigma2 / 2
    )  # a first-order correction, so trusted to a half and known to a quarter
    sigma2, sigma2_variance = sigma2 - leak, sigma2_variance + (leak / 4) ** 2

    mean_unseen = _unseen(sample, points, h1) * residuals.moments[1]
    unseen = _unseen(sample, points, h2)[:, :, None].repeat(model.rank, axis=2)
    return Uncertainty(
        params=np.r_[model.effects, eigenvalues[: estimate.retained], sigma2],
        params_cov=linalg.block_diag(influence.T @ influence, value_errors.T @ value_errors, sigma2_variance),
        mean=functions.like(mean),
        eigenfunctions=functions.like(corrected),
        mean_errors=functions.like(np.hstack([mean_errors, mean_unseen])),
        effect_errors=np.pad(effect_errors, [(0, 0), (0, 2)]),
        eigenfunction_errors=functions.like(np.hstack([function_errors.swapaxes(0, 1), unseen])),
        dof=count - 1,
    )


def _twiced(sums: Floats, h: float, kernel: Kernel) -> Floats:
    """From the sums by group: what twicing adds to the estimate, and then each group's share of its error."""
    total, count = sums.sum(axis=1, keepdims=True), sums.shape[1]
    smoother = Smoother(total, None, h, kernel)
    estimate = smoother(total[2])
    correction = smoother(total[2] - total[1] * estimate)
    once = smoother(sums[2] - sums[1] * (estimate + correction))
    errors = 2 * once - smoother(total[1] * once)
    return np.concatenate([correction, np.sqrt(count / (count - 1)) * (errors - errors.mean(axis=0))])


def _unseen(sample: Sample, points: Floats, h: float) -> Floats:
    """Two further errors, for what a curve of unit size may do where nobody is seen.

    Their joint size grows from 0, at h / 2 from the nearest visit, to 1 at h. They are a wave of period h
    and unknown phase: too fine for a subject's scores to make up for.
    """
    times = sample.distinct_times
    nearest = times[np.searchsorted((times[1:] + times[:-1]) / 2, points)]
    size, phase = (2 * np.abs(points - nearest) / h - 1).clip(0, 1), 2 * np.pi * points / h
    return size[:, None] * np.column_stack([np.cos(phase), np.sin(phase)])


def _noise_error(residuals: Sample, loadings: Spline, start: float, floor: float) -> tuple[float, float]:
    """sigma2 under the bias-corrected model, and its sandwich variance."""
    sums = unit_sums(residuals, loadings)
    sigma2, _ = best_scale(sums, None, start, floor, LAST_STEP)
    slopes, _, information = np.hstack([part.scale_scores(sigma2)[1:] for part in sums])
    return sigma2, sigma2**2 * float(slopes @ slopes) / float(information.sum()) ** 2
