"""Binary and count readings: their distributions, and the Gaussian readings that stand in for them.

By expectation propagation, each reading is replaced by a site: a working value and a precision that give its
subject's curve the posterior mean and variance that the reading itself would. All that serves Gaussian
readings then serves these. A sample's `trials` and `offset` are among its extra columns.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar

import numpy as np
from scipy import special

from fdastats._types import Floats
from fdastats.components import _sites
from fdastats.components.family import Gaussian, Readings
from fdastats.data.sample import Sample, column_of

Extra = dict[str, Floats]

ALPHAS = 1e-4, 100.0  # the least and the greatest dispersion
_REACH = 2.0  # of one sweep, on the link's scale
_LEAST_PRECISION, _FURTHEST = 1e-5, 100  # of a working value, and its distance from the curve
_JITTER = 1e-6  # a variance on the link's scale: counts beyond a million would leave the sums no digits
_MOST_SWEEPS, _SETTLED = 100, 1e-4  # the largest change of a posterior mean, in standard deviations
_LEAST_STEP, _MOST_RATIO = 0.1, 0.3  # a damped step stays above the first, and the second bounds its regrowth
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
_WEIGHTS /= _WEIGHTS.sum()
SCORE_NODES = 9, 5, 5  # along each of the leading scores


def _product_rule(size: int) -> tuple[Floats, Floats]:
    """Nodes and weights for so many of the leading scores, if they are standard normal."""
    nodes, weights = zip(*map(np.polynomial.hermite_e.hermegauss, SCORE_NODES[:size]))
    joint = np.prod(list(product(*weights)), axis=1)
    return np.array(list(product(*nodes))), joint / joint.sum()


def _log_density(x: Floats, variance: Floats) -> Floats:
    return -(np.log(2 * np.pi * variance) + x**2 / variance) / 2


@dataclass(frozen=True)
class Counts(Gaussian):
    """A Binomial, Poisson or NegativeBinomial response. As `Gaussian`, it describes the working values.

    Attributes
    ----------
    alpha : float
        The dispersion of a negative binomial, whose variance is mean + alpha mean^2.
    excess : float
        The variance of a normal term of each reading's linear predictor, where counts scatter more than a Poisson
        or Binomial family allows. The curves would otherwise bend to pass through them.
    """

    sigma2: float = 1.0
    name: str = "Poisson"
    alpha: float = 0.0
    excess: float = 0.0

    has_noise: ClassVar[bool] = False

    @property
    def parameters(self) -> dict[str, float]:
        return {"alpha": self.alpha} if self.name == "NegativeBinomial" else {}

    @property
    def is_binomial(self) -> bool:
        return self.name == "Binomial"

    @property
    def scatter(self) -> float:
        return self.excess + _JITTER

    def inverse_link(self, linear: Floats) -> Floats:
        return special.expit(linear) if self.is_binomial else np.exp(np.minimum(linear, 300))

    def _canonical(self, counts: Floats, extra: Extra) -> tuple[Floats, Floats | float]:
        """The trials and the offset with which the likelihood is a binomial's, or Poisson's for infinite trials."""
        offset = column_of(extra, "offset")
        if self.name == "NegativeBinomial":
            return counts + 1 / self.alpha, offset + np.log(self.alpha)
        return np.full(len(counts), column_of(extra, "trials") if self.is_binomial else np.inf), offset

    def log_constants(self, counts: Floats, extra: Extra) -> Floats:
        """The part of the log probabilities that does not depend on the curve."""
        if self.name == "Poisson":
            return -special.gammaln(counts + 1)
        if self.is_binomial and "trials" not in extra:
            return np.zeros(len(counts))
        trials = self._canonical(counts, extra)[0] - (not self.is_binomial)
        return (
            special.gammaln(trials + 1) - special.gammaln(counts + 1) - special.gammaln(trials - counts + 1)
        )

    def tilted(
        self, counts: Floats, extra: Extra, mean: Floats, variance: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """For a curve with this mean and variance: each count's log probability, and the curve's moments given it."""
        trials, offset = self._canonical(counts, extra)
        logs, centre, spread = _sites.tilted(
            np.ascontiguousarray(counts), trials, mean + offset, variance + self.scatter
        )
        return logs + self.log_constants(counts, extra), centre - offset, spread

    def with_sites(self, rows: Sample, mean: Floats, variance: Floats, step: Floats | float = 1.0) -> Sample:
        """The rows with working values, given each curve's mean and variance without its reading.

        The extra columns keep the `counts`, and hold each site's `anchor` and `precision`, and the `constant`
        that makes its density the count's probability. Rows that have sites move by this share of a `step`.
        """
        counts, variance = rows.extra.get("counts", rows.value), variance.clip(0)
        near, (logs, centre, spread) = mean, self.tilted(counts, rows.extra, mean, variance)
        # A site holds only near the curve that gave it, so that moves a little at a time.
        if "anchor" in rows.extra:
            pull = variance * rows.extra["precision"]
            moved = (mean + pull * rows.value) / (1 + pull) - rows.extra["anchor"]
            if len(far := np.flatnonzero(np.abs(moved) > _REACH)):
                near, extra = mean.copy(), {role: x[far] for role, x in rows.extra.items()}
                near[far] -= moved[far] - moved[far].clip(-_REACH, _REACH)
                _, centre[far], spread[far] = self.tilted(counts[far], extra, near[far], variance[far])
        precision = (1 / spread - 1 / (variance + self.scatter)).clip(_LEAST_PRECISION)
        precision = np.maximum(precision, np.abs(centre - near) / (variance + self.scatter) / _FURTHEST)
        value = near + (centre - near) * (1 + 1 / (precision * (variance + self.scatter)))
        precision /= 1 + self.scatter * precision
        if np.any(step < 1):
            kept = (1 - step) * rows.extra["precision"]
            precision = step * precision + kept
            value += kept / precision * (rows.value - value)
        constant = logs - _log_density(value - mean, variance + 1 / precision)
        return replace(
            rows,
            value=value,
            extra=rows.extra
            | {"counts": counts, "precision": precision, "constant": constant, "anchor": centre},
        )

    def weighed(self, readings: Readings) -> Readings:
        """The readings as sites that agree with their subjects' posteriors."""
        population, start, units = readings.population, readings, readings.rows.unit_starts
        rows = self.with_sites(readings.rows.with_values(readings.values), population, readings.between)
        curve, moves, step, sizes = population, np.zeros(rows.n_rows), np.ones(len(units) - 1), np.diff(units)
        for sweep in range(_MOST_SWEEPS):
            precision = rows.extra["precision"]
            readings = replace(
                start,
                rows=rows.with_values(rows.value - population),
                values=rows.value,
                variances=1 / precision,
            )
            (residuals, variance), before, last = readings.left_out, curve, moves
            curve = rows.value - residuals / (1 + variance * precision)
            moves = (curve - before) * np.sqrt(precision + 1 / (variance + self.scatter)) / step.repeat(sizes)
            # Each subject stops on its own, and has the step that the ratio of its last two moves calls for.
            at = np.flatnonzero(
                (np.maximum.reduceat(np.abs(moves), units[:-1]) >= _SETTLED).repeat(sizes) | (not sweep)
            )
            if not len(at):
                break
            ratio = np.add.reduceat(moves * last, units[:-1]) / np.add.reduceat(last**2 + 1e-300, units[:-1])
            step = (step / (1 - ratio.clip(max=_MOST_RATIO))).clip(_LEAST_STEP, 1)
            cavity = (rows.value - residuals)[at], variance[at]
            rows = rows.with_rows(at, self.with_sites(rows.only(at)[0], *cavity, step.repeat(sizes)[at]))
        return readings

    def missed_squares(self, readings: Readings, directions: Floats) -> Floats:
        """For each subject, what the sites' Gaussian posterior misses of the expected products of the scores
        ``directions @ z``, which are three at most.

        Given those scores, a subject's readings are taken to be independent, which is exact if there are no others.
        So their posterior is the Gaussian one times each reading's likelihood over its site (Cseke and Heskes).
        """
        rows, posterior = readings.rows, readings.posterior
        precision, counts = (rows.extra[x] for x in ("precision", "counts"))
        curve, variance = posterior.at_rows(readings.loadings, rows.starts)
        covariance = directions @ posterior.covariance
        centre = posterior.mean @ directions.T
        root = np.linalg.cholesky(covariance @ directions.T + 1e-12 * np.eye(len(directions)))
        slopes = np.einsum("ij,ikj->ki", readings.loadings, rows.per_row(np.linalg.solve(root, covariance)))
        left, logs = (variance - (slopes**2).sum(axis=0)).clip(0), []
        spare, (nodes, weights) = (1 - precision * left).clip(1e-10), _product_rule(len(directions))
        (trials, offset), errors = self._canonical(counts, rows.extra), (rows.value - curve) / spare
        level, left = readings.values + offset, left / spare
        slopes, weight = slopes / spare, 1 / (2 * (left + 1 / precision))
        for node in nodes:  # terms that are the same at every node are left out
            distance = errors - node @ slopes  # of the site from the curve without it
            own = _sites.tilted(np.ascontiguousarray(counts), trials, level - distance, left + self.scatter)[
                0
            ]
            logs.append(rows.per_subject(own + weight * distance**2))
        change = special.softmax(np.transpose(logs) + np.log(weights), axis=1) - weights
        first, second = change @ nodes, np.einsum("in,na,nb->iab", change, nodes, nodes, optimize=True)
        shift = np.einsum("ik,ila,ia->ikl", centre, root, first)
        return shift + shift.swapaxes(1, 2) + root @ second @ root.swapaxes(1, 2)

    def expected(self, mean: Floats, variance: Floats) -> Floats:
        """The average of the inverse link over a Gaussian linear predictor."""
        variance = variance + self.excess
        if not self.is_binomial:
            return self.inverse_link(mean + variance / 2)
        return self._below(np.zeros(len(mean)), {}, mean, variance, above=True)

    def moments(self, extra: Extra, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """For a curve with this mean and variance: those of a reading, which is a share if it is Binomial."""
        mean = mean + column_of(extra, "offset")
        first, variance = self.expected(mean, variance), variance + self.excess
        if not self.is_binomial:
            spread = first**2 * np.expm1(variance.clip(max=100))
            return first, spread + first + self.alpha * (first**2 + spread)
        second = np.zeros(len(mean))
        for node, weight in zip(_NODES, _WEIGHTS):
            second += weight * (special.expit(mean + node * np.sqrt(variance)) - first) ** 2
        return first, second + (first * (1 - first) - second).clip(0) / column_of(extra, "trials")

    def below(self, counts: Floats, extra: Extra, mean: Floats, variance: Floats) -> Floats:
        """The probability of at most these counts, for a curve with this mean and variance."""
        most = column_of(extra, "trials") if self.is_binomial else np.inf
        inside = self._below(
            np.clip(counts, 0, most - 1), extra, mean + column_of(extra, "offset"), variance + self.excess
        )
        return np.where(counts < 0, 0, np.where(counts >= most, 1, inside))

    def _below(
        self, counts: Floats, extra: Extra, mean: Floats, variance: Floats, above: bool = False
    ) -> Floats:
        """A count is at most k if the linear predictor is under a threshold, which is the log of a gamma variable or
        the logit of a beta one. Where the predictor is far the wider, a normal threshold serves."""
        first = counts + 1
        second = column_of(extra, "trials") - counts if self.is_binomial else 1 / (self.alpha or 1e-300)
        shift, side = 0 if self.is_binomial else np.log(second), -1 if above else 1
        centre = special.digamma(first) - special.digamma(second) + shift
        spread = special.polygamma(1, first) + special.polygamma(1, second)
        total = np.zeros(len(mean))
        for node, weight in zip(_NODES, _WEIGHTS):
            linear = mean + node * np.sqrt(variance)
            if above:
                total += weight * special.expit(linear)
            elif self.name == "Poisson":
                total += weight * special.gammaincc(first, self.inverse_link(linear))
            else:
                total += weight * special.betainc(second, first, special.expit(shift - linear))
        normal = special.ndtr(side * (centre - mean) / np.sqrt(variance + spread))
        return total + (normal - total) * (variance / spread / 4 - 1).clip(0, 1)

    def quantile(self, share: float, extra: Extra, mean: Floats, variance: Floats) -> Floats:
        """The least reading with this `share` at or under it, on the scale of `moments`."""
        first, spread = self.moments(extra, mean, variance)
        unit = column_of(extra, "trials") if self.is_binomial else 1.0
        low = np.full(len(mean), -1.0)
        high = np.ceil(unit * (first + np.sqrt(spread * share / (1 - share))))
        high = high.clip(max=unit if self.is_binomial else 1e15)  # by Cantelli's inequality
        while len(at := np.flatnonzero(high - low > 1)):
            middle = np.floor((low[at] + high[at]) / 2)
            enough = (
                self.below(middle, {role: x[at] for role, x in extra.items()}, mean[at], variance[at])
                >= share
            )
            high[at[enough]], low[at[~enough]] = middle[enough], middle[~enough]
        return high / unit

    def normal_scores(
        self, counts: Floats, extra: Extra, mean: Floats, variance: Floats, within: Floats | float
    ) -> Floats:
        """Quantile residuals, placed so far `within` each count's own probability."""
        lower, upper = (self.below(x, extra, mean, variance) for x in (counts - 1, counts))
        return special.ndtri((lower + within * (upper - lower)).clip(1e-15, 1 - 1e-15))

    def dispersion_scores(self, rows: Sample, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Each row's slope and curvature of its log probability in log(alpha)."""
        counts, change = rows.extra["counts"], 0.05
        down, here, up = (
            replace(self, alpha=self.alpha * np.exp(x)).tilted(counts, rows.extra, mean, variance)[0]
            for x in (-change, 0, change)
        )
        return (up - down) / (2 * change), (2 * here - up - down) / change**2
