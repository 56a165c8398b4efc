"""Standard errors for the likelihood fit.

Those of curves and variances come from the posterior, which allows for smoothing bias on average. That
assumes Gaussian scores and noise, so a variance's error is widened where subjects' scores of the
likelihood vary more than the model expects. Those of the effects are in `effects`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, stats

from fdastats._runtime import added
from fdastats._types import Floats
from fdastats.components.estimate import Estimate, Level, Uncertainty
from fdastats.components.family import Readings
from fdastats.components.functions import Spline
from fdastats.components.limits import eigenpair_changes
from fdastats.components.posterior import SubjectSums, cross_products
from fdastats.components.sandwich import Sandwich
from fdastats.likelihood import effects, noise, sites
from fdastats.likelihood.linear import Cholesky
from fdastats.likelihood.moves import MOST_RANK, steepest
from fdastats.likelihood.priors import Prior, matern52, process, serial_kernels
from fdastats.likelihood.readings import by_row, latent_model, subject_sums
from fdastats.likelihood.restricted import Restricted
from fdastats.likelihood.scaling import Scaling
from fdastats.likelihood.scoring import State

# The priors were chosen to suit the data, so limits based on them would be too sure of the curves' shapes.
WIDER = 3
_HALL = 1.45  # (2 z^2 + 1) / 6 at 95%: times the skewness, how far a studentised limit moves
_ROUGH = 1  # the kind of serial term that few visits most easily take for noise
_LEAST_DESIGN_EFFECT = 0.1  # over Kish's
_MOST_PROMISED = 5
_AGREEMENT = 0.1  # of the plain average's variance


def uncertainty(state: State, scaling: Scaling, estimate: Estimate) -> Uncertainty:
    """The sampling error of a likelihood fit."""
    design, n, source = state.design, state.design.sample.effective_sizes[-1], effects.Source(state)
    sandwich, changes = effects.constant_effects(source, scaling), _parameter_errors(state)
    first, levels = len(sandwich.covariance), estimate.levels
    found = [_eigenpair_errors(state, changes, scaling.scale, own, k) for k, own in enumerate(levels)]
    whole, nested = found[0], len(levels) > 1
    if nested:
        whole = _eigenpair_errors(state, changes, scaling.scale, Level(estimate.components, 0), None)
    # Parameters run from the highest level down, and sigma2 is the last of the lowest.
    ends = [None, *[-1] * (len(levels) - 1)]
    variances = linalg.block_diag(*(own.variances[:end, :end] for own, end in zip(found[::-1], ends[::-1])))
    dof, skew = np.hstack([own.shape[:, :end] for own, end in zip(found[::-1], ends[::-1])])
    unidentified, unsure, family = 0.0, 0.0, estimate.model.family
    if family.has_noise:
        unidentified, unsure = (float(share * family.sigma2) for share in _confounded_shares(state))
    else:  # a dispersion takes sigma2's place, or nothing does
        own = [sites.dispersion_variance(state) for _ in family.parameters]
        variances = linalg.block_diag(variances[:-1, :-1], np.diag(own))
        dof, skew = np.r_[dof[:-1], [n - 1] * len(own)], np.r_[skew[:-1], [0] * len(own)]
    # The log of an estimated variance falls short by half its own variance.
    params = estimate.params.copy()
    params[first:] *= np.exp(np.minimum(np.diag(variances) / params[first:] ** 2, 1) / 2)
    unseen = skew * np.sqrt(np.diag(variances))
    if gross := family.gross:
        unseen[-1] += (gross.unseen_share(design.count) + noise.doubtful_share(state)) * params[-1]
    return Uncertainty(
        params=params,
        params_cov=linalg.block_diag(sandwich.covariance, variances),
        eigenfunctions=estimate.components.eigenfunctions,
        eigenfunction_errors=whole.functions,
        dof=max(n - 1, 1),
        variance_dof=dof,
        unidentified=unidentified,
        unsure=unsure,
        unseen=unseen,
        level_errors=tuple(own.functions for own in found if nested),
        ratio_errors=_ratio_errors(state, changes, scaling.scale, levels, found) if nested else None,
        **with_fixed_part(source, scaling, sandwich),
    )


def with_fixed_part(source: effects.Source, scaling: Scaling, sandwich: Sandwich) -> dict[str, Any]:
    """The fields of an `Uncertainty` that describe the mean and the effects."""
    cautious = effects.cautious_fit(source, WIDER)
    is_plain = not {"precision", "sampling"} & set(source.state.design.sample.extra)
    errors, varying = effects.curve_errors(source, scaling, cautious)
    return {
        "mean": scaling.in_units(source.state.design.fixed(cautious.fixed)).mean,
        "mean_errors": errors.mean,
        "effect_errors": errors.effects
        * np.sqrt(np.diag(sandwich.covariance) / np.diag(sandwich.modelled))[:, None],
        "sandwich": sandwich,
        "varying": varying,
        "selection": _selection_pvalue(source.state, cautious) if is_plain else np.nan,
    }


@dataclass(frozen=True)
class _Errors:
    """Of one level's retained eigenvalues and then sigma2, and of all its eigenfunctions.

    Attributes
    ----------
    variances : array
        Their covariance.
    shape : array
        Their degrees of freedom and their skewness, in two rows.
    inflation : float
        By heavy tails, of the first eigenvalue's variance.
    """

    variances: Floats
    shape: Floats
    inflation: float
    functions: Spline


def _eigenpair_errors(
    state: State, changes: Floats, scale: float, reported: Level, level: int | None
) -> _Errors:
    """From the parameters' errors, for one level or for all together."""
    design, covariance, components = state.design, state.covariance, reported.components
    values, n = components.eigenvalues, design.sample.effective_sizes[level or 0]
    functions = design.basis.from_sites @ components.eigenfunctions(design.basis.sites)
    duals = design.basis.design(components.grid.points).T @ components.duals

    # To first order, the parameters' errors move the leading eigenpairs.
    leading = slice(MOST_RANK)
    applied = scale**2 * covariance.applied(changes, duals[:, leading], level)
    of_values, of_functions = eigenpair_changes(
        values[leading], functions[:, leading], duals[:, leading], applied
    )
    errors = np.zeros((len(changes), len(values) + 1))
    errors[:, : of_values.shape[1]] = of_values
    errors[:, -1:] = scale**2 * changes[:, covariance.places["noise"]]

    # A serial term's eigenpairs follow from its assumed form, which would make them look certain. So no
    # eigenvalue is surer than an unconstrained estimate, nor is an eigenfunction, as far as it is serial.
    to_scores = scale * latent_model(state).loadings_of(level).coefficients.T @ duals / np.sqrt(values)
    information, inflation, dof, skew = variance_information(
        partial(subject_sums, state),
        to_scores,
        level or 0,
        state.derivatives.noise_information * covariance.sigma2**2,
        design.sample.is_weighted,
        not design.family.has_noise,
    )
    information *= 1 - state.derivatives.lost[level or 0] / n
    coupling = np.sqrt(np.outer(values, values) / np.maximum(information, 1))
    free = np.append(2 * np.diag(coupling) ** 2, 0)
    variances = errors.T @ errors + np.diag((free - (errors**2).sum(axis=0)).clip(0))
    serial = (covariance if level is None else covariance.levels[level]).serial
    serial_share = scale**2 * np.einsum("ak,ak->k", duals, serial.matrix @ duals) / values
    turns = coupling / np.hypot(values - values[:, None], 2 * coupling) * serial_share.clip(0, 1)
    np.fill_diagonal(turns, 0)

    # Each eigenfunction is used on its own, so its errors fit into as many rows as there are splines.
    compact = np.zeros((len(functions), len(functions), len(values)))
    for k in range(len(values)):
        rows = np.vstack([(functions * turns[:, k]).T, *of_functions[:, :, k : k + 1].transpose(2, 0, 1)])
        # A function of unit norm shrinks as it turns, which is all that shows where the others cross zero.
        rows = np.vstack([rows, functions[:, k] * min(np.vdot(rows @ design.gram, rows), 1)])
        compact[:, : len(rows), k] = np.transpose(np.linalg.qr(rows, mode="r"))

    compact *= np.sqrt(inflation[:-1].clip(1)) if design.sample.is_weighted else 1
    # If the noise changes with time, the noisiest visits decide its average.
    inflation[-1] *= np.mean(design.family.variance(design.sample.time) ** 2)
    kept, most_dof = [*range(reported.retained), -1], max(n - 1 - design.sample.covariates.shape[1], 1)
    variances = (variances * np.sqrt(np.outer(inflation, inflation)))[np.ix_(kept, kept)]
    shape = np.array([np.minimum(dof, most_dof), skew])[:, kept]
    return _Errors(variances, shape, inflation[0] if len(values) else 1.0, Spline(design.basis, compact))


