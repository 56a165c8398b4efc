"""Choosing the loadings and the responses that each touches. It starts from the separate fits, and a change is
kept if it raises the evidence."""

from dataclasses import replace

import numpy as np
from scipy import linalg, special

from fdastats._runtime import progress
from fdastats._types import Floats
from fdastats.joint.noise import with_noise
from fdastats.joint.scoring import Parameters, Rows, State
from fdastats.likelihood.linear import Cholesky

TOLERANCE = 0.05  # of the final log-likelihood
_ROUGH, _TRIAL_STEPS = 0.5, 5
_MOST_TRIALS, _MOST_ROUNDS = 20, 8
_VARIANCES = np.geomspace(0.03, 1, 9)  # that a block's prior may have
_UNRELATED = 0.05  # the prior odds that a loading of one response touches any other
_LOADING_PENALTY = 1  # minus the log prior odds of one more
_EDGE = 0.8  # of the largest eigenvalue that chance would give: beyond it, a new loading is worth trying
_OBLIQUE = 0.9  # loadings are turned if some mix of them shows this much less than the least of them
_RIDGE = 2  # standard errors: a direction in which a typical loading would show less counts for less
_SETTLED = 0.5  # standard errors: a change of the noise too small to refit for


def separate(rows: Rows, own: list[Floats]) -> State:
    """Each response with the loadings of its own fit."""
    counts = list(map(len, own))
    priors = np.eye(len(counts)).repeat(counts, axis=0) / np.maximum(counts, 1)
    loadings = linalg.block_diag(*(x @ space.coordinates.T for x, space in zip(own, rows.spaces)))
    return State(rows, Parameters(loadings, priors, np.ones(len(counts))))


def best_model(state: State, has_noise: np.ndarray) -> State:
    """Add shared loadings, and let loadings touch more responses, until neither helps."""
    state, turn, failures = pruned(with_noise(state, has_noise)[0]), 0, 0
    with progress("Joint fit: models tried") as bar:
        while failures < 2 and turn < _MOST_TRIALS:
            trial = (_with_shared, _widened)[turn % 2](state)
            bar.update(trial is not None)
            if trial and evidence(trial := pruned(trial)) > evidence(state) + _ROUGH:
                # Further steps alone can raise the evidence, which is no reason to try the same change again.
                failures = 0 if _has_more(trial.parameters, state.parameters) else failures + 1
                state = pruned(with_noise(trial, has_noise)[0]) if not failures else trial
            else:
                failures += 1
            turn += 1
    return pruned(with_noise(state, has_noise)[0])


def _has_more(new: Parameters, old: Parameters) -> bool:
    shared = [own.priors[own.is_shared] for own in (new, old)]
    blocks = [int(np.count_nonzero(own)) for own in shared]
    return len(shared[0]) > len(shared[1]) or blocks[0] > 1.05 * blocks[1]


def settled(state: State, has_noise: np.ndarray) -> State:
    """Estimate the noise and the loadings in turn, until they stay."""
    for _ in range(_MOST_ROUNDS):
        state, change = with_noise(state, has_noise)
        state = state.optimised(_ROUGH, _TRIAL_STEPS)
        if change < _SETTLED:
            break
    return state.optimised(TOLERANCE, 4 * _TRIAL_STEPS)


def evidence(state: State) -> float:
    """Laplace's approximation to the log marginal likelihood, with the prior of the blocks that are present."""
    present, size = np.count_nonzero(state.parameters.priors, axis=1), len(state.variances)
    odds = np.r_[0, 0, np.cumsum(_log_odds(np.arange(1, len(state.rows.spaces)), len(state.rows.spaces)))]
    volume = Cholesky.of(state.curvature[:size, :size]).log_det / 2
    return state.objective - volume + float((odds[present] - _LOADING_PENALTY).sum())


def _log_odds(others: np.ndarray, n_responses: int) -> Floats:
    """That a loading touches a response, given that it touches so many others."""
    return np.log((np.maximum(others, 1) - 1 + _UNRELATED) / (n_responses - others))


def quadratics(state: State, which: int) -> tuple[Floats, Floats]:
    """Each loading's information and score in one response, given all else."""
    (applied, inner), at, block = state.applied, state.derivatives, state.rows.blocks[which]
    loadings, turned = state.parameters.loadings, applied[:, block].transpose(2, 1, 0)
    information = np.tensordot(
        np.einsum("ikk->ik", inner), at.groups[:, block, block], (0, 0)
    ) + turned @ turned.swapaxes(1, 2)
    return information, np.einsum(
        "kab,kb->ka", information, loadings[:, block]
    ) + 2 * loadings @ at.by_matrix[:, block]


