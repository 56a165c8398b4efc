"""Choosing the priors of the mean, of the effect curves and of each loading, given the rest of the model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from fdastats._types import Floats
from fdastats.basis.splines import BSpline
from fdastats.likelihood.covariance import Covariance
from fdastats.likelihood.design import Design
from fdastats.likelihood.linear import Cholesky, average_block
from fdastats.likelihood.priors import FINE, Choice, Prior, matern52, possible, process, steady_wave
from fdastats.likelihood.restricted import Marginal, Restricted
from fdastats.likelihood.scoring import State

_MOST_CYCLES = 3
_STANDS_OUT = 6  # times the upper decile of the periodogram; a weaker peak is not worth trying
_ALONG_LOADINGS = 4  # the prior variance of the mean's coefficient on a loading, which leaves it free
_MIXING = 0.02  # the prior variance of one loading's coefficient on another


def tuned(
    design: Design,
    covariance: Covariance,
    of_mean: Prior | None = None,
    steps: int = 0,
    final: bool = False,
) -> State:
    """Orthogonal loadings in order of size, and a prior for each function, unless the mean's is given.

    The `final` prior of the mean leaves it free along the loadings.
    """
    loadings = covariance.loadings.values.copy()
    for level, terms in enumerate(covariance.levels):
        own = terms.loadings.values
        loadings[covariance.loadings.level == level] = (
            np.linalg.eigh(own @ design.gram @ own.T)[1][:, ::-1].T @ own
        )
    serial = covariance.serial.only(covariance.serial.values > 0)
    marginal = Marginal(design, replace(covariance.with_loadings(loadings), serial=serial))
    of_mean = of_mean or mean_prior(marginal, final)
    state = State(Restricted(marginal, of_mean.root), of_mean, [], steps=steps + 1)
    return replace(state, priors=[loading_prior(state, k) for k in range(len(loadings))])


def mean_prior(marginal: Marginal, final: bool = False) -> Prior:
    """The best prior for the mean and, apart from it, for each varying term's curves."""
    design, products, effects = marginal.design, marginal.products, marginal.design.effects
    products = products - products[:, effects] @ Cholesky.of(products[effects, effects]).solve(
        products[effects]
    )
    rough = process(design.mean_basis, matern52, 0.05) * design.total[-1, -1] / design.count

    def best(block: slice, prior: Callable[[Design, Floats, Floats, Floats], Prior]) -> Prior:
        """For one block, with the other curves integrated out under the rough prior."""
        own, others = products[block], np.delete(np.arange(design.curves.stop), block)
        if len(others):
            root = np.kron(np.eye(len(others) // len(rough)), Cholesky.of(rough).lower)
            shared = root.T @ products[others]
            own = own - shared[:, block].T @ Cholesky.of(np.eye(len(root)) + shared[:, others] @ root).solve(
                shared
            )
        return prior(design, own[:, block], own[:, -1], rough)

    roots = [best(design.mean, _of_mean).root]
    for block, count in zip(design.terms, design.varying):
        roots += [best(block, _of_term).root] * count
    prior = Prior(linalg.block_diag(*roots))
    return freed_along(prior, design, marginal.covariance) if final else prior


def freed_along(prior: Prior, design: Design, covariance: Covariance) -> Prior:
    """The prior of the mean and the effect curves, left free along the loadings. Left to carry part of these
    curves, the loadings would overstate the variance between subjects."""
    loadings, size = covariance.loadings.values @ design.lift.T, len(design.mean_basis)
    roots = (prior.root[k : k + size, k : k + size] for k in range(0, len(prior.root), size))
    free = _ALONG_LOADINGS * loadings.T @ loadings
    return Prior(linalg.block_diag(*(Prior.of(root @ root.T + free).root for root in roots)))


def _of_mean(design: Design, information: Floats, score: Floats, rough: Floats) -> Prior:
    """A constant can be added to the mean at next to no cost, and it may hold cycles."""
    basis, seen = design.mean_basis, design.sample.distinct_times
    pilot = rough @ np.linalg.solve(information @ rough + np.eye(len(rough)), score)
    shared = np.full(information.shape, 100 * (1 + pilot.mean() ** 2))
    choice = Choice.of(basis, information, score, float(pilot.var()), shared, seen)
    for _ in range(_MOST_CYCLES if len(basis) > FINE else 0):
        if (cycle := _cycle(basis, information, score, shared)) is None:
            break
        shared = shared + cycle
        cyclic = Choice.of(basis, information, score, float(pilot.var()), shared, seen)
        if cyclic.log_evidence < choice.log_evidence + np.log(len(information)):
            break
        choice = cyclic
    return choice.prior


def _of_term(design: Design, information: Floats, score: Floats, rough: Floats) -> Prior:
    """One prior serves all of a term's whitened covariates, so it does not matter how they were coded."""
    size, count = len(rough), len(score) // len(rough)
    every = np.kron(np.eye(count), rough)
    pilot = every @ np.linalg.solve(information @ every + np.eye(len(every)), score)
    average = average_block(information, count)
    pilots = pilot.reshape(count, size).T
    scores = average @ pilots + (score - information @ pilot).reshape(count, size).T
    square, seen = float(pilots.var(axis=0).mean()), design.sample.distinct_times
    return Choice.of(design.mean_basis, average, scores, square, 0 * rough, seen).prior


def _cycle(basis: BSpline, information: Floats, score: Floats, known: Floats) -> Floats | None:
    """The covariance of the strongest cycle that the mean holds beside a smooth trend and the `known` part,
    if one stands out from the other frequencies."""
    root = Cholesky.of(known + process(basis, matern52, 0.3)).lower
    white = Cholesky.of(np.eye(len(root)) + root.T @ information @ root).whitener @ root.T
    shared = white @ information
    information, score = information - shared.T @ shared, score - shared.T @ (white @ score)
    frequencies = possible(basis, np.arange(2 * np.pi, np.pi * len(basis), 0.5))
    waves = basis.from_sites @ np.exp(1j * np.outer(basis.sites, frequencies))
    power, weight = np.abs(score @ waves) ** 2, np.einsum("af,af->f", waves.conj(), information @ waves).real
    periodogram = power / (weight + 1e-9 * weight.max())
    if periodogram[best := periodogram.argmax()] < _STANDS_OUT * max(np.quantile(periodogram, 0.9), 1):
        return None
    return 2 * power[best] / weight[best] ** 2 * steady_wave(basis, frequencies[best])


def loading_prior(state: State, k: int) -> Prior:
    """The best prior for loading k. Sampling mixes components, so a little of the others is cheap."""
    at, block, loadings = state.derivatives, state.blocks[k], state.covariance.loadings.values
    information, own = at.information[block, block], loadings[k]
    others = loadings[state.covariance.loadings.alike[k] & (np.arange(len(loadings)) != k)]
    score, square = information @ own + at.gradient[block], own @ state.design.gram @ own
    # A quadratic understates the cost of shrinking a well-measured loading to nothing, so that is made up.
    applied, n = information @ own, state.counts[k]
    learned = min(np.sqrt(max(own @ applied, 0) / (2 * n)), 1 - 1e-8)
    if (extra := n * (learned / (1 - learned) + np.log1p(-learned)) - own @ applied) > 0:
        scale = applied / (own @ applied)
        information, score = information + extra * np.outer(scale, scale), score + extra * scale
    # Where a few subjects carry a loading, its fine detail is theirs alone.
    dispersion = max(at.kurtosis[k] / 3, 1)
    information, score = information / dispersion, score / dispersion
    choice = Choice.of(
        state.design.basis,
        information,
        score,
        square,
        _MIXING * others.T @ others,
        state.design.sample.distinct_times,
    )
    return choice.prior
