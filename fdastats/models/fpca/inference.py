"""Standard errors, tests, bands and the bootstrap of an FPCA. All are computed on first use."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.base.model import LikelihoodModelResults

from fdastats._options import count, level, one_of, table_fits
from fdastats._runtime import threads
from fdastats.decomposition.bootstrap import resample
from fdastats.decomposition.perturbation import band
from fdastats.models.fpca.fitted import Fitted
from fdastats.report.limits import limits_frame, symmetric_limits


@dataclass(frozen=True)
class BootstrapResults:
    """Refits on resampled subjects, with each refit's components matched to the original's.

    Attributes
    ----------
    params : DataFrame
        Replicates by parameters.
    mean : DataFrame
        Replicates by times.
    eigenfunctions : dict of DataFrame
        For each component, replicates by times.
    n_redrawn : int
        The resamples that were drawn again because they lacked a level or a component.
    """

    params: pd.DataFrame
    mean: pd.DataFrame
    eigenfunctions: dict[str, pd.DataFrame]
    n_redrawn: int
    _estimates: pd.DataFrame

    @property
    def eigenvalues(self) -> pd.DataFrame:
        """Replicates by components."""
        names = list(self.eigenfunctions)
        return self.params[[f"{name} Var" for name in names]].set_axis(names, axis=1)

    @property
    def bse(self) -> pd.Series:
        """The standard deviation of each parameter over the replicates."""
        return self.params.std()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile limits of the parameters. Unlike the fit's own, they leave smoothing bias in."""
        return self.params.quantile([level(alpha) / 2, 1 - alpha / 2]).T.set_axis([0, 1], axis=1)

    def bands(self, what: str = "mean", alpha: float = 0.05) -> pd.DataFrame:
        """Pointwise percentile limits for 'mean' or a component such as 'PC1'."""
        replicates = ({"mean": self.mean} | self.eigenfunctions)[one_of("what", what, self._estimates)]
        return limits_frame(
            self._estimates[what], *np.quantile(replicates, [level(alpha) / 2, 1 - alpha / 2], axis=0)
        )


