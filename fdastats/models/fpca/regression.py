"""beta(t) from a regression on the scores."""

import re
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fdastats._types import Floats
from fdastats.report.limits import symmetric_limits

if TYPE_CHECKING:
    from fdastats.models.fpca.results import FPCAResults

_QUOTED = re.compile(r"""Q\((["'])([^"']*)\1\)""")
_SCORE = re.compile(r"([^(:\[]*?)(PC\d+)([^(:\[]*)")  # a prefix, a component, a suffix


def coefficient_function(
    self: "FPCAResults",
    fitted: Any,
    alpha: float = 0.05,
    prefix: str | None = None,
    suffix: str | None = None,
) -> pd.DataFrame:
    """beta(t) of a regression on the scores: its coefficients times the eigenfunctions.

    The limits are pointwise. They treat the scores and the eigenfunctions as known, and are NaN for a
    regularised fit that has no covariance.

    Parameters
    ----------
    fitted : statsmodels results
        Any fit among whose terms are some of PC1, PC2, ... Of a mixed model, the fixed effects are used.
    alpha : float
    prefix, suffix : str, optional
        What was added to the scores' names. They are found unaided if the columns hold this fit's `scores`.

    Returns
    -------
    DataFrame
        `estimate`, `lower` and `upper` on the grid. For ``MNLogit`` these stand under each outcome
        but the reference.
    """
    if not hasattr(fitted, "params") or not hasattr(fitted, "model"):
        raise ValueError(f"fitted must be the results of a statsmodels fit(), not a {type(fitted).__name__}.")
    params = getattr(fitted, "fe_params", fitted.params)
    names = list(params.index if isinstance(params, pd.Series | pd.DataFrame) else fitted.model.exog_names)
    used = _score_terms(self, fitted.model, names, prefix, suffix)
    functions, rows = self._fit.weight * self.eigenfunctions[list(used.values())], np.array(list(used))
    equations = np.asarray(params).reshape(len(params), -1).T
    covariance = _covariance(fitted, equations.size)
    dof = (
        getattr(fitted, "df_resid_inference", fitted.df_resid) if getattr(fitted, "use_t", False) else np.inf
    )
    frames = []
    for k, equation in enumerate(equations):
        block = covariance[np.ix_(*[k * len(equation) + rows] * 2)]
        if not np.isnan(block).all():  # a lasso gives no variance for what it set to zero
            block = np.where(np.outer(*[equation[rows] != 0] * 2), block, np.nan_to_num(block))
        se = np.sqrt((functions.to_numpy() @ block * functions.to_numpy()).sum(axis=1))
        frames.append(symmetric_limits(functions @ equation[rows], se, dof, alpha))
    if np.ndim(params) == 1:
        return frames[0]
    outcomes = list(getattr(fitted.model, "_ynames_map", {}).values())[1:] or range(len(frames))
    return pd.concat(frames, axis=1, keys=outcomes, names=["outcome", None])


def _covariance(fitted: Any, size: int) -> Floats:
    """Of the parameters, equation by equation."""
    try:
        return np.asarray(fitted.cov_params())
    except (AttributeError, ValueError):
        warnings.warn(
            "This fit has no covariance of its parameters, as is usual for a regularised one, so beta(t) has no "
            "limits. Fit without a penalty to get them.",
            stacklevel=3,
        )
        return np.full((size, size), np.nan)


def _score_terms(
    results: "FPCAResults", model: Any, names: list[Any], prefix: str | None, suffix: str | None
) -> dict[int, str]:
    """The positions of the terms that are this fit's scores, with their components."""
    groups: dict[tuple[str, str], dict[int, str]] = {}
    texts = [_QUOTED.sub(r"\2", str(name)) for name in names]
    for k, text in enumerate(texts):
        if (found := _SCORE.fullmatch(text)) and prefix in (None, found[1]) and suffix in (None, found[3]):
            groups.setdefault((found[1], found[3]), {})[k] = found[2]
    # Two responses' scores may stand in one regression, so an affix that was not given must prove itself.
    named = (prefix or "", suffix or "")
    proven = [key for key, terms in groups.items() if _holds_scores(results, model, names, terms)]
    chosen = proven[0] if len(proven) == 1 and named not in proven else named
    if groups and chosen not in groups:
        before, after = next(iter(groups))
        raise ValueError(
            f"Which of the terms {names} are this fit's scores cannot be told from their values. Say so, as "
            f"in prefix={before!r}, suffix={after!r}."
        )
    used = groups.get(chosen, {})
    mention = re.compile(rf"(?<![\w.]){re.escape(chosen[0])}PC\d+{re.escape(chosen[1])}(?![\w.])")
    others = {k for terms in groups.values() for k in terms}
    is_transformed = any(mention.search(text) for k, text in enumerate(texts) if k not in others)
    if not used or is_transformed or not set(used.values()) <= set(results.eigenvalues.index):
        raise ValueError(
            f"beta(t) needs scores among {list(results.eigenvalues.index)} as plain terms, but the regression's "
            f"terms are {names}. Join res.scores to a table of subjects, keep their names (with any prefix or "
            "suffix), and leave them untransformed and out of interactions."
        )
    return used


def _holds_scores(results: "FPCAResults", model: Any, names: list[Any], terms: dict[int, str]) -> bool:
    """Whether the regression's columns for these terms hold nothing but scores of those components."""
    exog = getattr(model, "exog", None)
    columns = [name for name in model.exog_names if not str(name).startswith("inflate_")]
    for k, component in terms.items():
        if exog is None or component not in results.scores or names[k] not in columns[: exog.shape[1]]:
            return False
        scores, values = np.sort(results.scores[component]), exog[:, columns.index(names[k])]
        slack = 1e-6 * np.ptp(scores)  # enough for a trip through float32 or a CSV file
        if (np.searchsorted(scores, values - slack) == np.searchsorted(scores, values + slack)).any():
            return False
    return True
