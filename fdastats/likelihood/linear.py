"""Linear algebra with positive semi-definite matrices whose rows may differ hugely in scale."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from fdastats._types import Floats


@dataclass(frozen=True)
class Cholesky:
    """A lower Cholesky factor, with the least ridge that rounding error calls for."""

    lower: Floats

    @classmethod
    def of(cls, matrix: Floats, rows: Floats | None = None) -> "Cholesky":
        """Of a matrix, plus the outer products of any `rows`."""
        ridge = 1e-14
        while len(matrix):
            raised = matrix.copy().T
            if rows is not None and len(rows):
                raised = blas.dsyrk(1, rows.T, 1, raised, lower=True, overwrite_c=True)
            diagonal = np.einsum("ii->i", raised)
            diagonal[:] = np.maximum(np.abs(diagonal), 1e-200) * (1 + ridge)
            lower, failed = lapack.dpotrf(raised, lower=True, overwrite_a=True)
            if not failed or ridge > 1e200:
                return cls(lower)
            ridge *= 100
        return cls(matrix)

    def whiten(self, right: Floats, transposed: bool = False) -> Floats:
        """The factor's inverse, or its transpose, times `right`."""
        return lapack.dtrtrs(self.lower, right, lower=True, trans=transposed)[0] if right.size else right

    def solve(self, right: Floats) -> Floats:
        return lapack.dpotrs(self.lower, right, lower=True)[0] if right.size else right

    @property
    def log_det(self) -> float:
        return 2 * float(np.log(self.lower.diagonal()).sum())

    @property
    def whitener(self) -> Floats:
        """The factor's inverse: whitener' whitener is the matrix's inverse."""
        return lapack.dtrtri(self.lower, lower=True)[0] if len(self.lower) else self.lower


def average_block(matrix: Floats, count: int) -> Floats:
    """The average of the `count` equal blocks along the diagonal."""
    return np.einsum("kakb->ab", matrix.reshape(count, len(matrix) // count, count, -1)) / count


def root(covariance: Floats) -> Floats:
    """Columns whose outer products add up to the covariance, less its negative part."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > 1e-14 * values.max(initial=0)
    return vectors[:, kept] * np.sqrt(values[kept])