class Inference(Fitted):
    """The part of `FPCAResults` that says how far the estimates can be trusted."""

    @cached_property
    def _arrays(self) -> LikelihoodModelResults:
        """The parameters as plain arrays, which is how statsmodels' tests take them."""
        covariance = self._uncertainty.params_cov * np.outer(self._units, self._units)
        arrays = LikelihoodModelResults(self.model, self.params.to_numpy(), covariance, use_t=True)
        arrays.df_resid = self.df_resid
        return arrays

    @property
    def _is_effect(self) -> np.ndarray:
        return np.arange(len(self.params)) < len(self._reader.formula.names)

    def cov_params(self, *args: Any, **kwargs: Any) -> Any:
        """The covariance of `params`, allowing for correlation within subjects.

        With arguments, as statsmodels' ``cov_params``.
        """
        covariance = self._arrays.cov_params(*args, **kwargs)
        return (
            covariance if args or kwargs else pd.DataFrame(covariance, self.params.index, self.params.index)
        )

    @cached_property
    def bse(self) -> pd.Series:
        """The standard errors of `params`."""
        return pd.Series(np.sqrt(np.diag(self.cov_params())), self.params.index)

    @cached_property
    def tvalues(self) -> pd.Series:
        """The effects over their standard errors; NaN for variances."""
        return (self.params / self.bse).where(self._is_effect)

    @cached_property
    def pvalues(self) -> pd.Series:
        """Two-sided, from Student's t with `df_resid` degrees of freedom; NaN for variances."""
        return pd.Series(2 * stats.t.sf(np.abs(self.tvalues), self.df_resid), self.params.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence limits of `params`.

        Those of variances are set on the log scale around the bias-corrected estimate, and always
        hold the estimate itself.
        """
        error, is_effect, params = self._uncertainty, self._is_effect, self.params.to_numpy()
        dof = np.where(is_effect, self.df_resid, error.dof)
        margin = stats.t.isf(level(alpha) / 2, dof) * self.bse.to_numpy()
        centre = np.where(is_effect, 1, error.params * self._units)
        # On the log scale a variance that may well be zero would get an absurd upper limit.
        ratio = margin / centre
        factor = np.exp(ratio.clip(max=1))
        lower = np.minimum(centre * np.minimum(1 / factor, (2 - ratio).clip(0) / factor), params)
        upper = np.maximum(centre * factor * ratio.clip(min=1), params)
        limits = np.where(is_effect, [params - margin, params + margin], [lower, upper])
        return pd.DataFrame(limits.T, self.params.index)

    def t_test(self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> Any:
        """Test linear hypotheses one at a time, as in statsmodels: ``res.t_test("age = 0")``."""
        return self._arrays.t_test(r_matrix, cov_p, use_t)

    def wald_test(self, r_matrix: Any, *args: Any, scalar: bool = True, **kwargs: Any) -> Any:
        """Test linear hypotheses jointly, as in statsmodels. `f_test` is its F form."""
        return self._arrays.wald_test(r_matrix, *args, scalar=scalar, **kwargs)

    def bands(self, what: str = "mean", alpha: float = 0.05, simultaneous: bool = False) -> pd.DataFrame:
        """Confidence limits for the mean or an eigenfunction, corrected for smoothing bias.

        Parameters
        ----------
        what : str
            'mean', or a component such as 'PC1'.
        alpha : float
        simultaneous : bool
            Cover the whole curve at once, not each time on its own.

        Returns
        -------
        DataFrame
            `estimate`, `lower` and `upper` on the grid.
        """
        one_of("what", what, ["mean", *self._components])
        alpha, error = level(alpha), self._uncertainty
        if what == "mean":
            estimate, corrected, errors = self.mean, error.mean, error.mean_errors
        else:
            k, estimate = self._components.get_loc(what), self.eigenfunctions[what]
            corrected = error.eigenfunctions[:, k] / self._root_length
            errors = error.eigenfunction_errors[:, :, k] / self._root_length
        shown = self._shown
        limits = band(estimate.to_numpy(), corrected[shown], errors[:, shown], error.dof, alpha, simultaneous)
        return limits_frame(estimate, *limits)

    def bootstrap(self, reps: int = 200, rng: Any = None) -> BootstrapResults:
        """Refit on subjects drawn with replacement, with this fit's smoothness.

        Parameters
        ----------
        reps : int
            The number of refits.
        rng : int or numpy.random.Generator, optional
            A seed, for results that can be repeated.
        """
        table_fits("The bootstrap", count("reps", reps, 2), len(self.grid) * (1 + self.n_components))
        sample = self.model._data("bootstrap()").sample
        with threads(self._n_jobs):
            draws = resample(sample, self._estimate, self._options, reps, np.random.default_rng(rng))
        params, means, functions, redrawn = draws
        functions = functions[:, self._shown] / self._root_length
        return BootstrapResults(
            pd.DataFrame(params * self._units, columns=self.params.index),
            pd.DataFrame(means[:, self._shown], columns=self.grid),
            {
                name: pd.DataFrame(functions[:, :, k], columns=self.grid)
                for k, name in enumerate(self._components)
            },
            redrawn,
            self.eigenfunctions.assign(mean=self.mean),
        )

    def coefficient_function(self, fitted: Any, alpha: float = 0.05) -> pd.DataFrame:
        """beta(t) of a regression on the scores: its coefficients times the eigenfunctions.

        The limits are pointwise. They treat the scores and the eigenfunctions as known.

        Parameters
        ----------
        fitted : statsmodels results
            Any fit with one row per subject, among whose terms are some of PC1, PC2, ...
        alpha : float

        Returns
        -------
        DataFrame
            `estimate`, `lower` and `upper` on the grid.
        """
        params = np.asarray(fitted.params)
        names = list(fitted.params.index if isinstance(fitted.params, pd.Series) else fitted.model.exog_names)
        used = [k for k, name in enumerate(names) if re.search(r"\bPC\d+\b", str(name))]
        if params.ndim != 1 or not used or any(names[k] not in self._components for k in used):
            raise ValueError(
                f"beta(t) needs one equation with scores among {list(self._components)} as plain terms, but "
                f"the regression's terms are {names}. Join res.scores to a table of subjects, keep their "
                "names, and leave them untransformed."
            )
        functions = self.eigenfunctions[[names[k] for k in used]]
        covariance = np.asarray(fitted.cov_params())[np.ix_(used, used)]
        se = np.sqrt((functions.to_numpy() @ covariance * functions.to_numpy()).sum(axis=1))
        dof = (
            getattr(fitted, "df_resid_inference", fitted.df_resid)
            if getattr(fitted, "use_t", False)
            else np.inf
        )
        return symmetric_limits(functions @ params[used], se, dof, alpha)
