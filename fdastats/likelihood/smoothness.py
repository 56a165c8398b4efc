"""Choosing the priors of the mean and of each loading, given the rest of the model."""

from dataclasses import replace

import numpy as np

from fdastats._types import Floats
from fdastats.likelihood.covariance import Covariance
from fdastats.likelihood.design import Design
from fdastats.likelihood.linear import Cholesky
from fdastats.likelihood.priors import Candidates, Prior, X, matern52, process
from fdastats.likelihood.restricted import Marginal, Restricted
from fdastats.likelihood.scoring import State

_MIXING = X.get("mix", 0.02)  # the prior variance of one loading's coefficient on another


def tuned(design: Design, covariance: Covariance, steps: int = 0, average: bool = False) -> State:
    """The state with orthogonal loadings in order of size, and a prior chosen for each function."""
    loadings = covariance.loadings.values
    loadings = np.linalg.eigh(loadings @ design.gram @ loadings.T)[1][:, ::-1].T @ loadings
    serial = covariance.serial.only(covariance.serial.values > 0)
    marginal = Marginal(design, replace(covariance.with_loadings(loadings), serial=serial))
    of_mean = mean_prior(marginal, average)
    state = State(Restricted(marginal, of_mean.root), of_mean, [], steps=steps + 1)
    return replace(state, priors=[loading_prior(state, k, average) for k in range(len(loadings))])


def retuned(state: State, average: bool = False) -> State:
    return tuned(state.design, state.covariance, state.steps, average)


def mean_likelihood(marginal: Marginal) -> tuple[Floats, Floats]:
    """The information and the score of the mean's coefficients, with the effects integrated out."""
    products, mean, effects = marginal.products, marginal.design.mean, marginal.design.effects
    left = products - products[:, effects] @ Cholesky.of(products[effects, effects]).solve(products[effects])
    return left[mean, mean], left[mean, -1]


def mean_prior(marginal: Marginal, average: bool = False) -> Prior:
    """The best prior for the mean, to which a constant can be added at next to no cost."""
    design, (information, score) = marginal.design, mean_likelihood(marginal)
    rough = process(design.mean_basis, matern52, 0.05) * design.total[-1, -1] / design.count
    pilot = rough @ np.linalg.solve(information @ rough + np.eye(len(rough)), score)
    shared = np.full(information.shape, 100 * (1 + pilot.mean() ** 2))
    candidates = Candidates.of(design.mean_basis, information, score, float(pilot.var()), shared)
    return candidates.average() if average else candidates.best()


def loading_prior(state: State, k: int, average: bool = False) -> Prior:
    """The best prior for loading k. Sampling mixes components, so a little of the others is cheap."""
    at, block, loadings = state.derivatives, state.blocks[k], state.covariance.loadings.values
    information, own, others = at.information[block, block], loadings[k], np.delete(loadings, k, axis=0)
    score, square = information @ own + at.gradient[block], own @ state.design.gram @ own
    candidates = Candidates.of(state.design.basis, information, score, square, _MIXING * others.T @ others)
    return candidates.average() if average else candidates.best()
