"""Refits on subjects drawn with replacement."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from fdastats._runtime import progress
from fdastats._types import Floats
from fdastats.components.eigenpairs import Components
from fdastats.components.estimate import Estimate
from fdastats.data.sample import Sample


def resample(
    sample: Sample, estimate: Estimate, reps: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats, Floats, int]:
    """The params, means, eigenfunctions and effect curves of each refit, and how many resamples were drawn again.

    The curves have an axis over the responses, after that over the refits.
    """
    points, originals = estimate.components.grid.points, estimate.responses
    params, means, functions, effects, redrawn = [], [], [], [], 0
    for _ in progress("Bootstrap", range(reps)):
        while (refit := _refit(sample, estimate, rng)) is None:
            redrawn += 1
            if redrawn > 20 + reps:
                raise ValueError(
                    "Most resamples cannot be fitted: there are too few subjects for these components and "
                    "covariates. Ask for fewer components, or use conf_int() and bands()."
                )
        pairs = [(weight, new, old) for (_, new), (weight, old) in zip(refit.responses, originals)]
        values, matched = _matched(
            [(w, new.components, old.components) for w, new, old in pairs], estimate.retained
        )
        eigenvalues, models = [values], [new.model for _, new, _ in pairs]
        if len(estimate.levels) > 1:
            levels = zip(refit.levels[::-1], estimate.levels[::-1])
            eigenvalues = [
                _matched([(1, new.components, old.components)], old.retained)[0] for new, old in levels
            ]
        params.append(
            np.concatenate(
                [
                    *(m.effects for m in models),
                    *eigenvalues,
                    [x for m in models for x in m.family.parameters.values()],
                ]
            )
        )
        shifts = [old.model.covariate_means - new.model.covariate_means for _, new, old in pairs]
        means.append([m.fixed.curve(1, shift)(points) for m, shift in zip(models, shifts)])
        effects.append([m.varying(points) if m.varying else np.empty((len(points), 0)) for m in models])
        functions.append(matched)
    return np.array(params), np.array(means), np.array(functions), np.array(effects), redrawn


def _matched(parts: list[tuple[float, Components, Components]], count: int) -> tuple[Floats, Floats]:
    """The eigenpairs that are most like the original's, since components can swap places or signs. Each
    response gives its weight, what was found and the original."""
    functions = np.array([found.eigenfunctions(found.grid.points) for _, found, _ in parts])
    overlap = np.sum(
        [weight * old.duals[:, :count].T @ new for (weight, _, old), new in zip(parts, functions)], axis=0
    )
    rows, match = linear_sum_assignment(-np.abs(overlap))
    return parts[0][1].eigenvalues[match], functions[:, :, match] * np.copysign(1, overlap[rows, match])


def _refit(sample: Sample, estimate: Estimate, rng: np.random.Generator) -> Estimate | None:
    """A fit to one resample, or None if it lacks what the model needs, such as a rare level."""
    subjects = np.sort(rng.integers(sample.level_sizes[-1], size=sample.level_sizes[-1]))
    if not sample.take_units(np.unique(subjects)).can_be_fitted:
        return None
    refit = estimate.refit(sample, subjects)
    if refit is None or len(refit.components.eigenvalues) < estimate.retained:
        return None
    levels = zip(refit.levels, estimate.levels)
    return refit if all(len(new.components.eigenvalues) >= old.retained for new, old in levels) else None
