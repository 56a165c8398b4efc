"""The covariance of a subject's readings, as a sum of terms.

A subject's spline coefficients have the covariance ``loadings' loadings + sum of variance[j] kernel[j]``,
and its readings add noise. Each term owns its parameters, their bounds, and its Jacobian in both directions.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from fdastats._types import Floats
from fdastats.likelihood.linear import Cholesky


@dataclass(frozen=True)
class Loadings:
    """Smooth functions, each with a standard normal score. `values` is loadings by splines."""

    values: Floats

    @property
    def lowest(self) -> Floats:
        """The least that one step may make of each parameter."""
        return np.full(self.values.size, -np.inf)

    @property
    def matrix(self) -> Floats:
        return self.values.T @ self.values

    def gradient(self, by_matrix: Floats) -> Floats:
        """From the gradient with respect to the coefficients' covariance to that of the parameters."""
        return 2 * (self.values @ by_matrix).ravel()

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

    @property
    def lowest(self) -> Floats:
        return np.zeros(len(self.values))

    @property
    def matrix(self) -> Floats:
        return np.tensordot(self.values, self.kernels, 1)

    def gradient(self, by_matrix: Floats) -> Floats:
        return np.einsum("jab,ab->j", self.kernels, by_matrix)

    def applied(self, changes: Floats, columns: Floats) -> Floats:
        return np.tensordot(changes, self.kernels @ columns, 1)

    def only(self, kept: np.ndarray) -> "Serial":
        """The processes for which `kept` is true."""
        return Serial(self.values[kept], tuple(np.array(self.kinds)[kept].tolist()), self.kernels[kept])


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
        moved: dict = {
            name: replace(term, values=vector[self.places[name]].reshape(term.values.shape))
            for name, term in self.terms.items()
        }
        return Covariance(**moved)

    def with_loadings(self, values: Floats) -> "Covariance":
        return replace(self, loadings=Loadings(values))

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
        """F, such that the coefficients are F times a standard normal vector."""
        return Cholesky.of(self.matrix).lower if self.serial.values.any() else self.loadings.values.T

    def gradient(self, by_matrix: Floats, by_noise: float) -> Floats:
        """From the gradients with respect to `matrix` and `sigma2` to that of `vector`."""
        return np.concatenate(
            [self.loadings.gradient(by_matrix), self.serial.gradient(by_matrix), [by_noise]]
        )

    def applied(self, changes: Floats, columns: Floats) -> Floats:
        """Each row of changes of `vector`, as a change of `matrix` times `columns`."""
        of_loadings = self.loadings.applied(changes[:, self.places["loadings"]], columns)
        return of_loadings + self.serial.applied(changes[:, self.places["serial"]], columns)
