"""Choosing the model: its knots, rank and serial terms. A change is kept if it raises the evidence."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from fdastats._runtime import progress
from fdastats._types import Floats
from fdastats.likelihood import knots, noise
from fdastats.likelihood.covariance import Covariance, Loadings, Noise, Serial
from fdastats.likelihood.design import Design, lift
from fdastats.likelihood.linear import Cholesky
from fdastats.likelihood.priors import SERIAL, X, matern52, process, serial_kernels
from fdastats.likelihood.readings import log_likelihoods, residuals
from fdastats.likelihood.restricted import Marginal, Restricted
from fdastats.likelihood.scoring import State
from fdastats.likelihood.smoothness import loading_prior, mean_prior, tuned

MOST_RANK = 12
_ROUGH = 0.1  # the tolerance of log-likelihoods while models are compared
_TRIAL_STEPS = 8
_MOST_ROUNDS = 5
_SPLINE_PENALTY = 0.1
_NOISE_PENALTY = X.get("np", 6)
_LOADING_PENALTY = X.get("lp", 0.5)  # in log evidence, for the choice of a loading's prior
_SERIAL_PENALTY = X.get("sp", 4.0)  # the same for each serial term's variance


def evidence(state: State) -> float:
    """Laplace's approximation to the log marginal likelihood, which compares models."""
    covariance = state.covariance
    penalty = _LOADING_PENALTY * covariance.rank + _SERIAL_PENALTY * np.count_nonzero(
        covariance.serial.values
    )
    # With few distinct times a serial term can pass for the noise. Real readings have some noise.
    penalty += min(2 * np.log1p(covariance.serial.values.sum() / (5 * covariance.sigma2)), 4)
    penalty += _SPLINE_PENALTY * (len(state.design.mean_basis) + 2 * len(state.design.basis))
    penalty += sum(prior.cost for prior in state.priors)
    penalty += _NOISE_PENALTY * bool(state.design.family.by_time)
    return state.objective - state.log_volume - penalty


def is_better(trial: State, current: State, margin: float = _ROUGH) -> bool:
    """Whether the evidence is higher. What a further term gains on a few subjects alone is not
    counted: it would describe those, and mislead about everyone else."""
    lead, extra = (
        evidence(trial) - evidence(current),
        np.sign(_terms(trial) - _terms(current)),
    )
    if extra * (lead - margin) > 0:
        gains = np.sort(extra * (log_likelihoods(trial) - log_likelihoods(current)))
        lead -= extra * (gains - 3 * gains[-max(int(2 * np.log10(len(gains))), 1)].clip(0)).clip(0).sum()
    return bool(lead > margin)


def _terms(state: State) -> int:
    return state.covariance.rank + len(state.covariance.serial.kinds)


