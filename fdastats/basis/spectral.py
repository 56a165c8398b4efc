"""Penalised least squares by simultaneous diagonalisation (Demmler and Reinsch).

One decomposition per design gives the fit, its df and its SSE for every lambda and every curve.
"""

from typing import Any

import numpy as np

from fdastats._runtime import cached
from fdastats._types import Floats, Ints
from fdastats.basis.base import Basis, dense, orthonormaliser
from fdastats.basis.series import Series, Singular

_UNSEEN = 1e-12  # a direction with less than this share from the data is set by the penalty alone
_CELLS = 200_000  # numbers in one step of a path: they stay in the cache, and outlast a hand-over of the GIL


class Coordinates:
    """Orthonormal combinations of a basis's functions in which the penalty is diagonal.

    Attributes
    ----------
    to_basis : array
        Functions by coordinates.
    roughness : array
        The penalty of each coordinate; exactly 0 for those that it leaves free.
    """

    def __init__(self, basis: Basis, operator: tuple[float, ...] | None) -> None:
        self.basis, self.to_basis = basis, orthonormaliser(basis.root())
        if self.to_basis.shape[1] < len(basis):
            raise ValueError(
                f"The functions of the {type(basis).__name__} basis cannot be told apart on the domain "
                f"{basis.ends}. Use fewer of them, count time from its start, or use a BSpline basis."
            )
        self.roughness = np.zeros(len(basis))
        if operator is not None:
            rows = np.linalg.qr(basis.root(operator) @ self.to_basis, mode="r")
            _, values, vectors = np.linalg.svd(rows)
            # Judged against the size of the operator's terms, since they may cancel on every function.
            rates = np.abs(operator) / (basis.ends[1] - basis.ends[0]) ** np.arange(len(operator))
            self.roughness[: len(values)] = np.where(
                values > max(2e-14 * values[0], 1e-7 * rates.max()), values**2, 0
            )
            self.to_basis = self.to_basis @ vectors.T
        self.n_free = int(np.count_nonzero(self.roughness == 0))
        rough = self.roughness[self.roughness > 0]
        self.extremes = (rough.min(), rough.max()) if len(rough) else (1.0, 1.0)


