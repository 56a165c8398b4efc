"""The results' standard errors, limits and tests of `params`, in statsmodels' vocabulary."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults, MultiCompResult, WaldTestResults
from statsmodels.stats.multitest import multipletests

from fdastats._options import level, one_of
from fdastats._types import Floats
from fdastats.components.limits import variance_limits
from fdastats.data.formula import linear_constraint

if TYPE_CHECKING:
    from fdastats.models.fpca.base import FittedResults


def _arrays(self: "FittedResults") -> LikelihoodModelResults:
    """The parameters as plain arrays, which is how statsmodels' own methods take them."""
    covariance = self._fit.uncertainty.params_cov * np.outer(self._units, self._units)
    arrays = LikelihoodModelResults(self.model, self.params.to_numpy(), covariance, use_t=self.use_t)
    arrays.df_resid = self.df_resid
    return arrays


def _sandwich_test(
    self: "FittedResults", contrasts: Floats, deviations: Floats
) -> tuple[float, float, float] | None:
    """F and its degrees of freedom, if the contrasts are of effects that have a sandwich to give them."""
    sandwich, first = self._fit.uncertainty.sandwich, self._n_effects
    if sandwich is None or contrasts[:, first:].any() or not contrasts.any(axis=1).all():
        return None
    statistic, numerator, denominator = sandwich.test(contrasts[:, :first], deviations)
    return statistic, numerator, float(np.clip(denominator, 1, max(self.n_subjects - 1, 1)))


def _dof(self: "FittedResults", contrasts: Floats) -> Floats:
    """The degrees of freedom of each contrast on its own."""
    sandwich, first = self._fit.uncertainty.sandwich, self._n_effects
    if sandwich is None:
        return np.full(len(contrasts), float(self.df_resid))
    own = sandwich.dof(contrasts[:, :first]).clip(1, max(self.n_subjects - 1, 1))
    return np.where(contrasts[:, first:].any(axis=1) | ~contrasts.any(axis=1), self.df_resid, own)


def df_effects(self: "FittedResults") -> pd.Series:
    """The degrees of freedom of each effect's test. They are few when a few subjects carry the effect."""
    first = self._n_effects
    return pd.Series(_dof(self, np.eye(first, len(self.params))), self.params.index[:first], name="df")


def cov_params(self: "FittedResults", *args: Any, **kwargs: Any) -> Any:
    """The covariance of `params`, allowing for correlation within subjects.

    With arguments, as statsmodels' ``cov_params``.

    Parameters
    ----------
    *args, **kwargs
        As in statsmodels.
    """
    covariance = _arrays(self).cov_params(*args, **kwargs)
    return covariance if args or kwargs else pd.DataFrame(covariance, self.params.index, self.params.index)


def bse(self: "FittedResults") -> pd.Series:
    """The standard errors of `params`."""
    return pd.Series(np.sqrt(np.diag(self.cov_params())), self.params.index)


def tvalues(self: "FittedResults") -> pd.Series:
    """The effects over their standard errors; NaN for variances."""
    return (self.params / self.bse).iloc[: self._n_effects].reindex(self.params.index)


def pvalues(self: "FittedResults") -> pd.Series:
    """Two-sided, from Student's t on `df_effects` (or the normal, if `use_t` is false); NaN for variances."""
    dof = self.df_effects.reindex(self.params.index) if self.use_t else np.inf
    return pd.Series(2 * stats.t.sf(np.abs(self.tvalues), dof), self.params.index)


def conf_int(self: "FittedResults", alpha: float = 0.05) -> pd.DataFrame:
    """Confidence limits of `params`, at level 1 - `alpha`.

    Those of variances are set on the log scale around the bias-corrected estimate, and always hold the
    estimate itself. They also hold any variance that the design cannot assign to noise or to components.

    Parameters
    ----------
    alpha : float
        Limits are at level 1 - alpha.
    """
    error, params, first = self._fit.uncertainty, self.params.to_numpy(), self._n_effects
    of_variances = np.full(
        len(params) - first, error.dof if error.variance_dof is None else error.variance_dof
    )
    margin = (
        stats.t.isf(level(alpha) / 2, np.r_[self.df_effects, of_variances] if self.use_t else np.inf)
        * self.bse
    )
    limits = pd.DataFrame({0: params - margin, 1: params + margin})
    variances = params, error.params * self._units, margin.to_numpy()
    lower, upper = variance_limits(*(column[first:] for column in variances))
    upper += error.unseen * self._units[first:]
    noise = slice(len(lower) - self._n_noise, None)
    lower[noise] = (lower[noise] - error.unsure).clip(0)
    if not self._fit.whole.reader.formula.responses and self._n_noise:
        upper[:-1] += error.unidentified * self._units[first:-1] * self.n_subjects / self.nobs
    limits.iloc[first:] = np.column_stack([lower, upper])
    return limits


