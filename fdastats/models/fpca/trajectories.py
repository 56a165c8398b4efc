"""The results' whole curves: subjects' own with their derivatives and limits, and those of given scores."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fdastats._options import count, table_fits
from fdastats._runtime import threads
from fdastats._types import Floats
from fdastats.basis.curves import Curves
from fdastats.basis.splines import BSpline, interpolant
from fdastats.data.columns import positions_of
from fdastats.data.frames import as_frame
from fdastats.models.fpca.fit import Fit
from fdastats.report.limits import symmetric_limits

if TYPE_CHECKING:
    from fdastats.models.fpca.results import FPCAResults


def curves(self: "FPCAResults", times: Any = None, derivative: int = 0) -> pd.DataFrame:
    """Each subject's fitted trajectory, with the effects of its fixed covariates.

    Parameters
    ----------
    times : array_like, optional
        By default the grid. Times outside the domain give NaN, with a warning.
    derivative : int
        1 gives velocities, per unit of time (per day, for dates).

    Returns
    -------
    DataFrame
        Subjects by times. Nested curves have a row for each subject and day.
    """
    fit, axis = self._fit, self._fit.reader.axis
    if derivative:
        return self.to_curves()(self.grid if times is None else times, derivative)
    index, numbers = (self.grid, fit.times) if times is None else axis.requested(times)
    table_fits("The curves", len(fit.labels), len(index))
    return pd.DataFrame(_curves(fit, axis.to_unit(numbers)), fit.labels, index, copy=False)


def to_curves(self: "FPCAResults") -> Curves:
    """The subjects' `curves` as `Curves`, with derivatives and integrals.

    A likelihood fit gives its own splines, and a local-linear one cubic splines through its grid.
    """
    fit, axis, fitted = self._fit, self._fit.reader.axis, self._fit.estimate.model.mean.basis.opened()
    table_fits("The curves", len(fit.labels), len(fitted))
    if fitted.order == 4:  # the mean's basis holds the eigenfunctions too
        basis = BSpline(breaks=axis.from_unit(np.array(fitted.breaks)).tolist())
        coefficients = fitted.from_sites @ _curves(fit, fitted.sites).T
    else:
        basis, coefficients = interpolant(fit.times, _curves(fit, fit.points).T, 4)
    return Curves(basis, pd.DataFrame(coefficients.T, fit.labels), axis, fit.reader.value_name)


def _curves(fit: Fit, unit: Floats) -> Floats:
    if fit.levels is None:
        raise ValueError(
            "A covariate changes over a subject's visits, so a subject has no single curve. "
            "Use predict() with the covariates' values at each time."
        )
    values = fit.scores.reported @ fit.estimate.components.eigenfunctions[: fit.estimate.retained](unit).T
    values += fit.estimate.model.mean(unit)
    values += fit.levels[:, :1]
    if varying := fit.estimate.model.varying:
        values += fit.levels[:, 1:] @ varying(unit).T
    return values


def curve_bands(
    self: "FPCAResults", subjects: Any = None, times: Any = None, derivative: int = 0, alpha: float = 0.05
) -> pd.DataFrame:
    """Subjects' `curves`, or their velocities, with pointwise limits.

    Parameters
    ----------
    subjects : list, optional
        Their labels; by default all.
    times, derivative
        As in `curves`.
    alpha : float

    Returns
    -------
    DataFrame
        `estimate`, `lower` and `upper`, indexed by subject and time.
    """
    fit, axis, every = self._fit, self._fit.reader.axis, self.to_curves()
    labels = fit.labels if subjects is None else fit.labels[positions_of(fit.labels, subjects)]
    curves = every[labels](self.grid if times is None else times, count("derivative", derivative, 0, 2))
    unit = np.nan_to_num(axis.to_unit(axis.to_numbers(curves.columns)))
    with threads(fit.n_jobs):
        scores, covariances = fit.whole.subjects(labels, None, with_covariance=True)
        variances = fit.errors.of_derivatives(
            unit % 1 if axis.cyclic else unit.clip(0, 1), derivative, scores, covariances
        )
    se = np.sqrt(variances).ravel() / axis.length**derivative
    return symmetric_limits(curves.stack(future_stack=True), se, self.df_resid, alpha)


def inverse_transform(
    self: "FPCAResults", scores: Any, times: Any = None, derivative: int = 0
) -> pd.DataFrame:
    """The curves that have these scores, with covariates at their averages.

    Parameters
    ----------
    scores : DataFrame, dict or array_like
        Rows by components, named as in `scores` or else the leading ones. Those left out are zero.
    times, derivative
        As in `curves`.

    Returns
    -------
    DataFrame
        The same rows by times.
    """
    fit, names = self._fit, self.eigenvalues.index
    if isinstance(scores, Mapping | pd.Series | pd.DataFrame):
        table = as_frame(scores)
    else:
        table = pd.DataFrame(np.atleast_2d(scores)).rename(columns=lambda k: f"PC{k + 1}")
    if len(unknown := table.columns.difference(names)):
        raise ValueError(f"The scores have the column {unknown[0]!r}, but the components are {list(names)}.")
    given = table.reindex(columns=names, fill_value=0).to_numpy(dtype=float) / self._root_length
    axis, functions = fit.reader.axis, fit.estimate.components.eigenfunctions[: len(names)]
    index, numbers = (self.grid, fit.times) if times is None else axis.requested(times)
    table_fits("The curves", len(given), len(index))
    at = np.nan_to_num(axis.to_unit(numbers)), count("derivative", derivative, 0, 2)
    curves = (
        fit.estimate.model.mean.derivative(*at) + given @ functions.derivative(*at).T
    ) / axis.length**derivative
    return pd.DataFrame(np.where(np.isnan(numbers), np.nan, curves), table.index, index)
