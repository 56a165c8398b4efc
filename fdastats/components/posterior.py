"""A subject's posterior: the one solver behind fitting, scores, prediction and the log-likelihood.

A subject's residuals are r = F z + noise, where z is standard normal and the noise has the diagonal
precision W. Everything follows from F'WF and F'Wr, so nothing larger than z's covariance is formed.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from fdastats._runtime import added, cached, each
from fdastats._types import Floats, Ints
from fdastats.components import _subjects

_HEAVY = 16_000  # multiplications: from here on, a call to NumPy for each subject or design pays
_LIGHT = 500  # and below here a plain loop beats even its calls to BLAS
_NARROW = 5  # columns, up to which it does so for any number of rows


def _is_heavy(left: Floats, right: Floats, starts: Ints) -> bool:
    return left.size * right.shape[1] > _HEAVY * len(starts)


def cross_products(left: Floats, right: Floats, starts: Ints) -> Floats:
    """Each subject's left' right."""
    if not _is_heavy(left, right, starts):
        return _subjects.cross_products(np.ascontiguousarray(left), np.ascontiguousarray(right), starts)
    return np.array([left[first:stop].T @ right[first:stop] for first, stop in pairwise(starts)])


def times(stack: Floats, matrix: Floats) -> Floats:
    """Each of a stack of matrices times the one `matrix`, in one call to BLAS."""
    rows = stack.reshape(len(stack) * stack.shape[1], len(matrix))
    return (rows @ matrix).reshape(*stack.shape[:2], matrix.shape[1])


def by_design(matrices: Floats, design: Ints | slice, right: Floats) -> Floats:
    """Each subject's product of its design's matrix and its own. Large matrices are not copied for each."""
    if matrices[:1].size * right.shape[2] < _LIGHT:
        if isinstance(design, slice):
            design = np.arange(len(right)) if len(matrices) > 1 else np.zeros(len(right), np.intp)
        return _subjects.products(matrices, design, np.ascontiguousarray(right))
    if isinstance(design, slice) or matrices[:1].size * len(design) <= _HEAVY * len(matrices):
        return matrices[design] @ right
    products = np.empty((len(right), matrices.shape[1], right.shape[2]))
    for which in np.unique(design):
        products[design == which] = matrices[which] @ right[design == which]
    return products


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
    shares : (subjects, K) array or None
        If the subjects of a cluster share some of z: one over their number for those entries, and otherwise 1.
    """

    root: Floats
    whitened: Floats
    design: Ints | slice
    shares: Floats | None = None

    @classmethod
    def of(cls, gram: Floats, cross: Floats, design: Ints | slice = slice(None)) -> "Posterior":
        """From F'WF by design and F'Wr by subject."""
        root = _subjects.inverse_factors(np.ascontiguousarray(gram))
        return cls(root, by_design(root, design, cross), design)

    @classmethod
    def nested(cls, gram: Floats, cross: Floats, clusters: Ints | None, shared: int) -> "Posterior":
        """Where the last `shared` entries of z are common to a cluster, and so are given all of its readings.

        Each subject's own entries are eliminated, and what is left adds up over the cluster.
        """
        if clusters is None or not shared:
            return cls.of(gram, cross)
        own, sizes = gram.shape[1] - shared, np.diff(clusters)
        beside = np.concatenate([gram[:, :, own:], cross], axis=2)
        lower = cls.of(gram[:, :own, :own], beside[:, :own])
        link = lower.whitened[:, :, :shared].swapaxes(1, 2)
        total = np.add.reduceat(beside[:, own:] - link @ lower.whitened, clusters[:-1])
        upper = cls.of(total[:, :, :shared], total[:, :, shared:])
        root, shares = np.zeros_like(gram, order="C"), np.ones(gram.shape[:2])
        root[:, :own, :own], root[:, own:, own:] = lower.root, upper.root.repeat(sizes, axis=0)
        root[:, own:, :own] = -root[:, own:, own:] @ link @ lower.root
        shares[:, own:] = 1 / sizes.repeat(sizes)[:, None]
        whitened = np.concatenate(
            [lower.whitened[:, :, shared:], upper.whitened.repeat(sizes, axis=0)], axis=1
        )
        return cls(root, whitened, slice(None), shares)

    def portion(self, by_entry: Floats, power: float = 0.5) -> Floats:
        """An array of subjects by K by any further axes, scaled so that its squares (or with `power` 1, its
        entries) count what a cluster shares once."""
        return by_entry if self.shares is None else (by_entry.T * self.shares.T**power).T

    def given(self, cross: Floats, design: Ints | slice) -> "Posterior":
        """The posterior given other columns, on the same designs."""
        return Posterior(self.root, by_design(self.root, design, cross), design)

    @property
    def means(self) -> Floats:
        """Subjects by K by columns."""
        return by_design(self.root.swapaxes(1, 2), self.design, self.whitened)

    @cached
    def mean(self) -> Floats:
        """Subjects by K, given the last column."""
        return by_design(self.root.swapaxes(1, 2), self.design, self.whitened[:, :, -1:])[:, :, 0]

    @property
    def log_det(self) -> Floats:
        """Of I + F'WF, by design."""
        return -2 * np.einsum("ij->i", self.portion(np.log(np.einsum("ijj->ij", self.root)), 1))

    @cached
    def covariance(self) -> Floats:
        """Designs by K by K."""
        return by_design(self.root.swapaxes(1, 2), slice(None), self.root)

    def at_rows(self, loadings: Floats, starts: Ints) -> tuple[Floats, Floats]:
        """The mean and the variance of F z at each row of F."""
        return self.curves_at(loadings, starts), self.variances_at(loadings, starts)

    def curves_at(self, loadings: Floats, starts: Ints) -> Floats:
        return _subjects.row_products(loadings, np.ascontiguousarray(self.mean), starts)

    def variances_at(self, loadings: Floats, starts: Ints) -> Floats:
        """Here the rows are those of one subject of each design."""
        if not _is_heavy(loadings, loadings, starts):
            return _subjects.row_variances(loadings, np.ascontiguousarray(self.root), starts)
        return np.einsum("ij,ij->i", *[self.errors_at(loadings, starts)] * 2)

    def errors_at(self, loadings: Floats, starts: Ints) -> Floats:
        """Rows whose inner products are the covariances of F z between a subject's rows of F."""
        ends = pairwise(starts.tolist())
        return np.concatenate([loadings[first:stop] @ root.T for root, (first, stop) in zip(self.root, ends)])

    @cached
    def log_ratio(self) -> Floats:
        """Each subject's log-likelihood of the last column, less that under noise alone."""
        explained = np.einsum("ij,ij->i", *[self.portion(self.whitened[:, :, -1])] * 2)
        return (explained - self.log_det[self.design]) / 2


