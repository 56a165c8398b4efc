"""Comparing models by their evidence: the likelihood with every function integrated out under its prior."""

import numpy as np

from fdastats.likelihood.readings import log_likelihoods
from fdastats.likelihood.scoring import State
from fdastats.likelihood.smoothness import tuned

ROUGH = 0.1  # the tolerance of log-likelihoods while models are compared
TRIAL_STEPS = 8

# What each part of a model must add to the log evidence, beyond what Laplace's approximation charges.
_LOADING_PENALTY = 0.5  # minus the log prior odds of one more
_SERIAL_PENALTY = 4.0  # its variance and its kind are chosen, not integrated out
_NOISE_PENALTY = 6.0  # the same for the curve of a changing noise variance
_SPLINE_PENALTY = 0.1  # the priors make needless splines free, but they cost time
_ORDINARY_GAIN = 3  # under a Gaussian model, the largest subjects' gains are within this factor of the next


def evidence(state: State) -> float:
    """Laplace's approximation to the log marginal likelihood, up to a constant."""
    design, serial = state.design, state.covariance.serial.values
    penalty = sum(_LOADING_PENALTY + prior.cost for prior in state.priors)
    penalty += _SERIAL_PENALTY * np.count_nonzero(serial) + _NOISE_PENALTY * bool(design.family.by_time)
    penalty += _SPLINE_PENALTY * (len(design.mean_basis) + 2 * len(design.basis))
    return float(state.objective - state.log_volume - penalty)


def is_better(trial: State, current: State, margin: float = ROUGH) -> bool:
    """Whether the evidence is higher. What a further term gains on a few subjects alone is not
    counted: it would describe those, and mislead about everyone else."""
    lead, extra = evidence(trial) - evidence(current), np.sign(_terms(trial) - _terms(current))
    if extra * (lead - margin) > 0 and not current.design.remainder:
        gains = np.sort(extra * (log_likelihoods(trial) - log_likelihoods(current)))
        after_a_few = gains[-max(int(2 * np.log10(len(gains))), 1)].clip(0)
        lead -= extra * (gains - _ORDINARY_GAIN * after_a_few).clip(0).sum()
    return bool(lead > margin)


def _terms(state: State) -> int:
    return state.covariance.rank + len(state.covariance.serial.kinds)


def settled(state: State, with_mean: bool = False) -> State:
    """The optimum with priors chosen again, unless the old ones do better."""
    state = state.optimised(1, 3)
    retuned = tuned(state.design, state.covariance, None if with_mean else state.mean_prior, state.steps)
    retuned = retuned.optimised(ROUGH, TRIAL_STEPS)
    return max(retuned, state, key=evidence).optimised(ROUGH, TRIAL_STEPS)
