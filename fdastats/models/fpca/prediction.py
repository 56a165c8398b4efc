"""The results' methods that apply the fit to rows: scores and predictions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import PredictionResults

from fdastats._options import one_of
from fdastats._runtime import threads
from fdastats.components.prediction import curve_variances, latent_covariances
from fdastats.data.reader import Rows
from fdastats.data.sample import column_of
from fdastats.models.fpca import counts
from fdastats.models.fpca.fit import Fit

if TYPE_CHECKING:
    from fdastats.models.fpca.base import FittedResults
    from fdastats.models.fpca.results import FPCAResults


def transform(self: "FittedResults", data: Any) -> pd.DataFrame:
    """The scores of any subjects from their visits, with no refit.

    Parameters
    ----------
    data : DataFrame
        Visits, with the columns that the model was made from. A model made from arrays uses
        their names, or 'value', 'time', 'subject' and 'x1', 'x2', ...; one made from a wide
        table also takes a wide table.

    Returns
    -------
    DataFrame
        Subjects by components. A subject whose readings are all unusable gets NaN, with a warning.
        Gross errors are set aside as in the fit, also with a warning.
    """
    fit = self._fit.whole
    with threads(fit.n_jobs):
        sample, labels = fit.reader.visits(data)
        scores = self._score_frame(fit.scores_of(sample, labels, stacklevel=2), labels)
    return fit.reader.with_every_subject(scores, data)


def score_covariances(self: "FittedResults", data: Any = None) -> pd.DataFrame:
    """The covariance of each subject's scores given its visits.

    Parameters
    ----------
    data : DataFrame, optional
        Visits, as for `transform`. By default, those of the fit.

    Returns
    -------
    DataFrame
        Indexed by (subject, component), so that ``.loc[subject]`` is a square table.
    """
    fit, names = self._fit.whole, self.eigenvalues.index
    if data is None:
        latent, labels = fit.covariances, fit.labels
    else:
        sample, labels = fit.reader.visits(data)
        latent = latent_covariances(sample, fit.estimate.model)
    projection = fit.estimate.components.projection[:, : len(names)] * self._root_length
    index = pd.MultiIndex.from_product([labels.to_flat_index(), names])
    return pd.DataFrame((projection.T @ latent @ projection).reshape(len(index), len(names)), index, names)


def predict(self: "FPCAResults", exog: Any = None, observed: Any = None, which: str = "subject") -> pd.Series:
    """Predict the curve at each row of `exog`.

    Parameters
    ----------
    exog : DataFrame, optional
        The time, subject and covariates of each row to predict. By default the rows of
        `observed`, or else those of the fit.
    observed : DataFrame, optional
        The visits of new subjects. For a known subject they replace those of the fit; if nested,
        those of the same days. A day with no visits, or rows with no day column, get the subject's usual curve.
    which : {'subject', 'mean', 'typical'}
        Each subject's own curve, or the population's, which needs no subject column. For binary and count responses
        each is an expectation on the response's scale: given the subject's visits, averaged over subjects, or for a
        typical subject whose scores are zero.

    Returns
    -------
    Series
        On the index of `exog`. Incomplete rows are NaN, and so, with a warning, are rows outside
        the domain.
    """
    rows, (values,) = predicted(self._fit, [self._fit], exog, observed, which, with_limits=False)
    return pd.Series(values, rows.index)


def get_prediction(
    self: "FPCAResults", exog: Any = None, observed: Any = None, which: str = "subject"
) -> PredictionResults | counts.CountPrediction:
    """`predict` with limits, for the curve (`mean_ci`) and for a new reading (`obs_ci`).

    The limits allow for the scores' uncertainty, the components that were not retained and the
    error of the fitted curves. With ``which="mean"``, the new reading is a new subject's.

    Parameters
    ----------
    exog, observed, which
        As in `predict`.

    Returns
    -------
    PredictionResults or CountPrediction
        Its ``summary_frame(alpha)`` has the columns of OLS's.
    """
    return predicted(self._fit, [self._fit], exog, observed, which, with_limits=True)[1][0]


def predicted(
    fit: Fit, responses: Sequence[Fit], exog: Any, observed: Any, which: str, with_limits: bool
) -> tuple[Rows, list[Any]]:
    """The rows read, and each response's predictions for all rows: as an array, or `with_limits`."""
    own = one_of("which", which, ["subject", "mean", "typical"]) == "subject"
    if observed is not None and not own:
        raise ValueError(f"which={which!r} does not depend on anyone's visits. Leave out observed=.")

    def of_response(fit: Fit, rows: Rows) -> Any:
        at, model, family = (rows.time, rows.covariates), fit.estimate.model, fit.counts
        linear = fit.curves_at(*at, rows.codes, scores) if own else model.population(*at)
        if not family and not with_limits:
            return rows.spread(linear)
        between = fit.estimate.components.variance(rows.time) if which == "mean" else np.zeros(len(linear))
        error = np.zeros(len(linear))
        if with_limits:
            error = (
                fit.errors.of_subjects(*at, rows.codes, scores, covariances)
                if own
                else fit.errors.of_population(*at)
            )
        if family:
            averaged = curve_variances(model, rows.time, rows.codes, covariances) if own else between
            error += counts.error_of_average(fit, linear, between) if with_limits else 0
            found = counts.CountPrediction(family, rows, linear, averaged, error, between, fit.df_resid)
            return found if with_limits else found.predicted_mean
        noise = model.noise_variance(rows.time, linear) if own else model.family.variance(rows.time)
        columns = linear, error, noise / column_of(rows.extra, "precision") + between
        return PredictionResults(*map(rows.spread, columns), fit.df_resid, "t", rows.index)

    with threads(fit.n_jobs):
        if exog is None and observed is None:
            rows = fit.visits("predict() without exog").rows()
        else:
            rows = fit.reader.rows(observed if exog is None else exog, with_subject=own)
        if own:
            scores, covariances = fit.whole.subjects(
                rows.labels, observed, with_limits or any(x.counts for x in responses)
            )
        return rows, [of_response(x, rows.of_response(r)) for r, x in enumerate(responses)]
