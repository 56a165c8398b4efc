"""The changes that the search may make to a model. Each gives the changed model at its optimum, or None
if a cheap test shows that it is not worth fitting."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy import linalg

from fdastats._types import Floats
from fdastats.likelihood import knots
from fdastats.likelihood.covariance import Serial
from fdastats.likelihood.design import Design, lift
from fdastats.likelihood.evidence import ROUGH, TRIAL_STEPS, evidence, is_better, settled
from fdastats.likelihood.linear import Cholesky
from fdastats.likelihood.priors import SERIAL, matern52, process, serial_kernels
from fdastats.likelihood.readings import residuals
from fdastats.likelihood.scoring import State
from fdastats.likelihood.smoothness import loading_prior, tuned

MOST_RANK = 12

# The cheap tests. They save time only: each lets through whatever could come near to raising the evidence.
_PROMISING, _CERTAIN = 1.8, 3.0  # standard errors of a serial variance
_LEAST_GAIN, _SURE_GAIN, _HOPELESS = 5, 40, -6  # in log-likelihood


def most_rank(design: Design, level: int) -> int:
    """With a loading for every distinct time, nothing would be left to tell the noise by."""
    return min(MOST_RANK, len(design.sample.distinct_times) - 1, design.sample.level_sizes[level] - 1)


def finer_mean(state: State) -> State | None:
    """Halve the intervals in which the residuals' average, or a varying covariate's effect on them, has structure."""
    design, old = state.design, state.covariance
    halvings = knots.mean_halvings(design, residuals(state))
    if not halvings.any() or old.sigma2 < 2 * old.noise.floor:
        return None
    return settled(
        tuned(replace(design, mean_basis=knots.split(design.mean_basis, halvings)), old, None, state.steps)
    )


def finer_curves(state: State) -> State | None:
    """Halve the intervals in which subjects' own residuals have structure, or the mean has a peak."""
    design, old = state.design, state.covariance
    halvings = knots.curve_halvings(design, residuals(state), bool(old.serial.kinds))
    if not halvings.any() or old.sigma2 < 2 * old.noise.floor:
        return None
    basis = knots.split(design.basis, halvings)
    mean_basis = knots.spaced(basis, np.r_[basis.breaks, design.mean_basis.breaks])
    serial = replace(old.serial, kernels=serial_kernels(basis, old.serial.kinds))
    lifted = replace(old.with_loadings(old.loadings.values @ lift(design.basis, basis).T), serial=serial)
    finer = replace(design, basis=basis, mean_basis=basis if len(basis) == len(mean_basis) else mean_basis)
    of_mean = state.mean_prior if len(mean_basis) == len(design.mean_basis) else None
    return settled(tuned(finer, lifted, of_mean, state.steps))


def with_serial(state: State) -> State | None:
    """Bring in the serial term with the greatest score test, if that is clear of chance."""
    old = state.covariance
    levels, kinds = zip(*product(range(old.n_levels), range(len(SERIAL))))
    values = np.zeros(len(kinds))
    values[len(SERIAL) * old.serial.level + np.array(old.serial.kinds, np.intp)] = old.serial.values
    every = replace(old, serial=Serial(values, kinds, serial_kernels(state.design.basis, kinds), levels))
    at, absent = replace(state.derivatives, covariance=every), np.zeros(len(every.vector), bool)
    absent[every.places["serial"]] = values == 0
    curvature, own = state.curvature(at.information), at.information.diagonal()[absent]
    shared = curvature[np.ix_(~absent, absent)]
    explained = np.einsum("ij,ij->j", shared, state.solve(curvature[np.ix_(~absent, ~absent)], shared))
    z = at.gradient[absent] / np.sqrt(np.maximum(own - explained, 1e-6 * own) + 1e-300)
    if z.max(initial=0) < _PROMISING:
        return None
    values[np.flatnonzero(values == 0)[z.argmax()]] = (at.gradient[absent] / own)[z.argmax()]
    trial = settled(state.moved(replace(old, serial=every.serial.only(values > 0))))
    # A serial term earns its place mostly by making small loadings needless.
    while (smaller := fewer(trial)) and is_better(smaller, trial, 0):
        trial = smaller
    return trial


def without_serial(state: State) -> State | None:
    """Take out the serial term that is least sure, if it is in doubt."""
    old = state.covariance
    if not old.serial.kinds:
        return None
    unit = np.eye(len(old.vector))[:, old.places["serial"]]
    z = old.serial.values / np.sqrt(np.einsum("ij,ij->j", unit, state.solve(state.curvature(), unit)))
    if z.min() > _CERTAIN:
        return None
    kept = old.serial.only(np.arange(len(z)) != z.argmin())
    return state.moved(replace(old, serial=kept)).optimised(ROUGH, TRIAL_STEPS)


