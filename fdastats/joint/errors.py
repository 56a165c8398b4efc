"""Standard errors for the joint fit. They are made as for one response, and those of each sigma2 are its own fit's."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from fdastats._types import Floats
from fdastats.components.estimate import Uncertainty
from fdastats.components.functions import Spline
from fdastats.components.limits import eigenpair_changes
from fdastats.components.sandwich import Sandwich
from fdastats.joint.fixed import JointSource, Pooled
from fdastats.joint.problem import Problem
from fdastats.joint.scoring import State
from fdastats.likelihood.errors import WIDER, variance_information, with_fixed_part
from fdastats.likelihood.errors import uncertainty as alone
from fdastats.likelihood.linear import Cholesky

if TYPE_CHECKING:
    from fdastats.joint.fit import JointEstimate

_LEADING = 20  # the components whose errors follow from the parameters'; the rest have unconstrained ones


def uncertainty(problem: Problem, state: State, estimate: "JointEstimate", standardised: bool) -> Uncertainty:
    """The sampling error of a joint fit, which holds that of each of its `responses`."""
    pooled, count = problem.pooled(state), len(estimate.model.responses[0].effects)
    sandwich, retained = _constant_effects(pooled, count), estimate.retained
    variances, (dof, skew), functions = _eigenpair_errors(problem, state, estimate, standardised)
    values = estimate.components.eigenvalues[:retained]
    values = values * np.exp(np.minimum(np.diag(variances) / values**2, 1) / 2)
    unseen, responses, noises = skew * np.sqrt(np.diag(variances)), [], []
    for r, (own, model) in enumerate(zip(problem.separate, estimate.model.responses)):
        error = alone(problem.states[r], own.scaling, own)
        ratio = model.family.sigma2 / own.model.family.sigma2
        its = sandwich.of_effects(slice(r * count, (r + 1) * count))
        own_noise = slice(len(error.params) - len(model.family.parameters), None)
        shapes = np.asarray(error.variance_dof), np.asarray(error.unseen)
        of_noise = np.array(
            [
                error.params[own_noise],
                np.diag(error.params_cov)[own_noise],
                *(x[own_noise.start - count :] for x in shapes),
            ]
        )
        noises.append(of_noise := of_noise * np.c_[[ratio, ratio**2, 1, ratio]])
        error = replace(
            error,
            params=np.r_[model.effects, values, of_noise[0]],
            params_cov=linalg.block_diag(its.covariance, variances, np.diag(of_noise[1])),
            eigenfunctions=estimate.parts[r].eigenfunctions,
            eigenfunction_errors=functions[r],
            variance_dof=np.r_[dof, of_noise[2]],
            unidentified=ratio * error.unidentified,
            unsure=np.full(of_noise.shape[1], ratio * error.unsure),
            unseen=np.r_[unseen, of_noise[3]],
            **with_fixed_part(JointSource.of(pooled, r), own.scaling, its),
        )
        responses.append(error)
    of_noise = np.hstack(noises)
    return replace(
        responses[0],
        params=np.r_[estimate.params[: count * len(responses)], values, of_noise[0]],
        params_cov=linalg.block_diag(sandwich.covariance, variances, np.diag(of_noise[1])),
        dof=max(problem.sample.effective_sizes[0] - 1, 1),
        variance_dof=np.r_[dof, of_noise[2]],
        sandwich=sandwich,
        unsure=np.concatenate([np.ravel(error.unsure) for error in responses]),
        unseen=np.r_[unseen, of_noise[3]],
        responses=tuple(responses),
    )


def _constant_effects(pooled: Pooled, count: int) -> Sandwich:
    """Of the first `count` covariates, for every response."""
    rows = [
        np.pad(scaling.scale * scaling.whitener[:count], ((0, 0), (state.design.effects.start, 0)))
        for state, scaling in zip(pooled.states, pooled.scalings)
    ]
    to_effects = linalg.block_diag(*rows)
    errors = to_effects @ pooled.fixed_root
    sandwich = pooled.sandwich(pooled.fixed_root @ errors.T, pooled.fixed, errors @ errors.T)
    return sandwich.allowing(to_effects @ (pooled.hedged.fixed - pooled.fixed)) if count else sandwich


def _eigenpair_errors(
    problem: Problem, state: State, estimate: "JointEstimate", standardised: bool
) -> tuple[Floats, Floats, list[Spline]]:
    """The retained eigenvalues' covariance, their degrees of freedom and skewness, and each response's
    eigenfunction errors. Standardising has its own error, which offsets much of the eigenvalues'."""
    values = estimate.components.eigenvalues
    grid = estimate.components.grid
    n = problem.sample.effective_sizes[0]
    owns = [part.eigenfunctions.coefficients for part in estimate.parts]
    splines = [part.eigenfunctions.basis.design(grid.points).toarray() for part in estimate.parts]
    grams = [weight * own.T * grid.weights @ own for weight, own in zip(estimate.weights, splines)]
    functions = np.vstack(owns)
    gram = linalg.block_diag(*grams)
    response = np.arange(len(owns)).repeat(list(map(len, owns)))
    overlaps = np.array([own.T @ own_gram @ own for own, own_gram in zip(owns, grams)])
    shares = np.einsum("rkk->rk", overlaps)
    # The log of a response's weight falls by this much for each unit of its weighted variance.
    falls = standardised / (shares @ values + 1e-6 * values.sum() + 1e-300)
    duals = gram @ functions
    leading = slice(_LEADING)

    spaces = linalg.block_diag(
        *(
            own.scaling.scale * space.functions.coefficients
            for own, space in zip(problem.separate, problem.spaces)
        )
    )
    applied, of_totals = _covariance_changes(state, spaces.T @ duals[:, leading], spaces.T @ gram @ spaces)
    of_weights = -of_totals * falls
    reweighed = np.einsum("al,rlk->rak", functions * values, overlaps[:, :, leading])
    applied = spaces @ applied + np.tensordot(of_weights, reweighed, 1)
    of_values, of_functions = eigenpair_changes(
        values[leading], functions[:, leading], duals[:, leading], applied
    )
    of_functions -= functions[:, leading] * (of_weights @ shares[:, leading])[:, None] / 2

    # No eigenpair is surer than an unconstrained estimate, since the components hold every chance correlation.
    to_scores = estimate.components.projection / np.sqrt(values)
    information, inflation, dof, skew = variance_information(
        lambda work: estimate.model.over(problem.sample, lambda readings: work(readings.sums)),
        to_scores,
        0,
        np.inf,
        problem.sample.is_weighted,
    )
    coupling = np.sqrt(np.outer(values, values) / np.maximum(state.rows.kept * information, 1))
    variances = np.pad(of_values.T @ of_values, (0, len(values) - of_values.shape[1]))
    turns = coupling / np.hypot(values - values[:, None], 2 * coupling) * (1 - np.eye(len(values)))
    compact = [np.zeros((len(own), len(own), len(values))) for own in owns]
    for k, unit in enumerate(np.eye(len(values))):
        slopes = np.diag(unit) - values[k] * np.tensordot(shares[:, k] * falls, overlaps, 1)
        variances[k, k] = max(variances[k, k], 2 * ((slopes * coupling) ** 2).sum())
        rows = of_functions[:, :, k] if k < _LEADING else np.empty((0, len(functions)))
        lacking = np.sqrt((turns[:, k] ** 2 - ((rows @ duals) ** 2).sum(axis=0)).clip(0))
        rows = np.vstack([rows, (functions * lacking).T])
        rows = np.vstack([rows, functions[:, k] * min(np.vdot(rows @ gram, rows), 1) / 2])
        for r, errors in enumerate(compact):
            errors[:, : len(rows), k] = np.transpose(np.linalg.qr(rows[:, response == r], mode="r"))
    kept, most_dof = slice(estimate.retained), max(n - 1 - problem.sample.covariates.shape[1], 1)
    variances = variances[kept, kept] * np.sqrt(np.outer(inflation[kept], inflation[kept]))
    shape = np.array([np.minimum(dof[kept], most_dof), skew[kept]])
    return (
        variances,
        shape,
        [part.eigenfunctions.like(errors) for part, errors in zip(estimate.parts, compact)],
    )


def _covariance_changes(state: State, columns: Floats, gram: Floats) -> tuple[Floats, Floats]:
    """Independent errors of the coordinates' covariance: each times the `columns`, and what each adds to every
    response's trace with the `gram`."""
    loadings, count, rows = state.parameters.loadings, len(state.variances), state.rows
    curvature = state.curvature.copy()
    curvature[np.diag_indices(count)] -= (1 - 1 / WIDER) / state.variances
    curvature[count:, count:] += np.eye(len(state.rough))  # a serial term is no more than the separate fit's
    errors = Cholesky.of(rows.kept * curvature).whitener
    changes = np.zeros((len(errors), *loadings.shape))
    changes[:, *state.entries] = errors[:, :count]
    applied = changes.swapaxes(1, 2) @ (loadings @ columns) + loadings.T @ (changes @ columns)
    totals = 2 * np.einsum("pka,ka->pa", changes, loadings @ gram) @ np.eye(len(rows.blocks))[rows.response]
    for r, error in zip(state.rough, errors.T[count:]):
        block, serial = rows.blocks[r], rows.spaces[r].serial
        applied[:, block] += error[:, None, None] * (serial @ columns[block])
        totals[:, r] += error * np.vdot(serial, gram[block, block])
    return applied, totals
