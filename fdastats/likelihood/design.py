"""The rows of the model, as sums by subject.

The values are X b + Z c + noise. X holds the blocks of fixed coefficients (the mean's splines, those splines times
each covariate whose effect varies, and then all the covariates), Z the splines of a subject's own curve, and W
the rows' weights.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate

import numpy as np
from scipy import sparse

from fdastats._runtime import added, cached, each
from fdastats._types import Floats, Ints
from fdastats.basis import _cubic
from fdastats.basis.splines import BSpline
from fdastats.components.family import Gaussian
from fdastats.components.functions import Spline
from fdastats.components.model import Fixed
from fdastats.data.sample import Sample, column_of
from fdastats.likelihood import _loops
from fdastats.likelihood.covariance import Covariance

_PIECE_CELLS = 500_000  # in one piece's sums: they stay in the processor's cache
_LARGE_EFFECT = 5.0  # on the scale of a log or a logit
KEPT_CELLS = 20_000_000  # sums are kept between evaluations up to this size, or that of their rows


@dataclass(frozen=True)
class SparseRows:
    """A matrix of `size` columns, as each row's `first` column and its `values` from there on.

    On a circle, values may run on by so many `spare` columns, which stand for the first ones.
    """

    first: Ints
    values: Floats
    size: int
    spare: int = 0

    @classmethod
    def of_splines(cls, basis: BSpline, time: Floats) -> "SparseRows":
        first, values = _cubic.rows(np.ascontiguousarray(basis.wrap(time), float), basis.knots)
        return cls(first, values, len(basis), len(basis.knots) - 4 - len(basis))

    @classmethod
    def of_columns(cls, columns: Floats) -> "SparseRows":
        return cls(np.zeros(len(columns), np.intc), columns, columns.shape[1])

    def scaled(self, by_row: Floats) -> "SparseRows":
        return replace(self, values=self.values * by_row[:, None])

    @property
    def matrix(self) -> sparse.csr_array:
        count, width = self.values.shape
        columns = (self.first[:, None] + np.arange(width)) % max(self.size, 1)
        entries = self.values.ravel(), columns.ravel(), np.arange(count + 1) * width
        return sparse.csr_array(entries, shape=(count, self.size))

    def times(self, other: "SparseRows", starts: Ints, stops: Ints) -> Floats:
        """This matrix's transpose times the other, over each run of rows."""
        left, right = ((rows.first, rows.values, rows.size + rows.spare) for rows in (self, other))
        products = _loops.sparse_products(*left, *right, starts, stops)
        for k in range(self.spare):
            products[:, k % self.size] += products[:, self.size + k]
        for k in range(other.spare):
            products[:, :, k % other.size] += products[:, :, other.size + k]
        return np.ascontiguousarray(products[:, : self.size, : other.size])


@dataclass(frozen=True)
class Sums:
    """The sums of a run of subjects. Those with the same times and weights share a design.

    Attributes
    ----------
    gram : (designs, splines, splines) array
        Z'WZ.
    counts : (designs,) array
        Their subjects, as sums of sampling weights.
    crosses : list of (array, index)
        Z'W [X, values] times the root of its sampling weight, rotated across the subjects of each design, with the
        designs that they belong to. The first array holds each design's average. The second holds each subject's
        departure from that, and only in the last columns, since the mean's are the same for all. Nested curves are
        not rotated: they have one array, by subject, and their subjects' sampling `weights` beside it.
    """

    gram: Floats
    counts: Floats
    crosses: list[tuple[Floats, Ints | slice]]
    weights: Floats | None = None

    @cached
    def total(self) -> Floats:
        """Z'WZ over all the subjects."""
        return np.tensordot(self.counts, self.gram, 1)


