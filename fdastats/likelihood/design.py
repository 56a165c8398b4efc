"""The rows of the model, on its bases and with their weights.

The values are X b + Z c + noise. X holds the blocks of fixed coefficients (the mean's splines, those splines times
each covariate whose effect varies, and then all the covariates), Z the splines of a subject's own curve, and W
the rows' weights.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate

import numpy as np
from scipy import sparse

from fdastats._runtime import added, each
from fdastats._types import Floats
from fdastats.basis.splines import BSpline
from fdastats.components.family import Gaussian
from fdastats.components.functions import Spline
from fdastats.components.model import Fixed
from fdastats.data.sample import Sample, column_of
from fdastats.likelihood.covariance import Covariance
from fdastats.likelihood.sparse_rows import SparseRows
from fdastats.likelihood.sums import Piece

_PIECE_CELLS = 500_000  # in one piece's sums: they stay in the processor's cache
_AS_ROWS = 8  # sums that are left as rows take so many times less
_LARGE_EFFECT = 5.0  # on the scale of a log or a logit
KEPT_CELLS = 20_000_000  # sums are kept between evaluations up to this size, or that of their rows


@dataclass(frozen=True)
class Remainder:
    """What a large study's likelihood has beyond that of the weighted subsample which stands for it; see `large`.

    Attributes
    ----------
    stretch : array
        It turns the subsample's [X, values] into columns with everyone's information and score.
    value, by_matrix, by_noise, by_dispersion
        Of the log-likelihood, and of its slopes in each level's covariance, in sigma2 and in log(alpha).
    origin, precision
        The covariance at which those were found, and each level's average Z' V^-1 Z there.
    """

    stretch: Floats
    value: float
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
        slopes = damping @ self.by_matrix @ damping.swapaxes(1, 2)
        return float(self.value + value), slopes, self.by_noise * ratio**2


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
    holds_sites : bool
        Whether the working values of counts stay as they are while the model moves.
    """

    sample: Sample
    mean_basis: BSpline
    basis: BSpline
    family: Gaussian
    trust: Floats
    varying: tuple[int, ...] = ()
    remainder: Remainder | None = None
    holds_sites: bool = False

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
            made = Piece(part := sample.part(run), self.weights[sample.rows(run)], self)
            designs = part.n_subjects if made.is_sparse else len(made.designs[0])
            needed = max(cells * designs, own_cells * part.n_subjects)
            if needed <= max(KEPT_CELLS * part.n_subjects / sample.n_subjects, 4 * part.n_rows):
                made.kept = made.sums()
            return made

        is_common = (
            "precision" not in sample.extra
            and np.ptp(sample.visits) == 0
            and not np.ptp(sample.time.reshape(sample.n_subjects, -1), 0).any()
        )
        by_subject = own_cells if is_common else cells
        if sample.clusters is None and sample.n_rows < len(self.basis) * sample.n_subjects:
            by_subject = by_subject and max(by_subject // _AS_ROWS, 1)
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