class Spectral:
    """A `Solver` for any basis. With `keep` false it decomposes again when it must, to save memory."""

    def __init__(self, series: Series, curves: Ints, space: Coordinates, offset: float, keep: bool) -> None:
        self.series, self.curves, self.space, self.offset, self.keep = series, curves, space, offset, keep
        _, rows, values, self.seen, self.rough = self._decomposition
        root = np.sqrt(self.seen)[:, :, None]
        self.projections = np.divide(
            rows.swapaxes(1, 2) @ values, root, where=root > 0, out=self._zeros(values)
        )
        fitted = rows @ np.divide(self.projections, root, where=root > 0, out=self._zeros(values))
        fitted -= values
        self.least_sse = np.einsum("dmc,dmc->dc", fitted, fitted)
        # Rounding error, where a curve has no more visits than directions, must not pass for noise.
        counts = series.counts[curves].reshape(self.least_sse.shape)
        self.least_sse[counts <= np.count_nonzero(self.seen, axis=1)[:, None]] = 0
        self._release()

    def _zeros(self, values: Floats) -> Floats:
        return np.zeros((*self.seen.shape, values.shape[2]))

    @cached
    def _decomposition(self) -> tuple[Floats, ...]:
        """Directions in which data and penalty are both diagonal, the design in them, and the diagonals."""
        space, (times, roots, values) = self.space, self.series.arranged(self.curves)
        rows = (space.basis.design(times.ravel()) @ space.to_basis).reshape(*times.shape, -1)
        values -= self.offset
        self.series.whiten(self.curves, times, roots, rows, values)
        gram, size = rows.swapaxes(1, 2) @ rows, rows.shape[2]
        scale = np.trace(gram, axis1=1, axis2=2) / size
        if space.n_free:
            free = gram[:, size - space.n_free :, size - space.n_free :]
            if (lacking := np.linalg.eigvalsh(free)[:, 0] <= 1e-13 * scale).any():
                raise Singular(self.curves[np.argmax(lacking)])
        # Weighing the penalty at the middle of its range keeps digits at both ends.
        weight = scale / np.sqrt(space.extremes[0]) / np.sqrt(space.extremes[1])
        whitener = np.linalg.inv(np.linalg.cholesky(gram + weight[:, None, None] * np.diag(space.roughness)))
        seen, vectors = np.linalg.eigh(whitener @ gram @ whitener.swapaxes(1, 2))
        directions = whitener.swapaxes(1, 2) @ vectors
        rough = np.einsum("a,dab,dab->db", space.roughness, directions, directions)
        rough[:, size - space.n_free :] = 0
        designs = self.curves[: len(seen)]
        unseen = (seen < _UNSEEN) | (np.arange(size, 0, -1) > self.series.distinct[designs, None])
        return directions, rows @ directions, values, np.where(unseen, 0, seen), rough

    def _release(self) -> None:
        if not self.keep:
            self.__dict__.pop("_decomposition", None)

    def _denominators(self, lams: Floats) -> Floats:
        """seen + lambda rough, by any rows of `lams`, design, direction and curve. Those unseen get no coefficient."""
        return np.where(self.seen > 0, self.seen, np.inf)[:, :, None] + self._penalties(lams)

    def _penalties(self, lams: Floats) -> Floats:
        designs = len(self.seen) if lams.shape[-1] > 1 else 1
        return lams.reshape(*lams.shape[:-1], designs, 1, -1) * self.rough[:, :, None]

    def path(self, lams: Floats, with_cv: bool) -> Floats:
        scores, squares = np.zeros((3, len(lams), *self.least_sse.shape)), self.projections**2
        step = 1 + _CELLS // (self.seen.size if lams.shape[-1] == 1 else squares.size)
        for rows in (slice(k, k + step) for k in range(0, len(lams), step)):
            kept = self.seen[:, :, None] / self._denominators(lams[rows])
            scores[0, rows], lost = kept.sum(axis=2), (1 - kept) ** 2
            if lost.shape[-1] == 1:  # one matrix product for all these lambdas
                scores[1, rows] = (lost[..., 0].swapaxes(0, 1) @ squares).swapaxes(0, 1)
            else:
                scores[1, rows] = np.einsum("ldpc,dpc->ldc", lost, squares)
        scores[1] += self.least_sse
        for k, row in enumerate(lams) if with_cv else ():
            (_, design, values, _, _), denominators = self._decomposition, self._denominators(row)
            spare = np.maximum(1 - design**2 @ (1 / denominators), 1e-10)
            scores[2, k] = (((values - design @ self._solution(denominators)) / spare) ** 2).sum(axis=1)
        self._release()
        return scores.reshape(3, len(lams), -1)

    def _solution(self, denominators: Floats) -> Floats:
        return self.projections * np.sqrt(self.seen)[:, :, None] / denominators

    def coefficients(self, lams: Floats) -> Floats:
        coordinates = self._decomposition[0] @ self._solution(self._denominators(lams))
        self._release()
        return coordinates.swapaxes(1, 2).reshape(len(self.curves), -1) @ self.space.to_basis.T

    def variances(self, lams: Floats, design: Any) -> Floats:
        at_times, seen = dense(design @ self.space.to_basis), self.seen[:, :, None]
        shares = np.array(
            [seen / self._denominators(lams) ** 2, 1 / np.maximum(seen + self._penalties(lams), 1e-300)]
        )
        variances = np.concatenate(
            [
                s.swapaxes(1, 2) @ (at_times @ d).T ** 2
                for d, s in zip(self._decomposition[0], shares.swapaxes(0, 1))
            ],
            axis=1,
        )
        self._release()
        return np.broadcast_to(variances, (2, len(self.curves), len(at_times)))
