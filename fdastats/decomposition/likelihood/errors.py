"""Standard errors for the likelihood fit.

They come from the posterior covariance, which allows for the priors' smoothing bias on average.
That assumes Gaussian scores and noise, so each parameter's error is widened to the sandwich
estimate where subjects' scores of the likelihood vary more than the model expects.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from fdastats._runtime import added, each
from fdastats._types import Floats
from fdastats.data.sample import Sample
from fdastats.decomposition.components import Components
from fdastats.decomposition.estimate import Estimate, Options, Uncertainty
from fdastats.decomposition.likelihood.fit import variance_factor
from fdastats.decomposition.likelihood.priors import Prior
from fdastats.decomposition.likelihood.scoring import Point, solve
from fdastats.decomposition.perturbation import eigenpair_changes
from fdastats.decomposition.prediction import deviations
from fdastats.decomposition.scores import SubjectSums, conditional_scores, pieces_for


def uncertainty(sample: Sample, estimate: Estimate, options: Options) -> Uncertainty:
    """The sampling error of a likelihood fit."""
    model, scaling, n = estimate.model, estimate.details.scaling, sample.n_subjects
    point = estimate.details.point(sample)
    design, size = point.likelihood.splines.at(model.grid.points), point.size

    free = point.free
    random = np.zeros((np.count_nonzero(free), len(free)))
    random[:, free] = _root(point.solve_free(np.eye(len(random)), free))

    cautious = _with_weaker_mean_prior(point)
    fixed_covariance = solve(cautious.fixed_curvature, np.eye(len(point.fixed_curvature)))
    correction = scaling.scale * design @ cautious.fixed_step()[0][:size]
    fixed = _root(fixed_covariance) * scaling.scale
    effect_errors = fixed[:, size:] / scaling.covariate_scales
    effect_errors *= np.sqrt(
        _effect_inflation(sample, estimate, point, fixed_covariance, random) * n / max(n - 1, 1)
    )

    duals = design.T @ model.duals
    factor = variance_factor(point, scaling)
    functions = factor * point.likelihood.covariance(point.parameters) @ duals / model.eigenvalues
    value_errors, function_errors = eigenpair_changes(
        model.eigenvalues, functions, duals, factor * _applied(point, random, duals)
    )
    inflation, information = _variance_information(sample, model)
    if point.parameters.serial.any():
        of_loadings = factor * ((point.parameters.loadings @ duals) ** 2).sum(axis=0) / model.eigenvalues
        more_values, turns = _free_errors(model.eigenvalues, (1 - of_loadings).clip(0), information)
        value_errors = np.vstack([value_errors, more_values])
        function_errors = np.concatenate([function_errors, functions.T[:, :, None] * turns[:, None, :]])
    noise_errors = np.pad(random[:, -1], (0, len(value_errors) - len(random))) * scaling.scale**2
    errors = (np.column_stack([value_errors, noise_errors]) * np.sqrt(inflation))[
        :, [*range(estimate.retained), -1]
    ]
    # Each eigenfunction is used on its own, so its errors fit into as many rows as there are splines.
    compact = np.linalg.qr(function_errors.transpose(2, 0, 1), mode="r") @ design.T
    return Uncertainty(
        params=np.r_[model.effects, estimate.kept.eigenvalues, model.sigma2],
        params_cov=linalg.block_diag(effect_errors.T @ effect_errors, errors.T @ errors),
        mean=model.mean + correction,
        eigenfunctions=model.eigenfunctions,
        mean_errors=fixed[:, :size] @ design.T,
        effect_errors=effect_errors,
        eigenfunction_errors=compact.transpose(1, 2, 0),
        dof=n - 1,
    )


def _with_weaker_mean_prior(point: Point) -> Point:
    """The mean's prior was chosen to suit the data, so limits based on it would be too sure of its shape.

    They use a wider one, which also leaves the mean free along the components.
    """
    root = np.linalg.inv(point.mean_prior.whitener)
    loadings, sampling = (
        point.parameters.loadings,
        point.likelihood.covariance(point.parameters) / len(point.at.by_subject),
    )
    wider = 3 * root @ root.T + loadings.T @ loadings + sampling
    return replace(point, mean_prior=Prior.of(wider))


def _root(covariance: Floats) -> Floats:
    """Rows whose outer products add up to the covariance."""
    scale = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    values, vectors = np.linalg.eigh((covariance / scale / scale[:, None]).clip(-1, 1))
    return (vectors * np.sqrt(values.clip(0))).T * scale


def _applied(point: Point, changes: Floats, duals: Floats) -> Floats:
    """Each change of the parameters, as a change of the coefficients' covariance times `duals`."""
    loadings = point.parameters.loadings
    of_loadings = changes[:, : loadings.size].reshape(len(changes), *loadings.shape)
    of_serial = np.tensordot(changes[:, loadings.size : -1], point.likelihood.serial_covariances @ duals, 1)
    return of_loadings.swapaxes(1, 2) @ (loadings @ duals) + loadings.T @ (of_loadings @ duals) + of_serial


