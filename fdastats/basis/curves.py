"""A sample of curves held as coefficients on a basis, and their descriptive statistics."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fdastats._options import count_or_share, is_number, table_fits
from fdastats._types import Floats, Ints
from fdastats.basis.base import Basis, Derivative, dense, quadrature
from fdastats.basis.numerics import fine_splines, maxima
from fdastats.basis.pca import count_for, principal_components
from fdastats.data.columns import TimeAxis, positions_of

_DEFAULT_POINTS = 201


class Curves:
    """Curves as coefficients on a basis. Call it to evaluate them: ``curves(times, derivative=0)``.

    Curves can be added, subtracted, multiplied, divided and raised to a power, with numbers, with a
    Series by subject, or with other curves, which are matched by label; a single curve goes with
    every one. A result that the basis cannot hold is held on fine splines, to about 1e-7.

    Parameters
    ----------
    basis : Basis
        With a numeric domain.
    coefficients : DataFrame or array_like
        Subjects by functions.
    name : str
        What the curves measure, for plots.

    Examples
    --------
    >>> from fdastats import Curves, basis
    >>> lines = Curves(basis.Monomial(2, domain=(0, 1)), [[0, 1], [1, 2]])
    >>> lines.integral().round(6).tolist()
    [0.5, 2.0]
    """

    __array_ufunc__ = None  # so that NumPy's and pandas' operators defer to ours
    __pandas_priority__ = 5000

    def __init__(
        self, basis: Basis, coefficients: Any, axis: TimeAxis | None = None, name: str = "value"
    ) -> None:
        if not isinstance(coefficients, pd.DataFrame):
            coefficients = pd.DataFrame(np.atleast_2d(coefficients)).rename_axis("subject")
        if coefficients.shape[1] != len(basis) or coefficients.index.has_duplicates:
            raise ValueError(
                f"The coefficients need one row per subject and {len(basis)} columns, one per basis function; "
                f"these have {coefficients.shape[1]} columns and {coefficients.index.nunique()} distinct labels."
            )
        self.basis, self.labels, self.name = basis, coefficients.index, name
        self._matrix = coefficients.to_numpy(dtype=float, copy=True)
        self._axis = replace(axis or TimeAxis("time"), periodic=basis.periodic).between(*basis.ends)

    @property
    def coefficients(self) -> pd.DataFrame:
        """Subjects by basis functions."""
        return pd.DataFrame(self._matrix, self.labels, copy=True)

    @property
    def domain(self) -> tuple[Any, Any]:
        """The range of time on which the curves are defined."""
        return self._axis.domain

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<Curves: {len(self)} on {len(self.basis)} {type(self.basis).__name__} functions>"

    def __getitem__(self, subjects: Any) -> "Curves":
        """The curves of one subject, or of a list of them, by label; or those marked True in a mask."""
        positions = positions_of(self.labels, subjects)
        return self._like(self._matrix[positions], self.labels[positions])

    __iter__ = None  # labels are not positions, so Python must not iterate by counting

    def __call__(self, times: Any = None, derivative: int = 0) -> pd.DataFrame:
        """Subjects by times: the values, or a derivative per unit of time (per day, for dates).

        By default `times` is 201 even points. Times outside the domain give NaN, with a warning,
        unless the basis is `Fourier`.
        """
        index, numbers = self._axis.requested(times, _DEFAULT_POINTS)
        return pd.DataFrame(self._at(numbers, derivative), self.labels, index, copy=False)

    def derivative(self, order: int = 1) -> "Curves":
        """The curves' derivatives, exactly.

        Parameters
        ----------
        order : int
        """
        self.basis.design(np.array(self.basis.ends[1:]), order)
        return self._like(self._matrix, basis=Derivative(self.basis, order, domain=self.basis.ends))

    def curvature(self, times: Any = None) -> pd.DataFrame:
        """The size of the second derivative, subjects by times.

        Parameters
        ----------
        times : array_like, optional
            By default, even points across the domain.
        """
        return self(times, derivative=2).abs()

    def integral(self, low: Any = None, high: Any = None) -> pd.Series:
        """Each curve's integral from `low` to `high`; by default over the domain.

        Parameters
        ----------
        low : optional
        high : optional
        """
        start, stop = self._stretch(low, high, "the integral")
        nodes, weights = quadrature(self.basis, ends=(start, stop))
        return pd.Series(self._matrix @ (self.basis.design(nodes).T @ weights), self.labels, name="integral")

    def peaks(self, derivative: int = 0, low: Any = None, high: Any = None) -> pd.DataFrame:
        """The `time` and the `height` of each curve's maximum, which may lie at an end of the range.

        Parameters
        ----------
        derivative : int
            1 gives the peak velocity. For minima, use ``(-curves).peaks()``.
        low, high : optional
            The range to search; by default the domain.
        """
        start, stop = self._stretch(low, high, "the search")
        time = maxima(self.basis, self._matrix, derivative, start, stop)
        height = self._pointwise(np.arange(len(self)), time, derivative)
        return pd.DataFrame({"time": self._axis.to_times(time), "height": height}, self.labels)

    def _stretch(self, low: Any, high: Any, purpose: str) -> tuple[float, float]:
        """As plain numbers, and by default the domain's ends."""
        start, stop = (
            own if end is None else self._axis.to_numbers(end, "The limit")[0]
            for end, own in zip((low, high), self.basis.ends)
        )
        if not -1e-9 <= self._axis.to_unit(np.array(start)) <= self._axis.to_unit(np.array(stop)) <= 1 + 1e-9:
            raise ValueError(f"The limits of {purpose} must increase, inside the domain {self.domain}.")
        return start, stop

    def inner(self, other: "Curves | None" = None) -> pd.DataFrame:
        """The integrals of products: of these curves (rows) with `other`'s, or with each other.

        Parameters
        ----------
        other : Curves, optional
        """
        other = self if other is None else _checked(other)
        shift = self._shift_to(other)
        table_fits("The inner products", len(self), len(other))
        nodes, weights = quadrature(self.basis, other.basis if shift == 0 else self.basis)
        duals = self.basis.design(nodes).T @ (other._at(nodes + shift) * weights).T
        return pd.DataFrame(self._matrix @ duals, self.labels, other.labels)

    def norm(self) -> pd.Series:
        """Each curve's L2 norm."""
        nodes, weights = quadrature(self.basis)
        return pd.Series(np.sqrt(self._at(nodes) ** 2 @ weights), self.labels, name="norm")

    def compose(self, warp: "Callable[[Any], Any] | Curves") -> "Curves":
        """The curves x(h(t)), for a warp h that maps the domain into itself.

        `warp` is a function of an array of times, or curves: one for all, or one per subject. For
        dates, curves that are warps give days from the first date.

        Parameters
        ----------
        warp : callable or Curves
        """
        if isinstance(warp, Curves):
            own = self._matched(warp, keep_all=True)[1]
            shift = self._shift_to(warp)

        def warped(times: Floats) -> Floats:
            if isinstance(warp, Curves):
                moved = own._at(times + shift)
            else:
                moved = self._axis.to_numbers(
                    warp(times if self._axis.origin is None else self._axis.to_times(times)), "warp"
                )[None]
            unit = self._axis.to_unit(moved)
            if moved.shape[1] != len(times) or not ((unit > -1e-6) & (unit < 1 + 1e-6)).all():
                raise ValueError(f"The warp must map each time to one inside the domain {self.domain}.")
            if len(moved) == 1:
                return self._at(moved[0])
            return self._pointwise(np.arange(len(self)).repeat(len(times)), moved.ravel()).reshape(
                moved.shape
            )

        return self._approximation(warped, self.labels)

    def mean(self) -> "Curves":
        """The mean function, as a single curve labelled 'mean'."""
        return self._like(self._matrix.mean(axis=0, keepdims=True), pd.Index(["mean"]))

    def var(self, times: Any = None) -> pd.Series:
        """The variance function, dividing by N - 1.

        Parameters
        ----------
        times : array_like, optional
            By default, even points across the domain.
        """
        return (self._centred(times) ** 2).sum(skipna=False).rename("variance")

    def std(self, times: Any = None) -> pd.Series:
        """The root of the variance function.

        Parameters
        ----------
        times : array_like, optional
            By default, even points across the domain.
        """
        return (self.var(times) ** 0.5).rename("std")

    def cov(self, times: Any = None, other_times: Any = None) -> pd.DataFrame:
        """The covariance function, `times` by `other_times`, dividing by N - 1.

        Parameters
        ----------
        times : array_like, optional
            By default, even points across the domain.
        other_times : array_like, optional
            Those of the columns; by default the same.
        """
        return self.cross_cov(self, times, other_times)

    def corr(self, times: Any = None, other_times: Any = None) -> pd.DataFrame:
        """The correlation function.

        Parameters
        ----------
        times : array_like, optional
            By default, even points across the domain.
        other_times : array_like, optional
            Those of the columns; by default the same.
        """
        return self.cross_corr(self, times, other_times)

    def cross_cov(self, other: "Curves", times: Any = None, other_times: Any = None) -> pd.DataFrame:
        """The covariance of these curves at `times` (rows) with the same subjects' `other` curves.

        Parameters
        ----------
        other : Curves
        times : array_like, optional
            By default, even points across the domain.
        other_times : array_like, optional
            Those of the columns; by default the same.
        """
        return self._cross(other, times, other_times, standardise=False)

    def cross_corr(self, other: "Curves", times: Any = None, other_times: Any = None) -> pd.DataFrame:
        """The correlation of these curves at `times` (rows) with the same subjects' `other` curves.

        Parameters
        ----------
        other : Curves
        times : array_like, optional
            By default, even points across the domain.
        other_times : array_like, optional
            Those of the columns; by default the same.
        """
        return self._cross(other, times, other_times, standardise=True)

    def pca(self, n_components: int | float | None = None, lam: float = 0.0, penalty: Any = 2) -> "CurvesPCA":
        """Principal components on the basis.

        Parameters
        ----------
        n_components : int or float, optional
            A count, or a share of variance between 0 and 1. By default, enough for 99%.
        lam : float
            The weight of a roughness penalty on the components (Silverman, 1996).
        penalty : int, 'harmonic' or sequence of float
            As in `Basis.penalty`.
        """
        functions, variances, shares = principal_components(
            self.basis, self._deviations(), self._matrix[0], lam, penalty
        )
        kept = count_for(count_or_share(0.99 if n_components is None else n_components), shares, len(shares))
        names = pd.Index([f"PC{k + 1}" for k in range(kept)], dtype=str)
        components, mean = self._like(functions[:kept], names), self.mean()
        components.name = "eigenfunction"
        eigenvalues = pd.Series(variances[:kept], names, name="eigenvalue")
        ratios = pd.Series(shares[:kept], names, name="explained_variance_ratio")
        return CurvesPCA(mean, components, eigenvalues, ratios, (self - mean).inner(components))

    def plot(self, ax: Any = None, derivative: int = 0, by: Any = None) -> Any:
        """Draw the curves, or an even selection of 200 of them, and return the Figure.

        Parameters
        ----------
        ax : Axes, optional
        derivative : int
            The order of the derivative.
        by : Series or dict, optional
            Each subject's group, which sets its colour.
        """
        from fdastats.report import canvas, groups, plots

        step = 1 + (len(self) - 1) // 200
        values = self._like(self._matrix[::step], self.labels[::step])(self._axis.even_times(501), derivative)
        order, basis = derivative, self.basis
        while isinstance(basis, Derivative):
            order, basis = order + basis.order, basis.of
        label, scale = canvas.per_time(self.name, self._axis, order)
        if by is None:
            plots.lines(ax := canvas.axes(ax), values * scale)
        else:
            groups.lines(ax := canvas.axes(ax), values * scale, groups.read_groups(by, self.labels))
        return plots.titles(ax, f"Derivative {order}" if order else "Curves", label, values.columns)

    def __neg__(self) -> "Curves":
        return self._like(-self._matrix)

    def __add__(self, other: Any) -> "Curves":
        return self._combined(other, operator.add)

    def __sub__(self, other: Any) -> "Curves":
        return self._combined(other, operator.sub)

    def __rsub__(self, other: Any) -> "Curves":
        return -self + other

    def __mul__(self, other: Any) -> "Curves":
        return self._combined(other, operator.mul)

    def __truediv__(self, other: Any) -> "Curves":
        return self._combined(other, operator.truediv)

    def __rtruediv__(self, other: Any) -> "Curves":
        return self**-1 * other

    def __pow__(self, other: Any) -> "Curves":
        return self._combined(other, operator.pow)

    __radd__, __rmul__ = __add__, __mul__

    def _at(self, numbers: Floats, derivative: int = 0) -> Floats:
        table_fits("The curves", len(self), len(numbers))
        known = ~np.isnan(numbers)
        design = self.basis.design(np.where(known, numbers, self.basis.ends[1]), derivative)
        values = self._matrix @ (dense(design) if len(self.basis) < min(100, len(self)) else design).T
        values[:, ~known] = np.nan
        return values

    def _pointwise(self, positions: Ints, numbers: Floats, derivative: int = 0) -> Floats:
        """The curve at each of `positions`, at that row's time."""
        return self.basis.pointwise(self._matrix, positions, numbers, derivative)

    def _like(self, matrix: Floats, labels: pd.Index | None = None, basis: Basis | None = None) -> "Curves":
        frame = pd.DataFrame(matrix, self.labels if labels is None else labels, copy=False)
        return Curves(self.basis if basis is None else basis, frame, self._axis, self.name)

    def _deviations(self) -> Floats:
        """The centred coefficients, scaled so that their cross products are covariances."""
        if len(self) < 2:
            raise ValueError("Variances need at least two curves.")
        return (self._matrix - self._matrix.mean(axis=0)) / np.sqrt(len(self) - 1)

    def _centred(self, times: Any) -> pd.DataFrame:
        return self._like(self._deviations())(times)

    def _cross(self, other: "Curves", times: Any, other_times: Any, standardise: bool) -> pd.DataFrame:
        mine, theirs = self._matched(_checked(other))
        left = mine._centred(times)
        right = (
            left
            if other is self and other_times is None
            else theirs._centred(times if other_times is None else other_times)
        )
        table_fits("The surface", left.shape[1], right.shape[1])
        if standardise:
            left, right = (side / (side**2).sum(skipna=False) ** 0.5 for side in (left, right))
        return pd.DataFrame(left.to_numpy().T @ right.to_numpy(), left.columns, right.columns)

    def _matched(self, other: "Curves", keep_all: bool = False) -> tuple["Curves", "Curves"]:
        """Both sets of curves on the same subjects: those in common or, with `keep_all`, all of these."""
        if keep_all:
            return self, other if len(other) == 1 or other.labels.equals(self.labels) else other[self.labels]
        if other.labels.equals(self.labels):
            return self, other
        shared = self.labels[other.labels.get_indexer(self.labels) >= 0]
        if len(shared) < 2:
            raise ValueError(
                f"The two sets of curves share {len(shared)} subject(s); their labels are like "
                f"{self.labels[:1].tolist()[0]!r} and {other.labels[:1].tolist()[0]!r}. Label them alike."
            )
        return self[shared], other[shared]

    def _shift_to(self, other: "Curves") -> float:
        """What to add to these curves' plain times to get `other`'s, which must cover the same domain."""
        low, high = other._axis.to_numbers(list(self.domain), "The domain")
        if other._axis.to_unit(np.array(low)) < -1e-7 or other._axis.to_unit(np.array(high)) > 1 + 1e-7:
            raise ValueError(
                f"The other curves' domain, {other.domain}, does not cover {self.domain}. "
                "Smooth both with the same domain=."
            )
        return 0.0 if other._axis.origin == self._axis.origin else float(low - self._axis.low)

    def _combined(self, other: Any, combine: Callable[[Any, Any], Any]) -> "Curves":
        result = self._arithmetic(other, combine)
        if result is not NotImplemented:
            result.name = "value"  # no longer what was measured
        return result

    def _arithmetic(self, other: Any, combine: Callable[[Any, Any], Any]) -> "Curves":
        linear = combine in (operator.add, operator.sub)
        if isinstance(other, Curves):
            if len(self) == 1 < len(other):
                return self._like(self._matrix.repeat(len(other), axis=0), other.labels)._combined(
                    other, combine
                )
            theirs, shift = self._matched(other, keep_all=True)[1], self._shift_to(other)
            if linear and other.basis == self.basis and shift == 0:
                return self._like(combine(self._matrix, theirs._matrix))
            return self._approximation(lambda t: combine(self._at(t), theirs._at(t + shift)), self.labels)
        if isinstance(other, pd.Series):
            other = other.to_numpy(dtype=float)[positions_of(other.index, self.labels), None]
        elif not is_number(other):
            return NotImplemented
        if combine in (operator.mul, operator.truediv):
            return self._like(combine(self._matrix, other))
        if linear and (level := self.basis.level()) is not None:
            return self._like(combine(self._matrix, other * level))
        return self._approximation(lambda t: combine(self._at(t), other), self.labels)

    def _approximation(self, function: Callable[[Floats], Floats], labels: pd.Index) -> "Curves":
        basis, coefficients = fine_splines(function, self.basis)
        return self._like(coefficients.T, labels, basis)


def _checked(curves: Any) -> Curves:
    if not isinstance(curves, Curves):
        raise ValueError(
            f"Curves are needed here, not a {type(curves).__name__}. Smooth a table of visits first, with "
            "the transform(table) of the Smooth fit."
        )
    return curves


@dataclass(frozen=True)
class CurvesPCA:
    """Principal components of `Curves`.

    Attributes
    ----------
    mean, eigenfunctions : Curves
        The eigenfunctions have unit norm. With a penalty they are not exactly orthogonal.
    eigenvalues : Series
        The variances of the scores, dividing by N - 1.
    explained_variance_ratio : Series
        Their shares of the curves' total variance.
    scores : DataFrame
        Subjects by components: the integrals of the centred curves times the eigenfunctions.
    """

    mean: Curves
    eigenfunctions: Curves
    eigenvalues: pd.Series
    explained_variance_ratio: pd.Series
    scores: pd.DataFrame

    def transform(self, curves: Curves) -> pd.DataFrame:
        """The scores of other curves, on any basis.

        Parameters
        ----------
        curves : Curves
        """
        return self.eigenfunctions.inner(curves).T - self.mean.inner(self.eigenfunctions).iloc[0]
