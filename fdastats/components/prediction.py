"""Subjects' scores, their curves at any time, and the variance of their errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fdastats._options import table_fits
from fdastats._runtime import each
from fdastats._types import Floats, Ints
from fdastats.components.eigenpairs import Components
from fdastats.components.estimate import Estimate, Uncertainty
from fdastats.components.functions import Spline
from fdastats.components.model import LatentModel, pieces_for
from fdastats.data.sample import PIECE_ROWS, Sample


@dataclass(frozen=True)
class Scores:
    """What subjects' visits say about their scores.

    Attributes
    ----------
    reported : (subjects, retained) array
        By the fit's score method.
    latent : (subjects, the model's rank) array
        The posterior means of z.
    """

    reported: Floats
    latent: Floats

    @classmethod
    def of(cls, sample: Sample, estimate: Estimate, method: str) -> tuple["Scores", Ints]:
        """Also return the rows that were taken for gross errors."""
        runs = estimate.model.over(sample, lambda readings: (readings.posterior.mean, readings.trust < 1))
        latent, is_gross = map(np.concatenate, zip(*runs))
        if method == "integral" and sample.n_rows:
            return cls(_integral_scores(sample, estimate), latent), np.flatnonzero(is_gross)
        return cls(latent @ estimate.components.projection[:, : estimate.retained], latent), np.flatnonzero(
            is_gross
        )

    def take(self, subjects: Ints) -> "Scores":
        return Scores(self.reported[subjects], self.latent[subjects])


def _integral_scores(sample: Sample, estimate: Estimate) -> Floats:
    """The integral of each centred curve times each eigenfunction.

    Each distinct time stands for the stretch of the domain that is nearest to it, which is the
    trapezoid rule when the visits reach both ends. Readings at one time share their stretch.
    """
    functions = estimate.components.eigenfunctions[: estimate.retained]

    def scores(run: slice) -> Floats:
        part = sample.part(run)
        is_first = np.zeros(part.n_rows, dtype=bool)
        is_first[part.starts[:-1]] = True
        is_new = is_first | (np.diff(part.time, prepend=-1.0) != 0)
        times, begins = part.time[is_new], is_first[is_new]
        left = np.where(begins, 0, (times + np.roll(times, 1)) / 2)
        right = np.where(np.roll(begins, -1), 1, np.roll(left, -1))
        which = np.cumsum(is_new) - 1
        readings = estimate.model.family.weighed(estimate.model.unweighed(part))
        residuals = readings.rows.value
        if not (readings.trust == 1).all():  # a gross error gives way to what was expected there
            residuals = residuals - (1 - readings.trust) * readings.left_out[0]
        weighted = ((right - left) / np.bincount(which))[which] * residuals
        return part.per_subject(functions(part.time) * weighted[:, None])

    return np.concatenate(list(each(scores, pieces_for(sample, estimate.retained))))


def latent_covariances(sample: Sample, model: LatentModel) -> Floats:
    """The covariance of each subject's z given its visits."""
    table_fits("The score covariances", sample.n_subjects, model.rank**2)
    return np.concatenate(model.over(sample, lambda readings: readings.posterior.covariance))


def _blocks(count: int, cells: int) -> list[slice]:
    """Runs of rows, each of which needs so many `cells`."""
    step = max(min(PIECE_ROWS, 2_000_000 // (1 + cells)), 1)
    return [slice(first, first + step) for first in range(0, max(count, 1), step)]


def deviations(functions: Spline, time: Floats, scores: Floats, subject: Ints) -> Floats:
    """Each row's departure from the mean curve, given its subject's scores on the leading `functions`."""
    functions = functions[: scores.shape[1]]

    def block(rows: slice) -> Floats:
        return np.einsum("ij,ij->i", functions(time[rows]), scores[subject[rows]])

    return np.concatenate(list(each(block, _blocks(len(time), scores.shape[1]))))


def curve_variances(model: LatentModel, time: Floats, subject: Ints, covariances: Floats) -> Floats:
    """Of each row's curve, given the `covariances` of its subject's z."""

    def block(rows: slice) -> Floats:
        loadings = model.loadings(time[rows])
        return np.einsum("ij,ij->i", (loadings[:, None] @ covariances[subject[rows]])[:, 0], loadings).clip(0)

    return np.concatenate(list(each(block, _blocks(len(time), model.rank**2))))


def _coordinates(components: Components, curves: Floats) -> Floats:
    """Of curves on the grid, in the eigenfunctions' span. One response's parts of joint components are not
    orthonormal, and some hardly add to the others' span."""
    gram = components.duals.T @ components.eigenfunctions(components.grid.points)
    return np.linalg.pinv(gram, 1e-3, hermitian=True) @ (components.duals.T @ curves)


def outside_span(components: Components, errors: Floats) -> Floats:
    """The variance of the part of a curve's errors (grid by errors) that no scores can make up for."""
    inside = components.eigenfunctions(components.grid.points) @ _coordinates(components, errors)
    return ((errors - inside) ** 2).sum(axis=1)


@dataclass(frozen=True)
class PredictionErrors:
    """The mean squared errors of predicted curves."""

    estimate: Estimate
    error: Uncertainty

    def of_population(self, time: Floats, covariates: Floats) -> Floats:
        """Of the population curve, with the covariates' effects."""
        model, error, grid = self.estimate.model, self.error, self.estimate.components.grid
        errors, offsets = error.mean_errors(grid.points), covariates - model.covariate_means
        own = (errors**2).sum(axis=1) + (error.mean(grid.points) - model.mean(grid.points)) ** 2
        constant = offsets[:, : len(model.effects)]
        effects = constant @ (error.effect_errors @ error.effect_errors.T)
        if len(model.effects):
            effects += 2 * grid.at(time, errors @ error.effect_errors.T)
        total = grid.at(time, own) + np.einsum("ij,ij->i", effects, constant)
        if error.varying and error.varying.errors.varying:
            curves = error.varying.errors.varying(grid.points)
            for k, own_errors in enumerate(curves.swapaxes(0, 1), len(model.effects)):
                among = np.einsum("te,tke->tk", own_errors, curves)
                shared = grid.at(time, np.column_stack([2 * own_errors @ error.effect_errors.T, among]))
                with_mean = 2 * grid.at(time, (own_errors * errors).sum(axis=1))
                total += offsets[:, k] * (with_mean + np.einsum("ij,ij->i", shared, offsets))
        return total.clip(0)

    def of_subjects(
        self, time: Floats, covariates: Floats, subject: Ints, scores: Scores, covariances: Floats
    ) -> Floats:
        """Of subjects' curves: the posterior variance, the components left out, and the fitted curves' error.

        A subject's own visits make up for errors within the components' span, to the extent that they pin
        down its scores; errors outside the span stay whole.
        """
        model, components = self.estimate.model, self.estimate.components
        expected, outside = scores.latent @ components.projection, self._outside

        def block(rows: slice) -> Floats:
            at, who = time[rows], subject[rows]
            loadings, variances = model.loadings(at), components.grid.at(at, outside)
            posterior = curve_variances(model, at, who, covariances)
            prior = np.einsum("ij,ij->i", loadings, loadings)
            unpinned = np.divide(posterior, prior, out=np.ones_like(prior), where=prior > 0).clip(0, 1)
            of_mean = unpinned * self.of_population(at, covariates[rows]) + (1 - unpinned) * variances[:, 0]
            of_functions = np.einsum("ij,ij->i", variances[:, 1:], expected[who] ** 2)
            omitted = np.einsum("ij,ij->i", loadings, scores.latent[who])
            omitted -= deviations(components.eigenfunctions, at, scores.reported, who)
            return posterior + omitted**2 + components.remainder + of_mean + of_functions

        return np.concatenate(list(each(block, _blocks(len(time), model.rank**2))))

    def of_derivatives(self, time: Floats, order: int, scores: Scores, covariances: Floats) -> Floats:
        """Subjects by times: as `of_subjects`, for a derivative of their curves and without the effects' errors."""
        model = self.estimate.model
        components = self.estimate.components
        points = self.estimate.components.grid.points
        loadings = model.loadings.derivative(time, order)
        functions = components.eigenfunctions.derivative(time, order)
        posterior = np.einsum("ta,iab,tb->it", loadings, covariances, loadings, optimize=True).clip(0)
        unpinned = (posterior / ((loadings**2).sum(axis=1) + 1e-300)).clip(0, 1)
        outside = []
        for fitted, corrected, errors in self._curves:
            own = np.column_stack(
                [
                    errors.derivative(time, order),
                    corrected.derivative(time, order) - fitted.derivative(time, order),
                ]
            )
            inside = functions @ _coordinates(
                components, np.column_stack([errors(points), corrected(points) - fitted(points)])
            )
            outside.append(((own - inside) ** 2).sum(axis=1))
        of_mean = (
            unpinned * (self.error.mean_errors.derivative(time, order) ** 2).sum(axis=1)
            + (1 - unpinned) * outside[0]
        )
        omitted = scores.latent @ loadings.T - scores.reported @ functions[:, : scores.reported.shape[1]].T
        return (
            posterior
            + omitted**2
            + of_mean
            + (scores.latent @ components.projection) ** 2 @ np.reshape(outside[1:], (-1, len(time)))
        )

    @property
    def _curves(self) -> list[tuple[Spline, Spline, Spline]]:
        """The mean and then each eigenfunction: as fitted, with less smoothing bias, and its errors."""
        components, error = self.estimate.components, self.error
        return [(self.estimate.model.mean, error.mean, error.mean_errors)] + [
            (components.eigenfunctions[k], error.eigenfunctions[k], error.eigenfunction_errors[k])
            for k in range(len(components.eigenvalues))
        ]

    @cached_property
    def _outside(self) -> Floats:
        """`outside_span` for the mean and then each eigenfunction, with their smoothing bias."""
        components, points = self.estimate.components, self.estimate.components.grid.points
        return np.column_stack(
            [
                outside_span(
                    components, np.column_stack([errors(points), corrected(points) - fitted(points)])
                )
                for fitted, corrected, errors in self._curves
            ]
        )