@dataclass(frozen=True)
class SubjectSums:
    """F'WF, F'Wr and r'Wr of each subject in a run. They serve any leading columns of F, and any `scale`
    by which the noise variance is multiplied.

    Attributes
    ----------
    counts, log_variances : array
        Each subject's number of readings, and the sum of their log noise variances.
    clusters, shared
        As in `Posterior.nested`, which needs all of F.
    weights : array
        What each subject counts for in totals.
    """

    gram: Floats
    cross: Floats
    squares: Floats
    counts: Floats
    log_variances: Floats | float = 0.0
    clusters: Ints | None = None
    shared: int = 0
    weights: Floats | float = 1.0

    @classmethod
    def of(
        cls, loadings: Floats, residuals: Floats, starts: Ints, precisions: Floats | None = None
    ) -> "SubjectSums":
        """From the rows of F and r, and the diagonal of W if that is not 1."""
        precisions = np.ones(len(residuals)) if precisions is None else precisions
        if loadings.shape[1] > _NARROW and _is_heavy(loadings, loadings, starts):
            rows = np.column_stack([loadings, residuals]) * np.sqrt(precisions)[:, None]
            sums = cross_products(rows, rows, starts)
        else:
            sums = _subjects.weighted_squares(np.ascontiguousarray(loadings), residuals, precisions, starts)
        return cls(sums[:, :-1, :-1], sums[:, :-1, -1:], sums[:, -1, -1], np.diff(starts))

    def posterior(self, scale: float = 1.0, rank: int | None = None) -> Posterior:
        return Posterior.nested(
            self.gram[:, :rank, :rank] / scale, self.cross[:, :rank] / scale, self.clusters, self.shared
        )

    def log_likelihood(self, scale: float = 1.0, rank: int | None = None) -> float:
        return float(self._by_subject(self.posterior(scale, rank), scale).sum())

    def log_likelihoods(self) -> Floats:
        """By subject."""
        return self._by_subject(self.posterior(), 1.0)

    def scale_scores(
        self, scale: float = 1.0, rank: int | None = None
    ) -> tuple[float, Floats, Floats, Floats]:
        """The log-likelihood; and by subject its slope, observed and expected information in log(scale)."""
        posterior = self.posterior(scale, rank)
        z, white = posterior.portion(posterior.mean), posterior.portion(posterior.whitened[:, :, 0])
        covariance = posterior.portion(posterior.portion(posterior.covariance).swapaxes(1, 2))
        trace, squares = np.einsum("ijj->i", covariance), np.einsum("ijk,ijk->i", covariance, covariance)
        noise = self.squares / scale - np.einsum("ij,ij->i", white, white) - np.einsum("ij,ij->i", z, z)
        spare = self.counts - (z.shape[1] if posterior.shares is None else posterior.shares.sum(axis=1))
        observed = trace - squares + noise - 2 * np.einsum("ij,ijk,ik->i", z, covariance, z)
        return (
            float(self._by_subject(posterior, scale).sum()),
            (noise - spare - trace) / 2,
            observed / 2,
            (spare + squares) / 2,
        )

    def _by_subject(self, posterior: Posterior, scale: float) -> Floats:
        noise = self.counts * math.log(2 * math.pi * scale) + self.log_variances + self.squares / scale
        return self.weights * (posterior.log_ratio - noise / 2)


def best_scale(
    sums: list[SubjectSums], rank: int | None, start: float, floor: float, tolerance: float = 1e-3
) -> tuple[float, float]:
    """The noise's scale of greatest likelihood at this rank, by Newton's method, and that log-likelihood."""

    def totals(part: SubjectSums, scale: float) -> Floats:
        value, slope, information, _ = part.scale_scores(scale, rank)
        return np.array([value, (part.weights * slope).sum(), (part.weights * information).sum()])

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
