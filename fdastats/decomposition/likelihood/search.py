"""Choosing the model: its rank, serial terms and knots. A change is kept if it raises the evidence."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from fdastats._runtime import progress
from fdastats._types import Floats
from fdastats.decomposition.likelihood.gaussian import Likelihood, Parameters
from fdastats.decomposition.likelihood.scoring import LEAST_SIGMA2, Point

MOST_RANK = 12
_ROUGH = 0.1  # the tolerance of log-likelihoods while models are compared
_TRIAL_STEPS = 8


def most_splines(n_subjects: int) -> int:
    """The largest basis. A subject costs the cube of its size, so many subjects get a smaller one."""
    return int(np.clip((1e9 / n_subjects) ** (1 / 3), 48, 120))


def best_model(likelihood: Likelihood, start: Parameters) -> tuple[Point, int]:
    """Climb from `start`, trying each kind of change until none helps. Also count the iterations."""
    point = _settled(Point.start(likelihood, start))
    moves: list[Callable[[Point], Point | None]] = [
        _more_knots,
        _with_serial,
        _fewer,
        _without_serial,
        _one_more,
    ]
    bases, failures, turn = {likelihood}, 0, 0
    with progress("Likelihood fit: models tried") as bar:
        while failures < len(moves) and turn < 150:
            trial = moves[turn % len(moves)](point)
            if trial is not None:
                bases.add(trial.likelihood)
                bar.update()
            if trial is not None and trial.lead_over(point) > _ROUGH:
                point, failures = trial, 0
            else:
                failures += 1
            turn += 1
        point = point.retuned().climbed(1e-2).relaxed()
    return point, sum(basis.evaluations for basis in bases)


def _settled(point: Point) -> Point:
    return point.climbed(1, 3).retuned().climbed(_ROUGH, 2 * _TRIAL_STEPS)


def _more_knots(point: Point) -> Point | None:
    """Halve the intervals in which the residuals still have structure."""
    likelihood, old, size = point.likelihood, point.parameters, point.size
    room = most_splines(likelihood.sample.n_subjects) - size
    if room <= 0 or old.sigma2 < 2 * LEAST_SIGMA2:
        return None
    intervals = likelihood.splines.too_coarse(likelihood.misfit(old), room)
    if not len(intervals):
        return None
    finer = likelihood.splines.split(intervals)
    lift = finer.from_sites @ likelihood.splines.at(finer.sites)
    new = replace(old, fixed=np.r_[lift @ old.fixed[:size], old.fixed[size:]], loadings=old.loadings @ lift.T)
    return _settled(Point.start(Likelihood(likelihood.sample, finer), new))


def _with_serial(point: Point) -> Point | None:
    """Bring in the serial term with the greatest score test, if that is clear of chance."""
    old, free = point.parameters, point.free
    if free.all():
        return None
    at = point.likelihood(old, every_serial=True)
    shared = at.information[free][:, ~free]
    explained = np.einsum("ij,ij->j", shared, point.solve_free(shared, free))
    information = np.maximum(
        np.diag(at.information)[~free] - explained, 1e-6 * np.diag(at.information)[~free]
    )
    z = at.gradient[~free] / np.sqrt(information + 1e-300)
    if z.max() < 1.8:
        return None
    best, serial = np.argmax(z), old.serial.copy()
    serial[np.flatnonzero(serial == 0)[best]] = (
        at.gradient[~free][best] / np.diag(at.information)[~free][best]
    )
    trial = _settled(point.moved(replace(old, serial=serial)))
    # A serial term earns its place mostly by making small components needless.
    while (fewer := _fewer(trial)) is not None and fewer.lead_over(trial) > 0:
        trial = fewer
    return trial


def _without_serial(point: Point) -> Point | None:
    """Take out the serial term that is least sure, if it is in doubt."""
    old, free = point.parameters, point.free
    present = np.flatnonzero(old.serial)
    if not len(present):
        return None
    unit = np.eye(len(free))[free][:, old.loadings.size + present]
    z = old.serial[present] / np.sqrt(np.einsum("ij,ij->j", unit, point.solve_free(unit, free)))
    if z.min() > 3:
        return None
    serial = old.serial.copy()
    serial[present[np.argmin(z)]] = 0
    return point.moved(replace(old, serial=serial)).climbed(_ROUGH, _TRIAL_STEPS)


def _fewer(point: Point) -> Point | None:
    """Take out the smallest component, unless it is far too large to be chance."""
    old = point.parameters
    if not old.rank:
        return None
    k = int(np.argmin(np.einsum("ka,ab,kb->k", old.loadings, point.likelihood.splines.gram, old.loadings)))
    row, block = old.loadings[k], point.blocks[k]
    if row @ point.at.information[block, block] @ row / 8 > 40:  # about the log-likelihood that it adds
        return None
    kept = replace(old, loadings=np.delete(old.loadings, k, axis=0))
    return _trial(point, point.moved(kept, point.priors[:k] + point.priors[k + 1 :]))


def _one_more(point: Point) -> Point | None:
    """Add a component along the smooth direction in which the likelihood rises fastest."""
    n = point.likelihood.sample.n_subjects
    if point.parameters.rank >= min(MOST_RANK, point.size - 1, n - 1):
        return None
    grown = _grown(point, np.eye(point.size), least_gain=min(5, n / 8))
    return grown and _trial(point, grown)


def padded(point: Point, rank: int) -> Point:
    """The model with up to `rank` components, for a user who asks for more than the evidence supports.

    The extra ones are orthogonal to the rest and are not refitted, so nothing else changes.
    """
    while point.parameters.rank < min(rank, point.size) and not point.parameters.serial.any():
        taken = point.parameters.loadings @ point.likelihood.splines.gram
        grown = _grown(point, linalg.null_space(taken) if len(taken) else np.eye(point.size), least_gain=0)
        if grown is None:
            break
        point = replace(grown, converged=point.converged)
    return point


def _grown(point: Point, space: Floats, least_gain: float) -> Point | None:
    """One more loading from the columns' `space`, at the size that one scoring step gives it."""
    old, at, n = point.parameters, point.at, point.likelihood.sample.n_subjects
    smooth = point.likelihood.priors.smooth
    seen = at.precision + np.linalg.inv(smooth) * np.vdot(at.precision, smooth) / (10 * n)
    direction = space @ linalg.eigh(space.T @ at.pull @ space, space.T @ seen @ space)[1][:, -1]
    rise, weight = direction @ at.pull @ direction, direction @ at.precision @ direction
    if (
        not min(rise, weight) > 0 or n * (rise / weight) ** 2 < least_gain
    ):  # this bounds the gain in log-likelihood
        return None
    largest = 1 / np.sqrt(direction @ point.likelihood.splines.gram @ direction)  # the values' own variance
    loadings = np.vstack([old.loadings, direction * min(np.sqrt(2 * n * rise) / weight, largest)])
    grown = point.moved(replace(old, loadings=loadings))
    gradient, information = grown.at.gradient[block := grown.blocks[-1]], grown.at.information[block, block]
    return replace(
        grown,
        priors=[
            *point.priors,
            point.likelihood.priors.for_loading(old.rank, loadings, gradient, information),
        ],
    )


def _trial(current: Point, trial: Point) -> Point:
    """Climb, but give up early on a model that stays well behind."""
    trial = trial.climbed(1, 2)
    return trial if trial.lead_over(current) + 2 * trial.step()[2] < -4 else _settled(trial)
