"""Keeping the working values of binary and count readings in step with the model."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fdastats._types import Floats
from fdastats.components.counts import ALPHAS, SCORE_NODES, Counts
from fdastats.data.sample import Sample, column_of
from fdastats.likelihood.design import Design
from fdastats.likelihood.readings import by_row, latent_model

if TYPE_CHECKING:
    from fdastats.likelihood.scoring import State

_FIRST_VARIANCE = 2.0  # of the curves about the overall level, before any is fitted
_FIRST_ALPHA = 0.3  # and the first excess
_CHANCE = 2.6  # standard errors
_FALL = 10  # the factor by which a clear excess may fall in one step
_UNSEEN = 1e-3  # subjects' worth of information, below which a loading has vanished


def first_sites(sample: Sample, name: str) -> tuple[Sample, Counts]:
    """Working values as if every reading were a subject of its own, and the family."""
    family = Counts(name=name, alpha=_FIRST_ALPHA * (name == "NegativeBinomial"))
    offset = column_of(sample.extra, "offset")
    if family.is_binomial:
        level = np.log(sample.value.sum() / (column_of(sample.extra, "trials") - sample.value).sum())
    else:
        level = np.log(sample.value + np.median(sample.value) / 4 + min(sample.value.mean(), 0.5)).mean()
    mean = np.full(sample.n_rows, level - np.mean(offset))
    spread = 0 if family.is_binomial else np.var(np.log1p(sample.value))
    if _may_scatter(family, sample):
        family = replace(family, excess=_FIRST_ALPHA)
    return family.with_sites(sample, mean, np.full(sample.n_rows, _FIRST_VARIANCE + spread)), family


def cavities(state: "State") -> tuple[Floats, Floats]:
    """The mean and the variance of each reading's curve, given its subject's other readings."""
    residuals, variances = by_row(state, lambda _, readings: readings.left_out)
    return state.design.sample.value - residuals, variances


def refreshed(state: "State", step: float) -> Design:
    """The design with every site moved by this share of a `step`, after a Newton step in any dispersion."""
    design, family, (mean, variance) = state.design, state.design.family, cavities(state)
    assert isinstance(family, Counts)
    if family.parameters:
        slopes, curvatures = (
            x * design.sample.row_weights for x in family.dispersion_scores(design.sample, mean, variance)
        )
        slope = slopes.sum() + (design.remainder.by_dispersion if design.remainder else 0)
        change = step * slope / (max(curvatures.sum(), abs(slope) / 2) + 1e-3)
        family = replace(family, alpha=float(np.clip(family.alpha * np.exp(change), *ALPHAS)))
    if _may_scatter(family, design.sample) and not design.remainder:
        family = replace(family, excess=_excess(family, design.sample, mean, variance, step))
    return replace(design, sample=family.with_sites(design.sample, mean, variance, step), family=family)


def _may_scatter(family: Counts, sample: Sample) -> bool:
    return family.name == "Poisson" or np.max(column_of(sample.extra, "trials")) > 1


def _excess(family: Counts, sample: Sample, mean: Floats, variance: Floats, step: float) -> float:
    """After a scoring step. What chance explains counts for nothing, and what is far beyond it counts fully."""
    _, centre, spread = family.tilted(sample.extra["counts"], sample.extra, mean, variance)
    total, old = variance + family.scatter, family.excess
    slopes = sample.row_weights * ((centre - mean) ** 2 + spread - total) / (2 * total**2)
    information = (sample.row_weights * (total - spread) ** 2 / (2 * total**4)).sum() + 1e-300
    target = old + slopes.sum() / information
    se = np.sqrt(min(slopes @ slopes, 4 * information)) / information
    new = old + step * (max(target, 0) * max(1 - (_CHANCE * se / (abs(target) + 1e-20)) ** 4, 0) - old)
    return float(max(new, old / _FALL) if old > se else new)


def missed_slopes(state: "State") -> Floats:
    """The slopes of the log-likelihood in the leading loadings that the sites miss.

    A few binary readings leave a skewed posterior, whose spread they understate by a little. That gives the slopes
    within those loadings' span. They are spread over time as the information is, or they would act where it is least.
    """
    family, loadings = state.design.family, state.covariance.loadings
    assert isinstance(family, Counts)
    slopes, own = np.zeros_like(loadings.values), np.flatnonzero(loadings.level == 0)[: len(SCORE_NODES)]
    if len(own):
        directions, duals = to_scores(state)[own], loadings.values[own] @ state.derivatives.precision[0]
        sample, model = state.design.sample, latent_model(state)
        squares = model.over(sample, lambda readings: family.missed_squares(readings, directions))
        total = np.tensordot(sample.weights, np.concatenate(squares), 1)
        slopes[own] = total @ np.linalg.solve(
            duals @ loadings.values[own].T + _UNSEEN * np.eye(len(own)), duals
        )
    return slopes


def to_scores(state: "State") -> Floats:
    """Rows that turn z into the score on each loading. Those of a cluster's loadings are zero."""
    covariance, own = state.covariance, state.covariance.levels[0]
    directions = np.zeros((covariance.rank, covariance.factor.shape[1]))
    found = np.linalg.lstsq(own.factor, own.loadings.values.T, rcond=None)[0]
    directions[covariance.loadings.level == 0, : len(found)] = found.T
    return directions


def dispersion_slope(state: "State") -> float:
    """Of the log-likelihood in log(alpha), if there is one."""
    family, sample = state.design.family, state.design.sample
    if not (isinstance(family, Counts) and family.parameters):
        return 0.0
    return float((sample.row_weights * family.dispersion_scores(sample, *cavities(state))[0]).sum())


def dispersion_variance(state: "State") -> float:
    """Of the estimate of alpha, by the subjects' sandwich where that is the larger."""
    sample, family = state.design.sample, state.design.family
    assert isinstance(family, Counts)
    slopes, curvatures = (x * sample.row_weights for x in family.dispersion_scores(sample, *cavities(state)))
    # In alpha itself, so that it holds where alpha is next to nothing.
    information = max((curvatures + slopes).sum(), slopes @ slopes, 1e-300)
    totals = sample.per_cluster(sample.per_subject(slopes))
    return float(family.alpha**2 * max(totals @ totals / information, 1) / information)