def _blocks(state: State) -> tuple[Floats, Floats, Floats]:
    """For each loading and response, given all else: the log posterior odds that the block is present, its
    prior's variance if so, and what the loading as a whole adds to the evidence."""
    old, own = state.parameters, np.einsum("ikk->ik", state.applied[1])
    logs, costs = np.empty((*old.priors.shape, len(_VARIANCES))), np.zeros(len(old.priors))
    variances = np.zeros_like(old.priors)
    for r, block in enumerate(state.rows.blocks):
        information, score = quadratics(state, r)
        values, vectors = np.linalg.eigh(information)
        values, loadings = values.clip(0), np.einsum("ka,kab->kb", old.loadings[:, block], vectors)
        score = np.einsum("ka,kab->kb", score, vectors)
        signal = values[:, :, None] * _VARIANCES
        logs[:, r] = (score[:, :, None] ** 2 * _VARIANCES / (1 + signal) - np.log1p(signal)).sum(axis=1) / 2
        variances[:, r] = np.exp(special.softmax(logs[:, r], axis=1) @ np.log(_VARIANCES))
        prior = (variances * (old.priors > 0))[:, r : r + 1]
        costs += (np.log1p(values * prior) + loadings**2 / (prior + 1e-300)).sum(axis=1) / 2
    present, count = old.priors > 0, len(state.rows.blocks)
    odds = special.logsumexp(logs, axis=2) - np.log(len(_VARIANCES))
    odds += _log_odds(present.sum(axis=1, keepdims=True) - present, count)
    # A quadratic misjudges the loss of a whole loading, which the share of its scores that visits explain gives.
    n = state.rows.sample.effective_sizes[0]
    share = np.sqrt((own**2).sum(axis=0) / n).clip(max=1 - 1e-12)
    # A subsample keeps a response's doubtful loadings, for all the subjects to judge.
    counts = n * np.where(old.is_shared, 1, state.rows.stands_for)
    gains = counts * (share / (1 - share) + np.log1p(-share)) / 2 - costs - _LOADING_PENALTY
    return odds, variances, gains


def _turned(state: State) -> State:
    """Loadings that touch the same responses, made orthogonal. What they repeat then shows as a small one."""
    old = state.parameters
    loadings, kinds = old.loadings.copy(), np.unique(old.priors > 0, axis=0, return_inverse=True)[1].ravel()
    learned = loadings @ state.derivatives.precision @ loadings.T
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        own = learned[np.ix_(alike, alike)]
        if np.linalg.eigvalsh(own)[0] < _OBLIQUE * own.diagonal().min():
            loadings[alike] = np.linalg.eigh(own)[1].T @ loadings[alike]
    return state if np.array_equal(loadings, old.loadings) else state.moved(loadings=loadings)


def pruned(state: State) -> State:
    """The optimum, with the priors chosen again and without the blocks and loadings that do not pay their way."""
    for _ in range(_MOST_ROUNDS):
        state = _turned(state.optimised(_ROUGH, _TRIAL_STEPS))
        old, (odds, variances, gains) = state.parameters, _blocks(state)
        # Loadings that stand for each other all look needless, so responses' own go first, and shared ones singly.
        sizes = np.count_nonzero(old.priors, axis=1)
        if (gains[sizes == 1] < 0).any():
            gains[sizes > 1], odds[sizes > 1] = np.inf, np.inf
        elif (gains < 0).any():
            gains[gains > gains.min()], odds[:] = np.inf, np.inf
        odds = np.where(old.priors > 0, odds, -np.inf)
        kept = ((odds > 0) | (odds == odds.max(axis=1, keepdims=True))) & (gains > 0)[:, None]
        fewer = replace(old, loadings=old.loadings * kept[:, state.rows.response], priors=variances * kept)
        is_same = np.array_equal(kept, old.priors > 0)
        if is_same and np.allclose(fewer.priors, old.priors, rtol=0.5, atol=0):
            return state
        state = State(state.rows, fewer.only(gains > 0))
        if is_same:
            break
    return state.optimised(_ROUGH, _TRIAL_STEPS)


def _widened(state: State) -> State | None:
    """Add the blocks that a score test favours. Those of loadings that were one response's own may stand
    for each other, so only the best of them is added."""
    old, (odds, variances, _) = state.parameters, _blocks(state)
    odds = np.where(old.priors > 0, -np.inf, odds)
    added = (odds > 0) & (old.is_shared[:, None] | (odds == odds.max(initial=0)))
    return state.moved(priors=old.priors + variances * added) if added.any() else None


def _with_shared(state: State) -> State | None:
    """Add loadings along the directions in which different responses' residuals agree by more than chance."""
    old, at, rows = state.parameters, state.derivatives, state.rows
    n, whiteners = rows.sample.effective_sizes[0], []
    for block in rows.blocks:
        own = at.precision[block, block] / n
        whiteners.append(Cholesky.of(own + np.eye(len(own)) * _RIDGE / np.sqrt(n)).whitener)
    white, apart = linalg.block_diag(*whiteners), rows.response != rows.response[:, None]
    seen = np.einsum("iab,ab->ia", white @ at.groups, white)
    noise = np.sqrt(((seen.T @ seen) * apart).clip(0).sum(axis=1).max(initial=0))  # half the edge of chance
    values, vectors = np.linalg.eigh(2 * white @ at.by_matrix @ white.T * apart)
    if not (new := values > 2 * _EDGE * noise + 1e-9).any():
        return None
    vectors, values = vectors[:, new], values[new]
    sizes = np.sqrt(values / ((seen @ vectors**2) ** 2).sum(axis=0))
    loadings = (white.T @ vectors * sizes).T
    loadings /= np.maximum(np.abs(loadings).max(axis=1, keepdims=True), 1)
    priors = np.full((len(loadings), len(rows.blocks)), _VARIANCES[-3])
    return state.moved(loadings=np.vstack([old.loadings, loadings]), priors=np.vstack([old.priors, priors]))
