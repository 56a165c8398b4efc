"""Functional data analysis for statsmodels."""

from fdastats.models.fpca import FPCA, convergence_rates
from fdastats.models.fpca_inference import BootstrapResults
from fdastats.models.fpca_results import FPCAResults

__version__ = "0.1.0"
__all__ = ["FPCA", "BootstrapResults", "FPCAResults", "convergence_rates"]
