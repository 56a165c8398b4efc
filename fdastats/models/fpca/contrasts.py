"""The results' effect curves, their tests, and contrasts between settings of the covariates."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fdastats._options import level, one_of
from fdastats._types import Floats
from fdastats.components.contrasts import LinearCurve
from fdastats.components.model import Fixed
from fdastats.likelihood.fit import LikelihoodEstimate
from fdastats.models.fpca.fit import Fit
from fdastats.report import canvas, plots
from fdastats.report.design import show_times
from fdastats.report.limits import limits_frame
from fdastats.report.summary import show

if TYPE_CHECKING:
    from fdastats.models.fpca.results import FPCAResults


@dataclass(frozen=True, repr=False)
class Contrast:
    """A difference between population curves, from `FPCAResults.contrast` or `FPCAResults.effect`.

    Attributes
    ----------
    name : str
        What is compared.
    pvalue : float
        For a difference of zero at all times.
    """

    name: str
    pvalue: float
    _curve: LinearCurve
    _fit: Fit

    def __repr__(self) -> str:
        return (
            f"<Contrast {self.name}: average {show(self.average()['estimate'])}, p {show(self.pvalue, 'p')}>"
        )

    @property
    def estimate(self) -> pd.Series:
        """The difference on the grid."""
        grid = self._fit.reader.axis.to_times(self._fit.times)
        return pd.Series(self._curve.estimate(self._fit.points), grid, name=self.name)

    def bands(self, alpha: float = 0.05, simultaneous: bool = False) -> pd.DataFrame:
        """Confidence limits.

        Parameters
        ----------
        alpha : float
        simultaneous : bool
            Cover the whole curve at once, not each time on its own.

        Returns
        -------
        DataFrame
            `estimate`, `lower` and `upper` on the grid.
        """
        return limits_frame(self.estimate, *self._curve.limits(self._fit.points, level(alpha), simultaneous))

    def ratios(self, alpha: float = 0.05, simultaneous: bool = False) -> pd.DataFrame:
        """The `bands` of a binary or count response as odds or rate ratios, for a given subject.

        Parameters
        ----------
        alpha, simultaneous
            As in `bands`.
        """
        if not self._fit.counts:
            raise ValueError("Effects on a Gaussian response are differences, and not ratios. Use bands().")
        return np.exp(self.bands(alpha, simultaneous).clip(upper=700))

    def average(self, start: Any = None, stop: Any = None, alpha: float = 0.05) -> pd.Series:
        """The difference averaged over a stretch of time.

        Parameters
        ----------
        start, stop : optional
            By default, the ends of the domain. Equal times give the difference at that time. With a `period`,
            a stretch may run past the end, as a night does.
        alpha : float

        Returns
        -------
        Series
            `estimate`, `se`, `lower`, `upper`, `df` and `pvalue`.
        """
        first = 0.0 if start is None else _unit_time(self._fit, start, "start")
        last = 1.0 if stop is None else _unit_time(self._fit, stop, "stop")
        last += first > last and self._fit.reader.axis.cyclic
        if first > last:
            raise ValueError(f"start ({start}) is after stop ({stop}). Swap them.")
        names = ["estimate", "se", "lower", "upper", "df", "pvalue"]
        return pd.Series(self._curve.average(first, last, level(alpha)), names, name=self.name)

    def stretches(self, alpha: float = 0.05, simultaneous: bool = True) -> pd.DataFrame:
        """Where the band excludes zero.

        Parameters
        ----------
        alpha : float
        simultaneous : bool
            The simultaneous band allows for looking at every time. The pointwise one does not.

        Returns
        -------
        DataFrame
            Each stretch's first and last time on the grid, as `start` and `stop`, and its `sign`.
        """
        limits = self.bands(alpha, simultaneous)
        rounding = 1e-9 * limits.abs().max(axis=None)  # all that is left at the time of `change_from`
        signs = (limits["lower"] > rounding).to_numpy(int) - (limits["upper"] < -rounding).to_numpy(int)
        edges = np.flatnonzero(np.diff(signs, prepend=2, append=2))
        first, last = edges[:-1][signs[edges[:-1]] != 0], edges[1:][signs[edges[:-1]] != 0] - 1
        return pd.DataFrame({"start": limits.index[first], "stop": limits.index[last], "sign": signs[first]})

    def plot(self, ax: Any = None, alpha: float = 0.05) -> Any:
        """The difference with both its bands, and marks where the simultaneous one excludes zero.

        Parameters
        ----------
        ax : Axes, optional
        alpha : float

        Returns
        -------
        Figure
        """
        pointwise, stretches = self.bands(alpha), self.stretches(alpha)
        ax = canvas.axes(ax, pointwise.index)
        plots.difference(ax, pointwise, self.bands(alpha, True), stretches, alpha)
        return plots.titles(ax, self.name, f"difference in {self._fit.reader.curve_name}", pointwise.index)


def _unit_time(fit: Fit, time: Any, name: str) -> float:
    axis = fit.reader.axis
    unit = float(axis.to_unit(axis.to_numbers([time], name))[0])
    unit = unit % 1 if axis.cyclic and unit != 1 else unit
    if not -1e-9 <= unit <= 1 + 1e-9:
        low, high = axis.domain
        raise ValueError(f"{name} must be a time from {show(low)} to {show(high)}, not {time!r}.")
    return min(max(unit, 0), 1)


def linear_curve(fit: Fit, of_mean: float, centred: Floats) -> LinearCurve:
    """`of_mean` times the mean, plus the effects of a row of centred covariates. Only a fit with effect
    curves has the errors for the first."""
    model, error, most_dof = fit.estimate.model, fit.uncertainty, max(len(fit.subject_labels) - 1, 1)
    estimate, count = model.fixed.curve(of_mean, centred), len(model.effects)
    if (varying := error.varying) and (of_mean or centred[count:].any()):
        corrected, errors = varying.corrected.curve(of_mean, centred), varying.errors.curve(of_mean, centred)
        curve = LinearCurve(
            estimate, corrected, errors, varying.sandwich.covariance, varying.sandwich, most_dof
        )
        return curve.interpolated(varying.gaps)
    errors = Fixed(estimate.like(np.zeros((len(estimate.coefficients), count))), np.eye(count)).curve(
        0, centred
    )
    most_dof = most_dof if error.sandwich else max(most_dof - count, 1)
    return LinearCurve(estimate, estimate, errors, error.params_cov[:count, :count], error.sandwich, most_dof)


def _contrast(fit: Fit, name: str, difference: Floats, change_from: Any = None) -> Contrast:
    curve, varying = linear_curve(fit, 0, difference), fit.uncertainty.varying
    if varying and difference[len(fit.estimate.model.effects) :].any():
        pvalue = varying.cosines.pvalue(difference[None], change_from is None, curve.most_dof)
    elif change_from is None:
        pvalue = curve.average(0, 1, 0.05)[-1]
    else:
        raise ValueError(
            f"{name} is the same at all times in this model, so it cannot change. Put the covariate in varying()."
        )
    if change_from is None:
        return Contrast(name, pvalue, curve, fit)
    time, axis = _unit_time(fit, change_from, "change_from"), fit.reader.axis
    name += f", change from {axis.name} {show_times(axis, axis.from_unit(np.array([time])))}"
    return Contrast(name, pvalue, curve.since(time), fit)


def contrast(self: "FPCAResults", a: Any, b: Any, change_from: Any = None) -> Contrast:
    """The population curve at one setting of the covariates, less that at another.

    Parameters
    ----------
    a, b : dict
        From the table's columns to values, such as ``{"arm": "drug"}``. Covariates that are left out
        are at their averages, and factors at their mix of levels.
    change_from : optional
        A time, such as the baseline. The difference is then in the change since that time.

    Returns
    -------
    Contrast
    """
    difference = self._fit.reader.setting(a) - self._fit.reader.setting(b)
    if not difference.any():
        raise ValueError(f"{a!r} and {b!r} are the same setting. Let them differ in a covariate.")
    if len(a) == 1 and list(a.keys()) == list(b.keys()):
        ((name, value),) = a.items()
        first, second = f"{name}: {show(value)}", show(b[name])
    else:
        first, second = (", ".join(f"{k} {show(v)}" for k, v in s.items()) or "average" for s in (a, b))
    return _contrast(self._fit, f"{first} vs {second}", difference, change_from)


def effect(self: "FPCAResults", name: str | None = None, change_from: Any = None) -> Contrast:
    """One of the `effect_curves`, with its bands, averages, stretches and plot.

    Parameters
    ----------
    name : str, optional
        Its column, which may be left out if there is only one.
    change_from : optional
        As in `contrast`.

    Returns
    -------
    Contrast
    """
    names, every = _varying_names(self), self._fit.reader.formula.names
    name = one_of("name", names[0] if name is None and len(names) == 1 else name, names)
    return _contrast(self._fit, name, np.eye(len(every))[every.index(name)], change_from)


def _varying_names(self: "FPCAResults") -> list[str]:
    """The effect curves' columns, for a method that needs some."""
    if self.effect_curves.columns.empty:
        raise ValueError("No effect varies in this model. Add a term such as varying(arm) to its formula.")
    return list(self.effect_curves.columns)