def _ratio_errors(
    state: State, changes: Floats, scale: float, levels: tuple[Level, ...], found: list[_Errors]
) -> Floats:
    """Of the clusters' variance over the curves' own, at each grid point and then overall."""
    splines = state.design.basis.design(levels[0].components.grid.points).toarray().T
    own, shared = (level.components.variances / scale**2 + 1e-100 for level in levels)
    of_own, of_shared = (
        levels[k].components.with_overall(
            np.einsum("eat,at->et", state.covariance.applied(changes, splines, k), splines)
        )
        * np.sqrt(found[k].inflation)
        for k in range(2)
    )
    # Even where the model gives clusters no variance, they may differ in level by this much.
    least = np.sqrt(2 * state.design.sample.effective_sizes[1]) / state.derivatives.precision[1].sum()
    return np.maximum(np.linalg.norm(of_shared - shared / own * of_own, axis=0), least) / own


def _parameter_errors(state: State) -> Floats:
    """Rows whose outer products add up to the posterior covariance of the covariance's parameters."""
    free, n = state.covariance.loadings.matrix, state.design.sample.n_subjects
    wider = replace(
        state, priors=[Prior.of(WIDER * (prior.root @ prior.root.T + free)) for prior in state.priors]
    )
    sizes = np.array(state.design.sample.effective_sizes)
    left = np.sqrt(np.maximum(1 - state.derivatives.lost / sizes, 1 / sizes))[
        np.append(state.covariance.level, 0)
    ]
    curvature = wider.curvature(state.derivatives.information * np.outer(left, left))
    rotations = state.rotations(len(curvature))
    errors = Cholesky.of(curvature + 100 * n * rotations.T @ rotations).whitener
    errors[:, -1] /= max(np.linalg.norm(errors[:, -1]), 1)  # sigma2 is known to be below the values' variance
    return errors


