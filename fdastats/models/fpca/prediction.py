"""Scores and predictions of an FPCA, for known subjects and new ones."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import PredictionResults

from fdastats._options import one_of
from fdastats._runtime import threads
from fdastats._types import Floats, Ints
from fdastats.data.study import Rows
from fdastats.decomposition import prediction
from fdastats.decomposition.prediction import Scores
from fdastats.models.fpca.fitted import Fitted


class Prediction(Fitted):
    """The part of `FPCAResults` that applies the fit to rows."""

    def transform(self, data: Any) -> pd.DataFrame:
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
            Subjects by components. Subjects with no usable visit are left out.
        """
        with threads(self._n_jobs):
            sample, labels = self._reader.visits(data)
            return self._score_frame(Scores.of(sample, self._estimate, self._options.score_method), labels)

    def score_covariances(self, data: Any = None) -> pd.DataFrame:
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
        if data is None:
            covariances, labels = self._all_covariances, self._labels
        else:
            sample, labels = self._reader.visits(data)
            covariances = prediction.score_covariances(sample, self._estimate.model)
        k = self.n_components
        index = pd.MultiIndex.from_product([labels, self._components])
        return pd.DataFrame(
            covariances[:, :k, :k].reshape(len(index), k) * self._axis.length, index, self._components
        )

    def predict(self, exog: Any = None, observed: Any = None, which: str = "subject") -> pd.Series:
        """Predict the curve at each row of `exog`.

        Parameters
        ----------
        exog : DataFrame, optional
            The time, subject and covariates of each row to predict. By default the rows of
            `observed`, or else those of the fit.
        observed : DataFrame, optional
            The visits of new subjects. For a known subject they replace those of the fit.
        which : {'subject', 'mean'}
            Each subject's own curve, or the population's, which needs no subject column.

        Returns
        -------
        Series
            On the index of `exog`. Incomplete rows are NaN, and so, with a warning, are rows outside
            the domain.
        """
        rows, values, _, _ = self._predict(exog, observed, which, with_variance=False)
        return pd.Series(rows.spread(values), rows.index)

    def get_prediction(
        self, exog: Any = None, observed: Any = None, which: str = "subject"
    ) -> PredictionResults:
        """`predict` with limits, for the curve (`mean_ci`) and for a new reading (`obs_ci`).

        The limits allow for the scores' uncertainty, the components that were not retained and the
        error of the fitted curves. With ``which="mean"``, the new reading is a new subject's.

        Returns
        -------
        PredictionResults
            Its ``summary_frame(alpha)`` has the columns of OLS's.
        """
        rows, *columns = self._predict(exog, observed, which, with_variance=True)
        values, variance, noise = map(rows.spread, columns)
        return PredictionResults(values, variance, noise, self.df_resid, "t", rows.index)

    def _predict(
        self, exog: Any, observed: Any, which: str, with_variance: bool
    ) -> tuple[Rows, Any, Any, Any]:
        """The rows read, their predictions and, on request, the variances of the curve and the noise."""
        own = one_of("which", which, ["subject", "mean"]) == "subject"
        if observed is not None and not own:
            raise ValueError("which='mean' does not depend on anyone's visits. Leave out observed=.")
        estimate, variance = self._estimate, None
        with threads(self._n_jobs):
            if exog is None and observed is None:
                rows = self.model._data("predict() without exog").rows()
            else:
                rows = self._reader.rows(observed if exog is None else exog, with_subject=own)
            values = estimate.model.population(rows.time, rows.covariates)
            noise = np.full(len(values), self.sigma2)
            if own:
                scores, covariances = self._subjects(rows.labels, observed, with_variance)
                values += prediction.deviations(estimate.model, rows.time, scores.reported, rows.codes)
            if with_variance:
                at_rows = estimate, self._uncertainty, rows.time, rows.covariates
                if own:
                    variance = prediction.subject_variance(*at_rows, rows.codes, scores, covariances)
                else:
                    variance = prediction.population_variance(*at_rows)
                    noise += prediction.between_subjects(estimate, rows.time)
        return rows, values, variance, noise

    def _subjects(self, labels: pd.Index, observed: Any, with_covariance: bool) -> tuple[Scores, Floats]:
        """The scores of these subjects: from `observed` where it has their visits, or else from the fit."""
        known, new = self._labels.get_indexer(labels), np.full(len(labels), -1)
        if observed is not None:
            sample, new_labels = self._reader.visits(observed)
            new = new_labels.get_indexer(labels)
        if (unknown := (known < 0) & (new < 0)).any():
            raise ValueError(
                f"Subject {labels[unknown].tolist()[0]!r} has no usable visit in the fit, whose labels are like "
                f"{self._labels[:1].tolist()[0]!r}. Pass its visits as observed=, or ask for the population "
                'curve with which="mean".'
            )
        scores, is_new, model = self._scores.take(known), new >= 0, self._estimate.model
        covariances = np.empty((len(labels) if with_covariance else 0, model.rank, model.rank))
        if is_new.any():
            sample = sample.take(new[is_new])
            fresh = Scores.of(sample, self._estimate, self._options.score_method)
            scores.reported[is_new], scores.expected[is_new] = fresh.reported, fresh.expected
            if with_covariance:
                covariances[is_new] = prediction.score_covariances(sample, model)
        if with_covariance:
            covariances[~is_new] = self._covariances_of(known[~is_new])
        return scores, covariances

    def _covariances_of(self, subjects: Ints) -> Floats:
        if self._study is None:
            return self._all_covariances[subjects]
        return prediction.score_covariances(self._study.sample.take(subjects), self._estimate.model)

    @cached_property
    def _all_covariances(self) -> Floats:
        with threads(self._n_jobs):
            return prediction.score_covariances(self.model._data("Limits").sample, self._estimate.model)
