"""The results of an FPCA: its parts put together, with the summary and saving."""

from dataclasses import replace

import pandas as pd

from fdastats import storage
from fdastats._options import level
from fdastats.basis.curves import Curves
from fdastats.basis.splines import interpolant
from fdastats.decomposition.components import Components, Grid
from fdastats.decomposition.estimate import Estimate, Options, Uncertainty
from fdastats.decomposition.likelihood.fit import LikelihoodDetails, Scaling
from fdastats.decomposition.likelihood.gaussian import Parameters
from fdastats.decomposition.local_linear import LocalDetails
from fdastats.decomposition.prediction import Scores
from fdastats.decomposition.rates import Rates
from fdastats.local.bandwidth import Bandwidth
from fdastats.local.kernels import Kernel
from fdastats.local.weights import Weighting
from fdastats.models.fpca.plotting import Plotting
from fdastats.report import fpca_summary
from fdastats.report.design import Design
from fdastats.report.summary import Summary

# What is computed from the visits on first use, and is needed once they are gone.
_FROM_VISITS = ("_design", "_uncertainty", "_levels", "_all_covariances", "llf")


class FPCAResults(storage.Saved, Plotting):
    """A fitted functional principal component analysis; see `FPCA.fit`.

    Everything is a labelled pandas object in the user's units. Components are named PC1, PC2, ...
    `params` lists the covariates' effects, then the eigenvalues, then the noise variance.
    """

    _parts = ("options", "estimate", "times", "labels", "scores")
    _from_visits = _FROM_VISITS

    def summary(self, alpha: float = 0.05) -> Summary:
        """The report of the fit, with limits at level 1 - alpha.

        Returns
        -------
        Summary
            Print it, or use ``as_html()``, ``as_latex()``, ``as_csv()``, ``tables`` or ``frames``.
        """
        limits = self.conf_int(level(alpha)).set_axis([f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"], axis=1)
        columns = {"coef": self.params, "std err": self.bse, "t": self.tvalues, "P>|t|": self.pvalues}
        criteria = {"Log-likelihood": self.llf, "AIC": self.aic, "BIC": self.bic}
        return fpca_summary.summarise(
            self._reader,
            self._design,
            self._options,
            self._estimate,
            pd.DataFrame(columns).join(limits),
            criteria,
        )

    def to_curves(self) -> Curves:
        """The subjects' `curves` as `Curves`: cubic splines through the grid, with derivatives and integrals."""
        curves = self.curves()
        basis, coefficients = interpolant(self._times, curves.to_numpy().T, 4)
        return Curves(basis, pd.DataFrame(coefficients.T, curves.index), self._axis)

    def remove_data(self) -> None:
        """Drop the visits, after computing what the summary and the prediction limits need.

        Each subject's label, scores and their covariance stay, so known subjects can still be
        predicted. The model that was fitted keeps its data.
        """
        for name in _FROM_VISITS:
            getattr(self, name)
        for name in ("fittedvalues", "resid", "_arrays"):
            self.__dict__.pop(name, None)
        self.model = self.model._around(self._reader, None)._for_results(list(self.params.index))
        self._options = replace(self._options, weighting=Weighting(self._options.weighting.name))


storage.register(
    fpca=FPCAResults,
    bandwidth=Bandwidth,
    components=Components,
    design=Design,
    estimate=Estimate,
    grid=Grid,
    kernel=Kernel,
    likelihood_details=LikelihoodDetails,
    scaling=Scaling,
    spline_parameters=Parameters,
    local_details=LocalDetails,
    options=Options,
    rates=Rates,
    scores=Scores,
    uncertainty=Uncertainty,
    weighting=Weighting,
)
