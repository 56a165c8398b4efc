"""What the model at one state makes of each reading and each subject."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fdastats._types import Floats
from fdastats.components.family import Gaussian
from fdastats.components.functions import Spline
from fdastats.components.model import LatentModel
from fdastats.components.posterior import SubjectSums
from fdastats.components.prediction import deviations
from fdastats.likelihood.scoring import State


def latent_model(state: State) -> LatentModel:
    """The model for standardised values and covariates."""
    design, fixed = state.design, state.likelihood.fixed
    mean, effects = Spline(design.mean_basis, fixed[design.mean]), fixed[design.effects]
    loadings = Spline(design.basis, state.covariance.factor)
    return LatentModel(mean, effects, np.zeros(len(effects)), loadings, Gaussian(state.covariance.sigma2))


def subject_sums(state: State, work: Callable[[SubjectSums], Any]) -> list[Any]:
    """`work` on the sums of each run of subjects."""
    return latent_model(state).over(state.design.sample, work)


def by_subject(state: State) -> Floats:
    """Each subject's log-likelihood."""
    model = latent_model(state)
    noise = state.design.sample.visits * np.log(state.covariance.sigma2)
    return (
        np.concatenate(model.over(state.design.sample, lambda s: s.posterior().log_ratio - s.squares / 2))
        - noise / 2
    )


def residuals(state: State) -> Floats:
    model, sample = latent_model(state), state.design.sample
    latent = np.concatenate(model.over(sample, lambda s: s.posterior().mean))
    own = deviations(model.loadings, sample.time, latent, sample.per_row(np.arange(sample.n_subjects)))
    return sample.value - model.population(sample.time, sample.covariates) - own
