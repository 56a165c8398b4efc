"""Covariate effects beside a local-linear mean curve: a partially linear model.

The values and the covariates are each freed of their trend in time, and the effects come from what
is left (Speckman, 1988). So a covariate that goes with visit times does not borrow from the curve.
"""

from dataclasses import dataclass

import numpy as np

from fdastats._types import Floats
from fdastats.basis.kernels import Kernel
from fdastats.components.functions import Grid
from fdastats.components.model import LatentModel
from fdastats.data.sample import Sample
from fdastats.local_linear.binning import bin_points, nodes_for
from fdastats.local_linear.windows import Smoother

_MOST_CORRELATION = 0.95  # nearer to 1, its sampling error would set the weights


@dataclass(frozen=True)
class Effects:
    """The effects, as ``weights.T @`` the detrended values, and the `residuals` that they leave."""

    values: Floats
    weights: Floats
    residuals: Floats

    def influence(self, sample: Sample, model: LatentModel) -> Floats:
        """Each subject's share of the effects' error, for a sandwich estimate of their covariance.

        The sandwich is too small when a few subjects carry an effect, as with a rare level, so it is
        stretched to at least the variance that the fitted `model` implies.
        """
        n, n_effects = sample.n_subjects, len(self.values)
        if not n_effects:
            return np.empty((n, 0))
        influence = sample.per_subject(self.weights * self.residuals[:, None]) * np.sqrt(
            n / max(n - 1 - n_effects, 1)
        )
        implied = model.family.sigma2 * (self.weights**2).sum(axis=0)
        for k in range(model.rank):
            loads = sample.per_subject(self.weights * model.loadings[k](sample.time)[:, None])
            implied += (loads**2).sum(axis=0)
        return influence * np.sqrt(np.maximum(implied / np.maximum((influence**2).sum(axis=0), 1e-300), 1))


def without_effects(sample: Sample, effects: Floats) -> Sample:
    """The sample as it would be with every covariate at its average."""
    if not len(effects):
        return sample
    shift = sample.covariates @ effects
    return sample.with_values(sample.value - (shift - shift.mean()))


def estimate_effects(sample: Sample, omega: Floats, h: float, kernel: Kernel) -> Effects:
    """Solve for the effects with the weights omega, then again with more weight on changes within subjects.

    A covariate that changes over visits is judged far more precisely within subjects. For one that
    does not, the second pass is the same as the first.
    """
    if not sample.covariates.shape[1]:
        return Effects(np.empty(0), np.empty((0, 0)), np.empty(0))
    nodes = Grid.even(nodes_for(h))
    smoother = Smoother(bin_points(sample, omega, len(nodes.points)), None, h, kernel)

    def trends(columns: Floats, weight: Floats) -> Floats:
        totals = [
            bin_points(sample.with_values(column), weight, len(nodes.points))[2] for column in columns.T
        ]
        return nodes.at(sample.time, smoother(np.concatenate(totals)).T)

    columns = np.column_stack([sample.covariates, sample.value])
    columns -= columns.mean(axis=0)
    scale = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    columns /= scale
    columns -= trends(columns, omega)
    design, value, weight = columns[:, :-1], columns[:, -1], sample.per_row(omega)[:, None]
    first = np.linalg.pinv((weight * design).T @ design) @ ((weight * design).T @ value)

    correlation = _intraclass_correlation(sample, value - design @ first, omega > 0)
    # The weights that a random intercept gives to differences between subjects and within them.
    between = weight * (sample.visits / (1 + (sample.visits - 1) * correlation))[omega > 0].sum()
    extra = (1 / (1 - correlation) - between).clip(0) * (weight > 0) * _within_subjects(sample) / scale[:-1]
    # Without a trend of its own, the instrument is blind to the smoother's bias in the mean.
    instrument = between * design + extra - weight * trends(extra, np.ones_like(omega))
    weights = instrument @ np.linalg.pinv(design.T @ instrument)
    effects = value @ weights
    return Effects(
        effects * scale[-1] / scale[:-1], weights / scale[:-1], (value - design @ effects) * scale[-1]
    )


def _within_subjects(sample: Sample) -> Floats:
    """The covariates less each subject's average and less a common cubic trend within subjects."""
    columns = np.column_stack(
        [np.polynomial.legendre.legvander(2 * sample.time - 1, 3)[:, 1:], sample.covariates]
    )
    columns -= sample.per_row(columns[sample.starts[:-1]])  # exactly zero for what does not change
    columns -= sample.per_row(sample.per_subject(columns) / sample.visits[:, None])
    trend, changes = columns[:, :3], columns[:, 3:]
    return changes - trend @ np.linalg.lstsq(trend.T @ trend, trend.T @ changes, rcond=1e-10)[0]


def _intraclass_correlation(sample: Sample, residuals: Floats, counted: np.ndarray) -> float:
    """The correlation of two visits of a subject, each subject counting once."""
    repeated = counted & (sample.visits > 1)
    totals, squares = (sample.per_subject(x)[repeated] for x in (residuals, residuals**2))
    m = sample.visits[repeated]
    shared = ((totals**2 - squares) / (m * (m - 1.0))).sum()
    return float(np.clip(shared / max((squares / m).sum(), 1e-300), 0, _MOST_CORRELATION))
