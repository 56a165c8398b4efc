"""The results of an FPCA: the estimates, labelled and in the user's units, with statsmodels' vocabulary."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults

from fdastats import storage
from fdastats.components.estimate import Level
from fdastats.components.prediction import Scores
from fdastats.likelihood.fit import LikelihoodEstimate
from fdastats.models.base import CurveModel
from fdastats.models.fpca import (
    contrasts,
    diagnostics,
    hypotheses,
    inference,
    levels,
    paper,
    plots,
    prediction,
    regression,
    summary,
)
from fdastats.models.fpca.fit import Fit


class FPCAResults(levels.ComponentResults, storage.Saved, LikelihoodModelResults):
    """A fitted functional principal component analysis; see `FPCA.fit`.

    Everything is a labelled pandas object in the user's units. Components are named PC1, PC2, ...
    `params` lists the covariates' constant effects, then the eigenvalues, then the noise variance.
    For nested curves it has the eigenvalues of each `level`, and the components here are those of both together.
    """

    model: CurveModel

    def __init__(self, model: CurveModel, fit: Fit) -> None:
        self._describe(fit, Level(fit.estimate.components, fit.estimate.retained))
        effects, prefixes = (
            fit.reader.formula.constant_names,
            [f"{name} " for name in levels.level_names(fit)] or [""],
        )
        own = zip(prefixes[::-1], fit.estimate.levels[::-1])
        variances = [f"{prefix}{name} Var" for prefix, level in own for name in levels.component_names(level)]
        self._n_effects, names = len(effects), [*effects, *variances, "Noise Var"]
        self._units = np.r_[np.ones(len(effects)), np.full(len(variances), fit.reader.axis.length), 1]
        params = pd.Series(fit.estimate.params * self._units, names)
        super().__init__(model._for_results(names), params, scale=self.sigma2, use_t=True)
        del self.normalized_cov_params  # statsmodels' None would hide the property

    curves, to_curves = prediction.curves, prediction.to_curves
    transform, score_covariances = prediction.transform, prediction.score_covariances
    predict, get_prediction = prediction.predict, prediction.get_prediction
    bands, bootstrap = inference.bands, inference.bootstrap
    coefficient_function = regression.coefficient_function

    cov_params, conf_int, t_test = hypotheses.cov_params, hypotheses.conf_int, hypotheses.t_test
    bse, tvalues, pvalues = (
        cached_property(hypotheses.bse),
        cached_property(hypotheses.tvalues),
        property(hypotheses.pvalues),
    )
    normalized_cov_params = cached_property(lambda self: self.cov_params() / self.scale)
    df_effects = cached_property(hypotheses.df_effects)
    wald_test, wald_test_terms, t_test_pairwise = (
        hypotheses.wald_test,
        hypotheses.wald_test_terms,
        hypotheses.t_test_pairwise,
    )

    effect_curves, effect_tests = (
        cached_property(contrasts.effect_curves),
        cached_property(contrasts.effect_tests),
    )
    effect, contrast, group_curves = contrasts.effect, contrasts.contrast, contrasts.group_curves

    level, icc, icc_limits = levels.level, property(levels.icc), levels.icc_limits

    summary = summary.summary

    outliers, noise_sd = cached_property(diagnostics.outliers), cached_property(diagnostics.noise_sd)
    get_influence = diagnostics.get_influence

    rates, bandwidths = cached_property(paper.rates), cached_property(paper.bandwidths)
    variance, cv_curves = cached_property(paper.variance), cached_property(paper.cv_curves)
    sigma2_estimates = cached_property(paper.sigma2_estimates)

    plot, plot_mean, plot_curves = plots.plot, plots.plot_mean, plots.plot_curves
    plot_residuals, plot_icc = plots.plot_residuals, levels.plot_icc
    plot_design, plot_cv = plots.plot_design, plots.plot_cv
    plot_effects, plot_groups = plots.plot_effects, plots.plot_groups

    @property
    def method(self) -> str:
        """'local-linear' or 'likelihood'."""
        return self._fit.estimate.method

    @property
    def domain(self) -> tuple[Any, Any]:
        """The time range analysed."""
        return self._fit.reader.axis.domain

    @property
    def n_subjects(self) -> int:
        """The number of subjects with a usable visit."""
        return len(self._fit.subject_labels)

    @property
    def nobs(self) -> int:
        """The number of visits used."""
        return self._fit.sample.n_rows if self._fit.study else self._fit.design.n_rows

    @property
    def sigma2(self) -> float:
        """The noise variance in use: the `likelihood` entry of `sigma2_estimates`."""
        return float(self._fit.estimate.model.family.sigma2)

    @property
    def converged(self) -> bool:
        """Whether the likelihood method converged. The local-linear one has nothing to iterate."""
        return not isinstance(self._fit.estimate, LikelihoodEstimate) or self._fit.estimate.converged

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Subjects by components."""
        return self._score_frame(self._fit.scores, self._fit.labels)

    @cached_property
    def fittedvalues(self) -> pd.Series | None:
        """Each subject's curve at its visits, on the index of the rows used. None after `remove_data`."""
        return self._fit.study and self._fit.study.series(self._fit.fitted)

    @cached_property
    def resid(self) -> pd.Series | None:
        """The values less `fittedvalues`. None after `remove_data`."""
        return self._fit.study and self._fit.study.series(self._fit.sample.value - self._fit.fitted)

    @property
    def llf(self) -> float:
        """The Gaussian marginal log-likelihood of the model with the retained components.

        If some that the data support are left out, that model's noise variance is estimated again.
        """
        return self._fit.llf

    @property
    def df_model(self) -> float:
        """The effective number of parameters, which `aic` and `bic` count."""
        return float(self._fit.estimate.df[self.n_components])

    @property
    def df_resid(self) -> int:
        """The degrees of freedom of tests and limits: the subjects, less one and the covariates."""
        return max(self.n_subjects - 1 - len(self._fit.reader.formula.names), 1)

    @property
    def aic(self) -> float:
        """Akaike's criterion, with `df_model` parameters."""
        return -2 * self.llf + 2 * self.df_model

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with `df_model` parameters and the number of subjects as the sample size."""
        return -2 * self.llf + float(np.log(self.n_subjects)) * self.df_model

    @cached_property
    def local_linear(self) -> "FPCAResults | None":
        """The paper's estimator on the same rows, computed on first use. None where it does not exist,
        as with effects that vary or nested curves."""
        local = self._fit.local
        return self if local is None else FPCAResults(self.model, local) if isinstance(local, Fit) else None

    def remove_data(self) -> None:
        """Drop the visits, after computing what the summary and the prediction limits need.

        Each subject's label, scores and their covariance stay, so known subjects can still be
        predicted. The model that was fitted keeps its data.
        """
        stripped = FPCAResults(self.model._around(self._fit.reader, None), self._fit.without_visits())
        self.__dict__ = dict(vars(stripped))

    def _stored(self) -> dict[str, Any]:
        return {"model": self.model} | self._fit.stored()

    @classmethod
    def _restored(cls, computed: dict[str, Any], **parts: Any) -> Self:
        model = parts.pop("model")
        return cls(model, Fit.restored(model._reader, model._study, computed, **parts))

    def _score_frame(self, scores: Scores, labels: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(scores.reported * self._root_length, labels, self._names)


storage.register(fpca=FPCAResults)
