"""The joint fit of several responses: from their separate fits to the record."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from fdastats._runtime import added
from fdastats._types import Floats, Ints
from fdastats.components.eigenpairs import Components, joint_components
from fdastats.components.estimate import Estimate, Options, Uncertainty
from fdastats.components.functions import Grid, Spline
from fdastats.components.joint import JointModel, JointReadings
from fdastats.components.model import LatentModel
from fdastats.data.sample import Sample, column_of
from fdastats.joint import errors, search
from fdastats.joint.problem import Problem
from fdastats.joint.scoring import Parameters, State
from fdastats.joint.spaces import Space
from fdastats.likelihood.fit import NEGLIGIBLE, LikelihoodEstimate
from fdastats.likelihood.linear import root

# The model is chosen on some subjects, whose number times their coordinates' square is this, and then fitted to all.
_SEARCH_WORK, _LEAST_SEARCHED = 4e6, 500


@dataclass(frozen=True)
class JointEstimate(Estimate):
    """A joint fit. Its `components` are the first response's part.

    Attributes
    ----------
    parts : tuple of Components
        Each response's part of the joint components, in its own unit.
    weights : array
        What each response's squares count for in the components.
    length : float or None
        The domain's, if the weights standardise the responses.
    separate : tuple of LikelihoodEstimate
    spaces, parameters, noise
        The fit's state, for standardised values.
    linked : array
        Which responses share anything with another.
    """

    model: JointModel  # type: ignore[assignment]
    parts: tuple[Components, ...]
    weights: Floats
    length: float | None
    separate: tuple[LikelihoodEstimate, ...]
    spaces: tuple[Space, ...]
    parameters: Parameters
    noise: Floats
    linked: np.ndarray
    converged: bool

    method: ClassVar[str] = "likelihood"

    @cached_property
    def params(self) -> Floats:
        """Each response's effects, the retained eigenvalues, and each response's sigma2."""
        responses = self.model.responses
        eigenvalues = self.components.eigenvalues[: self.retained]
        noise = [x for own in responses for x in own.family.parameters.values()]
        return np.concatenate([*(own.effects for own in responses), eigenvalues, noise])

    @property
    def responses(self) -> list[tuple[float, Estimate]]:
        counts = {
            "supported": self.supported,
            "retained": self.retained,
            "df": self.df,
            "converged": self.converged,
        }
        return [
            (weight, replace(own, model=model, components=part, **counts))  # type: ignore[arg-type]
            for weight, own, model, part in zip(self.weights, self.separate, self.model.responses, self.parts)
        ]

    def log_likelihoods(self, sample: Sample, ranks: list[int]) -> Floats:
        """That of the whole model, however many components are reported."""
        return np.full(
            len(ranks),
            sum(self.model.over(sample, lambda readings: readings.sums.log_likelihood() + readings.constant)),
        )

    def retaining(self, asked: int | float | str | None, sample: Sample) -> Self:
        if isinstance(asked, str):
            raise ValueError(
                f"n_components={asked!r} cannot choose for several responses. Leave it out, or give a number."
            )
        return super().retaining(asked, sample)

    def uncertainty(self, sample: Sample) -> Uncertainty:
        problem = Problem(sample, self.separate, self.spaces)
        state = State(problem.rows(problem.own_fixed, self.noise), self.parameters, thoroughness=500)
        return errors.uncertainty(problem, state, self, self.length is not None)

    def refit(self, sample: Sample, subjects: Ints) -> Estimate | None:
        sample = sample.take(subjects)
        owns = [sample.of_response(which)[0] for which in range(len(self.separate))]
        if not all(own.can_be_fitted for own in owns):
            return None
        separate = tuple(old.refit(own, np.arange(own.n_subjects)) for old, own in zip(self.separate, owns))
        problem = Problem(sample, separate, self.spaces)
        return _estimate(problem, self.parameters, self.noise, self.components.grid, self.length)


def fit(
    sample: Sample, separate: list[LikelihoodEstimate], options: Options, length: float | None
) -> JointEstimate:
    """Find what the responses share. `length` is the domain's, or None to leave them in their own units."""
    grid = max((own.components.grid for own in separate), key=lambda grid: len(grid.points))
    estimate = _estimate(*_chosen(Problem(sample, tuple(separate))), grid, length)
    if not estimate.converged and all(own.converged for own in separate):
        warnings.warn(
            "The joint fit did not converge, so its estimates may be poor. Compare it with fits of each response.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return estimate.retaining(options.n_components, sample)


def _chosen(problem: Problem) -> tuple[Problem, Parameters, Floats]:
    """The best model in general spaces and then, if anything is shared, in spaces that suit it; with its noise."""
    most = max(_SEARCH_WORK / sum(map(len, problem.spaces)) ** 2, _LEAST_SEARCHED)
    rows = problem.rows(problem.own_fixed, np.eye(len(problem.spaces)), most)
    own = [alone.covariance.loadings.values for alone in problem.separate]
    state = search.best_model(search.separate(rows, own), problem.has_noise)
    if problem.linked(state).any():
        problem, parameters = problem.refined(state)
        rows = problem.rows(problem.own_fixed, state.rows.noise, most)
        state = search.best_model(State(rows, parameters), problem.has_noise)
        if rows.stands_for > 1:
            state = search.pruned(State(problem.rows(problem.own_fixed, state.rows.noise), state.parameters))
    return problem, state.parameters, state.rows.noise


def _estimate(
    problem: Problem, parameters: Parameters, noise: Floats, grid: Grid, length: float | None
) -> JointEstimate:
    """The record of the optimum that lies near these parameters."""
    fixed = problem.own_fixed
    state = State(problem.rows(fixed, noise), parameters, converged=True)
    if (linked := problem.linked(state)).any():
        state = search.settled(
            State(problem.rows(problem.pooled(state).by_response, noise), parameters),
            problem.has_noise & linked,
        )
        fixed = problem.pooled(state).by_response
    model, spread, latent = _spread(problem, _model(problem, state.rescaled(), fixed), state.rows.kept)
    factors = [own.loadings.like(own.loadings.coefficients @ spread) for own in model.responses]
    sigma2, span = np.array([own.family.sigma2 for own in model.responses]), grid.weights.sum()
    variances = np.array([grid.weights @ (factor(grid.points) ** 2).sum(axis=1) for factor in factors])
    weights = np.ones(len(factors)) if length is None else 1 / length / (variances + 1e-9 * sigma2)
    parts = joint_components(factors, [own.loadings for own in model.responses], weights, grid)
    # The smallest components are left out as far as they matter to no response's predicted curves.
    scores = (latent @ parts[0].projection) ** 2
    needed = min(len(state.parameters.priors), len(parts[0].spectrum))
    for part, variance, own in zip(parts, sigma2, problem.states):
        variance = variance / np.mean(column_of(own.design.sample.extra, "precision"))
        added_by = scores.mean(axis=0) * (grid.weights @ part.eigenfunctions(grid.points) ** 2)
        needed = max(needed, int(np.count_nonzero(np.cumsum(added_by[::-1]) > NEGLIGIBLE * variance * span)))
    return JointEstimate(
        model,
        parts[0],
        supported=needed,
        retained=needed,
        df=np.full(len(parts[0].eigenvalues) + 1, problem.effective_df(state)),
        parts=parts,
        weights=weights,
        length=length,
        separate=problem.separate,
        spaces=problem.spaces,
        parameters=state.parameters,
        noise=state.rows.noise,
        linked=problem.linked(state),
        converged=state.converged and all(own.converged for own in problem.separate),
    )


def _model(problem: Problem, state: State, fixed: list[Floats]) -> JointModel:
    """In the user's units. A response that shares nothing keeps the model of its own fit."""
    linked, noise, models = problem.linked(state), problem.noise(state), list[LatentModel]()
    factors = problem.factors(
        state, [own.model.loadings.coefficients / own.scaling.scale for own in problem.separate]
    )
    for r, (own, alone, factor) in enumerate(zip(problem.separate, problem.states, factors)):
        model = replace(own.model, loadings=Spline(factor.basis, own.scaling.scale * factor.coefficients))
        if linked[r]:
            part, family = own.scaling.in_units(alone.design.fixed(fixed[r])), own.model.family
            family = replace(family, sigma2=family.sigma2 * noise[r, r])
            model = replace(model, mean=part.mean, effects=part.effects, varying=part.varying, family=family)
        models.append(model)
    sd = np.sqrt(noise.diagonal())
    return JointModel(tuple(models), tuple(own.model for own in problem.separate), noise / sd / sd[:, None])


def _spread(problem: Problem, model: JointModel, kept: float) -> tuple[JointModel, Floats, Floats]:
    """A root of the covariance of z over the subjects' own posteriors, as for one response, and their centred
    means; and first the model whose means hold what centring took."""

    def of_run(readings: JointReadings) -> tuple[list[Floats], Floats]:
        posterior = readings.posterior
        roots = (posterior.root * np.sqrt(np.reshape(readings.sums.weights, (-1, 1, 1)))).reshape(
            -1, max(model.rank, 1)
        )[:, : model.rank]
        return [posterior.mean], roots.T @ roots

    means, unknown = added(model.over(problem.sample, of_run))
    weights, responses = problem.sample.weights, []
    shift = np.average(latent := np.concatenate(means), 0, weights)
    for own, state in zip(model.responses, problem.states):
        responses.append(
            replace(
                own,
                mean=own.mean.like(
                    own.mean.coefficients + state.design.lift @ own.loadings.coefficients @ shift
                ),
            )
        )
    latent -= shift
    return (
        replace(model, responses=tuple(responses)),
        root((latent.T * weights @ latent / kept + unknown) / weights.sum()),
        latent,
    )
