"""The distribution of the readings that are seen, for reference charts.

The model gives a mean and a standard deviation at each time, but real readings are skewed, and those who stay in
a study differ from those who began it. So standardised readings are given Jones and Pewsey's sinh-arcsinh
distribution, whose location, scale, skewness and tails change smoothly with time, as far as the data show it.
Five of its quantiles are then corrected by quantile regression, for what four parameters cannot describe.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from fdastats._types import Floats
from fdastats.basis.splines import BSpline
from fdastats.components import _subjects
from fdastats.components.functions import Spline
from fdastats.components.minimum import minimum
from fdastats.components.model import LatentModel
from fdastats.data.folds import SubjectOrder
from fdastats.data.sample import Sample, column_of

_MOST_ROWS = 30_000
_TOLERANCE = 1e-7  # of the log-likelihood
_INTERVALS, _LENGTH, _SHAPES = 7, 0.25, 6  # of the splines; of their squared exponential prior, and its rank
_SCORES = np.array([-1.645, -0.674, 0, 0.674, 1.645])  # of the corrected quantiles
_BLUR = 0.1  # of their check loss
# A subject's readings are alike in their level alone, and a chart should follow the data. So they count for more.
_LENIENCE = 8
_PRIOR_SDS, _FIRST_SD = np.array([0.02, 0.05, 0.1, 0.2, 0.4, 0.8]), 0.3


@dataclass(frozen=True)
class Shape:
    """A standardised reading x has the normal score sinh(tails * asinh((x - location) / scale) - skew).

    Attributes
    ----------
    functions : Spline
        The location, log scale, skew and log tails by time; and then the corrections at the `_SCORES`.
    slopes : Spline
        Theirs in the `level`: how far the covariates move a reading's mean, in standard deviations.
    """

    functions: Spline
    slopes: Spline

    def _at(self, time: Floats, level: Floats) -> Floats:
        return (self.functions(time) + np.tanh(level / 2)[:, None] * self.slopes(time)).T

    def score(self, x: Floats, time: Floats, level: Floats) -> Floats:
        location, scale, skew, tails, *shifts = self._at(time, level)
        plain = np.sinh(np.exp(tails) * np.arcsinh((x - location) * np.exp(-scale)) - skew)
        return _broken_line(plain, np.sort(_SCORES[:, None] + shifts, axis=0), _SCORES[:, None])

    def quantile(self, score: float, time: Floats, level: Floats) -> Floats:
        """The inverse of `score`."""
        location, scale, skew, tails, *shifts = self._at(time, level)
        plain = _broken_line(score, _SCORES[:, None], np.sort(_SCORES[:, None] + shifts, axis=0))
        return location + np.exp(scale) * np.sinh((np.arcsinh(plain) + skew) * np.exp(-tails))

    @classmethod
    def of(cls, x: Floats, time: Floats, level: Floats, weights: Floats, like: BSpline) -> "Shape":
        """By penalised likelihood. The constants, changes and slopes each have the prior of greatest evidence."""
        basis = type(like)(breaks=np.linspace(*like.ends, _INTERVALS + 1).tolist())
        lag = basis.sites[:, None] - basis.sites
        values, vectors = np.linalg.eigh(
            np.exp(-(((np.sin(np.pi * lag) / np.pi if basis.periodic else lag) / _LENGTH) ** 2) / 2)
        )
        shapes = np.column_stack(
            [np.ones(len(basis)), (basis.from_sites @ vectors * np.sqrt(values.clip(0)))[:, -_SHAPES:]]
        )
        columns, groups = Spline(basis, shapes)(time), np.arange(shapes.shape[1]).clip(max=1)
        if np.abs(level).max() > 1e-9:
            columns = np.hstack([columns, np.tanh(level / 2)[:, None] * columns])
            groups = np.r_[groups, groups + 2]

        def rows(coefficients: Floats) -> tuple[Floats, Floats]:
            """Each one's log density, and its slopes in the four functions."""
            location, scale, skew, tails = (columns @ coefficients).clip(-5, 5).T
            u = (x - location) * np.exp(-scale)
            stretched = np.exp(tails) * np.arcsinh(u)
            angle = (stretched - skew).clip(-20, 20)
            by_angle = np.tanh(angle) - np.sinh(2 * angle) / 2
            by_u = by_angle * np.exp(tails) / np.hypot(1, u) - u / (1 + u**2)
            logs = tails - scale + np.log(np.cosh(angle) / np.hypot(1, u)) - np.sinh(angle) ** 2 / 2
            return logs, np.column_stack(
                [-by_u * np.exp(-scale), -1 - by_u * u, -by_angle, 1 + by_angle * stretched]
            )

        def information(coefficients: Floats) -> Floats:
            scores = (columns[:, :, None] * rows(coefficients.reshape(-1, 4))[1][:, None]).reshape(len(x), -1)
            return scores.T * weights @ scores

        def loss(coefficients: Floats, sds: Floats) -> tuple[float, Floats]:
            logs, slopes = rows(coefficients.reshape(-1, 4))
            white = coefficients / sds
            return white @ white / 2 - weights @ logs, white / sds - (
                columns.T @ (slopes * weights[:, None])
            ).ravel()

        mode, sds = np.zeros(4 * len(groups)), np.full(4 * len(groups), _FIRST_SD)
        mode = minimum(partial(loss, sds=sds), mode, information(mode) + np.diag(sds**-2), _TOLERANCE)
        sds = _prior_sds(found := information(mode), mode, (4 * groups[:, None] + np.arange(4)).ravel())
        coefficients = minimum(partial(loss, sds=sds), mode, found + np.diag(sds**-2), _TOLERANCE).reshape(
            -1, 4
        )

        def shape(coefficients: Floats) -> Shape:
            both = np.pad(coefficients, ((0, 2 * shapes.shape[1] - len(groups)), (0, 0)))
            return cls(*(Spline(basis, shapes @ part) for part in np.vsplit(both, 2)))

        plain = shape(np.pad(coefficients, ((0, 0), (0, len(_SCORES))))).score(x, time, level)
        return shape(
            np.column_stack(
                [coefficients, *(_correction(plain - z, z, columns, weights, groups) for z in _SCORES)]
            )
        )


