"""FPCA by penalised likelihood: from the sample to the record that both estimators return."""

import warnings
from dataclasses import dataclass

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from fdastats._types import Floats, Ints
from fdastats.data.sample import Sample
from fdastats.decomposition.components import Components, Grid, eigenpairs
from fdastats.decomposition.estimate import Estimate, Options, noise_estimates
from fdastats.decomposition.likelihood.gaussian import Likelihood, Parameters
from fdastats.decomposition.likelihood.priors import Prior
from fdastats.decomposition.likelihood.scoring import LEAST_SIGMA2, Point, solve
from fdastats.decomposition.likelihood.search import MOST_RANK, best_model, padded
from fdastats.decomposition.likelihood.splines import Splines
from fdastats.decomposition.local_linear import smooth_squares
from fdastats.decomposition.rank import parameter_counts, retained_count
from fdastats.decomposition.scores import conditional_scores
from fdastats.decomposition.tuning import Tuner
from fdastats.local.bandwidth import Bandwidth

_INTERVALS = 14  # of the first basis; the search splits those that need it
_NEGLIGIBLE = 0.005  # of sigma2: what leaving out the smallest components may add to prediction error


@dataclass(frozen=True)
class Scaling:
    """How values and covariates were standardised."""

    centre: float
    scale: float
    covariate_means: Floats
    covariate_scales: Floats

    def apply(self, sample: Sample) -> Sample:
        covariates = (sample.covariates - self.covariate_means) / self.covariate_scales
        return Sample(sample.time, (sample.value - self.centre) / self.scale, covariates, sample.starts)


@dataclass(frozen=True)
class LikelihoodDetails:
    """What is particular to a likelihood fit.

    Attributes
    ----------
    breaks, parameters, whiteners
        The spline model: its basis, its parameters, and the priors of the mean and of each loading.
    edf : dict
        The effective degrees of freedom of the mean and of each loading.
    serial_share : float
        The serial terms' share of the variance between subjects.
    bandwidths : list of Bandwidth
        That of V, which is smoothed as in the local-linear fit.
    """

    scaling: Scaling
    breaks: Floats
    parameters: Parameters
    whiteners: list[Floats]
    converged: bool
    iterations: int
    edf: dict[str, float]
    serial_share: float
    bandwidths: list[Bandwidth]

    @property
    def n_basis(self) -> int:
        return Splines(self.breaks).size

    def point(self, sample: Sample) -> Point:
        """The fitted model, with the likelihood of `sample`."""
        likelihood = Likelihood(self.scaling.apply(sample), Splines(self.breaks))
        mean_prior, *priors = map(Prior, self.whiteners)
        return Point(likelihood, self.parameters, mean_prior, priors, likelihood(self.parameters))


def fit(sample: Sample, options: Options) -> Estimate:
    """Start from a rough local-linear fit, find the best spline model, and decompose its covariance."""
    tuner = Tuner(sample, options)
    scaling, splines, start = _start(tuner, options.grid)
    point, iterations = best_model(Likelihood(scaling.apply(sample), splines), start)
    supported = point.parameters.rank
    if isinstance(options.n_components, int):
        point = padded(point, options.n_components)
    if not point.converged:
        warnings.warn(
            "The likelihood fit did not converge, so its estimates may be poor. Look for outlying values, "
            "or compare with method='local-linear'.",
            ConvergenceWarning,
            stacklevel=3,
        )
    narrowest = np.diff(point.likelihood.splines.breaks).min()
    grid = options.grid or Grid.even(int(np.clip(50 * np.ceil(2.5 / narrowest / 50 - 1e-6) + 1, 101, 1001)))
    full, spectrum, covariance = _components(point, scaling, grid)

    edf = _effective_df(point)
    serial_terms = np.count_nonzero(point.parameters.serial)
    component_df = np.r_[edf[1:], np.zeros(full.rank)][: full.rank]
    df = parameter_counts(edf[0] + serial_terms, component_df, len(full.effects))
    df = np.minimum(df, df[min(len(edf) - 1, full.rank)])  # serial components have no parameters of their own
    automatic = _worth_keeping(sample, full, tuner, supported) if serial_terms else full.rank
    retained = retained_count(options.n_components, automatic, sample, full, spectrum, df)

    residuals = sample.with_values(full.residuals(sample))
    bandwidth, variance = smooth_squares(tuner, residuals, tuner.omega, grid)
    noise = noise_estimates(variance - np.diag(covariance), grid, full.sigma2)
    names = ["mean", *(f"component {k}" for k in range(1, len(edf)))]
    gram, loadings = point.likelihood.splines.gram, point.parameters.loadings
    total = np.vdot(gram, point.likelihood.covariance(point.parameters))
    details = LikelihoodDetails(
        scaling=scaling,
        breaks=point.likelihood.splines.breaks,
        parameters=point.parameters,
        whiteners=[prior.whitener for prior in [point.mean_prior, *point.priors]],
        converged=point.converged,
        iterations=iterations,
        edf=dict(zip(names, edf)),
        serial_share=float(1 - np.vdot(loadings @ gram, loadings) / total) if serial_terms else 0.0,
        bandwidths=[bandwidth],
    )
    return Estimate(full, retained, spectrum, covariance, variance, noise, df, details)


