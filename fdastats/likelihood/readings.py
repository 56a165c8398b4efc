"""What the model at one state makes of each reading and each subject."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fdastats._runtime import each
from fdastats._types import Floats
from fdastats.components.family import Readings
from fdastats.components.functions import Spline
from fdastats.components.model import LatentModel, pieces_for
from fdastats.components.posterior import SubjectSums
from fdastats.data.sample import Sample
from fdastats.likelihood.design import KEPT_CELLS

if TYPE_CHECKING:
    from fdastats.likelihood.scoring import State


def latent_model(state: "State") -> LatentModel:
    """The model for standardised values and covariates."""
    design, fixed = state.design, state.design.fixed(state.likelihood.fixed)
    family = replace(design.family, sigma2=state.covariance.sigma2)
    centre = np.zeros(design.sample.covariates.shape[1])
    loadings = Spline(design.basis, state.covariance.factor)
    shared = sum(level.factor.shape[1] for level in state.covariance.levels[1:])
    return LatentModel(fixed.mean, fixed.effects, centre, loadings, family, fixed.varying, shared)


def _over(state: "State", work: Callable[[slice, Readings], Any]) -> list[Any]:
    model, sample, kept = latent_model(state), state.design.sample, state.readings

    def of_run(run: slice) -> Any:
        readings = kept.get(run.start) or model.unweighed(sample.part(run))
        if (sample.n_rows + sample.n_subjects * model.rank) * model.rank <= KEPT_CELLS:
            kept[run.start] = readings
        return work(run, readings)

    return list(each(of_run, pieces_for(sample, model.rank)))


def weighed(model: LatentModel, sample: Sample) -> tuple[Sample, Floats]:
    """The sample as a design takes it, which for counts is as working values; and each reading's trust."""
    trust, values, extras = zip(
        *model.over(sample, lambda readings: (readings.trust, readings.values, readings.rows.extra))
    )
    if not model.family.has_noise:
        extra = {role: np.concatenate([own[role] for own in extras]) for role in extras[0]}
        sample = replace(sample, value=np.concatenate(values), extra=extra)
    return sample, np.concatenate(trust)


def as_weighted(state: "State", run: slice, readings: Readings) -> Readings:
    """The readings with the weights that the design gives them."""
    trust = state.design.trust[state.design.sample.rows(run)]
    return readings if (trust == 1).all() else replace(readings, trust=trust)


def by_row(state: "State", work: Callable[[slice, Readings], Sequence[Floats]]) -> list[Floats]:
    """The columns that `work` makes of each run's readings, all of them trusted, joined over the runs."""
    return [np.concatenate(column) for column in zip(*_over(state, work))]


def subject_sums(state: "State", work: Callable[[SubjectSums], Any]) -> list[Any]:
    """`work` on the sums of each run of subjects."""
    return _over(state, lambda run, readings: work(as_weighted(state, run, readings).sums))


def log_likelihoods(state: "State") -> Floats:
    """Each subject's log-likelihood."""
    return np.concatenate(subject_sums(state, SubjectSums.log_likelihoods))


def residuals(state: "State") -> Floats:
    """V^-1 times the residuals from the population's curve, as if every reading were trusted, and cut off far out."""

    def of_run(run: slice, readings: Readings) -> list[Floats]:
        readings = as_weighted(state, run, readings)
        return [
            readings.rows.row_weights
            * readings.studentized.clip(-6, 6)
            / np.sqrt(readings.variances + readings.left_out[1])
        ]

    return by_row(state, of_run)[0]