def _broken_line(x: Floats | float, corners: Floats, heights: Floats) -> Floats:
    """Through the corners along the first axis, and with a slope of 1 beyond them."""
    inside = np.diff(heights, axis=0) * ((x - corners[:-1]) / (np.diff(corners, axis=0) + 1e-12)).clip(0, 1)
    return heights[0] + np.minimum(x - corners[0], 0) + inside.sum(axis=0) + np.maximum(x - corners[-1], 0)


def _correction(excess: Floats, score: float, columns: Floats, weights: Floats, groups: np.ndarray) -> Floats:
    """The coefficients of the quantile of normal scores' `excess` over this `score`, by scoring."""
    share, density = special.ndtr(score / np.hypot(1, _BLUR)), np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi)
    worth = weights * density / (share * (1 - share))
    information = density * columns.T * worth @ columns
    coefficients = np.zeros(len(groups))
    sds = np.full(len(groups), _FIRST_SD)
    for turn in range(12):
        slopes = columns.T @ (worth * (share - special.ndtr((columns @ coefficients - excess) / _BLUR)))
        coefficients += 0.6 * np.linalg.solve(information + np.diag(sds**-2), slopes - coefficients / sds**2)
        sds = _prior_sds(information, coefficients, groups) if turn == 5 else sds
    return coefficients


