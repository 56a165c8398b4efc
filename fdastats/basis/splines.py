"""Bases made of SciPy's splines."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import interpolate, sparse

from fdastats._options import MAX_DENSE_BASIS, MAX_SPLINES, count
from fdastats._types import Floats
from fdastats.basis.base import Basis
from fdastats.data.columns import TimeAxis, to_floats
from fdastats.data.sample import Sample


@dataclass(frozen=True, eq=False, repr=False)
class BSpline(Basis):
    """B-splines: polynomials joined smoothly at breakpoints.

    With neither `n_basis` nor `breaks`, a fit places enough breakpoints at quantiles of the times.

    Parameters
    ----------
    n_basis : int, optional
        The number of functions, on evenly spaced breakpoints.
    breaks : array_like or 'data', optional
        The breakpoints, with both ends. Repeating an inner one lowers the smoothness there.
        'data' puts one at every distinct time, which with order 4 and penalty 2 is the cubic
        smoothing spline.
    order : int
        The polynomials' degree plus one.
    domain : (low, high), optional
        By default the range of `breaks`, or else of the data.
    """

    n_basis: int | None = None
    breaks: Any = None
    order: int = 4

    penalised: ClassVar[bool] = True

    def __post_init__(self) -> None:
        count("order", self.order, 1, 20)
        if self.n_basis is not None:
            count("n_basis", self.n_basis, self.order, MAX_SPLINES)
        if pd.api.types.is_list_like(self.breaks):
            count("The number of breaks", len(self.breaks), 2, MAX_SPLINES)
            object.__setattr__(self, "breaks", tuple(self.breaks))
            if self.n_basis not in (None, size := len(self.breaks) + self.order - 2) and self.domain is None:
                raise ValueError(f"These breaks and order give {size} functions, not n_basis={self.n_basis}.")
            if self.domain is None:
                object.__setattr__(self, "domain", (min(self.breaks), max(self.breaks)))
        elif self.breaks is not None and (self.breaks != "data" or self.n_basis is not None):
            raise ValueError(
                f"breaks must be a list of times, or 'data' without n_basis; not {self.breaks!r}."
            )

    def __repr__(self) -> str:
        size = f"{len(self.breaks)} breaks" if isinstance(self.breaks, tuple) else f"n_basis={self.n_basis}"
        return f"BSpline({size}, order={self.order}, domain={self.domain})"

    def __len__(self) -> int:
        return len(self.knots) - self.order

    @cached_property
    def knots(self) -> Floats:
        """The breakpoints, with each end repeated `order` times."""
        low, high = self.ends
        if isinstance(self.breaks, tuple):
            breaks = np.sort(to_floats(list(self.breaks), "breaks"))
        elif self.n_basis is None:
            raise ValueError("On its own, a BSpline basis needs n_basis or a list of breaks.")
        else:
            breaks = np.linspace(low, high, self.n_basis - self.order + 2)
        inner = breaks[(breaks != low) & (breaks != high)]
        if not ((inner > low) & (inner < high)).all() or (inner[self.order :] == inner[: -self.order]).any():
            raise ValueError(
                f"breaks must lie in the domain ({low:g} to {high:g}), and none may stand more than "
                f"order={self.order} times. For one at each distinct time, use breaks='data'."
            )
        return np.r_[np.full(self.order, low), inner, np.full(self.order, high)]

    @cached_property
    def repeats(self) -> int:
        """The most times that an inner breakpoint stands."""
        return int(np.unique(self.knots[self.order : -self.order], return_counts=True)[1].max(initial=1))

    @cached_property
    def sites(self) -> Floats:
        """The Greville sites, at which a function is interpolated to get its coefficients."""
        return np.lib.stride_tricks.sliding_window_view(self.knots[1:-1], self.order - 1).mean(axis=1)

    @cached_property
    def from_sites(self) -> Floats:
        """The matrix that turns a function's values at the sites into its coefficients."""
        return np.linalg.inv(self.design(self.sites).toarray())

    @property
    def highest_derivative(self) -> float:
        return self.order - 1

    def level(self) -> Floats:
        return np.ones(len(self))

    def resolved(self, axis: TimeAxis, sample: Sample) -> Self:
        basis = super().resolved(axis, sample)
        if isinstance(self.breaks, tuple):
            basis = replace(basis, breaks=axis.to_numbers(list(self.breaks), "breaks").tolist())
        elif self.n_basis is None:
            (low, high), times = basis.ends, np.sort(pd.unique(sample.time))
            closest = (1e-12 if self.breaks else 1e-6) * (high - low)
            inner = axis.from_unit(times if self.breaks else _quantiles(times, int(sample.visits.max())))
            inner = inner[
                (np.diff(inner, prepend=-np.inf) > closest)
                & (inner > low + closest)
                & (inner < high - closest)
            ]
            basis = replace(basis, breaks=[low, *inner.tolist(), high])
        return replace(basis, n_basis=len(basis))

    def _design(self, times: Floats, derivative: int) -> Any:
        knots, degree = self.knots, self.order - 1 - derivative
        if degree < 0 or not len(times):
            return sparse.csr_array((len(times), len(self)))
        if degree < self.repeats:  # at a jump, rounding must not put a time on the wrong side
            nearest = knots[np.searchsorted(knots, times).clip(max=len(knots) - 1)]
            times = np.where(nearest - times < 1e-13 * np.abs(knots).max(), nearest, times)
        lower = knots[derivative : len(knots) - derivative]
        design = interpolate.BSpline.design_matrix(times, lower, degree, extrapolate=True)
        for step in range(derivative, 0, -1):  # a derivative's coefficients are divided differences
            order = self.order - step
            spans = knots[step + order : len(knots) - step] - knots[step : len(knots) - step - order]
            rate = np.divide(order, spans, out=np.zeros_like(spans), where=spans > 0)
            design = design @ sparse.diags_array(
                [-rate, rate], offsets=[0, 1], shape=(len(rate), len(rate) + 1)
            )
        return design

    def panels(self) -> tuple[Floats, int]:
        return np.unique(self.knots), self.order