def first_state(design: Design, rounding: float) -> State:
    """A start: the leading components after a few EM steps from a broad covariance.

    The noise variance stays above that of the values' `rounding`, which a model could otherwise fit exactly.
    """
    size, n = len(design.basis), design.sample.n_subjects
    nothing = Serial(np.empty(0), (), np.empty((0, size, size)))
    covariance = Covariance(Loadings(np.empty((0, size))), nothing, Noise(np.ones(1), 0))
    of_mean = mean_prior(marginal := Marginal(design, covariance))
    to_residuals = np.append(-Restricted(marginal, of_mean.root).fixed, 1)
    variance = max(to_residuals @ design.total @ to_residuals / design.count, 1e-6)
    noise = Noise(np.array([variance / 3]), max(1e-6 * variance, 1e-10, min(rounding, variance / 4)))
    matrix = variance * (1 + process(design.basis, matern52, 0.25)) / 3
    for _ in range(X.get("em", 3)):
        covariance = Covariance(covariance.loadings, Serial(np.ones(1), (0,), matrix[None]), noise)
        at = Restricted(Marginal(design, covariance), of_mean.root).differentiate(
            replace(covariance, serial=nothing)
        )
        matrix = matrix + 2 * matrix @ at.by_matrix @ matrix / n
        noise = replace(
            noise, values=np.maximum(noise.values + at.gradient / at.information[0], noise.lowest)
        )
    values, vectors = linalg.eigh(design.gram @ matrix @ design.gram, design.gram)
    loadings = (vectors * np.sqrt(values.clip(0))).T[::-1]
    learned = np.einsum("ka,ab,kb->k", loadings, at.precision, loadings) / n
    learned[0] = 1
    loadings = loadings[learned > X.get("learn", 0.75)][
        : min(MOST_RANK // 2, _most_rank(design), max(int(np.median(design.sample.visits)) // 3, 1))
    ]
    return settled(tuned(design, Covariance(Loadings(loadings), nothing, noise)), with_mean=True)


def best_model(state: State, changing_noise: bool) -> State:
    """Try each kind of change in turn, for as long as it helps, until none does.

    The rows are weighed again after each change, so that neither gross errors nor changing noise
    become components. A peak in the mean is looked for first, so that it does not become either of them.
    """
    moves = [
        _finer_mean,
        _one_more,
        _finer_curves,
        _with_serial,
        _fewer,
        _without_serial,
        _with_constant_noise,
    ]
    with progress("Likelihood fit: models tried") as bar:
        while (trial := _finer_mean(state)) and is_better(trial, state):
            state = trial
        for _ in range(2):
            state = (
                settled(screened, with_mean=True) if (screened := noise.without_suspects(state)) else state
            )
        state, turn, failures = _reweighed(state, changing_noise), 1, 0
        for _ in range(30 * len(moves)):
            trial = moves[turn % len(moves)](state)
            bar.update(trial is not None)
            if trial and is_better(trial, state):
                state, failures = _reweighed(trial, changing_noise), 0
            else:
                turn, failures = turn + 1, failures + 1
            if failures == len(moves):
                break
        state = tuned(state.design, state.covariance, None, state.steps, average=True).optimised(1e-2)
        if changing_noise and (moved := noise.with_noise_by_level(state)):
            state = _reweighed(moved, changing_noise).optimised(1e-2)
        return state.unpenalised()


def _reweighed(state: State, changing_noise: bool) -> State:
    """Estimate the noise by time and the gross errors again, in turn with the covariance, until they stay."""
    for _ in range(_MOST_ROUNDS):
        before = state
        if changing_noise and (moved := noise.with_noise_by_time(state)):
            moved = moved.optimised(_ROUGH, _TRIAL_STEPS)
            state = moved if state.design.family.by_time or is_better(moved, state) else state
        state, changed = noise.with_gross_errors(state)
        if changed:
            state = settled(state, with_mean=True)
        elif np.array_equal(state.design.weights, before.design.weights):
            break
    return state


def _with_constant_noise(state: State) -> State | None:
    """Noise that changes with time may only stand in for a loading, which few times cannot tell from it."""
    if state.design.family.by_time is None:
        return None
    design = replace(state.design, family=replace(state.design.family, by_time=None))
    trial = state.moved(state.covariance, design=design).optimised(1, _TRIAL_STEPS)
    if evidence(trial) < evidence(state) - state.design.sample.n_subjects:
        return None
    trial = settled(trial)
    return grown if (grown := _one_more(trial)) and is_better(grown, trial) else trial


def settled(state: State, with_mean: bool = False) -> State:
    """The optimum with priors chosen again, unless the old ones do better."""
    state = state.optimised(1, 3)
    retuned = tuned(state.design, state.covariance, None if with_mean else state.mean_prior, state.steps)
    retuned = retuned.optimised(_ROUGH, _TRIAL_STEPS)
    return max(retuned, state, key=evidence).optimised(_ROUGH, _TRIAL_STEPS)


def _most_rank(design: Design) -> int:
    """With a loading for every distinct time, nothing would be left to tell the noise by."""
    return min(MOST_RANK, len(design.sample.distinct_times) - 1, design.sample.n_subjects - 1)


def _finer_mean(state: State) -> State | None:
    """Halve the intervals in which the residuals' average still has structure."""
    design, old = state.design, state.covariance
    halvings = knots.mean_halvings(design.mean_basis, design.sample, residuals(state))
    if not halvings.any() or old.sigma2 < 2 * old.noise.floor:
        return None
    return settled(
        tuned(replace(design, mean_basis=knots.split(design.mean_basis, halvings)), old, None, state.steps)
    )


def _finer_curves(state: State) -> State | None:
    """Halve the intervals in which subjects' own residuals have structure, or the mean has a peak."""
    design, old = state.design, state.covariance
    halvings = knots.curve_halvings(design, residuals(state))
    if not halvings.any() or old.sigma2 < 2 * old.noise.floor:
        return None
    basis = knots.split(design.basis, halvings)
    mean_basis = knots.spaced(np.r_[basis.breaks, design.mean_basis.breaks])
    serial = replace(old.serial, kernels=serial_kernels(basis, old.serial.kinds))
    lifted = Covariance(Loadings(old.loadings.values @ lift(design.basis, basis).T), serial, old.noise)
    finer = replace(design, basis=basis, mean_basis=basis if len(basis) == len(mean_basis) else mean_basis)
    of_mean = state.mean_prior if len(mean_basis) == len(design.mean_basis) else None
    return settled(tuned(finer, lifted, of_mean, state.steps))


def _with_serial(state: State) -> State | None:
    """Bring in the serial term with the greatest score test, if that is clear of chance."""
    old, kinds = state.covariance, tuple(range(len(SERIAL)))
    values = np.zeros(len(kinds))
    values[list(old.serial.kinds)] = old.serial.values
    every = replace(old, serial=Serial(values, kinds, serial_kernels(state.design.basis, kinds)))
    at, absent = state.likelihood.differentiate(every), np.zeros(len(every.vector), bool)
    absent[every.places["serial"]] = values == 0
    curvature, own = state.curvature(at.information), at.information.diagonal()[absent]
    shared = curvature[np.ix_(~absent, absent)]
    explained = np.einsum("ij,ij->j", shared, state.solve(curvature[np.ix_(~absent, ~absent)], shared))
    z = at.gradient[absent] / np.sqrt(np.maximum(own - explained, 1e-6 * own) + 1e-300)
    if z.max(initial=0) < 1.8:
        return None
    values[np.flatnonzero(values == 0)[z.argmax()]] = (at.gradient[absent] / own)[z.argmax()]
    trial = settled(state.moved(replace(old, serial=every.serial.only(values > 0))))
    # A serial term earns its place mostly by making small loadings needless.
    while (fewer := _fewer(trial)) and is_better(fewer, trial, 0):
        trial = fewer
    return trial


def _without_serial(state: State) -> State | None:
    """Take out the serial term that is least sure, if it is in doubt."""
    old = state.covariance
    if not old.serial.kinds:
        return None
    unit = np.eye(len(old.vector))[:, old.places["serial"]]
    z = old.serial.values / np.sqrt(np.einsum("ij,ij->j", unit, state.solve(state.curvature(), unit)))
    if z.min() > 3:
        return None
    kept = old.serial.only(np.arange(len(z)) != z.argmin())
    return state.moved(replace(old, serial=kept)).optimised(_ROUGH, _TRIAL_STEPS)


def _fewer(state: State) -> State | None:
    """Take out the loading that adds least to the likelihood, unless it is far too large to be chance."""
    loadings, information = state.covariance.loadings.values, state.derivatives.information
    n = state.design.sample.n_subjects
    learned = [np.sqrt(row @ information[at, at] @ row / (2 * n)) for row, at in zip(loadings, state.blocks)]
    share = min(learned, default=1)  # of its score's variance, that a subject's visits explain
    if share >= 1 or -n * (np.log1p(-share) + share) / 2 > 40:  # about the log-likelihood that it adds
        return None
    k = int(np.argmin(learned))
    kept = state.covariance.with_loadings(np.delete(loadings, k, axis=0))
    return _trial(state, state.moved(kept, state.priors[:k] + state.priors[k + 1 :]))


def _one_more(state: State) -> State | None:
    """Add a loading along the smooth direction in which the likelihood rises fastest."""
    if state.covariance.rank >= _most_rank(state.design):
        return None
    grown = _grown(state, np.empty(0), least_gain=min(5, state.design.sample.n_subjects / 8))
    return grown and _trial(state, grown)


def padded(state: State, rank: int) -> State:
    """The model with up to `rank` loadings, for a user who asks for more than the evidence supports.

    The extra ones are orthogonal to the rest and are not refitted, so nothing else changes.
    """
    size = len(state.design.basis)
    while state.covariance.rank < min(rank, size) and not state.covariance.serial.values.any():
        taken = state.covariance.loadings.values @ state.design.gram
        grown = _grown(state, taken, least_gain=0)
        if grown is None:
            break
        state = replace(grown, converged=state.converged)
    return state


def steepest(state: State, matrix: Floats, apart: Floats) -> Floats:
    """The smooth function with the largest quadratic form, for what the visits tell of it, among those
    whose coefficients are orthogonal to the rows of `apart`."""
    space = Cholesky.of(process(state.design.basis, matern52, 0.2)).lower
    space = space @ linalg.null_space(apart @ space) if len(apart) else space
    seen = space.T @ state.derivatives.precision @ space
    white = (
        Cholesky.of(
            seen + np.eye(len(seen)) * np.trace(seen) / (10 * state.design.sample.n_subjects)
        ).whitener
        @ space.T
    )
    return white.T @ np.linalg.eigh(white @ matrix @ white.T)[1][:, -1]


def _grown(state: State, apart: Floats, least_gain: float) -> State | None:
    """One more loading along the `steepest` direction, at the size that one scoring step gives it."""
    old, at, design = state.covariance, state.derivatives, state.design
    n, direction = design.sample.n_subjects, steepest(state, at.by_matrix, apart)
    rise, weight = direction @ at.by_matrix @ direction, direction @ at.precision @ direction
    if not min(rise, weight) > 0 or n * (rise / weight) ** 2 < least_gain:  # a bound on the gain
        return None
    largest = 1 / np.sqrt(direction @ design.gram @ direction)  # the values' own variance
    loadings = np.vstack([old.loadings.values, direction * min(np.sqrt(2 * n * rise) / weight, largest)])
    grown = state.moved(old.with_loadings(loadings))
    return replace(grown, priors=[*state.priors, loading_prior(grown, old.rank)])


def _trial(current: State, trial: State) -> State:
    """Optimise, but give up early on a model that stays well behind."""
    trial = trial.optimised(1, 2)
    return trial if evidence(trial) - evidence(current) + 2 * trial.step[1] < -6 else settled(trial)
