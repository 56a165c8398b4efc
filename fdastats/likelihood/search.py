"""Choosing the model: its knots, rank, serial terms and noise. A change is kept if it raises the evidence."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from fdastats._runtime import progress
from fdastats._types import Floats
from fdastats.data.folds import SubjectOrder
from fdastats.likelihood import moves, noise, sites
from fdastats.likelihood.covariance import Covariance, Loadings, Noise, Serial
from fdastats.likelihood.design import Design
from fdastats.likelihood.evidence import ROUGH, TRIAL_STEPS, is_better, settled
from fdastats.likelihood.nested import INFORMING_DAYS
from fdastats.likelihood.priors import matern52, process
from fdastats.likelihood.restricted import Marginal, Restricted
from fdastats.likelihood.scoring import State
from fdastats.likelihood.smoothness import freed_along, mean_prior, tuned

TOLERANCE, COUNTS_TOLERANCE = 5e-3, 1e-3  # of the final log-likelihood
_MOVES = (
    moves.one_more_shared,
    moves.one_more,
    moves.finer_curves,
    moves.with_serial,
    moves.fewer,
    moves.without_serial,
    moves.with_constant_noise,
    moves.finer_mean,
)
_MOST_TRIALS, _MOST_ROUNDS, _MOST_SCREENS = 200, 5, 3
_LEAST_START = 1.0  # the variance of counts' curves that a start allows for
_START_SUBJECTS, _START_DAYS, _START_STEPS = 1000, 5, 3
# The share of a score's variance that visits must explain, for its loading to be in the start.
_WELL_MEASURED = 0.75
_LEAST_NOISE = 1e-6, 1e-10  # of the variance around the mean, and of the values': below these, digits run out


def first_state(design: Design, rounding: float, screens: int = _MOST_SCREENS) -> State:
    """A start: the few clearest components, after some EM steps from a broad covariance.

    The noise variance stays above that of the values' `rounding`, which a model could otherwise fit exactly.
    """
    size, sample, levels = len(design.basis), design.sample, list(range(len(design.sample.level_sizes)))
    nothing = Serial(np.empty(0), (), np.empty((0, size, size)))
    covariance = Covariance(Loadings(np.empty((0, size))), nothing, Noise(np.ones(1), 0), len(levels))
    of_mean = mean_prior(marginal := Marginal(design, covariance))
    fixed = Restricted(marginal, of_mean.root).fixed
    matrices, own = _broad(design, fixed, rounding)

    def unstructured(design: Design) -> Restricted:
        terms = replace(covariance, serial=nothing.plus(np.ones(len(levels)), matrices, levels), noise=own)
        return Restricted(Marginal(design, terms), of_mean.root[design.curves, design.curves])

    if sample.n_subjects <= _START_SUBJECTS and design.family.gross and screens:
        # With few subjects, a loading could take up a gross error and hide it. This rigid model cannot.
        suspects = noise.suspects(State(unstructured(design), of_mean, []), design.family.gross.step)
        if suspects.any():
            return first_state(replace(design, trust=design.trust * ~suspects), rounding, screens - 1)
    some = _some(design, fixed)
    counts = np.array(some.sample.effective_sizes)
    for _ in range(_START_STEPS):
        at = unstructured(some).derivatives
        matrices = matrices + 2 * matrices @ at.by_matrix @ matrices / counts[:, None, None]
        if design.family.has_noise:
            own = replace(own, values=np.maximum(own.values + at.by_noise / at.noise_information, own.lowest))

    # Spare loadings would take up gross errors and changing noise, and are hard to remove. So few are kept.
    kept, few = covariance.loadings, min(moves.MOST_RANK // 2, max(int(np.median(sample.visits)) // 3, 1))
    for level in levels:
        values, vectors = linalg.eigh(design.gram @ matrices[level] @ design.gram, design.gram)
        loadings = (vectors * np.sqrt(values.clip(0))).T[::-1]
        learned = np.einsum("ka,ab,kb->k", loadings, at.precision[level], loadings) / counts[level]
        clear = loadings[np.r_[True, learned[1:] > _WELL_MEASURED]]
        for loading in clear[: min(few, moves.most_rank(design, level))]:
            kept = kept.plus(loading, level)
    return settled(tuned(design, replace(covariance, loadings=kept, noise=own)), with_mean=True)


def _broad(design: Design, fixed: Floats, rounding: float) -> tuple[Floats, Noise]:
    """Each level's covariance and the noise, which share the variance about the `fixed` part."""
    to_residuals, n_levels = np.append(-fixed, 1), len(design.sample.level_sizes)
    variance = max(to_residuals @ design.total @ to_residuals / design.count, _LEAST_NOISE[0])
    floor = max(_LEAST_NOISE[0] * variance, _LEAST_NOISE[1], min(rounding, variance / 4))
    own = Noise(np.array([variance / 3]), floor)
    if not design.family.has_noise:  # on the link's scale
        variance, own = max((variance - 1) / design.weights.mean(), _LEAST_START), Noise(np.ones(1), 0)
    matrix = variance * (1 + process(design.basis, matern52, 0.25)) / (3 * n_levels)
    return np.array([matrix] * n_levels), own


