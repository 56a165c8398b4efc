"""Functional data analysis for statsmodels."""

from fdastats import basis, simulate
from fdastats.basis.curves import Curves, CurvesPCA
from fdastats.models.fpca import FPCA, convergence_rates
from fdastats.models.fpca_inference import BootstrapResults
from fdastats.models.fpca_results import FPCAResults
from fdastats.models.smooth import Smooth
from fdastats.models.smooth_local_results import LocalSmoothResults
from fdastats.models.smooth_results import SmoothResults
from fdastats.models.smooth_setup import ar1

__version__ = "0.1.0"
__all__ = [
    "FPCA",
    "BootstrapResults",
    "Curves",
    "CurvesPCA",
    "FPCAResults",
    "LocalSmoothResults",
    "Smooth",
    "SmoothResults",
    "ar1",
    "basis",
    "convergence_rates",
    "simulate",
]