class Piece:
    """A run of subjects on the design's bases."""

    def __init__(self, part: Sample, weights: Floats, design: "Design") -> None:
        mean_basis, basis, root = design.mean_basis, design.basis, np.sqrt(weights)
        self.starts, self.random = part.starts, SparseRows.of_splines(basis, part.time).scaled(root)
        self.mean = (
            self.random if mean_basis is basis else SparseRows.of_splines(mean_basis, part.time).scaled(root)
        )
        self.own = [self.mean.scaled(x) for x in design.multipliers(part)[1:]]
        self.own.append(SparseRows.of_columns(np.column_stack([part.covariates, part.value])).scaled(root))
        self.heads, self.design, self.sizes = part.designs(weights)
        self.clusters = part.clusters
        self.sampling = part.weights
        self.counts = np.bincount(self.design, part.weights)
        self.row_weights = part.row_weights if part.is_weighted else None
        self.kept: Sums | None = None

    def total(self) -> Floats:
        """[X, values]' W [X, values]."""
        blocks, ends = (self.mean, *self.own), (self.starts[:1], self.starts[-1:])
        rights = blocks if self.row_weights is None else [x.scaled(self.row_weights) for x in blocks]
        return np.block([[left.times(right, *ends)[0] for right in rights] for left in blocks])

    def sums(self) -> Sums:
        if self.kept:
            return self.kept
        heads = self.starts[self.heads], self.starts[self.heads + 1]
        gram = self.random.times(self.random, *heads)
        of_mean = gram if self.mean is self.random else self.random.times(self.mean, *heads)
        own = np.concatenate(
            [self.random.times(x, self.starts[:-1], self.starts[1:]) for x in self.own], axis=2
        )
        root = np.sqrt(self.counts)
        if self.clusters is not None:
            both = np.concatenate([of_mean[self.design], own], axis=2) * np.sqrt(self.sampling)[:, None, None]
            return Sums(gram, self.counts, [(both, self.design)], self.sampling)
        if len(self.heads) == len(self.design):
            both = np.concatenate([of_mean, own[self.heads]], axis=2)
            return Sums(
                gram,
                self.counts,
                [(both if self.row_weights is None else both * root[:, None, None], slice(None))],
            )
        order, weights = np.argsort(self.design, kind="stable"), self.sampling[:, None, None]
        average = (
            np.add.reduceat((own * weights)[order], self.sizes.cumsum() - self.sizes)
            / self.counts[:, None, None]
        )
        shared = order[self.sizes[self.design[order]] > 1]
        departures = (own[shared] - average[self.design[shared]]) * np.sqrt(weights[shared])
        averages = np.concatenate([of_mean, average], axis=2) * root[:, None, None]
        index = slice(None) if len(self.heads) == 1 else self.design[shared]
        return Sums(gram, self.counts, [(averages, slice(None)), (departures, index)])


@dataclass(frozen=True)
class Remainder:
    """What a large study's likelihood has beyond that of the weighted subsample which stands for it; see `large`.

    Attributes
    ----------
    stretch : array
        It turns the subsample's [X, values] into columns with everyone's information and score.
    by_matrix, by_noise, by_dispersion
        Of the slopes in each level's covariance, in sigma2 and in log(alpha).
    origin, precision
        The covariance at which those were found, and each level's average Z' V^-1 Z there.
    """

    stretch: Floats
    by_matrix: Floats
    by_noise: float
    by_dispersion: float
    origin: Covariance
    precision: Floats

    def at(self, covariance: Covariance) -> tuple[float, Floats, float]:
        """Its value and slopes. Like any Gaussian likelihood's data, it is linear in the inverse of a variance."""
        change = np.array(
            [new.matrix - old.matrix for new, old in zip(covariance.levels, self.origin.levels)]
        )
        damping = np.linalg.inv(np.eye(change.shape[1]) + self.precision @ change)
        ratio = self.origin.sigma2 / covariance.sigma2
        value = np.vdot(self.by_matrix, change @ damping) + self.by_noise * self.origin.sigma2 * (1 - ratio)
        return float(value), damping @ self.by_matrix @ damping.swapaxes(1, 2), self.by_noise * ratio**2


