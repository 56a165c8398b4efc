"""Refits on subjects drawn with replacement."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from fdastats._runtime import progress
from fdastats._types import Floats
from fdastats.components.estimate import Estimate
from fdastats.data.sample import Sample


def resample(
    sample: Sample, estimate: Estimate, reps: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats, Floats, int]:
    """The params, means, eigenfunctions and effect curves of each refit, and how many resamples were drawn again."""
    points, duals = estimate.components.grid.points, estimate.components.duals[:, : estimate.retained]
    params, means, functions, effects, redrawn = [], [], [], [], 0
    for _ in progress("Bootstrap", range(reps)):
        while (refit := _refit(sample, estimate, rng)) is None:
            redrawn += 1
            if redrawn > 20 + reps:
                raise ValueError(
                    "Most resamples cannot be fitted: there are too few subjects for these components and "
                    "covariates. Ask for fewer components, or use conf_int() and bands()."
                )
        # Components can swap places or signs, so each is matched to the original that it is most like.
        model, found = refit.model, refit.components.eigenfunctions(points)
        overlap = duals.T @ found
        rows, match = linear_sum_assignment(-np.abs(overlap))
        params.append(np.r_[model.effects, refit.components.eigenvalues[match], model.family.sigma2])
        means.append(model.fixed.curve(1, estimate.model.covariate_means - model.covariate_means)(points))
        effects.append(model.varying(points) if model.varying else np.empty((len(points), 0)))
        functions.append(found[:, match] * np.copysign(1, overlap[rows, match]))
    return np.array(params), np.array(means), np.array(functions), np.array(effects), redrawn


def _refit(sample: Sample, estimate: Estimate, rng: np.random.Generator) -> Estimate | None:
    """A fit to one resample, or None if it lacks what the model needs, such as a rare level."""
    subjects = np.sort(rng.integers(sample.n_subjects, size=sample.n_subjects))
    drawn = sample.take(np.unique(subjects))
    centred = drawn.covariates - drawn.covariates.mean(axis=0)
    size = np.abs(centred).max(axis=0)
    identified = (size > 0).all() and (not len(size) or np.linalg.matrix_rank(centred / size) == len(size))
    if drawn.n_subjects < 2 or drawn.longest_span == 0 or np.ptp(drawn.value) == 0 or not identified:
        return None
    refit = estimate.refit(sample, subjects)
    return refit if refit and len(refit.components.eigenvalues) >= estimate.retained else None
