"""The results' reference charts: centiles of readings, and where a subject's readings stand among them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from fdastats._runtime import threads
from fdastats._types import Floats
from fdastats.components.reference import Chart, moments
from fdastats.data.frames import Table, as_frame
from fdastats.data.sample import Sample, column_of, in_table_order
from fdastats.models.fpca.fit import Fit
from fdastats.report import canvas, plots

if TYPE_CHECKING:
    from fdastats.models.fpca.results import FPCAResults

USUAL = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)


def _reference(fit: Fit) -> Chart:
    if fit.reference is None:
        fit.visits("A reference chart")
    assert fit.reference
    return fit.reference


def _shares(q: Any) -> tuple[pd.Index, Floats]:
    labels = pd.Index(np.atleast_1d(q), name="centile")
    shares = pd.to_numeric(labels, errors="coerce").to_numpy(dtype=float)
    shares = shares / 100 if (shares >= 1).any() else shares
    if not len(shares) or not ((shares > 0) & (shares < 1)).all():
        raise ValueError(
            f"q must be shares strictly between 0 and 1, such as [0.05, 0.5], or percentages; not {q!r}."
        )
    return labels, shares


def _quantiles(
    fit: Fit, shares: Floats, time: Floats, covariates: Floats, extra: dict[str, Floats]
) -> Floats:
    model = fit.estimate.model
    if fit.counts:
        at = extra, model.population(time, covariates), fit.estimate.components.variance(time)
        return np.column_stack([fit.counts.quantile(share, *at) for share in shares])
    mean, sd, level = moments(model, time, covariates, column_of(extra, "precision"))
    shape = _reference(fit).marginal
    return np.column_stack(
        [mean + sd * shape.quantile(score, time, level) for score in special.ndtri(shares)]
    )


def centiles(self: "FPCAResults", q: Any = USUAL, exog: Any = None) -> pd.DataFrame:
    """Reference curves for a new subject's readings, noise included.

    They describe the readings that were seen, with their skewness. So where subjects drop out, the 50th centile
    is that of those who stayed, unlike `mean`.

    Parameters
    ----------
    q : float or array_like
        Shares, such as ``[0.05, 0.5, 0.95]``. If any is 1 or more, all are percentages.
    exog : dict or DataFrame, optional
        A dict sets some covariates, as in `contrast`, and the rest are at their averages. So does each row of a
        table without the time. A table with the time gets the centiles of its own rows.

    Returns
    -------
    DataFrame
        Times by centiles. A table of several settings gives each under its label.
    """
    fit, (labels, shares) = self._fit, _shares(q)
    if exog is not None and not (
        isinstance(exog, Mapping | pd.Series) and not any(map(np.ndim, dict(exog).values()))
    ):
        frame = as_frame(exog)
        if all(name in Table(frame) for name in fit.reader.formula.time.columns):
            rows = fit.reader.rows(frame, with_subject=False)
            found = _quantiles(fit, shares, rows.time, rows.covariates, rows.extra)
            return pd.DataFrame(np.column_stack(list(map(rows.spread, found.T))), rows.index, labels)
        each = [self.centiles(q, row) for row in frame.to_dict("records")]
        return each[0] if len(each) == 1 else pd.concat(each, keys=frame.index)
    covariates = fit.estimate.model.covariate_means if exog is None else fit.reader.setting(exog)
    return pd.DataFrame(
        _quantiles(fit, shares, fit.points, np.tile(covariates, (len(fit.points), 1)), {}), self.grid, labels
    )


def zscores(self: "FPCAResults", data: Any = None, conditional: bool = False) -> pd.DataFrame:
    """Where each reading stands among the `centiles`.

    Parameters
    ----------
    data : DataFrame, optional
        Visits of any subjects. By default, those of the fit.
    conditional : bool
        Compare each with what its subject's earlier visits led one to expect, as for a child who may be
        faltering. For nested curves, those of the same day count.

    Returns
    -------
    DataFrame
        On the table's index: the normal score `z`, and the `centile` as a share. A count has its mid-p value.
    """
    fit, model = self._fit, self._fit.estimate.model
    if conditional and (fit.counts or fit.reader.axis.cyclic):
        raise ValueError(
            "conditional=True needs a Gaussian response, and time that is not on a circle. Leave it out."
        )
    with threads(fit.n_jobs):
        if data is None:
            study = fit.visits("zscores() without data")
            rows, sample, order = study.rows(), study.sample, study.order
        else:
            rows, values = fit.reader.readings(data)
            sample, order = Sample.from_rows(
                rows.time, values, rows.covariates, rows.codes, len(rows.labels), **rows.extra
            )
        if fit.counts:
            at = (
                model.population(sample.time, sample.covariates),
                fit.estimate.components.variance(sample.time),
            )
            scores = fit.counts.normal_scores(sample.value, sample.extra, *at, 0.5)
        else:
            scores = _reference(fit).scores(model, sample, conditional) if sample.n_rows else sample.value
    scores = rows.spread(in_table_order(scores, order))
    return pd.DataFrame({"z": scores, "centile": special.ndtr(scores)}, rows.index)


def plot_centiles(
    self: "FPCAResults", ax: Any = None, q: Any = USUAL, exog: Any = None, data: Any = None
) -> Any:
    """A reference chart.

    Parameters
    ----------
    ax : Axes, optional
    q, exog
        As in `centiles`, for one setting of the covariates.
    data : DataFrame, optional
        Visits of a few subjects, to draw on it.
    """
    ax, fit = canvas.axes(ax, self.grid), self._fit
    plots.centiles(ax, self.centiles(q, exog).set_axis(_shares(q)[1], axis=1))
    if data is not None:
        sample, _ = fit.reader.visits(data)
        for k in range(sample.n_subjects):
            own = sample.part(slice(k, k + 1))
            times = canvas.positions(ax.xaxis, fit.reader.axis.unit_times(own.time))
            ax.plot(
                times,
                own.value / column_of(own.extra, "trials"),
                "o-",
                color=canvas.colour(k + 1),
                markersize=3,
            )
    return plots.titles(ax, "Centiles", fit.reader.value_name, self.grid)
