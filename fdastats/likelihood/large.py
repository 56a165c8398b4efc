"""Large studies: the model is chosen on a subsample, and every row then corrects it.

One pass gives the slopes of everyone's log-likelihood at the subsample's fit. The subsample, weighted to stand for
everyone and tilted to have those slopes, is then a surrogate whose optimum is within a small part of a standard error
of the true one (Jordan, Lee and Yang, 2019). Further components that only the whole study shows are found on it too,
and kept if the next pass bears them out.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fdastats._runtime import added, each, progress
from fdastats._types import Floats, Ints
from fdastats.data.folds import SubjectOrder
from fdastats.data.sample import Sample
from fdastats.likelihood import moves, noise, search, sites
from fdastats.likelihood.design import Design, Remainder
from fdastats.likelihood.evidence import ROUGH, evidence, is_better, settled
from fdastats.likelihood.readings import latent_model, weighed
from fdastats.likelihood.restricted import Marginal, Restricted
from fdastats.likelihood.scaling import Scaling
from fdastats.likelihood.scoring import State
from fdastats.likelihood.smoothness import tuned

# A subsample has so many subjects, or so many times the root of their number; but about so many rows at most.
_SUBJECTS, _PER_ROOT, _ROWS, _FEWEST = 1000, 4, 150_000, 100
_TELLING = 6000  # it also needs so many readings off the floor or the ceiling, such as events
_MUCH, _PART = 3, 8  # a sample is much larger by the first factor, and its part smaller by the second
_EXTREMES = 10  # subjects with each covariate's least and greatest values, so that no rare level is missing
_MOST_PASSES, _CONTRACTION = 12, 2  # each must gain so many times less than the last
_NEGLIGIBLE, _NEAR = 2.0, 10.0  # gains in log-likelihood
_NOISE_ROWS = 1_000_000  # with more rows, a part of them describes the noise
_PIECE_ROWS, _PIECE_SUBJECTS = 100_000, 12_500
_GROWING = moves.one_more_shared, moves.one_more
_PRUNING = moves.fewer, moves.without_serial


def stages(sample: Sample, least: int = _FEWEST) -> list[Sample]:
    """Ever more of the subjects, or clusters. The model is chosen on the first stage, and the last is the sample.

    A part in between shows how fast passes converge, and often leaves just one for every row.
    """
    n, values = sample.level_sizes[-1], sample.value
    telling = min(int(np.count_nonzero(values != end)) for end in (values.min(), values.max()))
    share = max(max(_SUBJECTS, _PER_ROOT * np.sqrt(n)) / sample.n_subjects, _TELLING / max(telling, 1))
    count = max(n * min(share, _ROWS / sample.n_rows), least)
    if n < _MUCH * count:
        return [sample]
    return [*_spread(sample, [int(count), n // _PART] if n > _MUCH * _PART * count else [int(count)]), sample]


def _spread(sample: Sample, counts: list[int]) -> Iterator[Sample]:
    """So many units of all kinds, and a few at the ends of time and of each covariate."""
    units = replace(sample, starts=sample.unit_starts, clusters=None)
    order, extremes = SubjectOrder.of(units), list[Ints]()
    for column in (units.time, *units.covariates.T):
        for value in (column.min(), column.max()):
            is_extreme = np.zeros(units.n_subjects, bool)
            is_extreme[units.subject_of(np.flatnonzero(column == value))] = True
            extremes.append(order.order[is_extreme[order.order]])

    def taken(count: int) -> Sample:
        rare = (
            x[:: 1 + len(x) // _EXTREMES] for x in extremes if len(x) * count < _EXTREMES * units.n_subjects
        )
        return sample.take_units(np.unique(np.concatenate([order.spread(count), *rare])))

    return each(taken, counts)


def extended(state: State, samples: list[Sample], scaling: Scaling, changing_noise: bool) -> State:
    """From the fit to the first of the `stages`, that to the last."""
    if len(samples) == 1:
        return state
    near = state = replace(state, missed=None)
    family, ratio, part, sample = state.design.family, 1.0, samples[1], samples[-1]
    for_noise = part if sample.n_rows > _NOISE_ROWS else sample
    if is_irregular := family.by_time or family.by_level or (state.design.trust < 1).any():
        near = _with_noise_of(near, for_noise, scaling, changing_noise)
    if part is not sample or is_irregular:
        near, ratio = _converged(near, part, scaling, ratio) or (near, ratio)
    if is_irregular:
        near = _with_noise_of(near, for_noise, scaling, changing_noise)
    found = [_converged(near, sample, scaling, ratio)]
    if not family.has_noise and (serial := state.covariance.serial).kinds:
        # It may stand for loadings that the subsample cannot tell, and a surrogate of counts would never leave it.
        smooth = state.moved(replace(state.covariance, serial=serial.only(serial.values < 0)))
        found.append(_converged(settled(smooth), sample, scaling, 1.0))
    if fits := [own[0] for own in found if own]:
        best = search.polished(max(fits, key=evidence))
        if family.has_noise:
            return best
        # The last correction of counts is a long way for their surrogate, so a pass follows it.
        return _corrected(best, sample, scaling, {}).optimised(search.COUNTS_TOLERANCE)
    # The subsample tells too little to stand for the rest, as it can with two visits each.
    wider = stages(sample, _MUCH * samples[0].level_sizes[-1])
    state = tuned(_on(state, scaling.apply(wider[0])), state.covariance, None, state.steps)
    return extended(search.best_model(state.optimised(ROUGH), changing_noise), wider, scaling, changing_noise)


def _on(state: State, rows: Sample) -> Design:
    """The design of other rows, with the weights that this model gives them."""
    rows, trust = weighed(latent_model(state), rows)
    return replace(state.design, sample=rows, trust=trust, remainder=None)


def _with_noise_of(state: State, sample: Sample, scaling: Scaling, changing_noise: bool) -> State:
    """With the noise's changes and its gross errors described again, from a larger `sample`."""
    wide = state.moved(state.covariance, design=_on(state, scaling.apply(sample)))
    wide = (changing_noise and noise.with_noise_by_time(wide)) or wide
    wide = noise.with_gross_errors(wide)[0]
    wide = (changing_noise and noise.with_noise_by_level(wide)) or wide
    return state.moved(wide.covariance, design=_on(wide, state.design.sample))


