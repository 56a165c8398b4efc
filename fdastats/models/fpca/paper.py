"""The results' attributes that belong to the paper's estimator. A likelihood fit has those of `local_linear`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fdastats.local_linear.fit import LocalEstimate
from fdastats.models.fpca.fit import Fit
from fdastats.models.options import ROLES
from fdastats.report.estimators import rates_table

if TYPE_CHECKING:
    from fdastats.models.fpca.results import FPCAResults


def estimate_of(fit: Fit) -> LocalEstimate | None:
    """The local-linear estimate on the fit's rows, if there is one."""
    estimate = fit.local.estimate if isinstance(fit.local, Fit) else fit.local or fit.estimate
    return estimate if isinstance(estimate, LocalEstimate) else None


def rates(self: "FPCAResults") -> pd.DataFrame | None:
    """The paper's rate bounds for the weights and bandwidths of `local_linear`."""
    return rates_table(local.rates) if (local := estimate_of(self._fit)) else None


def bandwidths(self: "FPCAResults") -> pd.Series | None:
    """The bandwidths of `local_linear`, in the unit of time (days, for dates)."""
    if not (local := estimate_of(self._fit)):
        return None
    half_widths = pd.Series([bandwidth.value for bandwidth in local.bandwidths], ROLES, name="bandwidth")
    return half_widths * self._fit.reader.axis.length / local.smoothing.kernel.half_width


def cv_curves(self: "FPCAResults") -> dict[str, pd.DataFrame] | None:
    """For each bandwidth that `local_linear` selected, the candidates' held-out scores above the best."""
    if not (local := estimate_of(self._fit)):
        return None
    unit = self._fit.reader.axis.length / local.smoothing.kernel.half_width
    return {
        role: pd.DataFrame(
            {"squared_error": bandwidth.squared_error, "deviance": bandwidth.deviance},
            pd.Index(bandwidth.candidates * unit, name="bandwidth"),
            dtype=float,
        ).sort_index()
        for role, bandwidth in zip(ROLES, local.bandwidths)
        if bandwidth.candidates is not None
    }


def variance(self: "FPCAResults") -> pd.Series | None:
    """The paper's V, from `local_linear`: the smoothed squares, which is G(t, t) plus the noise variance."""
    if "variance" in self._fit.inherited:
        return pd.Series(self._fit.inherited["variance"], self.grid, name="variance")
    if not (local := estimate_of(self._fit)):
        return None
    values = np.interp(self._fit.points, local.components.grid.points, local.variance)
    return pd.Series(values, self.grid, name="variance")


def sigma2_estimates(self: "FPCAResults") -> pd.Series:
    """The average of `local_linear`'s V(t) - G(t, t) over the domain (`moment`) and over its central half
    (`trimmed`), and this fit's `likelihood` estimate."""
    moments = self._fit.inherited.get("noise") or getattr(estimate_of(self._fit), "noise", {})
    return pd.Series(moments | {"likelihood": self.sigma2}, name="sigma2")
