"""Principal components of curves on a basis, and the rules for sign and number that all PCA here shares."""

from typing import Any

import numpy as np

from fdastats._options import MAX_DENSE_BASIS, count, is_number, table_fits
from fdastats._types import Floats
from fdastats.basis.base import Basis, dense, orthonormaliser, quadrature


def principal_components(
    basis: Basis, deviations: Floats, typical: Floats, lam: float, penalty: Any
) -> tuple[Floats, Floats, Floats]:
    """The components' coefficients, their scores' variances, and those variances' shares of the total.

    `deviations` are centred coefficients whose cross products are covariances. A `typical` curve's
    size says how small a component is mere rounding error.
    """
    if not (is_number(lam) and lam >= 0):
        raise ValueError(f"lam must be a number of at least 0, not {lam!r}.")
    root = basis.root()
    table_fits("The curves at the quadrature points", len(deviations), root.shape[0])
    values = (root @ deviations.T).T
    if lam:
        count("With a penalty, the size of the basis", len(basis), 1, MAX_DENSE_BASIS)
        rough = np.sqrt(lam) * dense(basis.root(basis.operator(penalty)))
        whitener = orthonormaliser(np.vstack([dense(root), rough]))
        _, sizes, vectors = np.linalg.svd(values @ (root @ whitener), full_matrices=False)
        functions = vectors @ whitener.T
    else:
        vectors, sizes, _ = np.linalg.svd(values, full_matrices=False)
        functions = vectors.T @ deviations
    rank = np.count_nonzero(sizes > max(1e-7 * sizes[0], 1e-13 * np.linalg.norm(root @ typical)))
    functions = functions[: min(rank, len(deviations) - 1)]
    functions /= np.linalg.norm(root @ functions.T, axis=0)[:, None]
    nodes, weights = quadrature(basis)
    functions *= signs(basis.design(nodes) @ functions.T, weights)[:, None]
    variances = ((values @ (root @ functions.T)) ** 2).sum(axis=0)
    return functions, variances, variances / ((values**2).sum() or 1)


def signs(functions: Floats, weights: Floats) -> Floats:
    """Signs that make each column's integral positive or, where that is near zero, its first large lobe.

    The columns are functions of unit norm under the quadrature `weights`.
    """
    integral = weights @ functions / np.sqrt(weights.sum())
    size = np.abs(functions) * (weights > 0)[:, None]
    first_lobe = functions[np.argmax(size > 0.55 * size.max(axis=0), axis=0), np.arange(functions.shape[1])]
    return np.sign(np.where(np.abs(integral) > 0.3, integral, first_lobe))


def count_for(asked: int | float, shares: Floats, limit: int) -> int:
    """The number of components for a count, or for a share of the variance."""
    if isinstance(asked, float):
        return min(int(np.searchsorted(shares.cumsum(), asked)) + 1, limit)
    if asked > limit:
        raise ValueError(
            f"n_components={asked} is more than the data support: the limit is {limit}, set by the positive "
            "eigenvalues of the covariance and the number of subjects. Ask for fewer, or leave it out."
        )
    return asked
