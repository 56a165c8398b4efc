"""What the results of one response and of several share: parameters, scores, fit statistics and saving."""

from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults

from fdastats import storage
from fdastats.components.estimate import Level
from fdastats.components.prediction import Scores
from fdastats.models.base import CurveModel
from fdastats.models.fpca import classes, counts, hypotheses, levels, prediction
from fdastats.models.fpca.fit import Fit


class FittedResults(levels.ScoreResults, storage.Saved, LikelihoodModelResults):
    """Results whose `params` are the constant effects, then the eigenvalues, then the noise."""

    model: CurveModel
    _kind_of_fit: ClassVar[type[Fit]] = Fit

    def __init__(self, model: CurveModel, fit: Any) -> None:
        self._describe(fit, Level(fit.estimate.components, fit.estimate.retained))
        formula = fit.reader.formula
        prefixes = [f"{value.name} " for value in formula.responses] or [""]
        effects = [prefix + name for prefix in prefixes for name in formula.constant_names]
        noise = [
            p + name
            for p, (_, own) in zip(prefixes, fit.estimate.responses)
            for name in own.model.family.parameters
        ]
        own = zip([f"{name} " for name in levels.level_names(fit)[::-1]] or [""], fit.estimate.levels[::-1])
        variances = [f"{prefix}{name} Var" for prefix, level in own for name in levels.component_names(level)]
        self._n_effects, self._n_noise, names = len(effects), len(noise), [*effects, *variances, *noise]
        self._units = np.repeat([1, fit.reader.axis.length, 1], [len(effects), len(variances), len(noise)])
        params = pd.Series(fit.estimate.params * self._units, names)
        super().__init__(
            model._for_results(names), params, scale=float(params.get("Noise Var", 1)), use_t=True
        )
        del self.normalized_cov_params  # statsmodels' None would hide the property

    effect_ratios, cluster = counts.effect_ratios, classes.cluster
    transform, score_covariances = prediction.transform, prediction.score_covariances
    cov_params, conf_int, t_test = hypotheses.cov_params, hypotheses.conf_int, hypotheses.t_test
    bse = cached_property(hypotheses.bse)
    tvalues = cached_property(hypotheses.tvalues)
    pvalues = property(hypotheses.pvalues)
    normalized_cov_params = cached_property(lambda self: self.cov_params() / self.scale)
    df_effects = cached_property(hypotheses.df_effects)
    wald_test, wald_test_terms = hypotheses.wald_test, hypotheses.wald_test_terms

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
    def converged(self) -> bool:
        """Whether the likelihood method converged. The local-linear one has nothing to iterate."""
        return getattr(self._fit.estimate, "converged", True)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Subjects by components."""
        return self._score_frame(self._fit.scores, self._fit.labels)

    @property
    def llf(self) -> float:
        """The marginal log-likelihood of the model with the retained components.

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
        return self._fit.df_resid

    @property
    def aic(self) -> float:
        """Akaike's criterion, with `df_model` parameters."""
        return -2 * self.llf + 2 * self.df_model

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with `df_model` parameters and the number of subjects as the sample size."""
        return -2 * self.llf + float(np.log(self.n_subjects)) * self.df_model

    def remove_data(self) -> None:
        """Drop the visits, after computing what the summary and the prediction limits need.

        Each subject's label, scores and their covariance stay, so known subjects can still be
        predicted. The model that was fitted keeps its data.
        """
        stripped = type(self)(self.model._around(self._fit.reader, None), self._fit.without_visits())
        self.__dict__ = dict(vars(stripped))

    def _stored(self) -> dict[str, Any]:
        return {"model": self.model} | self._fit.stored()

    @classmethod
    def _restored(cls, computed: dict[str, Any], **parts: Any) -> Self:
        model = parts.pop("model")
        return cls(model, cls._kind_of_fit.restored(model._reader, model._study, computed, **parts))

    def _score_frame(self, scores: Scores, labels: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(scores.reported * self._root_length, labels, self._names)
