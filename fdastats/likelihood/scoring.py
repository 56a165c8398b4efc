"""Fisher scoring of the penalised likelihood, for a model of fixed rank, serial terms and bases."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from fdastats._types import Floats
from fdastats.components.family import Gaussian, Readings
from fdastats.likelihood import sites
from fdastats.likelihood.covariance import Covariance
from fdastats.likelihood.design import Design
from fdastats.likelihood.linear import Cholesky
from fdastats.likelihood.newton import Newton
from fdastats.likelihood.priors import Prior, semivariances
from fdastats.likelihood.restricted import Derivatives, Marginal, Restricted

MOST_STEPS = 100
# Few visits hardly tell noise from a rough serial term, and the likelihood alone then often leaves no noise.
# So the noise's share of the change between visits has a prior density of this power.
_NOISE_SHARE = 2
# The mean of an exponential prior on the variance of counts' curves. Subjects who never change would make it infinite.
_LARGE_VARIANCE = 50
_KNOWN = 1e30  # a precision that holds the noise of working values at 1
_NEAR = 0.1  # a gain in log-likelihood for each subject, within which the information hardly changes
_NEGLIGIBLE = 0.25  # a gain in log-likelihood that moves no estimate by as much as its standard error


@dataclass(frozen=True)
class State:
    """The covariance's parameters on a design, with the prior of the mean and effect curves, and each loading's."""

    likelihood: Restricted
    mean_prior: Prior
    priors: list[Prior]
    converged: bool = False
    steps: int = 0
    absorbed: float = 0.0  # see `with_noise_df`
    missed: Floats | None = None  # see `sites.missed_slopes`

    @property
    def design(self) -> Design:
        return self.likelihood.marginal.design

    @property
    def covariance(self) -> Covariance:
        return self.likelihood.marginal.covariance

    @property
    def derivatives(self) -> Derivatives:
        return self.likelihood.derivatives

    @cached_property
    def readings(self) -> dict[int, Readings]:
        """Where `readings` keeps its runs, by their first subject."""
        return {}

    def moved(
        self, covariance: Covariance, priors: list[Prior] | None = None, design: Design | None = None
    ) -> "State":
        likelihood = Restricted(Marginal(design or self.design, covariance), self.mean_prior.root)
        return State(
            likelihood,
            self.mean_prior,
            self.priors if priors is None else priors,
            steps=self.steps + 1,
            absorbed=self.absorbed,
            missed=self.missed,
        )

    def with_family(self, family: Gaussian) -> "State":
        """The state with another family that gives the rows the same weights, so nothing is computed again."""
        design = copy.copy(self.design)
        marginal = copy.copy(self.likelihood.marginal)
        likelihood = copy.copy(self.likelihood)
        vars(design)["family"] = replace(family, sigma2=1.0)
        marginal.design, likelihood.marginal = design, marginal
        return self._keeping(likelihood=likelihood)

    @cached_property
    def objective(self) -> float:
        """The penalised log-likelihood."""
        penalty = self._penalty(self.covariance)
        penalty += _NOISE_SHARE * np.log(self._roughness @ self.covariance.vector / self.covariance.sigma2)
        if not self.design.family.has_noise:
            penalty += np.vdot(self.design.gram, self.covariance.matrix) / _LARGE_VARIANCE
        if self.missed is not None:
            penalty -= np.vdot(self.missed, self.covariance.loadings.values[: len(self.missed)])
        return self.likelihood.value - penalty + self.absorbed * np.log(self.covariance.sigma2) / 2

    def _penalty(self, covariance: Covariance) -> float:
        return sum(map(Prior.penalty, self.priors, covariance.loadings.values))

    @cached_property
    def _roughness(self) -> Floats:
        """What each parameter adds to the semivariance from one visit to the next, the loadings apart."""
        serial = self.covariance.serial
        of_serial = semivariances(serial.kinds, self.design.sample.mean_gap) * (serial.level == 0)
        return np.concatenate([np.zeros(self.covariance.loadings.values.size), of_serial, [1]])

    @property
    def counts(self) -> Floats:
        """For each loading, the number of its scores."""
        return np.array(self.design.sample.effective_sizes)[self.covariance.loadings.level]

    @property
    def blocks(self) -> list[slice]:
        """Where each loading's coefficients stand among the covariance's parameters."""
        size, first = len(self.design.basis), self.covariance.places["loadings"].start
        return [slice(first + k * size, first + (k + 1) * size) for k in range(self.covariance.rank)]

    def curvature(self, information: Floats | None = None) -> Floats:
        """The posterior precision of the covariance's parameters."""
        curvature = (self.derivatives.information if information is None else information).copy()
        for block, prior in zip(self.blocks, self.priors):
            curvature[block, block] += prior.precision
        curvature[-1, -1] += 0 if self.design.family.has_noise else _KNOWN
        return curvature

    @cached_property
    def log_volume(self) -> float:
        """Half the log determinant of the loadings' posterior precision."""
        loadings = self.covariance.places["loadings"]
        return Cholesky.of(self.curvature()[loadings, loadings]).log_det / 2

    def rotations(self, size: int) -> Floats:
        """The directions that rotate the loadings, which leaves the likelihood as it is. No step takes them."""
        loadings, order = self.covariance.loadings.values, np.arange(self.covariance.rank)
        duals = loadings @ self.design.gram
        first, second = np.nonzero(self.covariance.loadings.alike & (order[:, None] < order))
        squares = np.einsum("ka,ka->k", loadings, duals) + 1e-300
        weight = 1 / (squares[first] + squares[second])[:, None]
        pairs, rows = np.zeros((len(first), *loadings.shape)), np.zeros((len(first), size))
        pairs[np.arange(len(first)), first] = duals[second] * weight
        pairs[np.arange(len(first)), second] = -duals[first] * weight
        rows[:, self.covariance.places["loadings"]] = pairs.reshape(len(first), loadings.size)
        return rows

    def solve(self, curvature: Floats, right: Floats) -> Floats:
        """Solve with a curvature of the loadings and of any of the other parameters, without rotating."""
        return self._inverse(curvature).solve(right)

    def _inverse(self, curvature: Floats) -> Newton:
        return Newton.of(curvature, self.rotations(len(curvature)), self.design.sample.n_subjects)

    @cached_property
    def gradient(self) -> Floats:
        """Of the `objective`."""
        covariance, gradient, gram = self.covariance, self.derivatives.gradient.copy(), self.design.gram
        for block, prior, row in zip(self.blocks, self.priors, covariance.loadings.values):
            gradient[block] -= prior.gradient(row)
        if not self.design.family.has_noise:
            gradient -= covariance.gradient(np.array([gram / _LARGE_VARIANCE] * covariance.n_levels), 0)
        if self.missed is not None:
            gradient[: self.missed.size] += self.missed.ravel()
        gradient -= _NOISE_SHARE * self._roughness / (self._roughness @ covariance.vector)
        gradient[covariance.places["noise"]] += (self.absorbed / 2 + _NOISE_SHARE) / covariance.sigma2
        return gradient

    @cached_property
    def newton(self) -> Newton:
        """The inverse of the objective's curvature."""
        covariance, curvature = self.covariance, self.curvature()
        # A loading's information vanishes with it; the curvature that holds it at zero is this term.
        values, vectors = np.linalg.eigh(-2 * self.derivatives.by_matrix)
        holdings = (vectors * values.clip(0)[:, None]) @ vectors.swapaxes(1, 2)
        if not self.design.family.has_noise:
            holdings += 2 * self.design.gram / _LARGE_VARIANCE
        for block, level in zip(self.blocks, covariance.loadings.level):
            curvature[block, block] += holdings[level]
        noise, rough = covariance.places["noise"], self._roughness @ covariance.vector
        curvature[noise, noise] += _NOISE_SHARE * (1 / covariance.sigma2 - 1 / rough) ** 2
        return self._inverse(curvature)

    @cached_property
    def step(self) -> tuple[Floats, float]:
        """The scoring step, and the gain that it promises."""
        return self.newton.step(self.gradient, self.covariance.lowest - self.covariance.vector)

    def optimised(self, tolerance: float, most_steps: int = MOST_STEPS) -> "State":
        """Take scoring steps until one promises less than `tolerance`.

        The information is found anew only after a long way. In between, the gradients correct it.
        """
        if not (self.design.family.has_noise or self.design.holds_sites):
            return self._propagated(tolerance, most_steps)
        state, informed = self, self.objective
        for _ in range(most_steps):
            step, gain = state.step
            if abs(gain) < tolerance:
                return state._keeping(converged=True)
            better = state._along(step, gain)
            if better is None and state.newton.secants:
                better = replace(state)
            elif better is None:  # at the top to within rounding, unless much was promised
                return state._keeping(converged=abs(gain) < 1)
            elif better.objective - informed < _NEAR * self.design.sample.effective_sizes[-1]:
                taken = better.covariance.vector - state.covariance.vector
                vars(better)["newton"] = state.newton.corrected(taken, state.gradient - better.gradient)
            else:
                informed = better.objective
            state = better
        return state._keeping(converged=abs(gain) < max(tolerance, _NEGLIGIBLE))

    def refreshed(self, step: float = 1.0) -> "State":
        """With the working values of counts brought into line with this model."""
        return self.moved(self.covariance, design=sites.refreshed(self, step))

    def _propagated(self, tolerance: float, most_steps: int) -> "State":
        """`optimised` for counts. Working values hold only near the model that gave them, so they follow each step."""
        state, share, gain, change = self, 1.0, np.inf, np.inf
        for _ in range(most_steps):
            step, gain = state.step
            if abs(gain) + abs(change) < tolerance:
                break
            stepped = (abs(gain) > tolerance / 10 and state._along(step, gain)) or state
            state, before = stepped.refreshed(share), change
            change = (state.objective - stepped.objective) / share
            if -change / (before or np.inf) > 0.5 and abs(change) > tolerance:  # the sites swing to and fro
                share = max(0.6 * share, 0.2)
        return state._keeping(converged=abs(gain) + abs(change) < max(tolerance, _NEGLIGIBLE))

    def _keeping(self, **changes: Any) -> "State":
        """A copy with changes that leave the optimisation as it is."""
        marked = replace(self, **changes)
        known = {"objective", "gradient", "newton", "step", "log_volume", "readings"} & vars(self).keys()
        vars(marked).update({name: vars(self)[name] for name in known})
        return marked

    def _along(self, step: Floats, promised: float) -> "State | None":
        """A better state along a step: nearer if the step overshoots, further if it falls well short."""
        old = self.covariance
        loadings = old.loadings.values
        change, duals = old.at(step).loadings.values, loadings @ self.design.gram
        alike = old.loadings.alike
        mixing = Cholesky.of(duals @ loadings.T * alike).solve(duals @ change.T * alike).T.clip(-2, 2)

        def at(length: float, mixing: Floats) -> Covariance:
            moved = loadings + length * (change - mixing @ loadings)
            vector = old.vector + min(length, 1) * step
            vector[: loadings.size] = (moved + length * mixing @ moved).ravel()
            return old.at(vector)

        # Precise curves fix the loadings' span far more tightly than their mixing within it, so the span is
        # moved first and then mixed. Where the priors are the tighter, a straight step does better.
        reach = 3 * (1 + np.abs(old.vector).max())  # no parameter goes far beyond the size of the rest
        lengths, ways = reach / max(np.abs(step).max(), reach) * 0.4 ** np.arange(8), [mixing, 0 * mixing]
        if self._penalty(at(lengths[0], ways[0])) - self._penalty(at(lengths[0], ways[1])) > promised / 2:
            ways.reverse()
        for length, way in product(lengths, ways):
            trial = self.moved(at(length, way))
            if trial.objective > self.objective:
                # The slope and the gain fix a parabola, whose top is at this multiple of the step.
                top = 1 / max(2 - (trial.objective - self.objective) / max(promised, 1e-300), 0.125)
                further = self.moved(at(top, way)) if length == 1 and not 0.6 < top < 2 else trial
                return max(trial, further, key=lambda state: state.objective)
        return None

    def with_noise_df(self) -> "State":
        """The state whose objective allows, as REML does for the mean, for the noise that the loadings absorb:
        their effective degrees of freedom, in the share of their information that noise limits."""
        at, total = self.derivatives, 0.0
        loadings = self.covariance.loadings
        for block, prior, row, level, n in zip(
            self.blocks, self.priors, loadings.values, loadings.level, self.counts
        ):
            factor = Cholesky.of(at.information[block, block] + prior.precision)
            total += row @ at.precision[level] @ row / n * np.trace(factor.solve(at.noise_precision[level]))
        return replace(self, absorbed=min(total, self.design.count / 4))