def _converged(state: State, sample: Sample, scaling: Scaling, ratio: float) -> tuple[State, float] | None:
    """The fit to `sample`, and the ratio by which the passes' gains fell; None if they did not.

    The `ratio` that is known beforehand says what a second pass would bring, unless the first changes the model.
    """
    some, before, trusts = state.design.sample, np.inf, dict[int, Floats]()
    weights = some.row_weights * np.full(some.n_rows, sample.effective_sizes[-1] / some.effective_sizes[-1])
    some = replace(some, extra=some.extra | {"sampling": weights})
    state = state.moved(state.covariance, design=replace(state.design, sample=some, remainder=None))
    may_grow, ungrown, to_beat = True, None, -np.inf
    for _ in progress("Likelihood fit: passes over all rows", range(_MOST_PASSES)):
        start = _corrected(state, sample, scaling, trusts)
        if ungrown and evidence(start) < to_beat:  # the further term was the subsample's alone
            state, ungrown, may_grow = ungrown, None, False
            continue
        state, ungrown = start.optimised(ROUGH), None
        gain = max(state.objective - start.objective, start.step[1])
        if gain > max(before / _CONTRACTION, _NEGLIGIBLE):
            break
        # The surrogate of counts holds only near its origin, so the model is chosen again once that has settled.
        if is_near := state.design.family.has_noise or gain < _NEAR:
            kept, state = state, _chosen_again(state, may_grow)
            if may_grow := may_grow and _terms(state) != _terms(kept):
                ungrown, to_beat = kept, evidence(start) + gain - _NEAR
            gain = max(gain, state.likelihood.value - start.likelihood.value)
        if _terms(state) != _terms(start):
            before, ratio = np.inf, 1.0
            continue
        before, ratio = gain, ratio if before == np.inf else min((gain + ROUGH) / before, 1)
        if is_near and gain * ratio < _NEGLIGIBLE:
            return state, ratio
    return None


