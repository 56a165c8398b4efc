"""The covariance of a subject's readings, as a sum of terms.

A subject's spline coefficients have the covariance ``loadings' loadings + sum of variance[j] kernel[j]``,
and its readings add noise. Each term owns its parameters, their bounds, and its Jacobian in both directions.

Nested curves have such terms at two levels: 0 for each curve's own, and 1 for its cluster's. So gradients come
as a stack of matrices, one for each level.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from fdastats._types import Floats, Ints
from fdastats.likelihood.linear import Cholesky


def _levels(levels: tuple[int, ...], count: int) -> Ints:
    return np.array(levels, np.intp) if levels else np.zeros(count, np.intp)


@dataclass(frozen=True)
class Loadings:
    """Smooth functions, each with a standard normal score. `values` is loadings by splines.

    `levels` may be empty if all are 0.
    """

    values: Floats
    levels: tuple[int, ...] = ()

    @cached_property
    def level(self) -> Ints:
        return _levels(self.levels, len(self.values))

    @property
    def alike(self) -> np.ndarray:
        """Whether each two are of one level."""
        return self.level == self.level[:, None]

    def only(self, kept: np.ndarray) -> "Loadings":
        return Loadings(self.values[kept], tuple(self.level[kept].tolist()))

    def plus(self, loading: Floats, level: int) -> "Loadings":
        return Loadings(np.vstack([self.values, loading]), (*self.level.tolist(), level))

    @property
    def lowest(self) -> Floats:
        """The least that one step may make of each parameter."""
        return np.full(self.values.size, -np.inf)

    @property
    def matrix(self) -> Floats:
        return self.values.T @ self.values

    def gradient(self, by_matrix: Floats) -> Floats:
        """From the gradient with respect to the coefficients' covariance to that of the parameters."""
        return 2 * (self.values @ by_matrix)[self.level, np.arange(len(self.values))].ravel()

    def applied(self, changes: Floats, columns: Floats) -> Floats:
        """Each row of changes of the parameters, as a change of the covariance times `columns`."""
        changes = changes.reshape(len(changes), *self.values.shape)
        return changes.swapaxes(1, 2) @ (self.values @ columns) + self.values.T @ (changes @ columns)


@dataclass(frozen=True)
class Serial:
    """Stationary processes, which stand for a long tail of components too small to estimate one by one.

    `values` are the variances of those in the model, and `kinds` their places in `priors.SERIAL`.
    """

    values: Floats
    kinds: tuple[int, ...]
    kernels: Floats
    levels: tuple[int, ...] = ()

    @cached_property
    def level(self) -> Ints:
        return _levels(self.levels, len(self.values))

    def plus(self, values: Floats, kernels: Floats, levels: list[int]) -> "Serial":
        """With further processes, of no named kind."""
        kinds, every = (*self.kinds, *[-1] * len(levels)), (*self.level.tolist(), *levels)
        return Serial(np.append(self.values, values), kinds, np.concatenate([self.kernels, kernels]), every)

    @property
    def lowest(self) -> Floats:
        return np.zeros(len(self.values))

    @property
    def matrix(self) -> Floats:
        return np.einsum("j,jab->ab", self.values, self.kernels)

    def gradient(self, by_matrix: Floats) -> Floats:
        return np.einsum("jab,jab->j", self.kernels, by_matrix[self.level])

    def applied(self, changes: Floats, columns: Floats) -> Floats:
        return np.tensordot(changes, self.kernels @ columns, 1)

    def only(self, kept: np.ndarray) -> "Serial":
        """The processes for which `kept` is true."""
        kinds, levels = (tuple(np.array(x, np.intp)[kept].tolist()) for x in (self.kinds, self.level))
        return Serial(self.values[kept], kinds, self.kernels[kept], levels)


@dataclass(frozen=True)
class Noise:
    """Independent noise. `values` holds its variance at a weight of 1, which stays above `floor`."""

    values: Floats
    floor: float

    @property
    def lowest(self) -> Floats:
        return np.maximum(self.values / 10, self.floor)  # the likelihood steepens as the variance falls


