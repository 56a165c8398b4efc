"""What a joint fit starts from: the sample, and each response's own fit to it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from fdastats._types import Floats
from fdastats.components.functions import Spline
from fdastats.components.joint import working_sample
from fdastats.data.sample import Sample
from fdastats.joint import search
from fdastats.joint.fixed import Pooled
from fdastats.joint.scoring import Parameters, Rows, State
from fdastats.joint.spaces import Space
from fdastats.likelihood import scoring
from fdastats.likelihood.fit import LikelihoodEstimate
from fdastats.likelihood.linear import Cholesky, root


@dataclass(frozen=True, eq=False)
class Problem:
    """The separate fits give each response its splines, the prior of its mean, and its readings' weights."""

    sample: Sample
    separate: tuple[LikelihoodEstimate, ...]
    given_spaces: tuple[Space, ...] = ()

    @cached_property
    def states(self) -> list[scoring.State]:
        return [own.state(self.sample.of_response(r)[0]) for r, own in enumerate(self.separate)]

    @cached_property
    def spaces(self) -> tuple[Space, ...]:
        return self.given_spaces or tuple(Space.of(state, len(self.states)) for state in self.states)

    @property
    def own_fixed(self) -> list[Floats]:
        return [state.likelihood.fixed for state in self.states]

    @property
    def has_noise(self) -> np.ndarray:
        return np.ones(len(self.separate), bool)

    def _readings(self, which: int, _: Sample | None = None) -> tuple[Floats, Floats, Floats]:
        """One response's standardised values, their noise variances and their trust."""
        design, sigma2 = self.states[which].design, self.states[which].covariance.sigma2
        return design.sample.value, sigma2 * design.family.variance(design.sample.time), design.trust

    def rows(self, fixed: list[Floats], noise: Floats) -> Rows:
        """The residuals from these fixed coefficients. What lies beyond a response's space counts as noise."""

        def residuals(which: int, _: Sample) -> tuple[Floats, Floats, Floats]:
            (values, variances, trust), design = self._readings(which), self.states[which].design
            part, time = design.fixed(fixed[which]), design.sample.time
            beyond = np.vdot(self.spaces[which].beyond, design.gram @ self.spaces[which].beyond)
            return (
                values - part.mean(time) - part.offsets(time, design.sample.covariates),
                variances + beyond,
                trust,
            )

        lost = np.mean([state.derivatives.lost[0] for state in self.states])
        sample = replace(working_sample(self.sample, residuals), covariates=self.sample.covariates[:, :0])
        return Rows(sample, self.spaces, noise, max(1 - lost / sample.n_subjects, 1 / sample.n_subjects))

    def refined(self, state: State) -> tuple["Problem", Parameters]:
        """With each response's space chosen again for the joint loadings, and those loadings in the new spaces."""
        old, spaces = state.parameters, list(self.spaces)
        for r in np.flatnonzero(old.priors.any(axis=0)).tolist():
            present = np.flatnonzero(old.priors[:, r])
            information, scores = (x[present] for x in search.quadratics(state, r))
            sd = np.sqrt(old.priors[present, r])[:, None]
            information, own = information * sd[:, None] ** 2, old.loadings[present, state.rows.blocks[r]] / sd
            average = information.mean(axis=0)
            scores = own @ average + (scores * sd - np.einsum("kab,kb->ka", information, own))
            spaces[r] = spaces[r].refined(self.states[r], len(spaces), average, scores.T)
        moves = [new.coordinates @ space.functions.coefficients for new, space in zip(spaces, self.spaces)]
        problem = replace(self, given_spaces=tuple(spaces))
        vars(problem)["states"] = self.states
        return problem, replace(old, loadings=old.loadings @ linalg.block_diag(*moves).T)

    def linked(self, state: State) -> np.ndarray:
        """Which responses share a loading, or their noise, with another."""
        parameters = state.parameters
        return parameters.priors[parameters.is_shared].any(axis=0) | (
            np.count_nonzero(state.rows.noise, axis=0) > 1
        )

    def factors(self, state: State, alone: list[Floats]) -> list[Spline]:
        """Each response's loadings on the common z. One that is not `linked` has the factor that it has `alone`."""
        linked, parameters = self.linked(state), state.parameters
        loadings, own = parameters.loadings[parameters.priors[:, linked].any(axis=1)], []
        for r, space in enumerate(self.spaces):
            functions = space.functions.coefficients
            serial = (
                parameters.serial[r] * functions @ space.serial @ functions.T + space.beyond @ space.beyond.T
            )
            own.append(root(serial) if linked[r] else alone[r])
        apart = np.vsplit(linalg.block_diag(*own), np.cumsum(list(map(len, own)))[:-1])
        return [
            space.functions.like(np.hstack([space.functions.coefficients @ loadings[:, block].T, columns]))
            for space, block, columns in zip(self.spaces, state.rows.blocks, apart)
        ]

    def pooled(self, state: State) -> Pooled:
        factors, noise = self.factors(state, [own.covariance.factor for own in self.states]), state.rows.noise
        noise = np.where(self.linked(state), noise, np.eye(len(noise)))
        sample, scalings = working_sample(self.sample, self._readings), [own.scaling for own in self.separate]
        return Pooled(sample, self.states, scalings, factors, noise)

    def effective_df(self, state: State) -> float:
        """The separate fits', with those of the linked responses' loadings replaced."""
        linked, size, coordinate = self.linked(state), len(state.variances), state.entries[1]
        total = sum(own.df[own.supported] for own in self.separate) + np.count_nonzero(
            np.triu(state.rows.noise, 1)
        )
        errors = Cholesky.of(state.curvature[:size, :size]).whitener
        total += (1 - (errors**2).sum(axis=0) / state.variances) @ linked[state.rows.response[coordinate]]
        return float(
            total - sum(own.df[own.covariance.rank] - own.df[0] for own, x in zip(self.separate, linked) if x)
        )
