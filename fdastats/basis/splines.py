"""Bases made of SciPy's splines."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import interpolate, sparse

from fdastats._options import MAX_DENSE_BASIS, MAX_SPLINES, count
from fdastats._types import Floats, Ints
from fdastats.basis.base import Basis
from fdastats.basis.series import Series
from fdastats.data.columns import TimeAxis, to_floats
from fdastats.data.sample import Sample

_TIED = 1e-3  # of the step between a curve's visits: closer breaks add nothing to a fit but rounding error
_APART = 100  # times a cluster's width, to the breaks on either side of it


@dataclass(frozen=True, eq=False, repr=False)
class BSpline(Basis):
    """B-splines: polynomials joined smoothly at breakpoints.

    With neither `n_basis` nor `breaks`, a fit places breakpoints at quantiles of the times, and adds more
    until they no longer limit it. Breakpoints that differ by little more than rounding count as one.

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

    def __hash__(self) -> int:
        return hash((type(self), self.breaks, self.n_basis))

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
            breaks = np.sort(axis.to_numbers(list(self.breaks), "breaks"))
            if basis.ends[0] <= breaks[0] and breaks[-1] <= basis.ends[1]:
                kept = _untied(breaks, *basis.ends, Series(sample).step * axis.length)
                breaks = breaks if len(kept) == len(breaks) else np.r_[basis.ends[0], kept, basis.ends[1]]
            basis = replace(basis, breaks=breaks.tolist())
        elif self.n_basis is None:
            return basis._at_quantiles(axis, sample, None if self.breaks else _first_count(sample))
        return replace(basis, n_basis=len(basis))

    @property
    def size_is_open(self) -> bool:
        return self.n_basis is None and self.breaks is None

    def grown(self, axis: TimeAxis, sample: Sample, size: int) -> Self:
        return self._at_quantiles(axis, sample, size - self.order + 2)

    def _at_quantiles(self, axis: TimeAxis, sample: Sample, count: int | None) -> Self:
        """With `count` breaks at quantiles of the distinct times, or one at each if there are no more."""
        (low, high), series = self.ends, Series(sample)
        times, step = np.unique(sample.time[: sample.visits[0] if series.common else None]), series.step
        times = _untied(times, times[0], times[-1], step)
        if count is not None:
            times = np.interp(
                np.linspace(0, len(times) - 1, min(count, len(times))), np.arange(len(times)), times
            )
        inner = axis.from_unit(times[1:-1] if count else times)
        breaks = np.unique(np.r_[low, inner.clip(low, high), high])
        breaks = _untied(breaks, low, high, step * axis.length)
        return replace(self, breaks=breaks.tolist(), n_basis=len(breaks) + self.order - 2)

    def count_between(self, low: Floats, high: Floats) -> Ints:
        inner = self.knots[self.order : -self.order]
        return self.order + (np.searchsorted(inner, high) - np.searchsorted(inner, low, "right")).clip(0)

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

    # These differ only in a `CyclicSpline`.

    def wrap(self, times: Floats) -> Floats:
        """Times as they stand among the breakpoints."""
        return times

    def opened(self) -> "BSpline":
        """A basis with two ends that holds these functions."""
        return self


@dataclass(frozen=True, eq=False, repr=False)
class CyclicSpline(BSpline):
    """Cubic B-splines that repeat with a period of 1. The `breaks` span one period, from any start."""

    def __len__(self) -> int:
        return len(self.breaks) - 1

    @cached_property
    def knots(self) -> Floats:
        """The breakpoints, continued into the periods on either side."""
        turns, places = np.divmod(np.arange(1 - self.order, len(self) + self.order), len(self))
        return np.array(self.breaks)[places] + turns

    @cached_property
    def sites(self) -> Floats:
        return np.array(self.breaks[:-1])

    @property
    def periodic(self) -> bool:
        return True

    def wrap(self, times: Floats) -> Floats:
        return self.ends[0] + (times - self.ends[0]) % 1

    def opened(self) -> BSpline:
        """On the unit interval."""
        return BSpline(breaks=np.unique(np.r_[0, np.round(self.sites % 1, 9), 1]).tolist())

    def _design(self, times: Floats, derivative: int) -> Any:
        rows = sparse.csr_array(super()._design(self.wrap(times), derivative))
        return sparse.csr_array((rows.data, rows.indices % len(self), rows.indptr), (len(times), len(self)))

    def panels(self) -> tuple[Floats, int]:
        return np.array(self.breaks), self.order


def _first_count(sample: Sample) -> int:
    """The breaks to start from: about one per visit of the longest curve up to 35, then ever fewer."""
    longest = int(sample.visits.max())
    return max(longest, 8) if longest <= 35 else min(35 + int((longest - 35) ** 0.7), 1990)


def _untied(breaks: Floats, low: float, high: float, step: float) -> Floats:
    """Sorted breaks, with one value for each tight cluster of them. Exact repeats of that value stay.

    A cluster is tight beside the `step` between visits, and beside the gaps around it: so breaks that
    crowd ever closer, as on a log scale, are kept.
    """
    padded = np.r_[low, breaks, high]
    gaps = np.r_[np.inf, np.diff(padded), np.inf]
    edges = np.flatnonzero(gaps > _TIED * step)
    first, last = padded[edges[:-1]], padded[edges[1:] - 1]
    is_tight = _APART * (last - first) <= np.minimum(gaps[edges[:-1]], gaps[edges[1:]]).clip(max=step)
    chosen = np.r_[first[:-1], high]
    tight, chosen = (np.repeat(x, np.diff(edges))[1:-1] for x in (is_tight, chosen))
    return breaks[~tight | (breaks == chosen)]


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
