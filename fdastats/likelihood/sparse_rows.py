"""Matrices whose rows are short runs of values, as those of B-splines are."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fdastats._types import Floats, Ints
from fdastats.basis import _cubic
from fdastats.basis.splines import BSpline
from fdastats.likelihood import _loops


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
        return cls(np.zeros(len(columns), np.intc), np.ascontiguousarray(columns), columns.shape[1])

    def scaled(self, by_row: Floats) -> "SparseRows":
        return SparseRows(self.first, _loops.scaled(self.values, by_row), self.size, self.spare)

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

    def applied(self, matrices: Floats, starts: Ints) -> Floats:
        """Each run of rows times its own matrix."""
        if self.spare:
            matrices = matrices.take(range(self.size + self.spare), axis=1, mode="wrap")
        return _loops.sparse_applied(self.first, self.values, np.ascontiguousarray(matrices), starts)
