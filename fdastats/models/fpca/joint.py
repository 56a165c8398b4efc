"""The results of several responses fitted together."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from fdastats import storage
from fdastats._options import level, one_of, table_fits
from fdastats.models.base import CurveModel
from fdastats.models.fpca import charts, inference, joint_report, prediction
from fdastats.models.fpca.base import FittedResults
from fdastats.models.fpca.response import JointFit
from fdastats.models.fpca.results import FPCAResults


class JointResults(FittedResults):
    """A joint fit of several responses, from a formula such as ``"y1 + y2 ~ fpc(time, subject)"``.

    Each subject has one set of `scores`. Curves are indexed by response and time, and are in their response's
    unit. `params` lists each response's constant effects, then the eigenvalues, then each response's noise
    variance. `response` gives one response with all that `FPCAResults` has.
    """

    _fit: JointFit
    _kind_of_fit = JointFit

    bootstrap, summary, plot = inference.bootstrap, joint_report.summary, joint_report.plot
    plot_mean, plot_eigenfunctions = joint_report.plot_mean, joint_report.plot_eigenfunctions
    plot_shares, plot_cross_correlation = joint_report.plot_shares, joint_report.plot_cross_correlation

    @property
    def responses(self) -> pd.Index:
        """Their names, as in the formula."""
        return pd.Index([value.name for value in self._fit.reader.formula.responses], name="response")

    def response(self, name: str) -> FPCAResults:
        """One response, with the names of a fit to it alone.

        Its `eigenvalues` and `scores` are the joint ones. Its `eigenfunctions` are its part of the joint ones, so
        that scores times eigenfunctions give its curves. Its `transform` and ``observed=`` read every response.

        Parameters
        ----------
        name : str
            As in the formula, such as 'np.log(bili)'.
        """
        return self._responses[one_of("name", name, self.responses)]

    @cached_property
    def _responses(self) -> dict[str, FPCAResults]:
        return {name: ResponseResults(self.model, self._fit, r) for r, name in enumerate(self.responses)}

    def _stacked(self, of_response: Callable[[FPCAResults], Any], axis: Any = 0) -> Any:
        """What each response has, under its name; None if none has it."""
        parts = {
            name: part for name, own in self._responses.items() if (part := of_response(own)) is not None
        }
        return pd.concat(parts, axis=axis, names=["response"]) if parts else None

    def _by_row(self, of_response: Callable[[FPCAResults], Any]) -> pd.DataFrame | None:
        """A column for each response, on the rows that were used."""
        if (study := self._fit.study) is None:
            return None
        table = np.full((len(study.index), len(self.responses)), np.nan)
        for column, read, own in zip(table.T, ~np.isnan(self.model.endog.T), self._responses.values()):
            column[read] = of_response(own)
        return pd.DataFrame(table, study.index, self.responses)

    @property
    def nobs(self) -> int:
        """The number of readings used, of all responses."""
        return sum(own.nobs for own in self._responses.values())

    @cached_property
    def mean(self) -> pd.Series:
        """The mean curves, with covariates at their averages over each response's readings."""
        return self._stacked(lambda own: own.mean)

    @cached_property
    def eigenfunctions(self) -> pd.DataFrame:
        """Responses and times by components. Their squared norms, times the `weights`, add up to 1."""
        return self._stacked(lambda own: own.eigenfunctions)

    @property
    def weights(self) -> pd.Series:
        """What each response counts for in the components: the inverse of its curves' total variance, or 1."""
        return pd.Series(self._fit.estimate.weights, self.responses, name="weight")

    @cached_property
    def shares(self) -> pd.DataFrame:
        """Components by responses: each response's share of each component."""
        parts, kept = self._fit.estimate.parts, slice(self.n_components)
        norms = [part.grid.weights @ part.eigenfunctions[kept](part.grid.points) ** 2 for part in parts]
        return pd.DataFrame(np.transpose(norms), self._names, self.responses) * self.weights

    def _loadings(self, name: str) -> pd.DataFrame:
        return pd.DataFrame(self.response(name)._level.components.loadings(self._fit.points), self.grid)

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """Of the curves, between every two pairs of response and time."""
        table_fits("The covariance", len(self.mean), len(self.mean))
        loadings = self._stacked(lambda own: self._loadings(own._fit.reader.value_name))
        return loadings @ loadings.T

    @cached_property
    def correlation(self) -> pd.DataFrame:
        """The `covariance` as correlations; NaN where curves have no variance."""
        sd = np.sqrt(np.diag(self.covariance))
        return self.covariance.div(sd, axis=0).div(sd, axis=1).clip(-1, 1)

    def cross_covariance(self, first: str, second: str) -> pd.DataFrame:
        """The covariance of two responses' curves, noise apart.

        Parameters
        ----------
        first, second : str
            The responses whose times are the rows, and the columns.
        """
        return self._loadings(first) @ self._loadings(second).T

    def cross_correlation(self, first: str, second: str) -> pd.DataFrame:
        """The `cross_covariance` as correlations.

        Parameters
        ----------
        first, second : str
        """
        down, across = (np.linalg.norm(self._loadings(name), axis=1) for name in (first, second))
        return self.cross_covariance(first, second).div(down, axis=0).div(across, axis=1).clip(-1, 1)

    @cached_property
    def curve_correlation(self) -> pd.DataFrame:
        """Responses by responses: the correlation of their curves at one time, pooled over the domain."""
        grid = self._level.components.grid
        flat = np.array(
            [
                (part.loadings(grid.points).T * np.sqrt(grid.weights)).ravel()
                for part in self._fit.estimate.parts
            ]
        )
        covariance = pd.DataFrame(flat @ flat.T, self.responses, self.responses)
        return covariance.div(sd := np.sqrt(np.diag(covariance)), axis=0).div(sd, axis=1).clip(-1, 1)

    @property
    def sigma2(self) -> pd.Series:
        """Each response's noise variance."""
        return pd.Series([own.sigma2 for own in self._responses.values()], self.responses, name="sigma2")

    @property
    def noise_correlation(self) -> pd.DataFrame:
        """Responses by responses, for readings at one visit. It is 0 where chance explains it."""
        return pd.DataFrame(self._fit.estimate.model.correlation, self.responses, self.responses, copy=True)

    @cached_property
    def effect_curves(self) -> pd.DataFrame:
        """Responses and times by the columns of the ``varying`` terms."""
        return self._stacked(lambda own: own.effect_curves)

    @cached_property
    def effect_tests(self) -> pd.DataFrame:
        """`FPCAResults.effect_tests`, by response and term."""
        return self._stacked(lambda own: own.effect_tests)

    @cached_property
    def rates(self) -> pd.DataFrame | None:
        """Each response's rate bounds."""
        return self._stacked(lambda own: own.rates)

    @cached_property
    def outliers(self) -> pd.DataFrame | None:
        """The gross errors, by response and row. Each is judged by its own response."""
        return self._stacked(lambda own: own.outliers)

    @cached_property
    def fittedvalues(self) -> pd.DataFrame | None:
        """Each subject's curves at its readings, with a column for each response."""
        return self._by_row(lambda own: own.fittedvalues)

    @cached_property
    def resid(self) -> pd.DataFrame | None:
        """The readings less `fittedvalues`."""
        return self._by_row(lambda own: own.resid)

    @cached_property
    def noise_sd(self) -> pd.DataFrame | None:
        """The noise's standard deviation at each reading."""
        return self._by_row(lambda own: own.noise_sd)

    def curves(self, times: Any = None, derivative: int = 0) -> pd.DataFrame:
        """Subjects by pairs of response and time. A response that a subject lacks is predicted from its others.

        Parameters
        ----------
        times, derivative
            As in `FPCAResults.curves`.
        """
        return self._stacked(lambda own: own.curves(times, derivative), axis=1)

    def inverse_transform(self, scores: Any, times: Any = None, derivative: int = 0) -> pd.DataFrame:
        """Rows by pairs of response and time: the curves that have these scores.

        Parameters
        ----------
        scores, times, derivative
            As in `FPCAResults.inverse_transform`.
        """
        return self._stacked(lambda own: own.inverse_transform(scores, times, derivative), axis=1)

    def centiles(self, q: Any = charts.USUAL, exog: Any = None) -> pd.DataFrame:
        """Each response's reference curves, under its name.

        Parameters
        ----------
        q, exog
            As in `FPCAResults.centiles`.
        """
        return self._stacked(lambda own: own.centiles(q, exog))

    def bands(self, what: str = "mean", alpha: float = 0.05, simultaneous: bool = False) -> pd.DataFrame:
        """Confidence limits by response and time.

        Parameters
        ----------
        what, alpha, simultaneous
            As in `FPCAResults.bands`. A simultaneous band covers every response at once, by Bonferroni's rule.
        """
        shared = len(self.responses) if simultaneous else 1
        return self._stacked(lambda own: own.bands(what, level(alpha) / shared, simultaneous))

    def predict(self, exog: Any = None, observed: Any = None, which: str = "subject") -> pd.DataFrame:
        """Predict every response at each row of `exog`, from whichever of them were read.

        Parameters
        ----------
        exog, observed, which
            As in `FPCAResults.predict`. A response that `observed` lacks was not read.

        Returns
        -------
        DataFrame
            A column for each response.
        """
        rows, found = prediction.predicted(
            self._fit, self._fit.responses, exog, observed, which, with_limits=False
        )
        return pd.DataFrame(np.column_stack(found), rows.index, self.responses)

    def get_prediction(
        self, exog: Any = None, observed: Any = None, which: str = "subject"
    ) -> dict[str, Any]:
        """`predict` with limits, by response.

        Parameters
        ----------
        exog, observed, which
            As in `FPCAResults.get_prediction`.
        """
        _, found = prediction.predicted(
            self._fit, self._fit.responses, exog, observed, which, with_limits=True
        )
        return dict(zip(self.responses, found))


class ResponseResults(FPCAResults):
    """One response of a joint fit; see `JointResults.response`. It is saved with the whole fit."""

    def __init__(self, joint_model: CurveModel, joint: JointFit, which: int) -> None:
        self._joint_model, self._joint, self._which, fit = joint_model, joint, which, joint.responses[which]
        super().__init__(joint_model._around(fit.reader, fit.study), fit)

    def remove_data(self) -> None:
        model = self._joint_model._around(self._joint.reader, None)
        self.__dict__ = dict(vars(ResponseResults(model, self._joint.without_visits(), self._which)))

    def _stored(self) -> dict[str, Any]:
        return {"computed": {}, "joint": JointResults(self._joint_model, self._joint), "which": self._which}

    @classmethod
    def _restored(cls, computed: dict[str, Any], **parts: Any) -> Self:
        return cls(parts["joint"].model, parts["joint"]._fit, parts["which"])


storage.register(joint=JointResults, response=ResponseResults)