@dataclass(frozen=True, eq=False)
class Design:
    """A standardised sample on a basis for the mean, which holds the basis for the subjects' curves.

    Attributes
    ----------
    family : Gaussian
        The noise, at an average variance of 1.
    trust : array
        Each reading's weight, which falls from 1 to 0 for a gross error.
    varying : tuple of int
        The number of covariates in each term whose effect varies. They are the last.
    """

    sample: Sample
    mean_basis: BSpline
    basis: BSpline
    family: Gaussian
    trust: Floats
    varying: tuple[int, ...] = ()
    remainder: Remainder | None = None

    @cached_property
    def weights(self) -> Floats:
        return self.trust / self.family.variances(self.sample)

    @cached_property
    def count(self) -> float:
        """The number of readings."""
        return float((self.trust * self.sample.row_weights).sum())

    @cached_property
    def log_variances(self) -> float:
        logs = np.log(self.family.variances(self.sample)) - 2 * column_of(self.sample.extra, "constant")
        return float((self.trust * self.sample.row_weights) @ logs)

    @cached_property
    def pieces(self) -> list[Piece]:
        sample, cells = self.sample, len(self.basis) * self.effects.stop
        own_cells = len(self.basis) * (self.curves.stop - self.mean.stop)  # what no two subjects share
        own_cells = own_cells if sample.clusters is None else cells

        def piece(run: slice) -> Piece:
            made = Piece(sample.part(run), self.weights[sample.rows(run)], self)
            needed = max(cells * len(made.heads), own_cells * len(made.design))
            if needed <= max(KEPT_CELLS * len(made.design) / sample.n_subjects, 4 * made.starts[-1]):
                made.kept = made.sums()
            return made

        is_common = (
            "precision" not in sample.extra
            and np.ptp(sample.visits) == 0
            and not np.ptp(sample.time.reshape(sample.n_subjects, -1), 0).any()
        )
        by_subject = own_cells if is_common else cells
        return list(
            each(piece, sample.pieces(250_000, max(8, _PIECE_CELLS // by_subject) if by_subject else None))
        )

    @cached_property
    def total(self) -> Floats:
        """[X, values]' W [X, values]."""
        return added(each(Piece.total, self.pieces)) + np.diag(np.append(self.weak_priors, 0))

    @property
    def weak_priors(self) -> Floats:
        """Precisions that keep the effects on counts finite. Each is for a change across its covariate's range."""
        if self.family.has_noise:
            return np.zeros(self.effects.stop)
        squares = self.sample.covariates**2
        ranges = np.einsum("ij,ij->j", squares, squares) / (squares.sum(axis=0) + 1e-300)
        return np.r_[np.zeros(self.effects.start), ranges / _LARGE_EFFECT**2]

    @property
    def mean(self) -> slice:
        """The mean's block of the fixed coefficients."""
        return slice(len(self.mean_basis))

    @property
    def n_curves(self) -> int:
        """The mean and the effect curves."""
        return 1 + sum(self.varying)

    @property
    def curves(self) -> slice:
        """The blocks of the mean and of the effect curves, which have priors."""
        return slice(len(self.mean_basis) * self.n_curves)

    @property
    def terms(self) -> list[slice]:
        """The blocks of each varying term's curves."""
        ends = [len(self.mean_basis) * count for count in accumulate((1, *self.varying))]
        return list(map(slice, ends, ends[1:]))

    @property
    def effects(self) -> slice:
        """The covariates' block. For one that varies it holds a level, so that its prior leaves that free."""
        return slice(self.curves.stop, self.curves.stop + self.sample.covariates.shape[1])

    def multipliers(self, part: Sample) -> Floats:
        """Curves by rows: what multiplies the mean, and then each effect curve."""
        return np.vstack([np.ones(part.n_rows), part.covariates.T[::-1][: sum(self.varying)][::-1]])

    def columns(self, part: Sample) -> sparse.csr_array:
        """X."""
        if not part.n_rows:
            return sparse.csr_array((0, self.effects.stop))
        splines = SparseRows.of_splines(self.mean_basis, part.time)
        curves = [splines.scaled(x).matrix for x in self.multipliers(part)]
        return sparse.hstack([*curves, sparse.csr_array(part.covariates)], format="csr")

    def fixed(self, coefficients: Floats) -> Fixed:
        """The fixed part that has these coefficients, which may have one further axis."""
        shape = self.n_curves, len(self.mean_basis), *coefficients.shape[1:]
        curves, levels = coefficients[self.curves].reshape(shape), coefficients[self.effects]
        constant, mean = len(levels) - sum(self.varying), Spline(self.mean_basis, curves[0])
        varying = mean.like(curves[1:].swapaxes(0, 1) + levels[constant:]) if self.varying else None
        return Fixed(mean, levels[:constant], varying)

    @cached_property
    def gram(self) -> Floats:
        """The integrals of the products of the subjects' splines."""
        return _gram(self.basis)

    @cached_property
    def lift(self) -> Floats:
        """From coefficients on the subjects' basis to those on the mean's."""
        return lift(self.basis, self.mean_basis)


_gram = lru_cache(maxsize=4)(BSpline.gram)


def lift(coarse: BSpline, fine: BSpline) -> Floats:
    """The matrix that carries coefficients to a basis that holds their own."""
    return np.eye(len(fine)) if coarse is fine else fine.from_sites @ coarse.design(fine.sites)