def _effect_inflation(
    sample: Sample, estimate: Estimate, point: Point, covariance: Floats, random: Floats
) -> Floats:
    """The factor on each effect's model variance: for the sandwich or, if that is less, for the error
    in the loadings (`random`), which counts twice as in Kenward and Roger's correction."""
    model, size, standard = estimate.model, point.size, point.likelihood.sample
    if not len(model.effects):
        return np.empty(0)
    weights = point.likelihood.splines.at(sample.time, covariance[:size, size:])
    weights += standard.covariates @ covariance[size:, size:]
    own = deviations(
        model, sample.time, conditional_scores(sample, model), sample.per_row(np.arange(sample.n_subjects))
    )
    solved = (model.residuals(sample) - own) / model.sigma2  # V^-1 times the residuals
    influence = sample.per_subject(weights * solved[:, None]) * estimate.details.scaling.scale

    of_loadings = random[:, : point.parameters.loadings.size].reshape(-1, size)
    spread, fitted = of_loadings.T @ of_loadings, point.likelihood.covariance(point.parameters)
    modelled = np.diag(covariance)[size:].copy()
    for piece in point.likelihood.pieces:
        _, projected, _, inner, _, _ = piece.solve(point.parameters, fitted)[1]
        loads = (inner @ covariance[:size, size:])[np.cumsum(piece.differs, dtype=np.intp) - 1]
        loads += projected[:, 1:].swapaxes(1, 2) @ covariance[size:, size:]
        modelled += 2 * np.einsum("ipq,ipq->q", loads, spread @ loads)
    return np.maximum((influence**2).sum(axis=0), modelled) / np.diag(covariance)[size:]


def _variance_information(sample: Sample, model: Components) -> tuple[Floats, Floats]:
    """For each eigenvalue and sigma2, the sandwich variance over the model's, which heavy tails raise; and
    for each two components, the number of subjects' worth of information on their scores' correlation."""

    def of_piece(run: slice) -> tuple[Floats, Floats, float]:
        sums = SubjectSums.of(sample.part(run), model)
        scores, covariances = sums.conditional(model, with_covariance=True)
        learned = 1 - np.einsum("ijj->ij", covariances) / model.eigenvalues
        slope, of_noise = sums.noise_scores(model.rank, model.sigma2)
        slopes = np.column_stack([(scores**2 / model.eigenvalues - learned) / 2, slope])
        return (slopes**2).sum(axis=0), learned.T @ learned, of_noise.sum()

    observed, information, of_noise = added(each(of_piece, pieces_for(sample, model.rank)))
    expected = np.append(np.diag(information) / 2, of_noise)
    return np.maximum(observed / np.maximum(expected, 1e-300), 1), information


def _free_errors(eigenvalues: Floats, serial_share: Floats, information: Floats) -> tuple[Floats, Floats]:
    """A serial term's eigenpairs follow from its assumed form, which would make them look certain.

    In proportion to their serial share they get the errors of an unconstrained estimate: of each
    eigenvalue, and of each eigenfunction (columns) towards each other one (rows).
    """
    coupling = np.sqrt(np.outer(eigenvalues, eigenvalues) / np.maximum(information, 1))
    turns = coupling / np.hypot(eigenvalues - eigenvalues[:, None], 2 * coupling)
    np.fill_diagonal(turns, 0)
    return np.diag(np.sqrt(2) * np.diag(coupling) * serial_share), turns * serial_share