def variance_information(
    over: Callable[..., list[Any]],
    to_scores: Floats,
    level: int,
    of_noise: float,
    is_weighted: bool,
    is_count: bool = False,
) -> tuple[Floats, ...]:
    """For each two components, the subjects' worth of information on their scores' correlation. Then, for
    each eigenvalue and sigma2: the sandwich variance over the model's, which heavy tails raise; its degrees
    of freedom; and the standard errors by which skewness moves its upper limit.

    `over` applies a function to the sums of each run of subjects, and `of_noise` is the information on log(sigma2).
    """

    def of_piece(sums: SubjectSums) -> tuple[Floats, ...]:
        posterior = sums.posterior()
        learned = (to_scores**2).sum(axis=0) - ((posterior.root @ to_scores) ** 2).sum(axis=1)
        _, of_noise, _, _ = sums.scale_scores()
        slopes = np.column_stack([((posterior.mean @ to_scores) ** 2 - learned) / 2, of_noise])
        weights = np.reshape(sums.weights, (-1, 1))
        learned, slopes = learned * np.sqrt(weights), slopes * weights
        if sums.clusters is not None:
            first = sums.clusters[:-1]
            learned, slopes = (
                (learned[first], slopes[first]) if level else (learned, np.add.reduceat(slopes, first))
            )
        squares = slopes**2
        return (
            learned.T @ learned,
            squares.sum(axis=0),
            (squares**2).sum(axis=0),
            (slopes * squares).sum(axis=0),
        )

    information, observed, fourth, third = added(over(of_piece))
    inflation = observed / np.maximum(np.append(np.diag(information) / 2, of_noise), 1e-6)
    if is_count:  # working values promise more information than the counts hold, which their scores show
        inflation = np.maximum(inflation, 1 / inflation.clip(1 / _MOST_PROMISED))
    # Only the excess over the model's variance is estimated, and often from a few subjects; a survey's all is.
    inflation = inflation.clip(_LEAST_DESIGN_EFFECT if is_weighted else 1)
    estimated = 1 if is_weighted else 1 - 1 / inflation
    dof = 2 * observed**2 / (fourth * estimated**2 + 1e-12 * observed**2 + 1e-300)
    skew = _HALL * third / (observed**1.5 + 1e-300) * (1 - 1 / inflation).clip(0)
    return information, inflation, dof.clip(1), skew.clip(0)


