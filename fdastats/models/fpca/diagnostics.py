"""The results' checks on single readings and subjects."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats

from fdastats.data.sample import column_of
from fdastats.models.outliers import outlier_table

if TYPE_CHECKING:
    from fdastats.models.fpca.results import FPCAResults


@dataclass(frozen=True)
class Influence:
    """How well each reading and each subject agrees with the fit.

    Attributes
    ----------
    resid_studentized : Series
        Each reading less what its subject's other visits predict, over the standard deviation of that difference.
        For a count, the normal score of its mid-p value.
    subject_distance : DataFrame
        By subject: the squared Mahalanobis `distance` of its readings from the population's curve, leaving out
        gross errors; its degrees of freedom `df`; and its chi-square `pvalue`, which assumes Gaussian data.
        For counts the distance is NaN.
    """

    resid_studentized: pd.Series
    subject_distance: pd.DataFrame


def get_influence(self: "FPCAResults") -> Influence:
    """Studentized residuals, and each subject's distance from the population.

    Returns
    -------
    Influence
    """
    study, checks = self._fit.visits("get_influence()"), self._fit.checks
    table = pd.DataFrame(
        {
            "distance": np.nan if self._fit.counts else checks.distance,
            "df": study.sample.per_cluster(study.sample.per_subject(checks.trust)),
        },
        self._fit.subject_labels,
    )
    table["pvalue"] = stats.chi2.sf(table["distance"], table["df"])
    return Influence(study.series(self._fit.normal_scores(), "resid_studentized"), table)


def noise_sd(self: "FPCAResults") -> pd.Series | None:
    """The noise's standard deviation at each visit, on the index of the rows used. None after `remove_data`."""
    if (fit := self._fit).study is None:
        return None
    if not fit.counts:
        return fit.study.series(np.sqrt(fit.checks.variances), "noise_sd")
    own, sample = fit.counts, fit.sample
    linear = np.log(fit.fitted / (1 - fit.fitted * own.is_binomial)) - own.excess / 2 * (not own.is_binomial)
    variances = own.moments(sample.extra, linear - column_of(sample.extra, "offset"), 0 * linear)[1]
    return fit.study.series(np.sqrt(variances), "noise_sd")


def outliers(self: "FPCAResults") -> pd.DataFrame | None:
    """The readings taken for gross errors, on the table's index. None after `remove_data`.

    Beside each one's `subject`, `time` and `value` stand what its subject's other visits `expected` there,
    its `studentized` residual, and the `weight` that it kept in the fit.
    """
    if not (study := self._fit.study):
        return None
    checks = self._fit.checks
    rows = np.flatnonzero(checks.trust < 1)
    columns = checks.expected[rows], checks.studentized[rows], checks.trust[rows]
    return outlier_table(study, self._fit.reader.axis, rows, *columns)
