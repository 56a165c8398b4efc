"""What a joint fit starts from: the sample, and each response's own fit to it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from fdastats._types import Floats
from fdastats.components.functions import Spline
from fdastats.components.joint import working_sample
from fdastats.data.folds import SubjectOrder
from fdastats.data.sample import Sample
from fdastats.joint import search
from fdastats.joint.fixed import Pooled
from fdastats.joint.scoring import Parameters, Rows, State
from fdastats.joint.spaces import Space
from fdastats.likelihood import scoring
from fdastats.likelihood.fit import LikelihoodEstimate
from fdastats.likelihood.linear import Cholesky, root

_FEW = 3  # with so many subjects more than shared loadings, nearly all that looks shared may be chance
_UNSEEN = 0.003  # of the noise in a subject's readings: a lesser share is not worth a score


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
        return np.array([own.model.family.has_noise for own in self.separate])

    def _readings(self, which: int, _: Sample | None = None) -> tuple[Floats, Floats, Floats]:
        """One response's standardised values, their noise variances and their trust."""
        design, sigma2 = self.states[which].design, self.states[which].covariance.sigma2
        return design.sample.value, sigma2 * design.family.variances(design.sample), design.trust

    @cached_property
    def beyond(self) -> Floats:
        """The average variance of what lies beyond each response's space."""
        return np.array(
            [np.vdot(s.beyond, own.design.gram @ s.beyond) for s, own in zip(self.spaces, self.states)]
        )

    def noise(self, state: State) -> Floats:
        """The noise's covariance over the separate fits' variances. The state's counts what lies `beyond` too."""
        sigma2, noise = np.array([own.covariance.sigma2 for own in self.states]), state.rows.noise
        change = np.sqrt(noise.diagonal()) ** (self.linked(state) * sigma2 / (sigma2 + self.beyond) - 1)
        return noise * change * change[:, None]

    def rows(self, fixed: list[Floats], noise: Floats, most: float = np.inf) -> Rows:
        """The residuals from these fixed coefficients, of at `most` so many subjects.

        What lies beyond a response's space counts as noise.
        """

        def residuals(which: int, _: Sample) -> tuple[Floats, Floats, Floats]:
            (values, variances, trust), design = self._readings(which), self.states[which].design
            part, time = design.fixed(fixed[which]), design.sample.time
            return (
                values - part.mean(time) - part.offsets(time, design.sample.covariates),
                variances + self.beyond[which],
                trust,
            )

        lost = np.mean([state.derivatives.lost[0] for state in self.states])
        sample = replace(working_sample(self.sample, residuals), covariates=self.sample.covariates[:, :0])
        order = SubjectOrder.of(self.sample).order
        counts = sample.per_subject(1.0 * ~np.isnan(sample.extra["responses"]))[order]
        order, size = order[np.lexsort([counts.sum(axis=1), *(counts > 0).T])], int(min(most, len(order)))
        sample = sample.take(order[((np.arange(size) + 0.5) * len(order) / size).astype(np.intp)])
        return Rows(
            sample,
            self.spaces,
            noise,
            max(1 - lost / self.sample.effective_sizes[0], 1 / len(order)),
            len(order) / size,
        )

    def refined(self, state: State) -> tuple["Problem", Parameters]:
        """With each response's space chosen again for the joint loadings, and those loadings in the new spaces."""
        old, spaces = state.parameters, list(self.spaces)
        for r in np.flatnonzero(old.priors.any(axis=0)).tolist():
            present = np.flatnonzero(old.priors[:, r])
            information, scores = (x[present] for x in search.quadratics(state, r))
            sd = np.sqrt(old.priors[present, r])[:, None]
            information = information * sd[:, None] ** 2
            own = old.loadings[present, state.rows.blocks[r]] / sd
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
        """Each response's loadings on the common z. One that is not `linked` has the factor that it has `alone`.

        Few subjects make responses look more closely tied than they are. So a share of what each has in common
        with the others, which falls quickly with its subjects, is made its own.
        """
        linked, parameters, own = self.linked(state), state.parameters, []
        touches = parameters.priors[:, linked].any(axis=1)
        loadings, is_shared = parameters.loadings[touches], parameters.is_shared[touches]
        for r, (space, block, fitted) in enumerate(zip(self.spaces, state.rows.blocks, self.states)):
            functions, n = space.functions.coefficients, fitted.design.sample.effective_sizes[0]
            share, common = min((is_shared.sum() + _FEW) / n, 0.9) ** 2, loadings[is_shared, block]
            signal, turn = np.linalg.eigh(share * common @ space.gram @ common.T / n)
            turn = turn[:, signal > _UNSEEN]
            loadings[is_shared, block] -= (1 - np.sqrt(1 - share)) * turn @ (turn.T @ common)
            inside = parameters.serial[r] * space.serial + share * common.T @ turn @ turn.T @ common
            own.append(
                root(functions @ inside @ functions.T + space.beyond @ space.beyond.T)
                if linked[r]
                else alone[r]
            )
        apart = np.vsplit(linalg.block_diag(*own), np.cumsum(list(map(len, own)))[:-1])
        return [
            space.functions.like(np.hstack([space.functions.coefficients @ loadings[:, block].T, columns]))
            for space, block, columns in zip(self.spaces, state.rows.blocks, apart)
        ]

    def pooled(self, state: State) -> Pooled:
        factors = self.factors(state, [own.covariance.factor for own in self.states])
        noise = self.noise(state)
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
