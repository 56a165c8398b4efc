"""Subjects' curves at any time, and the variance of their errors."""

from dataclasses import dataclass

import numpy as np

from fdastats._options import table_fits
from fdastats._runtime import each
from fdastats._types import Floats, Ints
from fdastats.data.sample import PIECE_ROWS, Sample
from fdastats.decomposition.components import Components
from fdastats.decomposition.estimate import Estimate, Uncertainty
from fdastats.decomposition.scores import SubjectSums, conditional_scores, integral_scores, pieces_for


@dataclass(frozen=True)
class Scores:
    """What subjects' visits say about their scores.

    Attributes
    ----------
    reported : (subjects, retained) array
        By the fit's score method.
    expected : (subjects, rank) array
        The conditional means, for every component of the model.
    """

    reported: Floats
    expected: Floats

    @classmethod
    def of(cls, sample: Sample, estimate: Estimate, method: str) -> "Scores":
        expected = conditional_scores(sample, estimate.model)
        if method == "integral" and sample.n_rows:
            return cls(integral_scores(sample, estimate.kept), expected)
        return cls(expected[:, : estimate.retained], expected)

    def take(self, subjects: Ints) -> "Scores":
        return Scores(self.reported[subjects], self.expected[subjects])


def score_covariances(sample: Sample, model: Components) -> Floats:
    """The covariance of each subject's scores given its visits."""
    table_fits("The score covariances", sample.n_subjects, model.rank**2)

    def covariances(run: slice) -> Floats:
        return SubjectSums.of(sample.part(run), model).conditional(model, with_covariance=True)[1]

    return np.concatenate(list(each(covariances, pieces_for(sample, model.rank))))


def _blocks(count: int, rank: int) -> list[slice]:
    step = max(min(PIECE_ROWS, 2_000_000 // (1 + rank) ** 2), 1)
    return [slice(first, first + step) for first in range(0, max(count, 1), step)]


def deviations(model: Components, time: Floats, scores: Floats, subject: Ints) -> Floats:
    """Each row's departure from the mean curve, given the scores of its subject."""
    functions = model.eigenfunctions[:, : scores.shape[1]]

    def block(rows: slice) -> Floats:
        return np.einsum("ij,ij->i", model.grid.at(time[rows], functions), scores[subject[rows]])

    return np.concatenate(list(each(block, _blocks(len(time), 0))))


def population_variance(estimate: Estimate, error: Uncertainty, time: Floats, covariates: Floats) -> Floats:
    """The mean squared error of the population curve, with the covariates' effects."""
    model = estimate.model
    own = (error.mean_errors**2).sum(axis=0) + (error.mean - model.mean) ** 2
    offsets, q = covariates - model.covariate_means, len(model.effects)
    cross = model.grid.at(time, error.mean_errors.T @ error.effect_errors)
    from_effects = offsets @ (error.effect_errors.T @ error.effect_errors) + 2 * cross if q else offsets
    return (model.grid.at(time, own) + np.einsum("ij,ij->i", from_effects, offsets)).clip(0)


def between_subjects(estimate: Estimate, time: Floats) -> Floats:
    """The variance of a new subject's curve around the population's."""
    model = estimate.model
    return model.grid.at(time, model.eigenfunctions) ** 2 @ model.eigenvalues + estimate.remainder


def subject_variance(
    estimate: Estimate,
    error: Uncertainty,
    time: Floats,
    covariates: Floats,
    subject: Ints,
    scores: Scores,
    covariances: Floats,
) -> Floats:
    """The mean squared error of subjects' predicted curves.

    It adds up the scores' conditional variance, the components left out of the prediction, and the
    error of the fitted curves. A subject's own visits make up for errors within the components'
    span, to the extent that they pin down its scores; errors outside the span stay whole.
    """
    model, grid = estimate.model, estimate.model.grid

    mean_outside, functions_outside = model.outside_span(
        np.vstack([error.mean_errors, error.mean - model.mean]),
        np.concatenate([error.eigenfunction_errors, (error.eigenfunctions - model.eigenfunctions)[None]]),
    )
    left_out = scores.expected.copy()
    left_out[:, : estimate.retained] -= scores.reported

    def block(rows: slice) -> Floats:
        at, who = time[rows], subject[rows]
        functions = grid.at(at, model.eigenfunctions)
        conditional = np.einsum("ij,ijk,ik->i", functions, covariances[who], functions)
        prior = functions**2 @ model.eigenvalues
        unpinned = np.divide(conditional, prior, out=np.ones_like(prior), where=prior > 0).clip(0, 1)
        of_mean = unpinned * population_variance(estimate, error, at, covariates[rows])
        of_mean += (1 - unpinned) * grid.at(at, mean_outside)
        of_functions = np.einsum("ij,ij->i", grid.at(at, functions_outside), scores.expected[who] ** 2)
        omitted = np.einsum("ij,ij->i", functions, left_out[who]) ** 2 + estimate.remainder
        return conditional + omitted + of_mean + of_functions

    return np.concatenate(list(each(block, _blocks(len(time), model.rank))))