def _some(design: Design, fixed: Floats) -> Design:
    """Enough subjects for a start. Their effects are taken out, since some levels of a factor may be missing."""
    sample = design.sample
    count = (
        _START_SUBJECTS
        if sample.clusters is None
        else max(INFORMING_DAYS, _START_DAYS * sample.level_sizes[1])
    )
    if sample.n_subjects <= count:
        return design
    subjects = SubjectOrder.of(sample).spread(count)
    value = sample.value - design.fixed(fixed).offsets(sample.time, sample.covariates)
    adjusted = replace(sample, value=value, covariates=sample.covariates[:, :0]).take(subjects)
    clusters = None if sample.clusters is None else np.unique(np.searchsorted(subjects, sample.clusters))
    trust = sample.with_values(design.trust).take(subjects).value
    return replace(design, sample=replace(adjusted, clusters=clusters), trust=trust, varying=())


def best_model(state: State, changing_noise: bool) -> State:
    """Try each kind of change in turn, for as long as it helps, until none does.

    The rows are weighed again after each change, so that neither gross errors nor changing noise
    become components. A peak in the mean is looked for first, so that it does not become either of them.
    """
    with progress("Likelihood fit: models tried") as bar:
        while (trial := moves.finer_mean(state)) and is_better(trial, state):
            state = trial
        state = improved(
            _reweighed(state, changing_noise), _MOVES, lambda own: _reweighed(own, changing_noise), bar.update
        )
        state = with_last_priors(state)
        if changing_noise and (moved := noise.with_noise_by_level(state)):
            state = _reweighed(moved, changing_noise, final=True)
        return polished(state)


def improved(
    state: State,
    changes: Sequence[Callable[[State], State | None]],
    after: Callable[[State], State],
    count: Callable[[int], Any],
) -> State:
    """Make each kind of change for as long as it helps, and `after` each that does. Trials are `count`ed."""
    turn, failures = 0, 0
    for _ in range(_MOST_TRIALS):
        trial = changes[turn % len(changes)](state)
        count(trial is not None)
        if trial and is_better(trial, state):
            state, failures = after(trial), 0
        else:
            turn, failures = turn + 1, failures + 1
        if failures == len(changes):
            break
    return state


def with_last_priors(state: State) -> State:
    """With every prior chosen again, and the mean's left free along the loadings."""
    if state.design.family.has_noise:
        return tuned(state.design, state.covariance, None, state.steps, final=True).optimised(ROUGH)
    # Working values mislead about priors far from their own, so the evidence checks the choice.
    state = settled(state, with_mean=True)
    freed = freed_along(state.mean_prior, state.design, state.covariance)
    return tuned(state.design, state.covariance, freed, state.steps).optimised(ROUGH)


def polished(state: State) -> State:
    """The last optimum. That of counts is approached more slowly than a step promises, so it is taken further."""
    if state.design.family.has_noise:
        return state.with_noise_df().optimised(TOLERANCE)
    state = state.optimised(ROUGH)
    return replace(state, missed=sites.missed_slopes(state)).optimised(COUNTS_TOLERANCE)


def _reweighed(state: State, changing_noise: bool, final: bool = False) -> State:
    """Estimate the noise by time and the gross errors again, in turn with the covariance, until they stay."""
    for _ in range(_MOST_ROUNDS):
        before = state
        if changing_noise and (moved := noise.with_noise_by_time(state)):
            moved = moved.optimised(ROUGH, TRIAL_STEPS)
            state = moved if state.design.family.by_time or is_better(moved, state) else state
        state, changed = noise.with_gross_errors(state)
        if changed:
            state = state.optimised(ROUGH, TRIAL_STEPS) if final else settled(state, with_mean=True)
        elif np.array_equal(state.design.weights, before.design.weights):
            break
    return state