def _terms(state: State) -> list[tuple[int, tuple[int, ...]]]:
    return [(level.rank, level.serial.kinds) for level in state.covariance.levels]


def _chosen_again(state: State, may_grow: bool) -> State:
    """With the surrogate's own priors, less needless terms, and with one more at most.

    Its value means something only beside another on the same working values, so those of counts are held meanwhile.
    They get no new serial term either: with so many subjects, it would take up the error of their approximation.
    """
    is_held = not state.design.family.has_noise
    design = replace(state.design, holds_sites=True) if is_held else state.design
    state = tuned(design, state.covariance, None, state.steps).optimised(ROUGH)
    growing = () if not may_grow else _GROWING if is_held else (*_GROWING, moves.with_serial)
    state = next((trial for move in growing if (trial := move(state)) and is_better(trial, state)), state)
    state = search.with_last_priors(search.improved(state, _PRUNING, lambda own: own, int))
    if is_held:
        state = state.moved(state.covariance, design=replace(design, holds_sites=False)).optimised(ROUGH)
    return state


class _Terms(NamedTuple):
    """Of some subjects: their `Marginal.products`, and their log-likelihood with its slopes, as in `Remainder`."""

    products: Floats
    value: float
    by_matrix: Floats
    by_noise: float
    by_dispersion: float


def _corrected(state: State, sample: Sample, scaling: Scaling, trusts: dict[int, Floats]) -> State:
    """The subsample's state with the `Remainder` that gives it the whole sample's slopes. Each run's gross
    errors are judged once, and kept in `trusts`."""
    plain = replace(state.design, remainder=None)
    model = latent_model(state)
    covariance = state.covariance
    fixed = state.likelihood.fixed

    def terms(design: Design, fixed: Floats = fixed) -> _Terms:
        marginal, to_residuals = Marginal(design, covariance), np.append(-fixed, 1)
        slopes = marginal.differentiate(fixed)
        products = marginal.products - np.diag(np.append(design.weak_priors, 0))
        here = replace(state, likelihood=Restricted.at(marginal, fixed))
        value = -(marginal.log_det + to_residuals @ products @ to_residuals) / 2
        return _Terms(products, value, slopes.by_matrix, slopes.by_noise, sites.dispersion_slope(here))

    def of_run(run: slice) -> _Terms:
        rows = scaling.apply(sample.part(run))
        if run.start not in trusts or not model.family.has_noise:
            rows, trusts[run.start] = weighed(model, rows)
        return terms(replace(plain, sample=rows, trust=trusts[run.start]))

    whole, before = _Terms(*added(each(of_run, sample.pieces(_PIECE_ROWS, _PIECE_SUBJECTS)))), terms(plain)
    stretch = _stretch(before.products, whole.products, fixed)
    own = terms(plain, -(stretch @ np.append(-fixed, 1))[:-1])
    remainder = Remainder(
        stretch,
        whole.value - own.value,
        whole.by_matrix - own.by_matrix,
        whole.by_noise - own.by_noise,
        whole.by_dispersion - before.by_dispersion,
        covariance,
        state.derivatives.precision / np.reshape(plain.sample.effective_sizes, (-1, 1, 1)),
    )
    return state.moved(covariance, design=replace(plain, remainder=remainder))


def _stretch(own: Floats, whole: Floats, fixed: Floats) -> Floats:
    """What gives the subsample's products the information and the score that the `whole` ones have at `fixed`."""
    ridge, to_residuals = np.diag(1e-8 * whole.diagonal()[:-1] + 1e-8), np.append(-fixed, 1)
    ratios, turn = linalg.eigh(whole[:-1, :-1] + ridge, own[:-1, :-1] + ridge)
    roots = np.sqrt(ratios.clip(1e-8))
    stretch = linalg.block_diag(turn * roots @ np.linalg.inv(turn), 1)
    shift = turn @ (turn.T @ (whole @ to_residuals)[:-1] / roots - turn.T @ (own @ to_residuals)[:-1])
    stretch[:-1, -1] = stretch[:-1, :-1] @ fixed - fixed + shift
    return stretch