def fewer(state: State) -> State | None:
    """Take out the loading that adds least to the likelihood, unless it is far too large to be chance."""
    loadings, information = state.covariance.loadings.values, state.derivatives.information
    squares = np.array([row @ information[at, at] @ row for row, at in zip(loadings, state.blocks)])
    shares = np.sqrt(squares / (2 * state.counts)).clip(
        max=1 - 1e-16
    )  # of scores' variances, that visits explain
    gains = -state.counts * (np.log1p(-shares) + shares) / 2  # about the log-likelihood that each adds
    if state.covariance.n_levels > 1:  # the user asked for both levels, so each keeps its last term
        alone = np.array([own.rank + len(own.serial.kinds) == 1 for own in state.covariance.levels])
        gains[alone[state.covariance.loadings.level]] = np.inf
    if gains.min(initial=np.inf) > _SURE_GAIN:
        return None
    k = int(np.argmin(gains))
    kept = replace(state.covariance, loadings=state.covariance.loadings.only(np.arange(len(gains)) != k))
    return _trial(state, state.moved(kept, state.priors[:k] + state.priors[k + 1 :]))


def one_more(state: State, level: int = 0) -> State | None:
    """Add a loading along the smooth direction in which the likelihood rises fastest."""
    if state.covariance.levels[level].rank >= most_rank(state.design, level):
        return None
    grown = _grown(
        state, np.empty(0), min(_LEAST_GAIN, state.design.sample.effective_sizes[level] / 8), level
    )
    return grown and _trial(state, grown)


def one_more_shared(state: State) -> State | None:
    """The same for the clusters of nested curves."""
    return one_more(state, 1) if state.covariance.n_levels > 1 else None


def with_constant_noise(state: State) -> State | None:
    """Noise that changes with time may only stand in for a loading, which few times cannot tell from it."""
    if state.design.family.by_time is None:
        return None
    design = replace(state.design, family=replace(state.design.family, by_time=None))
    trial = state.moved(state.covariance, design=design).optimised(1, TRIAL_STEPS)
    if evidence(trial) < evidence(state) - state.design.sample.n_subjects:
        return None
    trial = settled(trial)
    return grown if (grown := one_more(trial)) and is_better(grown, trial) else trial


def padded(state: State, rank: int) -> State:
    """The model with up to `rank` loadings, for a user who asks for more than the evidence supports.

    The extra ones are orthogonal to the rest and are not refitted, so the others hardly change.
    """
    size = len(state.design.basis)
    while state.covariance.rank < min(rank, size) and not state.covariance.serial.values.any():
        taken = state.covariance.loadings.values @ state.design.gram
        grown = _grown(state, taken, least_gain=0)
        if grown is None:
            break
        state = replace(grown, converged=state.converged)
    return state


def steepest(state: State, matrix: Floats, apart: Floats, level: int = 0) -> Floats:
    """The smooth function with the largest quadratic form, for what the visits tell of it, among those
    whose coefficients are orthogonal to the rows of `apart`."""
    space = Cholesky.of(process(state.design.basis, matern52, 0.2)).lower
    space = space @ linalg.null_space(apart @ space) if len(apart) else space
    seen = space.T @ state.derivatives.precision[level] @ space
    white = (
        Cholesky.of(
            seen + np.eye(len(seen)) * np.trace(seen) / (10 * state.design.sample.effective_sizes[level])
        ).whitener
        @ space.T
    )
    return white.T @ np.linalg.eigh(white @ matrix @ white.T)[1][:, -1]


def _grown(state: State, apart: Floats, least_gain: float, level: int = 0) -> State | None:
    """One more loading along the `steepest` direction, at the size that one scoring step gives it."""
    old, at, design = state.covariance, state.derivatives, state.design
    n, direction = design.sample.effective_sizes[level], steepest(state, at.by_matrix[level], apart, level)
    rise, weight = direction @ at.by_matrix[level] @ direction, direction @ at.precision[level] @ direction
    if not min(rise, weight) > 0 or n * (rise / weight) ** 2 < least_gain:  # a bound on the gain
        return None
    largest = 1 / np.sqrt(direction @ design.gram @ direction)  # the values' own variance
    loadings = old.loadings.plus(direction * min(np.sqrt(2 * n * rise) / weight, largest), level)
    grown = state.moved(replace(old, loadings=loadings))
    return replace(grown, priors=[*state.priors, loading_prior(grown, old.rank)])


def _trial(current: State, trial: State) -> State:
    """Optimise, but give up early on a model that stays well behind."""
    trial = trial.optimised(1, 2)
    return trial if evidence(trial) - evidence(current) + 2 * trial.step[1] < _HOPELESS else settled(trial)
