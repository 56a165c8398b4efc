"""What every basis can do: give values and derivatives, and integrate their products."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from fdastats._options import count, is_count, table_fits
from fdastats._types import Floats, Ints
from fdastats.data.columns import TimeAxis, to_floats
from fdastats.data.sample import Sample


@dataclass(frozen=True, eq=False)
class Basis:
    """A finite set of functions on an interval.

    Parameters
    ----------
    domain : (low, high), optional
        By default, the range of the data that the basis is used with.
    """

    domain: Any = field(default=None, kw_only=True)

    penalised: ClassVar[bool] = False  # whether a fit is penalised unless told otherwise

    def __call__(self, times: Any, derivative: int = 0) -> Floats:
        """The functions, or a derivative of them, as an array of times by functions."""
        numbers = to_floats(np.atleast_1d(times), "times")
        table_fits("The basis matrix", len(numbers), len(self))
        unit = TimeAxis("times", periodic=self.periodic).between(*self.ends).inside(numbers)
        inside = ~np.isnan(unit)
        values = np.full((len(numbers), len(self)), np.nan)
        values[inside] = dense(self.design(numbers[inside], derivative))
        return values

    def __len__(self) -> int:
        """The number of functions."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        if other is self:
            return True
        names = [f.name for f in fields(self)]
        return type(other) is type(self) and all(
            np.array_equal(getattr(self, n), getattr(other, n)) for n in names
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def gram(self) -> Floats:
        """The integrals of the products of the functions."""
        return self.penalty(0)

    def penalty(self, operator: Any = 2) -> Floats:
        """The integrals of the products of L applied to the functions.

        Parameters
        ----------
        operator : int, 'harmonic' or sequence of float
            L as a derivative order; as harmonic acceleration, D^3 + (2 pi / period)^2 D; or as
            (c0, c1, ..., cm) for c0 + c1 D + ... + cm D^m.
        """
        table_fits("The penalty matrix", len(self), len(self))
        root = self.root(self.operator(operator))
        return dense(root.T @ root)

    # What follows is for the package itself. Times are plain numbers, inside the domain.

    @property
    def ends(self) -> tuple[float, float]:
        if self.domain is None or not all(isinstance(end, int | float | np.number) for end in self.domain):
            raise ValueError(
                f"On its own, this {type(self).__name__} basis needs a numeric domain=(low, high). "
                "In a fit it takes the range of the data; see the results' basis."
            )
        if len(self.domain) != 2 or not -np.inf < self.domain[0] < self.domain[1] < np.inf:
            raise ValueError(f"domain must be (low, high) with low before high, not {self.domain!r}.")
        return float(self.domain[0]), float(self.domain[1])

    @property
    def cycle(self) -> float:
        """The period that harmonic acceleration leaves unpenalised."""
        return self.ends[1] - self.ends[0]

    @property
    def periodic(self) -> bool:
        """Whether the functions repeat, and so have values outside the domain."""
        return False

    @property
    def highest_derivative(self) -> float:
        """The highest derivative that can be penalised."""
        return np.inf

    def level(self) -> Floats | None:
        """The coefficients of the constant function 1, if the basis is known to hold it."""
        return None

    def resolved(self, axis: TimeAxis, sample: Sample) -> Self:
        """The basis with everything in plain numbers, and defaults taken from the data."""
        domain = (
            (axis.low, axis.high) if self.domain is None else axis.to_numbers(list(self.domain), "domain")
        )
        return replace(self, domain=tuple(map(float, domain)))

    @property
    def size_is_open(self) -> bool:
        """Whether the number of functions was left to the fit."""
        return False

    def grown(self, axis: TimeAxis, sample: Sample, size: int) -> Self:
        """A resolved basis whose size was open, with `size` functions or as many as the times can use."""
        return self

    def count_between(self, low: Floats, high: Floats) -> Ints:
        """The number of functions that are not zero on each of these intervals."""
        return np.full(len(low), len(self))

    def pointwise(self, coefficients: Floats, curves: Ints, times: Floats, derivative: int = 0) -> Floats:
        """For each pair of a row of `coefficients` and a time, that curve's value."""
        values = np.empty(len(times))
        step = 1 + 1_000_000 // int(self.count_between(*[times[:1]] * 2).max(initial=1))
        for rows in (slice(first, first + step) for first in range(0, len(times), step)):
            design = sparse.coo_array(self.design(times[rows], derivative))
            terms = design.data * coefficients[curves[rows][design.row], design.col]
            values[rows] = np.bincount(design.row, terms, design.shape[0])
        return values

    def design(self, times: Floats, derivative: int = 0) -> Any:
        """Times by functions, as a dense or a sparse array."""
        return self._design(
            times if self.periodic else times.clip(*self.ends), count("derivative", derivative, 0)
        )

    def _design(self, times: Floats, derivative: int) -> Any:
        raise NotImplementedError

    def panels(self) -> tuple[Floats, int]:
        """The edges of the panels, and the Gauss points in each, that integrate products of the functions."""
        return np.linspace(*self.ends, 2 + len(self) // 2), 16

    def operator(self, given: Any) -> tuple[float, ...]:
        """The coefficients of a linear differential operator, from any of the forms that `penalty` takes."""
        if is_count(given):
            weights = np.eye(1 + count("penalty", given, 0, 20))[-1]
        elif isinstance(given, str) and given == "harmonic":
            weights = np.array([0, (2 * np.pi / self.cycle) ** 2, 0, 1])
        elif pd.api.types.is_list_like(given) and 0 < len(given) <= 21:
            weights = to_floats(list(given), "penalty")
        else:
            weights = np.array([np.nan])
        if np.isnan(weights).any() or weights[-1] == 0:
            raise ValueError(
                "penalty must be a derivative order, 'harmonic', or the coefficients (c0, c1, ..., cm) of "
                f"c0 + c1 D + ... + cm D^m with the last one, usually 1, written out; not {given!r}."
            )
        if len(weights) - 1 > self.highest_derivative:
            raise ValueError(
                f"This {type(self).__name__} basis has no square-integrable derivative of order "
                f"{len(weights) - 1}. Penalise a lower one, or use a BSpline of order {len(weights) + 1}."
            )
        return tuple(map(float, weights))

    def root(self, operator: tuple[float, ...] = (1.0,)) -> Any:
        """A matrix E, with a row per quadrature point, such that E'E is the operator's penalty matrix."""
        nodes, weights = quadrature(self)
        terms = [weight * self.design(nodes, order) for order, weight in enumerate(operator) if weight]
        return sparse.diags_array(np.sqrt(weights)) @ sum(terms[1:], terms[0])


def quadrature(*bases: Basis, ends: tuple[float, float] | None = None) -> tuple[Floats, Floats]:
    """Nodes and weights that integrate products of these bases' functions, by default over the first's domain."""
    edges, points = zip(*(basis.panels() for basis in bases))
    ends = ends or bases[0].ends
    cuts = np.unique(np.concatenate([*edges, ends]).clip(*ends))
    return gauss_rule(cuts, max(points))


def gauss_rule(cuts: Floats, points: int) -> tuple[Floats, Floats]:
    """The nodes and weights of Gauss's rule with this many points between each two cuts."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    half = np.diff(cuts)[:, None] / 2
    return (cuts[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()


def dense(matrix: Any) -> Floats:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def orthonormaliser(root: Any) -> Floats:
    """A matrix T such that the columns of root @ T are orthonormal. Dependent columns make it narrower."""
    root = dense(root)
    size = np.abs(root).max(axis=0)
    size[size == 0] = 1
    _, values, vectors = np.linalg.svd(np.linalg.qr(root / size, mode="r"), full_matrices=False)
    kept = values > 1e-11 * values[0]
    return vectors[kept].T / values[kept] / size[:, None]


@dataclass(frozen=True, eq=False)
class Derivative(Basis):
    """The derivatives of another basis's functions, which is how `Curves.derivative` stays exact."""

    of: Any
    order: int

    def __len__(self) -> int:
        return len(self.of)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Derivative) and (self.of, self.order) == (other.of, other.order)

    __hash__ = Basis.__hash__

    @property
    def periodic(self) -> bool:
        return self.of.periodic

    @property
    def highest_derivative(self) -> float:
        return self.of.highest_derivative - self.order

    def count_between(self, low: Floats, high: Floats) -> Ints:
        return self.of.count_between(low, high)

    def _design(self, times: Floats, derivative: int) -> Any:
        return self.of.design(times, derivative + self.order)

    def panels(self) -> tuple[Floats, int]:
        return self.of.panels()