def _quantiles(times: Floats, longest: int) -> Floats:
    """Inner breaks for curves of up to `longest` visits: about one per visit up to 35, then ever fewer."""
    size = max(longest, 8) if longest <= 35 else min(35 + int((longest - 35) ** 0.7), 1990)
    return np.quantile(times, np.linspace(0, 1, min(size, len(times)))[1:-1])


def interpolant(times: Floats, values: Floats, order: int) -> tuple[BSpline, Floats]:
    """The basis and coefficients (functions by columns) of the splines through the columns of `values`."""
    spline = interpolate.make_interp_spline(times, values, min(order, len(times)) - 1)
    return BSpline(
        breaks=spline.t[spline.k : len(spline.t) - spline.k].tolist(), order=spline.k + 1
    ), spline.c


@dataclass(frozen=True, eq=False, repr=False)
class Empirical(Basis):
    """Functions known on a grid, such as a fit's eigenfunctions, with cubic splines between its points.

    Parameters
    ----------
    functions : FPCAResults or DataFrame
        A fit, or a table of times by functions. A fit's mean is not included: to smooth values that
        still hold it, pass ``res.eigenfunctions.assign(mean=res.mean)``.
    domain : (low, high), optional
        By default the range of the grid.
    """

    functions: Any

    def __post_init__(self) -> None:
        table = pd.DataFrame(getattr(self.functions, "eigenfunctions", self.functions)).sort_index()
        count("The number of functions", table.shape[1], 1, MAX_DENSE_BASIS)
        if len(table) < 2 or table.index.has_duplicates or table.isna().any(axis=None):
            raise ValueError("Empirical needs a complete table of two or more distinct times by functions.")
        object.__setattr__(self, "functions", table)
        if self.domain is None:
            object.__setattr__(self, "domain", (table.index[0], table.index[-1]))

    def __repr__(self) -> str:
        return f"Empirical({list(self.functions.columns)}, domain={self.domain})"

    def __len__(self) -> int:
        return self.functions.shape[1]

    @cached_property
    def _splines(self) -> tuple[BSpline, Floats]:
        times, (low, high) = to_floats(self.functions.index, "The grid"), self.ends
        if min(low - times[0], times[-1] - high) < -1e-9 * (high - low):
            raise ValueError(
                f"domain={self.domain} reaches beyond the grid on which the functions are known."
            )
        return interpolant(times, self.functions.to_numpy(dtype=float), 4)

    @property
    def highest_derivative(self) -> float:
        return self._splines[0].highest_derivative

    def resolved(self, axis: TimeAxis, sample: Sample) -> Self:
        table = self.functions.set_axis(axis.to_numbers(self.functions.index, "The grid"))
        return replace(super().resolved(axis, sample), functions=table)

    def _design(self, times: Floats, derivative: int) -> Floats:
        return self._splines[0].design(times, derivative) @ self._splines[1]

    def panels(self) -> tuple[Floats, int]:
        return self._splines[0].panels()
