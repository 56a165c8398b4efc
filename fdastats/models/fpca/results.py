"""The results of an FPCA: the estimates, labelled and in the user's units, with statsmodels' vocabulary."""

from functools import cached_property

import numpy as np
import pandas as pd

from fdastats import storage
from fdastats._options import one_of
from fdastats.models.fpca import (
    charts,
    contrasts,
    counts,
    diagnostics,
    hypotheses,
    inference,
    levels,
    paper,
    plots,
    prediction,
    regression,
    summary,
    trajectories,
)
from fdastats.models.fpca.base import FittedResults
from fdastats.models.fpca.fit import Fit


class FPCAResults(levels.ComponentResults, FittedResults):
    """A fitted functional principal component analysis; see `FPCA.fit`.

    Everything is a labelled pandas object in the user's units. Components are named PC1, PC2, ...
    `params` lists the covariates' constant effects, then the eigenvalues, then the noise variance.
    For nested curves it has the eigenvalues of each `level`, and the components here are those of both together.
    """

    curves, to_curves = trajectories.curves, trajectories.to_curves
    curve_bands, inverse_transform = trajectories.curve_bands, trajectories.inverse_transform
    centiles, zscores, plot_centiles = charts.centiles, charts.zscores, charts.plot_centiles
    t_test_pairwise = hypotheses.t_test_pairwise
    predict, get_prediction = prediction.predict, prediction.get_prediction
    bands, bootstrap = inference.bands, inference.bootstrap
    coefficient_function = regression.coefficient_function

    effect_curves = cached_property(contrasts.effect_curves)
    effect_tests = cached_property(contrasts.effect_tests)
    effect, contrast, group_curves = contrasts.effect, contrasts.contrast, contrasts.group_curves

    level, icc, icc_limits = levels.level, property(levels.icc), levels.icc_limits

    summary, quantile_residuals = summary.summary, counts.quantile_residuals
    resid_pearson = cached_property(counts.resid_pearson)
    resid_deviance = cached_property(counts.resid_deviance)
    population_curves = cached_property(counts.population_curves)
    overdispersion = property(counts.overdispersion)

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
    def sigma2(self) -> float:
        """The noise variance in use: the `likelihood` entry of `sigma2_estimates`. NaN unless Gaussian."""
        return np.nan if self._fit.counts else float(self._fit.estimate.model.family.sigma2)

    @cached_property
    def fittedvalues(self) -> pd.Series | None:
        """Each subject's curve at its visits, on the index of the rows used. None after `remove_data`."""
        return self._fit.study and self._fit.study.series(self._fit.fitted)

    @cached_property
    def resid(self) -> pd.Series | None:
        """The values less `fittedvalues`. None after `remove_data`."""
        return self._fit.study and self._fit.study.series(self._fit.values - self._fit.fitted)

    def response(self, name: str) -> "FPCAResults":
        """These results, if `name` is their response. See `JointResults.response`.

        Parameters
        ----------
        name : str
        """
        one_of("name", name, [self._fit.reader.value_name])
        return self

    @cached_property
    def local_linear(self) -> "FPCAResults | None":
        """The paper's estimator on the same rows, computed on first use. None where it does not exist,
        as with effects that vary or nested curves."""
        local = self._fit.local
        return self if local is None else FPCAResults(self.model, local) if isinstance(local, Fit) else None


storage.register(fpca=FPCAResults)
