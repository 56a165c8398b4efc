"""A run of subjects' sums Z'WZ and Z'W [X, values], in whichever form is the cheaper to multiply by."""

from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from fdastats._runtime import added, cached
from fdastats._types import Floats, Ints
from fdastats.data.sample import Sample
from fdastats.likelihood.sparse_rows import SparseRows

if TYPE_CHECKING:
    from fdastats.likelihood.design import Design

Cross = tuple[Floats, Ints | slice]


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
    crosses: list[Cross]
    weights: Floats | None = None

    @cached
    def total(self) -> Floats:
        """Z'WZ over all the subjects."""
        return np.tensordot(self.counts, self.gram, 1)

    def loaded(self, factor: Floats) -> Floats:
        """F' Z'WZ."""
        product = self.gram.reshape(-1, len(factor)) @ factor
        return product.reshape(len(self.gram), *factor.shape).swapaxes(1, 2).copy()

    def along(self, factor: Floats) -> tuple[Floats, list[Cross]]:
        """`loaded`, and F' times each of the `crosses`."""
        return self.loaded(factor), [(factor.T @ cross, index) for cross, index in self.crosses]

    def applied(self, which: int, vector: Floats) -> Floats:
        """One of the `crosses` times a vector."""
        cross = self.crosses[which][0]
        return (cross.reshape(-1, len(vector)) @ vector).reshape(cross.shape[:2])

    def summed(self, which: int, matrices: Floats) -> Floats:
        """The sum over one of the `crosses` of its products with these matrices."""
        return np.einsum("iak->ak", self.crosses[which][0] @ matrices)


class RowSums:
    """`Sums` for subjects with fewer visits than splines, which are left as their rows. Each is its own design."""

    def __init__(self, piece: "Piece") -> None:
        self.random, self.counts, self.starts = piece.random, piece.part.weights, piece.part.starts
        self.runs, self.everyone = (self.starts[:-1], self.starts[1:]), self.starts[[0, -1]]
        self.blocks = [piece.mean, *piece.own]
        if piece.part.is_weighted:
            self.blocks = [x.scaled(np.sqrt(piece.part.row_weights)) for x in self.blocks]
        ends = [0, *accumulate(x.size for x in self.blocks)]
        self.places = list(map(slice, ends, ends[1:]))

    @cached
    def gram(self) -> Floats:
        return self.random.times(self.random, *self.runs)

    def along(self, factor: Floats) -> tuple[Floats, list[Cross]]:
        loadings = SparseRows.of_columns(self.random.applied(factor[None], self.everyone))
        parts = [loadings.times(block, *self.runs) for block in self.blocks]
        loaded = parts[0] if self.blocks[0] is self.random else loadings.times(self.random, *self.runs)
        return loaded, [(np.concatenate(parts, axis=2), slice(None))]

    def applied(self, _: int, vector: Floats) -> Floats:
        return self.random.times(self._times(vector[None, :, None], self.everyone), *self.runs)[:, :, 0]

    def summed(self, _: int, matrices: Floats) -> Floats:
        return self.random.times(self._times(matrices, self.starts), *self.everyone[:, None])[0]

    def _times(self, matrices: Floats, starts: Ints) -> SparseRows:
        """Each run's rows of [X, values] times its matrix."""
        return SparseRows.of_columns(
            added(block.applied(matrices[:, own], starts) for block, own in zip(self.blocks, self.places))
        )


class Piece:
    """A run of subjects on the design's bases. Each block of rows is scaled by the root of their weights.

    Attributes
    ----------
    random, mean : SparseRows
        Z, and the mean's block of X.
    own : list of SparseRows
        The other blocks of [X, values], which no two subjects share.
    kept : Sums, RowSums or None
    """

    def __init__(self, part: Sample, weights: Floats, design: "Design") -> None:
        mean_basis, basis, root = design.mean_basis, design.basis, np.sqrt(weights)
        self.part, self.weights = part, weights
        self.random = SparseRows.of_splines(basis, part.time).scaled(root)
        self.mean = (
            self.random if mean_basis is basis else SparseRows.of_splines(mean_basis, part.time).scaled(root)
        )
        self.own = [self.mean.scaled(x) for x in design.multipliers(part)[1:]]
        self.own.append(SparseRows.of_columns(np.column_stack([part.covariates, part.value])).scaled(root))
        self.kept: Sums | RowSums | None = None

    @cached
    def designs(self) -> tuple[Ints, Ints, Ints]:
        return self.part.designs(self.weights)

    @cached
    def is_sparse(self) -> bool:
        """Whether the rows are fewer than the designs' splines. The last visits often tell enough designs apart."""
        part, least = self.part, self.part.n_rows / self.random.size
        if part.clusters is not None or part.n_subjects <= least:
            return False
        last = np.sort(part.time[part.starts[1:] - 1])
        return bool(np.count_nonzero(np.diff(last)) > least or len(self.designs[0]) > least)

    def total(self) -> Floats:
        """[X, values]' W [X, values]."""
        part, blocks = self.part, (self.mean, *self.own)
        rights = [x.scaled(part.row_weights) for x in blocks] if part.is_weighted else blocks
        ends = part.starts[:1], part.starts[-1:]
        return np.block([[left.times(right, *ends)[0] for right in rights] for left in blocks])

    def sums(self) -> Sums | RowSums:
        return (self.kept or RowSums(self)) if self.is_sparse else self.matrices()

    def matrices(self) -> Sums:
        """The sums, added up for each design and subject."""
        if isinstance(self.kept, Sums):
            return self.kept
        (heads, design, sizes), part, starts = self.designs, self.part, self.part.starts
        counts, weights = np.bincount(design, part.weights), part.weights[:, None, None]
        gram = self.random.times(self.random, starts[heads], starts[heads + 1])
        of_mean = (
            gram
            if self.mean is self.random
            else self.random.times(self.mean, starts[heads], starts[heads + 1])
        )
        own = np.concatenate([self.random.times(x, starts[:-1], starts[1:]) for x in self.own], axis=2)
        if part.clusters is not None:
            both = np.concatenate([of_mean[design], own], axis=2) * np.sqrt(weights)
            return Sums(gram, counts, [(both, design)], part.weights)
        order = np.argsort(design, kind="stable")
        average = np.add.reduceat((own * weights)[order], sizes.cumsum() - sizes) / counts[:, None, None]
        averages = np.concatenate([of_mean, average], axis=2) * np.sqrt(counts)[:, None, None]
        crosses: list[Cross] = [(averages, slice(None))]
        if len(shared := order[sizes[design[order]] > 1]):
            departures = (own[shared] - average[design[shared]]) * np.sqrt(weights[shared])
            crosses.append((departures, slice(None) if len(heads) == 1 else design[shared]))
        return Sums(gram, counts, crosses)
