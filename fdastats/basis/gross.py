"""Gross errors: readings further from what was expected than the noise's own tail can explain.

Standardised residuals are taken for a mixture. Honest ones follow Student's t, whose tail is learned from
the data, so a skewed or heavy-tailed response keeps its large values. Gross ones are rare, lie many standard
deviations out, and are of any order of magnitude.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fdastats._types import Floats

_ONSET = 5.0  # gross errors start at this many standard deviations
_HEAVIER = 0.4  # with this, noise from t on 3 degrees of freedom is given about 3
# Degrees of freedom: a heavier tail has hardly a variance to estimate, and would excuse any reading.
_HEAVIEST = 2.5
_SELDOM = 4  # a stretch of the tail with no more readings than this may hold far more variance than they show
_TAIL_DOUBT = 3
_COMMON = 0.12  # a share this large is a feature of the response, and not error
_HARMFUL, _HARMFUL_SHARE = 8.0, 0.12  # one reading's standard deviations, or its share of the noise variance
_MOST_LOSS = 20  # of keeping a gross error, over that of setting an honest reading aside
_DECISIVE = 3  # the odds, times that ratio, at which a reading has no weight left
_FENCE = 15  # times the spread of the readings about their running median: set aside until a model can judge
_DOFS, _SCALES = np.geomspace(1, 40, 14), np.geomspace(0.05, 1.3, 40)


def resolution(values: Floats, least: float = 1e-3) -> float:
    """The least difference that means anything: about half the step of rounded readings or counts, and the
    usual size of the others where most readings are one value, such as zero. It is at least the share
    `least` of the values' spread."""
    distinct, counts = np.unique(values, return_counts=True)
    spread = np.median(np.abs(distinct - np.median(distinct)))
    return float(spread * max(counts @ (counts - 1.0) / len(values) ** 2, least))


def beyond_fence(time: Floats, values: Floats, step: float) -> np.ndarray:
    """Which values are so far from all others near their time that they would wreck even a first fit."""
    far = np.abs(values - np.median(values))
    if (far <= _FENCE * (np.quantile(far, 0.8) + step)).all():
        return np.zeros(len(values), bool)
    cell = (time * np.clip(len(time) // 25, 1, 4096) + 0.500123).astype(np.intp)
    far = (pd.Series(values) - pd.Series(values).groupby(cell).transform("median")).abs()
    return (far > _FENCE * (far.groupby(cell).transform("median").clip(far.quantile(0.8)) + step)).to_numpy()


@dataclass(frozen=True)
class GrossErrors:
    """The mixture, for residuals whose variances are known up to the factor `spread` squared.

    Attributes
    ----------
    step : float
        The readings' `resolution`.
    scale, dof : float
        Of the honest residuals' t distribution.
    rate : float
        The share of gross errors.
    harmful : float
        The size beyond which one reading can move a Gaussian fit.
    """

    step: float
    spread: float = 1.0
    scale: float = 1.0
    dof: float = float(_DOFS[-1])
    rate: float = 0.01
    harmful: float = _HARMFUL

    @classmethod
    def gaussian(cls, residuals: Floats, variances: Floats, step: float) -> "GrossErrors":
        """The mixture with these residuals' spread, and a tail that is close to Gaussian."""
        return cls(
            step, float(np.quantile(np.abs(residuals) / np.sqrt(variances), 0.75) / special.ndtri(0.875))
        )

    @classmethod
    def of(cls, residuals: Floats, variances: Floats, step: float) -> "GrossErrors":
        """The mixture that fits these residuals, each from a fit without its reading: a posterior mean."""
        plain = cls.gaussian(residuals, variances, step)
        every = plain.sizes(residuals, variances)
        cell = (12 * np.log1p(every)).astype(np.intp)
        counts = np.bincount(cell)
        sizes, counts = np.bincount(cell, every)[counts > 0] / counts[counts > 0], counts[counts > 0]
        rates = np.geomspace(min(0.2 / len(cell), 0.01), 0.3, 14)
        grids: Any = np.meshgrid(rates, _DOFS, _SCALES, indexing="ij", sparse=True)
        rate, dof, scale = grids
        honest = _student(sizes, dof[..., None], scale[..., None])
        log = np.log((1 - rate[..., None]) * honest + rate[..., None] * _gross(sizes) + 1e-300) @ counts
        weights = special.softmax(
            log + 2 * np.log(dof) - dof / 10
        )  # under the gamma prior of Juarez and Steel
        scale, dof, rate = (float(np.exp((weights * np.log(x)).sum())) for x in (scale, dof, rate))
        # A residual mixes the noise with the fit's error, so its centre looks lighter-tailed than its extremes are.
        dof = max(dof * (dof / _DOFS[-1]) ** _HEAVIER, _DOFS[0])
        if dof < _HEAVIEST:  # the lighter tail is widened to meet the largest few sizes
            below = 1 - min(_SELDOM + 1, len(cell) / 2) / len(cell)
            reached = min(np.quantile(every, below), scale * special.stdtrit(dof, (1 + below) / 2))
            dof, scale = _HEAVIEST, max(scale, reached / special.stdtrit(_HEAVIEST, (1 + below) / 2))
        rate *= float(np.clip(3 * (1 - rate / _COMMON), 0, 1))
        return cls(step, plain.spread, scale, dof, rate, min(_HARMFUL, (_HARMFUL_SHARE * len(cell)) ** 0.5))

    def sizes(self, residuals: Floats, variances: Floats) -> Floats:
        """The residuals' sizes in robust standard deviations."""
        return np.abs(residuals) / np.sqrt(self.spread**2 * variances + self.step**2 + 1e-300)

    def unseen_share(self, count: float) -> float:
        """The variance beyond the largest few of so many readings, over the rest, less a Gaussian's."""
        # A sample seldom shows how heavy its tail is, so 1 / dof is taken some standard errors up.
        dof = (1 / (1 / np.array([self.dof, _DOFS[-1]]) + _TAIL_DOUBT / np.sqrt(max(count, 400)))).clip(2.7)
        largest = special.stdtrit(dof, 1 - _SELDOM / 2 / max(count, 2 * _SELDOM))
        share = special.betainc(dof / 2 - 1, 1.5, dof / (dof + largest**2))
        return float((share[0] - share[1]) / (1 - share[0]))

    def odds(self, sizes: Floats) -> Floats:
        """That readings of these sizes are gross errors."""
        return self.rate * _gross(sizes) / (_student(sizes, self.dof, self.scale) + 1e-300)

    def trust(self, sizes: Floats) -> Floats:
        """Each reading's weight: 1 while keeping it risks less than setting it aside, and then falling to 0.

        The risk of keeping it grows as the square of the variance that it would add.
        """
        trust, far = np.ones(len(sizes)), sizes > _ONSET
        loss = np.clip((sizes[far] / self.harmful) ** 4, 1, _MOST_LOSS)
        odds = loss * self.odds(sizes[far])
        trust[far] = 1 - np.log(odds.clip(1, _DECISIVE)) / np.log(_DECISIVE)
        return trust


def _student(size: Floats, dof: Floats | float, scale: Floats | float) -> Floats:
    return (
        2
        * (1 + (size / scale) ** 2 / dof) ** (-(dof + 1) / 2)
        / (scale * np.sqrt(dof) * special.beta(0.5, dof / 2))
    )


def _gross(size: Floats) -> Floats:
    """Pareto's density with no finite mean, faded in so that no weight jumps."""
    return (2 * (size / _ONSET - 1)).clip(0, 1) * (np.maximum(size / _ONSET, 1)) ** -1.5 / (2 * _ONSET)
