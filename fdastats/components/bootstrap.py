"""Refits on subjects drawn with replacement."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from fdastats._runtime import progress
from fdastats._types import Floats
from fdastats.components.eigenpairs import Components
from fdastats.components.estimate import Estimate, Level
from fdastats.data.sample import Sample


def resample(
    sample: Sample, estimate: Estimate, reps: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats, Floats, int]:
    """The params, means, eigenfunctions and effect curves of each refit, and how many resamples were drawn again."""
    points, whole = estimate.components.grid.points, Level(estimate.components, estimate.retained)
    params, means, functions, effects, redrawn = [], [], [], [], 0
    for _ in progress("Bootstrap", range(reps)):
        while (refit := _refit(sample, estimate, rng)) is None:
            redrawn += 1
            if redrawn > 20 + reps:
                raise ValueError(
                    "Most resamples cannot be fitted: there are too few subjects for these components and "
                    "covariates. Ask for fewer components, or use conf_int() and bands()."
                )
        model, levels = refit.model, zip(refit.levels[::-1], estimate.levels[::-1])
        eigenvalues = [_matched(found.components, original)[0] for found, original in levels]
        params.append(np.concatenate([model.effects, *eigenvalues, [model.family.sigma2]]))
        means.append(model.fixed.curve(1, estimate.model.covariate_means - model.covariate_means)(points))
        effects.append(model.varying(points) if model.varying else np.empty((len(points), 0)))
        functions.append(_matched(refit.components, whole)[1])
    return np.array(params), np.array(means), np.array(functions), np.array(effects), redrawn


def _matched(found: Components, original: Level) -> tuple[Floats, Floats]:
    """The eigenpairs that are most like the original's, since components can swap places or signs."""
    functions = found.eigenfunctions(found.grid.points)
    overlap = original.components.duals[:, : original.retained].T @ functions
    rows, match = linear_sum_assignment(-np.abs(overlap))
    return found.eigenvalues[match], functions[:, match] * np.copysign(1, overlap[rows, match])


def _refit(sample: Sample, estimate: Estimate, rng: np.random.Generator) -> Estimate | None:
    """A fit to one resample, or None if it lacks what the model needs, such as a rare level."""
    subjects = np.sort(rng.integers(sample.level_sizes[-1], size=sample.level_sizes[-1]))
    drawn = sample.take_units(np.unique(subjects))
    centred = drawn.covariates - drawn.covariates.mean(axis=0)
    size = np.abs(centred).max(axis=0)
    identified = (size > 0).all() and (not len(size) or np.linalg.matrix_rank(centred / size) == len(size))
    if drawn.level_sizes[-1] < 2 or drawn.longest_span == 0 or np.ptp(drawn.value) == 0 or not identified:
        return None
    refit = estimate.refit(sample, subjects)
    if refit is None or len(refit.components.eigenvalues) < estimate.retained:
        return None
    levels = zip(refit.levels, estimate.levels)
    return refit if all(len(new.components.eigenvalues) >= old.retained for new, old in levels) else None