@dataclass(frozen=True)
class Covariance:
    """The terms, whose parameters are laid end to end in `vector`."""

    loadings: Loadings
    serial: Serial
    noise: Noise
    n_levels: int = 1

    @cached_property
    def levels(self) -> list["Covariance"]:
        """The terms of each level on their own."""
        if self.n_levels == 1:
            return [self]
        terms = [
            (self.loadings.only(self.loadings.level == k), self.serial.only(self.serial.level == k))
            for k in range(self.n_levels)
        ]
        return [
            Covariance(replace(loadings, levels=()), replace(serial, levels=()), self.noise)
            for loadings, serial in terms
        ]

    @cached_property
    def level(self) -> Ints:
        """Of each parameter but the noise's."""
        return np.r_[self.loadings.level.repeat(self.loadings.values.shape[1]), self.serial.level]

    @property
    def terms(self) -> dict[str, Loadings | Serial | Noise]:
        return {"loadings": self.loadings, "serial": self.serial, "noise": self.noise}

    @cached_property
    def places(self) -> dict[str, slice]:
        """Where each term's parameters stand."""
        ends = [0, *accumulate(term.values.size for term in self.terms.values())]
        return dict(zip(self.terms, map(slice, ends, ends[1:])))

    @cached_property
    def vector(self) -> Floats:
        return np.concatenate([term.values.ravel() for term in self.terms.values()])

    @property
    def lowest(self) -> Floats:
        return np.concatenate([term.lowest for term in self.terms.values()])

    def at(self, vector: Floats) -> "Covariance":
        """The same terms with other parameters."""
        loadings, serial, size = self.loadings, self.serial, self.loadings.values.size
        return Covariance(
            Loadings(vector[:size].reshape(loadings.values.shape), loadings.levels),
            Serial(vector[size:-1], serial.kinds, serial.kernels, serial.levels),
            Noise(vector[-1:], self.noise.floor),
            self.n_levels,
        )

    def with_loadings(self, values: Floats) -> "Covariance":
        return replace(self, loadings=replace(self.loadings, values=values))

    @property
    def rank(self) -> int:
        return len(self.loadings.values)

    @property
    def sigma2(self) -> float:
        return float(self.noise.values[0])

    @property
    def matrix(self) -> Floats:
        """Of a subject's spline coefficients."""
        return self.loadings.matrix + self.serial.matrix

    @cached_property
    def factor(self) -> Floats:
        """F, such that the coefficients are F times a standard normal vector. A cluster's columns are last."""
        if self.n_levels > 1:
            return np.hstack([level.factor for level in self.levels])
        return Cholesky.of(self.matrix).lower if self.serial.values.any() else self.loadings.values.T

    def gradient(self, by_matrix: Floats, by_noise: float) -> Floats:
        """From the gradients with respect to each level's `matrix` and `sigma2` to that of `vector`."""
        return np.concatenate(
            [self.loadings.gradient(by_matrix), self.serial.gradient(by_matrix), [by_noise]]
        )

    def information(self, blocks: Floats, other: "Covariance | None" = None) -> Floats:
        """The sum of trace(Q D Q' E) / 2 over the `blocks` Q, for each change E of this one level's `matrix`
        and each change D of the `other`'s. With no other, the blocks must be symmetric.
        The noise's row and column are zero."""
        right, (n, size, _) = other or self, blocks.shape
        turned = blocks if other is None else np.ascontiguousarray(blocks.swapaxes(1, 2))
        ours, theirs = self.loadings.values, right.loadings.values
        applied = theirs @ turned
        back = applied if other is None else ours @ blocks
        straight = (back.reshape(-1, size) @ theirs.T).reshape(n, -1).T @ blocks.reshape(n, -1)
        swapped = applied.reshape(n, -1).T @ back.reshape(n, -1)
        information = np.empty((len(self.vector), len(right.vector)))
        np.add(
            straight.reshape(len(ours), len(theirs), size, size).transpose(0, 2, 1, 3),
            swapped.reshape(len(theirs), size, len(ours), size).transpose(2, 1, 0, 3),
            out=information[: ours.size, : theirs.size].reshape(len(ours), size, len(theirs), size),
        )

        def of_serial(own: Covariance, kernel: Floats, blocks: Floats) -> Floats:
            return own.gradient(
                (blocks.reshape(-1, size).T @ (kernel @ blocks).reshape(-1, size))[None] / 2, 0
            )

        for row, kernel in enumerate(self.serial.kernels, ours.size):
            information[row] = of_serial(right, kernel, blocks)
        for column, kernel in enumerate(right.serial.kernels, theirs.size):
            information[:, column] = information[column] if other is None else of_serial(self, kernel, turned)
        information[-1] = information[:, -1] = 0
        return information

    def applied(self, changes: Floats, columns: Floats, level: int | None = None) -> Floats:
        """Each row of changes of `vector`, as a change of `matrix`, or of one level's, times `columns`."""
        changes = changes if level is None else changes * np.append(self.level == level, False)
        of_loadings = self.loadings.applied(changes[:, self.places["loadings"]], columns)
        return of_loadings + self.serial.applied(changes[:, self.places["serial"]], columns)