def effect_curves(self: "FPCAResults") -> pd.DataFrame:
    """Grid by the columns of the ``varying`` terms: each one's effect at each time."""
    varying, names = self._fit.estimate.model.varying, self._fit.reader.formula.names[self._n_effects :]
    return pd.DataFrame(
        varying(self._fit.points) if varying else None, self.grid, pd.Index(names, dtype=str), float
    )


def effect_tests(self: "FPCAResults") -> pd.DataFrame:
    """For each ``varying`` term: its effective degrees of freedom `edf`, and the p-values for no effect at any
    time (`p_zero`) and for the same effect at all times (`p_constant`).

    A term within an interaction is tested at the other covariates' averages.
    """
    estimate, structure = self._fit.estimate, self._fit.reader.formula.structure
    names = sorted((name for name, term in structure.items() if term.varies), key=lambda n: structure[n].own)
    rows = None
    if isinstance(estimate, LikelihoodEstimate) and names and (varying := self._fit.uncertainty.varying):
        rows = np.column_stack([estimate.varying_edf, varying.term_pvalues])
    return pd.DataFrame(rows, pd.Index(names, dtype=str), ["edf", "p_zero", "p_constant"], float)


def group_curves(self: "FPCAResults", by: str | None = None, alpha: float = 0.05) -> pd.DataFrame:
    """Each group's population curve with pointwise limits, with the other covariates at their averages.

    Parameters
    ----------
    by : str, optional
        A covariate within ``varying``; by default the first. One with more than six values is shown at
        its 10th, 50th and 90th centiles.
    alpha : float

    Returns
    -------
    DataFrame
        `estimate`, `lower` and `upper`, indexed by group and time.
    """
    fit, formula = self._fit, self._fit.reader.formula
    codes = {code: code for code, groups in formula.groups.items() if groups}
    codes = {name: code for code in codes for name in formula.factors[code].columns} | codes
    if not (_varying_names(self) and codes):
        raise ValueError("No varying covariate has groups to show. Compare settings of it with contrast().")
    name = next(iter(codes)) if by is None else one_of("by", by, codes)
    frames = {}
    for group in formula.groups[codes[name]]:
        centred = formula.setting({codes[name]: [group]}) - fit.estimate.model.covariate_means
        curve = linear_curve(fit, 1, centred)
        estimate = pd.Series(curve.estimate(fit.points), self.grid)
        frames[group] = limits_frame(estimate, *curve.limits(fit.points, level(alpha), False))
    is_plain = codes[name] in formula.levels or codes[name] == name
    return pd.concat(frames, names=[name if is_plain else codes[name]])