def _prior_sds(information: Floats, mode: Floats, group: np.ndarray) -> Floats:
    """Each group's standard deviation in turn, averaged by its evidence under a quadratic log-likelihood."""
    score, sds = (information + np.eye(len(mode)) / _FIRST_SD**2) @ mode, np.full(len(mode), _FIRST_SD)
    for which in np.tile(np.unique(group), 2):
        tried = np.where(group == which, _PRIOR_SDS[:, None], sds)
        factors = np.linalg.cholesky(information * tried[:, None] * tried[:, :, None] + np.eye(len(mode)))
        white = np.linalg.solve(factors, (tried * score)[:, :, None])
        logs = (white**2).sum(axis=(1, 2)) / 2 - np.log(np.einsum("ijj->ij", factors)).sum(axis=1)
        sds[group == which] = np.exp(np.average(np.log(_PRIOR_SDS), weights=np.exp(logs - logs.max())))
    return sds


def moments(
    model: LatentModel, time: Floats, covariates: Floats, precision: Floats | float = 1.0
) -> tuple[Floats, Floats, Floats]:
    """The model's mean and standard deviation of a new subject's reading, and that mean's level."""
    mean = model.population(time, covariates)
    sd = np.sqrt((model.loadings(time) ** 2).sum(axis=1) + model.family.variance(time) / precision)
    return mean, sd, (mean - model.mean(time)) / sd


@dataclass(frozen=True)
class Chart:
    """The `Shape` of readings on their own, and that of their normal scores given the subject's earlier ones."""

    marginal: Shape
    conditional: Shape

    @classmethod
    def of(cls, model: LatentModel, sample: Sample) -> "Chart":
        """A subject's readings count for less, the more they are alike."""
        if sample.n_rows > _MOST_ROWS:
            sample = sample.take(
                SubjectOrder.of(sample).spread(max(_MOST_ROWS * sample.n_subjects // sample.n_rows, 50))
            )
        trust = np.concatenate(model.over(sample, lambda readings: readings.trust)) * sample.row_weights
        mean, sd, level = moments(model, sample.time, sample.covariates, column_of(sample.extra, "precision"))
        alike = np.mean(np.linalg.norm(model.loadings(sample.time) / sd[:, None], axis=1) ** 4)
        counts = sample.per_cluster(sample.visits)
        x, basis = (sample.value - mean) / sd, model.mean.basis
        marginal = Shape.of(
            x * (trust > 0),
            sample.time,
            level,
            trust / (1 + alike * (counts @ counts / counts.sum() - 1) / _LENIENCE),
            basis,
        )
        surprises, share = _innovations(model, sample, marginal.score(x, sample.time, level))
        return cls(
            marginal, Shape.of(surprises * (trust > 0), sample.time, level, trust * (share < 1), basis)
        )

    def scores(self, model: LatentModel, sample: Sample, conditional: bool) -> Floats:
        """Each reading's normal score."""
        mean, sd, level = moments(model, sample.time, sample.covariates, column_of(sample.extra, "precision"))
        scores = self.marginal.score((sample.value - mean) / sd, sample.time, level)
        if not conditional:
            return scores
        surprises, share = _innovations(model, sample, scores)
        return np.where(share < 1, self.conditional.score(surprises, sample.time, level), scores)


def _innovations(model: LatentModel, sample: Sample, scores: Floats) -> tuple[Floats, Floats]:
    """Normal scores that are correlated as the model's readings are: each standardised given its subject's earlier
    ones, gross errors apart; and the share of its variance that those leave."""
    trust = np.concatenate(model.over(sample, lambda readings: readings.trust))
    loadings, noise = model.loadings(sample.time), model.family.variances(sample)
    total = (loadings**2).sum(axis=1) + noise
    values = scores * np.sqrt(total)
    expected, unknown = _subjects.filtered(
        loadings, values, trust / noise, np.ascontiguousarray(sample.time), sample.starts
    )
    is_first = sample.time == sample.per_row(sample.time[sample.starts[:-1]])
    return (values - expected) / np.sqrt(unknown + noise), np.where(
        is_first, 1, (unknown + noise) / total - 1e-9
    )
