"""A subject's posterior: the one solver behind fitting, scores, prediction and the log-likelihood.

A subject's residuals are r = F z + noise, where z is standard normal and the noise has the diagonal
precision W. Everything follows from F'WF and F'Wr, so nothing larger than z's covariance is formed.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy.linalg import lapack

from fdastats._runtime import added, each
from fdastats._types import Floats, Ints
from fdastats.components import _subjects

_LAPACK_SIZE = 40  # from here on, a call to LAPACK for each subject beats the plain loop


def cross_products(left: Floats, right: Floats, starts: Ints) -> Floats:
    """Each subject's left' right."""
    if left.size * right.shape[1] < _LAPACK_SIZE**3 * len(starts):
        return _subjects.cross_products(left, right, starts)
    return np.array([left[first:stop].T @ right[first:stop] for first, stop in pairwise(starts)])


@dataclass(frozen=True)
class Posterior:
    """The distribution of z given each of several columns of residuals, for a run of subjects.

    Attributes
    ----------
    root : (designs, K, K) array
        The inverse Cholesky factor of I + F'WF. Subjects with the same F and W may share a design.
    whitened : (subjects, K, columns) array
        root F'Wr. Its cross products are what z explains of r'Wr.
    design : (subjects,) array or slice
        Indexes `root` by subject.
    """

    root: Floats
    whitened: Floats
    design: Ints | slice

    @classmethod
    def of(cls, gram: Floats, cross: Floats, design: Ints | slice = slice(None)) -> "Posterior":
        """From F'WF by design and F'Wr by subject."""
        if gram.shape[1] < _LAPACK_SIZE or not len(gram):
            root = _subjects.inverse_factors(np.ascontiguousarray(gram))
        else:
            factors = np.linalg.cholesky(gram + np.eye(gram.shape[1]))
            root = np.array([lapack.dtrtri(factor.T)[0].T for factor in factors])
        return cls(root, root[design] @ cross, design)

    def given(self, cross: Floats, design: Ints | slice) -> "Posterior":
        """The posterior given other columns, on the same designs."""
        return Posterior(self.root, self.root[design] @ cross, design)

    @cached_property
    def mean(self) -> Floats:
        """Subjects by K, given the last column."""
        return np.einsum("...ab,...a->...b", self.root[self.design], self.whitened[:, :, -1])

    @cached_property
    def covariance(self) -> Floats:
        """Designs by K by K."""
        return self.root.swapaxes(1, 2) @ self.root

    @cached_property
    def log_ratio(self) -> Floats:
        """Each subject's log-likelihood of the last column, less that under noise alone."""
        log_det = np.log(np.einsum("ijj->ij", self.root)).sum(axis=1)[self.design]
        return log_det + np.einsum("ij,ij->i", *[self.whitened[:, :, -1]] * 2) / 2


@dataclass(frozen=True)
class SubjectSums:
    """F'WF, F'Wr and r'Wr of each subject in a run. They serve any leading columns of F, and any `scale`
    by which the noise variance is multiplied.

    Attributes
    ----------
    counts : array
        Each subject's readings.
    log_variances : float
        The sum of the log noise variances.
    """

    gram: Floats
    cross: Floats
    squares: Floats
    counts: Floats
    log_variances: float = 0.0

    @classmethod
    def of(
        cls, loadings: Floats, residuals: Floats, starts: Ints, weights: Floats | None = None
    ) -> "SubjectSums":
        """From the rows of F, r and W."""
        rows = np.column_stack([loadings, residuals])
        sums = cross_products(rows, rows if weights is None else rows * weights[:, None], starts)
        return cls(sums[:, :-1, :-1], sums[:, :-1, -1:], sums[:, -1, -1], np.diff(starts))

    def posterior(self, scale: float = 1.0, rank: int | None = None) -> Posterior:
        return Posterior.of(self.gram[:, :rank, :rank] / scale, self.cross[:, :rank] / scale)

    def log_likelihood(self, scale: float = 1.0, rank: int | None = None) -> float:
        return self._total(self.posterior(scale, rank), scale)

    def scale_scores(
        self, scale: float = 1.0, rank: int | None = None
    ) -> tuple[float, Floats, Floats, Floats]:
        """The log-likelihood; and by subject its slope, observed and expected information in log(scale)."""
        posterior = self.posterior(scale, rank)
        z, covariance, white = posterior.mean, posterior.covariance, posterior.whitened[:, :, 0]
        trace, squares = np.einsum("ijj->i", covariance), np.einsum("ijk,ijk->i", covariance, covariance)
        noise = self.squares / scale - np.einsum("ij,ij->i", white, white) - np.einsum("ij,ij->i", z, z)
        spare = self.counts - z.shape[1]
        observed = trace - squares + noise - 2 * np.einsum("ij,ijk,ik->i", z, covariance, z)
        return self._total(posterior, scale), (noise - spare - trace) / 2, observed / 2, (spare + squares) / 2

    def _total(self, posterior: Posterior, scale: float) -> float:
        noise = self.counts.sum() * math.log(2 * math.pi * scale) + self.log_variances
        return float(posterior.log_ratio.sum() - (noise + self.squares.sum() / scale) / 2)


def best_scale(
    sums: list[SubjectSums], rank: int | None, start: float, floor: float, tolerance: float = 1e-3
) -> tuple[float, float]:
    """The noise's scale of greatest likelihood at this rank, by Newton's method, and that log-likelihood."""

    def totals(part: SubjectSums, scale: float) -> Floats:
        value, slope, information, _ = part.scale_scores(scale, rank)
        return np.array([value, slope.sum(), information.sum()])

    least = low = math.log(floor)  # the maximum stays between low and high
    x, high = math.log(max(start, floor)), math.inf
    for _ in range(100):
        scale = math.exp(x)
        value, slope, information = added(each(partial(totals, scale=scale), sums)).tolist()
        low, high = (x, high) if slope > 0 else (low, x)
        step = min(max(slope / information if information > 0 else math.copysign(2, slope), -2), 2)
        if abs(step) < tolerance:  # Newton's next error is the square of this
            return max(math.exp(x + step), floor), value + slope * step / 2
        if high - low < 1e-6:
            break
        x = x + step if low < x + step < high else least if low == least else (low + high) / 2
    return scale, value
