"""Covariate effects beside a local-linear mean curve: a partially linear model.

The values and the covariates are each freed of their trend in time, and the effects come from what
is left (Speckman, 1988). So a covariate that goes with visit times does not borrow from the curve.
"""

from dataclasses import dataclass

import numpy as np

from fdastats._types import Floats
from fdastats.data.sample import Sample
from fdastats.decomposition.components import Grid
from fdastats.local.binning import bin_points, nodes_for
from fdastats.local.kernels import Kernel
from fdastats.local.windows import Smoother


@dataclass(frozen=True)
class Effects:
    """The effects, and each subject's share of their error, which sandwich standard errors add up."""

    values: Floats
    influence: Floats


def without_effects(sample: Sample, effects: Floats) -> Sample:
    """The sample as it would be with every covariate at its average."""
    if not len(effects):
        return sample
    shift = sample.covariates @ effects
    return sample.with_values(sample.value - (shift - shift.mean()))


def estimate_effects(sample: Sample, omega: Floats, h: float, kernel: Kernel) -> Effects:
    """Solve for the effects with the weights omega, then again with a working random intercept.

    The second pass lets a covariate that changes over visits be judged within subjects, where it is
    far more precise. A richer working covariance is too noisy in thin data to be worth having.
    """
    if not sample.covariates.shape[1]:
        return Effects(np.empty(0), np.empty((sample.n_subjects, 0)))
    nodes = Grid.even(nodes_for(h, 16, 129, 4097))
    smoother = Smoother(bin_points(sample, omega, len(nodes.points)), None, h, kernel)

    def trends(columns: Floats, weight: Floats) -> Floats:
        totals = [bin_points(sample.with_values(column), weight, len(nodes.points))[2] for column in columns.T]
        return nodes.at(sample.time, smoother(np.concatenate(totals)).T)

    columns = np.column_stack([sample.covariates, sample.value])
    columns -= columns.mean(axis=0)
    scale = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    columns /= scale
    columns -= trends(columns, omega)
    design, value, weight = columns[:, :-1], columns[:, -1], sample.per_row(omega)[:, None]
    first = np.linalg.pinv((weight * design).T @ design) @ ((weight * design).T @ value)

    correlation = _intraclass_correlation(sample, value - design @ first, omega > 0)
    share = correlation / (1 + (sample.visits - 1) * correlation)
    instrument = (design - sample.per_row(share[:, None] * sample.per_subject(design))) * (weight > 0)
    # Without a trend of its own, the instrument is blind to the smoother's bias in the mean.
    instrument -= weight * trends(instrument, np.ones_like(omega))
    bread = np.linalg.pinv(instrument.T @ design)
    effects = bread @ (instrument.T @ value)
    influence = sample.per_subject(instrument * (value - design @ effects)[:, None]) @ bread.T
    return Effects(effects * scale[-1] / scale[:-1], influence * scale[-1] / scale[:-1])


def _intraclass_correlation(sample: Sample, residuals: Floats, counted: np.ndarray) -> float:
    """The correlation of two visits of a subject, each subject counting once, kept within [0, 0.95]."""
    repeated = counted & (sample.visits > 1)
    totals, squares = (sample.per_subject(x)[repeated] for x in (residuals, residuals**2))
    m = sample.visits[repeated]
    return float(np.clip(((totals**2 - squares) / (m * (m - 1.0))).sum() / max((squares / m).sum(), 1e-300), 0, 0.95))
