"""Fisher scoring of the penalised likelihood, for a model of fixed rank, serial terms and basis."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from fdastats._types import Floats
from fdastats.decomposition.likelihood.gaussian import Derivatives, Likelihood, Parameters
from fdastats.decomposition.likelihood.priors import Prior

LEAST_SIGMA2 = 1e-5  # of the residuals' variance; below it the likelihood is too steep to climb
MOST_STEPS = 100
_COMPONENT_PRICE = 3.0  # in log evidence, for the choice of a component's prior
_SERIAL_PRICE = 4.0  # the same for each serial term's variance


def solve(matrix: Floats, right: Floats) -> Floats:
    """Solve with a positive semi-definite matrix, whose rows may differ hugely in scale."""
    if not right.size:
        return right
    scale = 1 / np.sqrt(np.maximum(np.diag(matrix), 1e-300))
    return (
        scale * linalg.cho_solve((_factor(matrix, scale), True), (scale * right.T).T, check_finite=False).T
    ).T


def log_det(matrix: Floats) -> float:
    scale = 1 / np.sqrt(np.maximum(np.diag(matrix), 1e-300))
    return 2 * float(np.log(np.diag(_factor(matrix, scale)) / scale).sum())


def _factor(matrix: Floats, scale: Floats) -> Floats:
    """The Cholesky factor at unit diagonal, with the least ridge that rounding error calls for."""
    scaled, ridge = matrix * scale * scale[:, None], 1e-14
    while len(matrix):
        factor, failed = linalg.lapack.dpotrf(scaled + ridge * np.eye(len(matrix)), lower=True)
        if not failed or ridge > len(matrix):
            return factor
        ridge *= 100
    return scaled


def _lengths(at: Parameters, step: Floats, count: int) -> Floats:
    """Ever shorter multiples of a step to try. None takes a parameter far beyond the size of the rest."""
    reach = 3 * (1 + np.abs(at.random).max())
    return reach / max(np.abs(step).max(), reach) * 0.4 ** np.arange(count)


@dataclass(frozen=True)
class Point:
    """Parameters, their priors, and the likelihood's derivatives there."""

    likelihood: Likelihood
    parameters: Parameters
    mean_prior: Prior
    priors: list[Prior]
    at: Derivatives
    converged: bool = False

    @classmethod
    def start(cls, likelihood: Likelihood, parameters: Parameters) -> "Point":
        """The point at these parameters, with priors chosen for them."""
        unset = Prior(np.empty((0, 0)))
        return cls(likelihood, parameters, unset, [], likelihood(parameters)).retuned()

    def moved(self, parameters: Parameters, priors: list[Prior] | None = None) -> "Point":
        priors = self.priors if priors is None else priors
        return Point(self.likelihood, parameters, self.mean_prior, priors, self.likelihood(parameters))

    @property
    def size(self) -> int:
        return self.likelihood.splines.size

    @cached_property
    def objective(self) -> float:
        """The penalised log-likelihood."""
        penalties = (prior.penalty(row) for prior, row in zip(self.priors, self.parameters.loadings))
        return self.at.value - self.mean_prior.penalty(self.parameters.fixed[: self.size]) - sum(penalties)

    @cached_property
    def evidence(self) -> float:
        """Laplace's approximation to the log marginal likelihood, which compares models."""
        cut, parameters = self.parameters.loadings.size, self.parameters
        volume = log_det(self.fixed_curvature) + log_det(self.curvature[:cut, :cut])
        volume -= sum(prior.log_det for prior in [self.mean_prior, *self.priors])
        price = _COMPONENT_PRICE * parameters.rank + _SERIAL_PRICE * np.count_nonzero(parameters.serial)
        # With few distinct times a serial term can pass for the noise. Real readings have some noise.
        price += min(2 * np.log1p(parameters.serial.sum() / (5 * parameters.sigma2)), 4)
        return self.objective - volume / 2 - price

    def lead_over(self, other: "Point") -> float:
        """The difference in evidence. What a further component gains on one or two subjects alone is
        not counted: it would describe those outliers, and mislead about everyone else."""
        extra = np.sign(self.parameters.rank - other.parameters.rank)
        gains = np.sort(extra * (self.at.by_subject - other.at.by_subject))
        lone = gains[-2:].sum() - 2 * gains[-3] if len(gains) >= 10 else 0
        return float(self.evidence - other.evidence - extra * lone)

    @cached_property
    def fixed_curvature(self) -> Floats:
        """The posterior precision of the mean's coefficients and the effects."""
        curvature = self.at.fixed_information.copy()
        curvature[: self.size, : self.size] += self.mean_prior.precision
        return curvature

    @cached_property
    def curvature(self) -> Floats:
        """The posterior precision of the covariance's parameters."""
        curvature = self.at.information.copy()
        for block, prior in zip(self.blocks, self.priors):
            curvature[block, block] += prior.precision
        return curvature

    @property
    def blocks(self) -> list[slice]:
        """Where each component's coefficients stand in the vector of the covariance's parameters."""
        return [slice(k * self.size, (k + 1) * self.size) for k in range(self.parameters.rank)]

    @property
    def free(self) -> np.ndarray:
        """Which of the covariance's parameters are in the model."""
        return np.concatenate(
            [np.ones(self.parameters.loadings.size, bool), self.parameters.serial > 0, [True]]
        )

    @cached_property
    def turns(self) -> Floats:
        """The directions that turn the loadings, which leaves the likelihood as it is. No step takes them."""
        loadings = self.parameters.loadings
        rank, dual = len(loadings), loadings @ self.likelihood.splines.gram
        first, second = np.triu_indices(rank, 1)
        turns = np.zeros((len(first), len(self.at.gradient)))
        pairs = turns[:, : loadings.size].reshape(len(first), rank, self.size)
        squares = np.einsum("ka,ka->k", loadings, dual) + 1e-300
        weight = 1 / (squares[first] + squares[second])[:, None]
        pairs[np.arange(len(first)), first] = dual[second] * weight
        pairs[np.arange(len(first)), second] = -dual[first] * weight
        return turns

    def solve_free(self, right: Floats, free: np.ndarray, curvature: Floats | None = None) -> Floats:
        """Solve with the curvature of the `free` parameters, under the constraint of no turning."""
        turns = self.turns[:, free]
        matrix = (self.curvature if curvature is None else curvature)[free][:, free]
        matrix = matrix + self.likelihood.sample.n_subjects * turns.T @ turns
        solved = solve(matrix, np.column_stack([turns.T, right]))
        of_turns, plain = solved[:, : len(turns)], solved[:, len(turns) :]
        return (plain - of_turns @ solve(turns @ of_turns, turns @ plain)).reshape(right.shape)

    def retuned(self) -> "Point":
        """The same model with orthogonal loadings in order of size, and a prior chosen anew for each function."""
        old, at, size, family = self.parameters, self.at, self.size, self.likelihood.priors
        turn = np.linalg.eigh(old.loadings @ self.likelihood.splines.gram @ old.loadings.T)[1][:, ::-1].T

        def turned(rows: Floats) -> Floats:
            cut = old.loadings.size
            top = turn @ rows[:cut].reshape(old.rank, size * rows[0].size)
            return np.concatenate([top.reshape(rows[:cut].shape), rows[cut:]])

        at = replace(at, gradient=turned(at.gradient), information=turned(turned(at.information).T))
        new = replace(old, loadings=turn @ old.loadings)
        mean = family.for_mean(new.fixed[:size], at.fixed_gradient[:size], at.precision)
        priors = [
            family.for_loading(k, new.loadings, at.gradient[block], at.information[block, block])
            for k, block in enumerate(self.blocks)
        ]
        return Point(self.likelihood, new, mean, priors, at)

    def fixed_step(self) -> tuple[Floats, float]:
        """The step to the best mean and effects under the present covariance, and its gain."""
        gradient = self.at.fixed_gradient.copy()
        gradient[: self.size] -= self.mean_prior.gradient(self.parameters.fixed[: self.size])
        step = solve(self.fixed_curvature, gradient)
        return step, float(gradient @ step) / 2

    def step(self) -> tuple[Floats, Floats, float]:
        """The scoring steps of both vectors of parameters, and the gain that they promise."""
        parameters, (fixed_step, fixed_gain) = self.parameters, self.fixed_step()
        # A component's information vanishes with it; the curvature that holds it at zero is this term.
        values, vectors = np.linalg.eigh(-2 * self.at.pull)
        gradient, curvature = self.at.gradient.copy(), self.curvature.copy()
        for block, prior, row in zip(self.blocks, self.priors, parameters.loadings):
            gradient[block] -= prior.gradient(row)
            curvature[block, block] += (vectors * values.clip(0)) @ vectors.T
        lowest = np.full(len(gradient), -np.inf)
        lowest[parameters.loadings.size :] = -np.append(parameters.serial, 0)
        lowest[-1] = max(0.1 * parameters.sigma2, LEAST_SIGMA2) - parameters.sigma2
        free, step = self.free, np.zeros(len(gradient))
        while True:  # variances that would cross their bound stop there, and the rest is solved again
            held = curvature[free][:, ~free] @ step[~free]
            step[free] = self.solve_free(gradient[free] - held, free, curvature) if free.any() else 0
            if not (crossed := step < lowest).any():
                break
            worst = np.flatnonzero(crossed)[np.argmax(step[crossed] / np.minimum(lowest[crossed], -1e-300))]
            step[worst], free[worst] = lowest[worst], False
        gain = fixed_gain + gradient @ step - step @ curvature @ step / 2
        return fixed_step, step, float(gain)

    def climbed(self, tolerance: float, most_steps: int = MOST_STEPS) -> "Point":
        """Take scoring steps until one promises less than `tolerance`."""
        point = self
        for _ in range(most_steps):
            fixed_step, step, gain = point.step()
            if abs(gain) < tolerance:
                return replace(point, converged=True)
            better = point._along(fixed_step, step, gain)
            if better is None:  # at the top to within rounding, unless much was promised
                return replace(point, converged=abs(gain) < 1)
            point = better
        return replace(point, converged=abs(gain) < 10 * tolerance)

    def _along(self, fixed_step: Floats, step: Floats, promised: float) -> "Point | None":
        """A better point along a step: nearer if the step overshoots, further if it falls well short."""
        old = self.parameters

        def at(length: float) -> Point:
            random = old.random + length * step
            random[old.loadings.size :] = (old.random + min(length, 1) * step)[old.loadings.size :]
            return self.moved(old.with_vectors(old.fixed + min(length, 1) * fixed_step, random))

        for length in _lengths(old, step, 8):
            trial = at(length)
            if trial.objective > self.objective:
                # The slope and the gain fix a parabola, whose top is at this multiple of the step.
                top = 1 / max(2 - (trial.objective - self.objective) / max(promised, 1e-300), 0.125)
                further = at(top) if length == 1 and not 0.6 < top < 2 else trial
                return max(trial, further, key=lambda point: point.objective)
        return None

    def relaxed(self) -> "Point":
        """Re-estimate the covariance within the loadings' span without the priors, which shrink it."""
        point, (rank, size) = self, self.parameters.loadings.shape
        first, second = np.triu_indices(rank)
        for _ in range(5):
            old, rest = point.parameters, np.flatnonzero(point.free[rank * size :]) + rank * size
            directions = np.zeros((len(first) + len(rest), len(point.free)))
            mixes = directions[: len(first), : rank * size].reshape(len(first), rank, size)
            mixes[np.arange(len(first)), first] = old.loadings[second]
            mixes[np.arange(len(first)), second] = old.loadings[first]
            directions[len(first) + np.arange(len(rest)), rest] = 1
            gradient = directions @ point.at.gradient
            weights = solve(directions @ point.at.information @ directions.T, gradient)
            if gradient @ weights / 2 < 1e-2:
                break
            for length in _lengths(old, weights @ directions, 4):
                random = old.random + length * weights @ directions
                random[rest] = np.maximum(random[rest], 0.3 * old.random[rest])
                random[-1] = max(random[-1], LEAST_SIGMA2)
                trial = point.moved(old.with_vectors(old.fixed, random))
                if trial.at.value > point.at.value:
                    point = trial
                    break
        return replace(point, converged=self.converged)