def refit(sample: Sample, subjects: Ints, estimate: Estimate, options: Options) -> Components:
    """Every component of a fit to the given subjects, with the basis, rank and priors of `estimate`."""
    point = estimate.details.point(sample.take(subjects)).climbed(1e-2).relaxed()
    return _components(padded(point, estimate.retained), estimate.details.scaling, estimate.model.grid)[0]


def _start(tuner: Tuner, grid: Grid | None) -> tuple[Scaling, Splines, Parameters]:
    """Scales, a basis and starting values, from local-linear fits to binned sums.

    Their widened windows give a start even where subjects are too brief for a local-linear fit proper.
    """
    sample = tuner.sample
    values = tuner.values
    h = tuner.search_mean(values).by_squared_error().value
    nodes, mean = tuner.rough_mean(values, h)
    residuals = values.less(nodes.points, mean)
    rough = tuner.rough_model(residuals, 0.15).leading(min(MOST_RANK // 2, sample.n_subjects - 1))
    scale = max(float(residuals.value.std()), 1e3 * np.sqrt(tuner.floor))
    level = float(values.value.mean())
    scaling = Scaling(
        tuner.offset + level, scale, sample.covariates.mean(axis=0), sample.covariates.std(axis=0)
    )

    ends = (0, 1) if grid is None else (min(0, grid.points[0]), max(1, grid.points[-1]))
    splines = Splines.for_sample(sample, _INTERVALS, *ends)
    sites = splines.sites.clip(0, 1)
    effects = tuner.effects * scaling.covariate_scales
    fixed = np.r_[splines.from_sites @ nodes.at(sites, mean - level), effects] / scale
    # Values at the sites, taken as coefficients, are a slightly smoothed copy of a function.
    loadings = rough.grid.at(sites, rough.eigenfunctions * np.sqrt(rough.eigenvalues)).T / scale
    sigma2 = max(rough.sigma2 / scale**2, 10 * LEAST_SIGMA2)
    return scaling, splines, Parameters(fixed, loadings[: splines.size - 1], np.zeros(3), sigma2)


def _components(point: Point, scaling: Scaling, grid: Grid) -> tuple[Components, Floats, Floats]:
    """The model in the user's unit of value, its whole spectrum, and its covariance on the grid."""
    parameters, size = point.parameters, point.size
    design = point.likelihood.splines.at(grid.points)
    covariance = design @ point.likelihood.covariance(parameters) @ design.T * variance_factor(point, scaling)
    covariance = (covariance + covariance.T) / 2
    sigma2 = parameters.sigma2 * scaling.scale**2
    spectrum, functions = eigenpairs(covariance, grid, 1e-9 * sigma2)
    mean = scaling.centre + scaling.scale * design @ parameters.fixed[:size]
    effects = scaling.scale * parameters.fixed[size:] / scaling.covariate_scales
    values = spectrum[: functions.shape[1]]
    return (
        Components(grid, mean, effects, scaling.covariate_means, values, functions, sigma2),
        spectrum,
        covariance,
    )


def variance_factor(point: Point, scaling: Scaling) -> float:
    """From the spline model's covariance to the user's: its scale, and n / (n - 1) for the fitted mean."""
    n = point.likelihood.sample.n_subjects
    return scaling.scale**2 * n / (n - 1)


def _effective_df(point: Point) -> list[float]:
    """For the mean and each loading, its coefficients less the part of them that the prior settles."""
    size = point.size
    mean = solve(point.fixed_curvature, np.eye(len(point.fixed_curvature))[:, :size])[:size]
    edf = [size - np.vdot(mean, point.mean_prior.precision)]
    for block, prior in zip(point.blocks, point.priors):
        edf.append(size - np.trace(solve(point.curvature[block, block], prior.precision)))
    return [float(value) for value in edf]


def _worth_keeping(sample: Sample, full: Components, tuner: Tuner, least: int) -> int:
    """How many components matter to the subjects' predicted curves. Serial terms bring many that do not."""
    some = sample.take(np.sort(tuner.deck.spread(2000)))
    predicted = (conditional_scores(some, full) ** 2).mean(axis=0)
    beyond = np.cumsum(predicted[::-1])[::-1] / full.grid.weights.sum()
    return max(int(np.count_nonzero(beyond > _NEGLIGIBLE * full.sigma2)), min(least, full.rank))
