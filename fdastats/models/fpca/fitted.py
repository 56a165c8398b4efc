"""The estimates of an FPCA, labelled and in the user's units."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults

from fdastats._options import table_fits
from fdastats._runtime import threads
from fdastats._types import Floats
from fdastats.data.study import Study
from fdastats.decomposition.estimate import Estimate, Options, Uncertainty
from fdastats.decomposition.methods import METHODS
from fdastats.decomposition.prediction import Scores, deviations
from fdastats.decomposition.scores import log_likelihood
from fdastats.models.base import CurveModel
from fdastats.models.options import ROLES
from fdastats.report.design import Design
from fdastats.report.fpca_summary import rates_table


class Fitted(LikelihoodModelResults):
    """The part of `FPCAResults` that labels the estimates.

    Estimators work on the unit interval of time. On a domain of length L, eigenvalues are L times
    theirs, and eigenfunctions and scores are theirs divided and multiplied by sqrt(L).
    """

    model: CurveModel

    def __init__(
        self,
        model: CurveModel,
        options: Options,
        estimate: Estimate,
        times: Floats,
        labels: pd.Index,
        scores: Scores,
        n_jobs: int | None = None,
    ) -> None:
        self._options, self._estimate, self._times = options, estimate, times
        self._labels, self._scores, self._n_jobs = labels, scores, n_jobs
        self._reader, self._axis = model._reader, model._reader.axis
        self._shown, self._root_length = estimate.model.grid.shown, np.sqrt(self._axis.length)
        self._components = pd.Index([f"PC{k + 1}" for k in range(estimate.retained)], dtype=str)
        effects = self._reader.formula.names
        names = [*effects, *(f"{name} Var" for name in self._components), "Noise Var"]
        self._units = np.r_[np.ones(len(effects)), np.full(estimate.retained, self._axis.length), 1]
        params = np.r_[estimate.model.effects, estimate.kept.eigenvalues, estimate.model.sigma2] * self._units
        super().__init__(model._for_results(names), pd.Series(params, names), scale=self.sigma2, use_t=True)

    @property
    def method(self) -> str:
        """'local-linear' or 'likelihood'."""
        return self._options.method

    @property
    def domain(self) -> tuple[Any, Any]:
        """The time range analysed."""
        return self._axis.domain

    @property
    def n_components(self) -> int:
        """The number of components retained."""
        return self._estimate.retained

    @property
    def n_subjects(self) -> int:
        """The number of subjects with a usable visit."""
        return len(self._labels)

    @property
    def nobs(self) -> int:
        """The number of visits used."""
        return self._study.sample.n_rows if self._study else self._design.n_rows

    @cached_property
    def grid(self) -> pd.Index:
        """The times at which the curves are given."""
        return self._axis.to_times(self._times)

    @cached_property
    def mean(self) -> pd.Series:
        """The mean curve, with covariates at their averages over the visits."""
        return self._on_grid(self._estimate.model.mean, "mean")

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The covariance surface, before truncation to the retained components."""
        return pd.DataFrame(
            self._estimate.covariance[self._shown, self._shown], self.grid, self.grid, copy=True
        )

    @cached_property
    def correlation(self) -> pd.DataFrame:
        """The correlation surface of the retained components; NaN where they have no variance."""
        loadings = self.eigenfunctions * np.sqrt(self.eigenvalues)
        loadings = loadings.div(np.sqrt((loadings**2).sum(axis=1)), axis=0)
        return (
            (loadings @ loadings.T).clip(-1, 1).where(np.full(self.covariance.shape, self.n_components > 0))
        )

    @cached_property
    def variance(self) -> pd.Series:
        """The paper's V: the smoothed squares, which is G(t, t) plus the noise variance."""
        return self._on_grid(self._estimate.variance, "variance")

    @cached_property
    def eigenvalues(self) -> pd.Series:
        """The variances of the scores, in value squared times time."""
        return pd.Series(
            self._estimate.kept.eigenvalues * self._axis.length, self._components, name="eigenvalue"
        )

    @cached_property
    def eigenfunctions(self) -> pd.DataFrame:
        """Grid by components, each with unit L2 norm."""
        functions = self._estimate.kept.eigenfunctions[self._shown] / self._root_length
        return pd.DataFrame(functions, self.grid, self._components)

    @cached_property
    def explained_variance_ratio(self) -> pd.Series:
        """Each retained eigenvalue's share of the whole positive spectrum."""
        shares = self._estimate.kept.eigenvalues / self._estimate.spectrum.sum()
        return pd.Series(shares, self._components, name="explained_variance_ratio")

    @property
    def sigma2(self) -> float:
        """The noise variance in use: the `likelihood` entry of `sigma2_estimates`."""
        return float(self._estimate.model.sigma2)

    @cached_property
    def sigma2_estimates(self) -> pd.Series:
        """The average of V(t) - G(t, t) over the domain (`moment`) and its central half (`trimmed`),
        and the `likelihood` estimate."""
        return pd.Series(self._estimate.noise, name="sigma2")

    @cached_property
    def bandwidths(self) -> pd.Series | None:
        """The local-linear bandwidths in the unit of time (days, for dates); None for the likelihood method."""
        if self.method != "local-linear":
            return None
        half_widths = np.array([bandwidth.value for bandwidth in self._estimate.details.bandwidths])
        return pd.Series(self._in_time_units(half_widths), ROLES, name="bandwidth")

    @cached_property
    def cv_curves(self) -> dict[str, pd.DataFrame]:
        """For each bandwidth that was selected, the candidates' held-out scores above the best."""
        bandwidths = self._estimate.details.bandwidths
        return {
            role: pd.DataFrame(
                {"squared_error": bandwidth.squared_error, "deviance": bandwidth.deviance},
                pd.Index(self._in_time_units(bandwidth.candidates), name="bandwidth"),
                dtype=float,
            ).sort_index()
            for role, bandwidth in zip(ROLES[-len(bandwidths) :], bandwidths)
            if bandwidth.candidates is not None
        }

    @cached_property
    def rates(self) -> pd.DataFrame | None:
        """The paper's rate bounds for the weights and bandwidths used; None for the likelihood method."""
        return rates_table(self._estimate.details.rates) if self.method == "local-linear" else None

    @property
    def converged(self) -> bool:
        """Whether the likelihood method converged. The local-linear one has nothing to iterate."""
        return self.method == "local-linear" or self._estimate.details.converged

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Subjects by components."""
        return self._score_frame(self._scores, self._labels)

    @cached_property
    def fittedvalues(self) -> pd.Series | None:
        """Each subject's curve at its visits, on the index of the rows used. None after `remove_data`."""
        return self._study.series(self._fitted(self._study)) if self._study else None

    @cached_property
    def resid(self) -> pd.Series | None:
        """The values less `fittedvalues`. None after `remove_data`."""
        return (
            self._study.series(self._study.sample.value - self._fitted(self._study)) if self._study else None
        )

    @cached_property
    def llf(self) -> float:
        """The Gaussian marginal log-likelihood of the retained components."""
        with threads(self._n_jobs):
            return log_likelihood(self.model._data("llf").sample, self._estimate.kept)

    @property
    def df_model(self) -> float:
        """The effective number of parameters, which `aic` and `bic` count."""
        return float(self._estimate.df[self.n_components])

    @property
    def df_resid(self) -> int:
        """The degrees of freedom of tests and limits: the subjects, less one and the effects."""
        return max(self.n_subjects - 1 - len(self._reader.formula.names), 1)

    @property
    def aic(self) -> float:
        """Akaike's criterion, with `df_model` parameters."""
        return -2 * self.llf + 2 * self.df_model

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with `df_model` parameters and the number of subjects as the sample size."""
        return -2 * self.llf + float(np.log(self.n_subjects)) * self.df_model

    def curves(self, times: Any = None) -> pd.DataFrame:
        """Each subject's fitted trajectory, with the effects of its fixed covariates.

        Parameters
        ----------
        times : array_like, optional
            By default the grid. Times outside the domain give NaN, with a warning.

        Returns
        -------
        DataFrame
            Subjects by times.
        """
        kept = self._estimate.kept
        if self._levels is None:
            raise ValueError(
                "A covariate changes over a subject's visits, so a subject has no single curve. "
                "Use predict() with the covariates' values at each time."
            )
        if times is None:
            index, unit = self.grid, kept.grid.points[self._shown]
        else:
            index, numbers = self._axis.requested(times)
            unit = self._axis.to_unit(numbers)
        table_fits("The curves", self.n_subjects, len(unit))
        values = self._scores.reported @ kept.grid.at(unit, kept.eigenfunctions).T
        values += kept.grid.at(unit, kept.mean)
        values += self._levels[:, None]
        return pd.DataFrame(values, self._labels, index, copy=False)

    @property
    def _study(self) -> Study | None:
        return self.model._study

    @cached_property
    def _levels(self) -> Floats | None:
        """Each subject's shift by its covariates; None if they change over visits."""
        sample, model = self.model._data("curves()").sample, self._estimate.model
        first = sample.covariates[sample.starts[:-1]]
        if not np.array_equal(sample.per_row(first), sample.covariates):
            return None
        return (first - model.covariate_means) @ model.effects

    @cached_property
    def _design(self) -> Design:
        return Design.of(self.model._data("summary()"), self._axis)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        sample = self.model._data("Uncertainty").sample
        with threads(self._n_jobs):
            return METHODS[self.method].uncertainty(sample, self._estimate, self._options)

    def _fitted(self, study: Study) -> Floats:
        sample, model = study.sample, self._estimate.model
        with threads(self._n_jobs):
            own = deviations(
                model, sample.time, self._scores.reported, sample.per_row(np.arange(self.n_subjects))
            )
        return model.population(sample.time, sample.covariates) + own

    def _on_grid(self, values: Floats, name: str) -> pd.Series:
        return pd.Series(values[self._shown], self.grid, name=name, copy=True)

    def _score_frame(self, scores: Scores, labels: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(scores.reported * self._root_length, labels, self._components)

    def _in_time_units(self, half_widths: Floats) -> Floats:
        return half_widths * self._axis.length / self._options.kernel.half_width