def _confounded_shares(state: State) -> list[float]:
    """The share of sigma2 that one more component could hold instead, unseen, as with few visits; and that it or
    a serial term could.

    Each rises from 0 to 1 as those take the second half of the information on sigma2.
    """
    old, design = state.covariance, state.design
    directions = np.empty((0, len(design.basis)))
    for _ in range(max(2 - old.levels[0].rank, 1)):  # subjects may always differ in level and slope
        apart = directions @ state.derivatives.precision[0]
        directions = np.vstack([directions, steepest(state, state.derivatives.noise_precision[0], apart)])
    kernels = directions[:, :, None] * directions[:, None]
    if _ROUGH not in old.levels[0].serial.kinds:
        kernels = np.concatenate([kernels, serial_kernels(design.basis, (_ROUGH,))])
    more = replace(old, serial=old.serial.plus(np.zeros(len(kernels)), kernels, [0] * len(kernels)))
    smooth = Prior.of(process(design.basis, matern52, 0.25) * np.vdot(design.gram, old.loadings.matrix))
    curvature = replace(state, priors=[smooth] * old.rank).curvature(
        replace(state.derivatives, covariance=more).information
    )
    unit, first = np.eye(len(curvature))[-1], len(curvature) - 1 - len(kernels)

    def variance(added: int) -> float:
        """Of sigma2, with so many of the kernels."""
        kept = np.r_[: first + added, -1]
        return float(unit[kept] @ state.solve(curvature[np.ix_(kept, kept)], unit[kept]))

    before, after = variance(0), [variance(len(directions)), variance(len(kernels))]
    return [min(2 * (np.sqrt(max(x / 2, before)) - np.sqrt(before)) / old.sigma2, 1) for x in after]


def _selection_pvalue(state: State, cautious: Restricted) -> float:
    """Hausman's test of the fit's mean against the plain average of the readings, in level, slope and bend.

    Both estimate the same curve, unless who is seen depends on the values.
    """
    design, sample = state.design, state.design.sample
    shapes = np.polynomial.legendre.legvander(2 * sample.time - 1, 2) * design.trust[:, None]
    splines = design.mean_basis.design(sample.time).T
    fixed = np.vstack(
        [*(splines @ (x[:, None] * shapes) for x in design.multipliers(sample)), sample.covariates.T @ shapes]
    )

    def of_run(run: slice, readings: Readings) -> list[Floats]:
        own = shapes[sample.rows(run)]
        loads = cross_products(readings.loadings, own, readings.rows.starts)
        first, shared = np.hsplit(loads, [loads.shape[1] - readings.shared])
        loads = np.vstack([first.reshape(-1, 3), readings.rows.per_cluster(shared).reshape(-1, 3)])
        return [(loads.T @ loads + own.T * readings.variances @ own)[None]]

    plain, fitted = by_row(state, of_run)[0].sum(axis=0), cautious.fixed_root.T @ fixed
    difference = shapes.T @ sample.value - fixed.T @ cautious.fixed
    # In a balanced design the two agree but for rounding, which must not count.
    variance = plain * (1 + _AGREEMENT) - fitted.T @ fitted
    return float(stats.chi2.sf(difference @ np.linalg.pinv(variance, 1e-9, True) @ difference, 3))
