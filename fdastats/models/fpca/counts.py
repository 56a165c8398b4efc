"""What results say of binary and count responses on their own scale: predictions, ratios, residuals and a check."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.genmod import families

from fdastats._options import level
from fdastats._types import Floats
from fdastats.components.counts import Counts
from fdastats.data.reader import Rows
from fdastats.data.sample import column_of
from fdastats.models.fpca.fit import Fit

if TYPE_CHECKING:
    from fdastats.models.fpca.base import FittedResults
    from fdastats.models.fpca.results import FPCAResults

_PROBIT = 0.346  # averaging a logistic curve over a variance v flattens its logit by about sqrt(1 + this v)


@dataclass(frozen=True, repr=False)
class CountPrediction:
    """Predictions of a binary or count response with limits, from `FPCAResults.get_prediction`.

    A Binomial response is predicted as a probability, and its new readings as shares of their trials.
    """

    _family: Counts
    _rows: Rows
    _linear: Floats
    _averaged: Floats  # the variance of the linear predictor that the prediction averages over
    _error: Floats  # that of its error
    _between: Floats  # that of a new subject's curve around it
    df: float

    @property
    def row_labels(self) -> pd.Index:
        return self._rows.index

    def _expected(self, linear: Floats, variance: Floats) -> Floats:
        return self._rows.spread(
            self._family.expected(linear + column_of(self._rows.extra, "offset"), variance)
        )

    def _limits(self, critical: float) -> Floats:
        return np.column_stack(
            [
                self._expected(self._linear + sign * critical * np.sqrt(self._error), self._between)
                for sign in (-1, 1)
            ]
        )

    @property
    def predicted_mean(self) -> Floats:
        """As `FPCAResults.predict` gives it."""
        return self._expected(self._linear, self._averaged)

    @property
    def se_mean(self) -> Floats:
        """Half the width of limits at one standard error."""
        return np.diff(self._limits(1)).ravel() / 2

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Floats:
        """Rows by lower and upper limits.

        Parameters
        ----------
        obs : bool
            For a new reading, and not for its expectation. These are values that it can take, so they cover more
            often than is asked.
        alpha : float
        """
        if not obs:
            limits, mean = self._limits(stats.t.isf(level(alpha) / 2, self.df)), self.predicted_mean
            return np.column_stack([np.minimum(limits[:, 0], mean), np.maximum(limits[:, 1], mean)])
        at = self._rows.extra, self._linear, self._error + self._between
        return np.column_stack(
            [self._rows.spread(self._family.quantile(x, *at)) for x in (level(alpha) / 2, 1 - alpha / 2)]
        )

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The predictions and both kinds of limit, under the names that OLS uses.

        Parameters
        ----------
        alpha : float
        """
        names = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"]
        columns = self.predicted_mean, self.se_mean, self.conf_int(False, alpha), self.conf_int(True, alpha)
        return pd.DataFrame(np.column_stack(columns), self.row_labels, names)


def error_of_average(fit: Fit, linear: Floats, between: Floats) -> Floats:
    """What the error of the variance between subjects adds to that of a population average, on the link's scale."""
    family, first = fit.estimate.model.family, len(fit.estimate.model.effects)
    values = slice(first, first + sum(own.retained for own in fit.estimate.levels))
    relative = np.diag(fit.uncertainty.params_cov)[values].sum() / (
        fit.uncertainty.params[values].sum() ** 2 + 1e-300
    )
    slope = _PROBIT * linear / (2 + 2 * _PROBIT * between) if getattr(family, "is_binomial", False) else 0.5
    return (slope * between) ** 2 * min(relative, 1)


def effect_ratios(self: "FittedResults", alpha: float = 0.05) -> pd.DataFrame:
    """The constant effects on binary or count responses, as odds or rate ratios for a given subject.

    Parameters
    ----------
    alpha : float

    Returns
    -------
    DataFrame
        `ratio`, `lower` and `upper`.
    """
    is_count = [not own.model.family.has_noise for _, own in self._fit.estimate.responses]
    if not any(is_count):
        raise ValueError(
            "Effects on a Gaussian response are differences, and not ratios. See params, or give family=."
        )
    table = pd.concat([self.params, self.conf_int(alpha)], axis=1).set_axis(
        ["ratio", "lower", "upper"], axis=1
    )
    return np.exp(
        table.iloc[: self._n_effects][np.repeat(is_count, self._n_effects // len(is_count))].clip(upper=700)
    )


def population_curves(self: "FPCAResults") -> pd.DataFrame:
    """On the response's scale and the grid: the `typical` subject's curve, with scores of zero and average covariates,
    and the `average` over the subjects' scores and covariates. A count is for an exposure of 1."""
    if (family := self._fit.counts) is None:
        return pd.DataFrame({"typical": self.mean, "average": self.mean})
    return pd.DataFrame(
        {
            "typical": family.expected(self.mean.to_numpy(), np.zeros(len(self.grid))),
            "average": self._fit.average,
        },
        self.grid,
    )


def _residuals(self: "FPCAResults", deviance: bool) -> pd.Series | None:
    if (study := self._fit.study) is None:
        return None
    if (own := self._fit.counts) is None:
        return study.series((self._fit.values - self._fit.fitted) / np.sqrt(self._fit.checks.variances))
    family: Any = (
        families.NegativeBinomial(alpha=own.alpha) if own.parameters else getattr(families, own.name)()
    )
    values, fitted, trials = self._fit.values, self._fit.fitted, column_of(study.sample.extra, "trials")
    if deviance:
        return study.series(family.resid_dev(values, fitted, trials))
    return study.series((values - fitted) * np.sqrt(trials / family.variance(fitted)))


def resid_pearson(self: "FPCAResults") -> pd.Series | None:
    """`resid` over the standard deviation of a reading. None after `remove_data`."""
    return _residuals(self, deviance=False)


def resid_deviance(self: "FPCAResults") -> pd.Series | None:
    """The signed roots of the readings' deviances from `fittedvalues`. None after `remove_data`."""
    return _residuals(self, deviance=True)


def quantile_residuals(self: "FPCAResults", rng: Any = None) -> pd.Series:
    """Dunn and Smyth's randomised residuals, each given its subject's other visits.

    Under the model they are standard normal, however few values the response takes.

    Parameters
    ----------
    rng : int or numpy.random.Generator, optional
    """
    study = self._fit.visits("quantile_residuals()")
    return study.series(self._fit.normal_scores(np.random.default_rng(rng).uniform(size=study.sample.n_rows)))


def overdispersion(self: "FPCAResults") -> pd.Series | None:
    """Whether counts scatter more than their family allows. None for a Gaussian or a binary response.

    `ratio` is the average squared residual over its variance, each given the subject's other visits, and so is 1
    under the model. Any scatter that the fit has allowed for still counts. `pvalue` is one-sided.
    """
    return (
        None
        if (found := self._fit.overdispersion) is None
        else pd.Series(found, ["ratio", "pvalue"], name="overdispersion")
    )
