"""Refits on subjects drawn with replacement."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from fdastats._runtime import progress
from fdastats._types import Floats
from fdastats.data.sample import Sample
from fdastats.decomposition.components import Components
from fdastats.decomposition.estimate import Estimate, Options
from fdastats.decomposition.methods import METHODS


def resample(
    sample: Sample, estimate: Estimate, options: Options, reps: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats, int]:
    """The params, means and eigenfunctions of each refit, and how many resamples were drawn again."""
    original, redrawn = estimate.kept, 0
    params, means, functions = [], [], []
    for _ in progress("Bootstrap", range(reps)):
        while (refit := _refit(sample, estimate, options, rng)) is None:
            redrawn += 1
            if redrawn > 20 + reps:
                raise ValueError(
                    "Most resamples cannot be fitted: there are too few subjects for these components and "
                    "covariates. Ask for fewer components, or use conf_int() and bands()."
                )
        # Components can swap places or signs, so each is matched to the original that it is most like.
        overlap = original.duals.T @ refit.eigenfunctions
        rows, match = linear_sum_assignment(-np.abs(overlap))
        params.append(np.r_[refit.effects, refit.eigenvalues[match], refit.sigma2])
        means.append(refit.mean + (original.covariate_means - refit.covariate_means) @ refit.effects)
        functions.append(refit.eigenfunctions[:, match] * np.copysign(1, overlap[rows, match]))
    return np.array(params), np.array(means), np.array(functions), redrawn


def _refit(
    sample: Sample, estimate: Estimate, options: Options, rng: np.random.Generator
) -> Components | None:
    """A fit to one resample, or None if it lacks what the model needs, such as a rare level."""
    subjects = np.sort(rng.integers(sample.n_subjects, size=sample.n_subjects))
    drawn = sample.take(np.unique(subjects))
    centred = drawn.covariates - drawn.covariates.mean(axis=0)
    size = np.abs(centred).max(axis=0)
    identified = (size > 0).all() and (not len(size) or np.linalg.matrix_rank(centred / size) == len(size))
    weighted = options.weighting.take(subjects).has_weight()
    if (
        drawn.n_subjects < 2
        or drawn.longest_span == 0
        or np.ptp(drawn.value) == 0
        or not (identified and weighted)
    ):
        return None
    refit = METHODS[options.method].refit(sample, subjects, estimate, options)
    return refit if refit.rank >= estimate.retained else None
