"""The distribution of a reading given its subject's curve, and the weight that this gives each reading."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fdastats._runtime import cached
from fdastats._types import Floats
from fdastats.basis.gross import GrossErrors
from fdastats.components.functions import Spline
from fdastats.components.posterior import Posterior, SubjectSums, cross_products
from fdastats.data.sample import Sample, column_of, runs

_OWN_SCALE_DOF = 2  # a subject's other readings outweigh the population's scale once they are more than this
_SHARED_RANK, _SHARED_ROWS = 5, 3000  # below these, finding shared designs costs more than it saves
_UNUSUAL = 4  # the factor on the variance of subjects' curves that an unusual subject is allowed


@dataclass(frozen=True)
class Readings:
    """A run of subjects' readings, with their weights and what the other visits of its subject say of each.

    Attributes
    ----------
    rows : Sample
        Its values are the residuals from the population's curve.
    values : array
        The readings themselves.
    loadings : (rows, the model's rank) array
    offsets : array
        The population's curve less the mean's: the covariates' effects.
    variances, trust : array
        The noise variance, and the weight that falls from 1 to 0 for a gross error.
    shared : int
        The number of last loadings whose scores are common to a cluster.
    """

    rows: Sample
    values: Floats
    loadings: Floats
    offsets: Floats
    variances: Floats
    trust: Floats
    shared: int = 0

    @property
    def population(self) -> Floats:
        return self.values - self.rows.value

    @cached
    def _products(self) -> SubjectSums:
        return SubjectSums.of(self.loadings, self.rows.value, self.rows.starts, self.trust / self.variances)

    @cached
    def posterior(self) -> Posterior:
        return Posterior.nested(self._products.gram, self._products.cross, self.rows.clusters, self.shared)

    @cached
    def sums(self) -> SubjectSums:
        """With each reading counted `trust` times."""
        rows = self.rows
        logs = self.trust * np.log(self.variances) - 2 * column_of(rows.extra, "constant")
        return replace(
            self._products,
            counts=rows.per_subject(self.trust),
            log_variances=rows.per_subject(logs),
            clusters=rows.clusters,
            shared=self.shared,
            weights=rows.weights,
        )

    @cached
    def left_out(self) -> tuple[Floats, Floats]:
        """Each reading's residual from its subject's curve fitted without it, and that curve's variance."""
        curve, variance = self._by_design() or self.posterior.at_rows(self.loadings, self.rows.starts)
        spare = np.maximum(1 - variance * self.trust / self.variances, 1e-10)
        return (self.rows.value - curve) / spare, variance / spare

    def _by_design(self) -> tuple[Floats, Floats] | None:
        """The mean and the variance of the curve at each row, if subjects who share a design make that cheaper."""
        rows, weights = self.rows, self.trust / self.variances
        if self.shared or self.loadings.shape[1] < _SHARED_RANK or rows.n_rows < _SHARED_ROWS:
            return None
        heads, design, _ = rows.designs(self.trust + np.log(self.variances) + np.cbrt(self.between * weights))
        if 2 * len(heads) > len(design):
            return None
        first, starts = runs(rows.starts, heads)
        own = self.loadings[first]
        cross = cross_products(self.loadings, (weights * rows.value)[:, None], rows.starts)
        posterior = Posterior.of(cross_products(own * weights[first, None], own, starts), cross, design)
        variances = posterior.variances_at(own, starts)[runs(starts, design)[0]]
        return posterior.curves_at(self.loadings, rows.starts), variances

    @cached
    def between(self) -> Floats:
        """The variance of subjects' curves at each row."""
        return np.einsum("ij,ij->i", self.loadings, self.loadings)

    @property
    def studentized(self) -> Floats:
        return self.left_out[0] / np.sqrt(self.variances + self.left_out[1])

    def judged(self, gross: GrossErrors) -> tuple[Floats, Floats]:
        """The residuals, and the variances by which gross errors are judged among them.

        Those are wider where the other visits say little of the curve, and where they fit badly
        themselves: an unusual subject is not an error.
        """
        (residuals, of_curve), rows = self.left_out, self.rows
        variances = self.variances + of_curve * (1 + (_UNUSUAL - 1) * of_curve / (self.between + 1e-300))
        others = (self.trust == 1) & (gross.rate > 0)
        squares = gross.sizes(residuals, self.variances + of_curve) ** 2 * others
        total, count = (rows.per_row(rows.per_subject(x)) - x for x in (squares, 1.0 * others))
        return residuals, variances * np.maximum((total + _OWN_SCALE_DOF) / (count + _OWN_SCALE_DOF), 1)

    def without_suspects(self, gross: GrossErrors) -> "Readings":
        """The readings with no trust in those that look like gross errors, half of a subject's at most.

        An error spoils its neighbours' residuals, so they are taken out worst first.
        """
        rows, most = self.rows, np.maximum(self.rows.visits // 2, 1)
        # Two errors can make a sound reading between them look worst, but they stand out from the population.
        far = gross.trust(np.abs(rows.value) / np.sqrt(self.between + self.variances + gross.step**2)) < 1
        readings = self
        if far.any():
            far &= rows.per_row(rows.per_subject(1.0 * far) <= most)
            readings = replace(self, trust=self.trust * ~far)
        while True:
            (residuals, of_curve), kept = readings.left_out, readings.trust > 0
            sizes = gross.sizes(residuals, readings.variances + of_curve) * kept
            if not (is_large := gross.trust(sizes) < 1).any():
                return readings
            room = rows.per_row(most - rows.per_subject(1.0 * ~kept))
            if not (is_large & (room > 0)).any():
                return readings
            # Two residuals of a subject correlate by at most the product of these.
            reach = np.sqrt(of_curve / readings.variances)
            is_worst = kept & (sizes == _largest(sizes, rows))
            beyond = np.where(is_worst, sizes, sizes - reach * _largest(is_worst * sizes * reach, rows))
            suspect = (gross.trust(beyond) < 1) & (room > 0)
            crowded = rows.per_row(rows.per_subject(1.0 * suspect)) > room
            suspect &= ~crowded | is_worst
            readings = replace(readings, trust=readings.trust * ~suspect)


def _largest(by_row: Floats, rows: Sample) -> Floats:
    return rows.per_row(np.maximum.reduceat(by_row, rows.starts[:-1]))


@dataclass(frozen=True)
class Gaussian:
    """Gaussian noise, whose variance may change with time and level, and which may hold gross errors.

    Attributes
    ----------
    sigma2 : float
        The variance, averaged over the visits of the fit.
    by_time, by_level : Spline or None
        Logs of factors on it. A `level` is a curve's distance from the mean, in standard deviations.
    """

    sigma2: float
    by_time: Spline | None = None
    by_level: Spline | None = None
    gross: GrossErrors | None = None

    has_noise: ClassVar[bool] = True

    @property
    def parameters(self) -> dict[str, float]:
        """What the results' `params` have of it."""
        return {"Noise Var": self.sigma2}

    def scaled(self, factor: float) -> "Gaussian":
        """The noise of the values times `factor`."""
        gross = self.gross and replace(self.gross, step=self.gross.step * factor)
        return replace(self, sigma2=self.sigma2 * factor**2, gross=gross)

    def variance(self, time: Floats) -> Floats:
        """Of a reading at each time, averaged over subjects."""
        return self.sigma2 * (np.exp(self.by_time(time)) if self.by_time else np.ones(len(time)))

    def variances(self, rows: Sample) -> Floats:
        """The same for readings of a known relative precision."""
        return self.variance(rows.time) / column_of(rows.extra, "precision")

    def level(self, time: Floats, deviation: Floats, between: Floats) -> Floats:
        """Of curves that deviate so far from the mean, where subjects' curves have the variance `between`."""
        return deviation / np.sqrt(between + self.variance(time))

    def variance_at(self, time: Floats, level: Floats) -> Floats:
        """Of a reading at each time and level."""
        factor = np.exp(self.by_level(level.clip(*self.by_level.basis.ends))) if self.by_level else 1
        return self.variance(time) * factor

    def level_of(self, readings: Readings) -> Floats:
        """Each reading's level, by its subject's other visits, so that its weight does not depend on its noise."""
        deviation = readings.offsets + readings.rows.value - readings.left_out[0]
        return self.level(readings.rows.time, deviation, readings.between)

    def screened(self, readings: Readings) -> Readings:
        """The readings with their noise variances, and with no trust in any that may be gross errors."""
        if self.by_level:
            level = self.level_of(readings.without_suspects(self.gross) if self.gross else readings)
            readings = replace(
                readings,
                variances=self.variance_at(readings.rows.time, level)
                / column_of(readings.rows.extra, "precision"),
            )
        return readings.without_suspects(self.gross) if self.gross else readings

    def weighed(self, readings: Readings) -> Readings:
        """The readings with the weights from which their subjects' posteriors follow."""
        readings = self.screened(readings)
        if self.gross is None or readings.trust.all():
            return readings
        trust = self.gross.trust(self.gross.sizes(*readings.judged(self.gross)))
        return replace(readings, trust=np.maximum(trust, readings.trust))