def t_test(
    self: "FittedResults", r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
) -> ContrastResults:
    """Test linear hypotheses one at a time, each on its own degrees of freedom.

    Parameters
    ----------
    r_matrix : str, array_like or (array_like, array_like)
        As in statsmodels, such as ``"age = 0"``.
    cov_p : array_like, optional
        Another covariance of `params`. The tests then use `df_resid`.
    use_t : bool, optional
        False refers to the normal distribution.
    """
    found = _arrays(self).t_test(r_matrix, cov_p, use_t)
    if cov_p is not None or found.distribution != "t":
        return found
    dof = _dof(self, linear_constraint(list(self.params.index), r_matrix)[0]).reshape(np.shape(found.tvalue))
    tested = ContrastResults(effect=found.effect, t=found.tvalue, sd=found.sd, df_denom=dof[()])
    tested.dist_args = (dof.ravel(),)
    return tested


def wald_test(
    self: "FittedResults",
    r_matrix: Any,
    cov_p: Any = None,
    invcov: Any = None,
    use_f: bool | None = None,
    df_constraints: int | None = None,
    scalar: bool = True,
) -> ContrastResults:
    """Test linear hypotheses jointly. `f_test` is its F form.

    For a likelihood fit's effects, F and both its degrees of freedom allow for the noise of the subject
    sandwich. With any option but `r_matrix`, it is statsmodels' plain Wald test.

    Parameters
    ----------
    r_matrix : str, array_like or (array_like, array_like)
        As in statsmodels, such as ``"age = 0, dose = 0"``.
    cov_p, invcov, use_f, df_constraints, scalar
        As in statsmodels.
    """
    contrasts, nulls = linear_constraint(list(self.params.index), r_matrix)
    is_plain = any(x is not None for x in (cov_p, invcov, df_constraints)) or not (
        self.use_t if use_f is None else use_f
    )
    if is_plain or not (test := _sandwich_test(self, contrasts, contrasts @ self.params.to_numpy() - nulls)):
        return _arrays(self).wald_test(r_matrix, cov_p, invcov, use_f, df_constraints, scalar=scalar)
    return ContrastResults(F=test[0] if scalar else np.array([[test[0]]]), df_num=test[1], df_denom=test[2])


def wald_test_terms(
    self: "FittedResults",
    skip_single: bool = False,
    extra_constraints: Any = None,
    combine_terms: Any = None,
    scalar: bool = True,
) -> WaldTestResults:
    """`wald_test` for each covariate term as a whole, such as all the levels of a factor.

    A joint fit tests each term on all its responses at once. The tests of ``varying`` terms are in `effect_tests`.

    Parameters
    ----------
    skip_single : bool
        Leave out the terms that have one column.
    extra_constraints : list of (name, r_matrix), optional
        Further tests.
    combine_terms : list of str, optional
        For each of these, also test together all the terms whose names hold it.
    scalar : bool
    """
    structure, unit = self._fit.reader.formula.structure, np.eye(len(self.params))
    firsts = range(0, self._n_effects, len(self._fit.reader.formula.constant_names) or 1)
    columns = {
        name: [k + first for first in firsts for k in term.own]
        for name, term in structure.items()
        if not term.varies
    }
    tested = {term: unit[at] for term, at in columns.items() if len(at) > skip_single}
    for part in combine_terms or []:
        tested[part] = unit[[k for term, at in columns.items() if part in term for k in at]]
    tests = {name: self.wald_test(rows) for name, rows in (tested | dict(extra_constraints or [])).items()}
    rows = [
        (t.statistic, t.pvalue, *((t.df_num, t.df_denom) if self.use_t else (t.df_denom,)))
        for t in tests.values()
    ]
    names = ["statistic", "pvalue", "df_constraint", *(["df_denom"] if self.use_t else [])]
    table = pd.DataFrame(rows, list(tests), names, dtype=float)
    return WaldTestResults(None, "F" if self.use_t else "chi2", None, table=table)


def t_test_pairwise(
    self: "FittedResults", term_name: str, method: Any = "hs", alpha: float = 0.05, factor_labels: Any = None
) -> MultiCompResult:
    """Compare each two levels of a factor, with p-values adjusted for their number.

    Parameters
    ----------
    term_name : str
        A categorical term that is in no interaction, as written in the formula.
    method : str or list of str
        As in statsmodels' ``multipletests``.
    alpha : float
    factor_labels : list of str, optional
        Names for the levels.

    Returns
    -------
    MultiCompResult
        Its ``result_frame`` has a row for each pair.
    """
    formula = self._fit.reader.formula
    coding = {
        block[0][0]: block[0][1] for block in formula.blocks if len(block) == 1 and block[0][1] is not None
    }
    if [term_name] in formula.varying:
        raise ValueError(f"The effect of {term_name!r} varies over time. Compare its levels with contrast().")
    matrix = coding[one_of("term_name", term_name, coding)]
    labels, (first, second) = factor_labels or formula.levels[term_name], np.triu_indices(len(matrix), 1)
    contrasts = (matrix[second] - matrix[first]) @ np.eye(len(self.params))[formula.term_columns[term_name]]
    names = [f"{labels[b]}-{labels[a]}" for a, b in zip(first, second)]
    frame = self.t_test(contrasts).summary_frame(names, alpha=level(alpha))
    for name in np.atleast_1d(method):
        rejected, frame[f"pvalue-{name}"] = multipletests(frame.iloc[:, 3], alpha, name)[:2]
        frame[f"reject-{name}"] = rejected
    parts = {"contrasts": contrasts, "contrast_labels": names, "term_encoding_matrix": matrix}
    return MultiCompResult(result_frame=frame, term=term_name, **parts)
