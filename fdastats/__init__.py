"""Functional data analysis for statsmodels."""

from fdastats import basis, simulate
from fdastats.basis.curves import Curves, CurvesPCA
from fdastats.models.fpca.classes import ClusterResults
from fdastats.models.fpca.contrasts import Contrast
from fdastats.models.fpca.counts import CountPrediction
from fdastats.models.fpca.diagnostics import Influence
from fdastats.models.fpca.inference import BootstrapResults
from fdastats.models.fpca.joint import JointResults
from fdastats.models.fpca.levels import LevelResults
from fdastats.models.fpca.model import FPCA, convergence_rates
from fdastats.models.fpca.results import FPCAResults
from fdastats.models.smooth.local_results import LocalSmoothResults
from fdastats.models.smooth.model import Smooth
from fdastats.models.smooth.results import SmoothResults
from fdastats.models.smooth.setup import ar1

__version__ = "0.2.0"
__all__ = [
    "FPCA",
    "BootstrapResults",
    "ClusterResults",
    "Contrast",
    "CountPrediction",
    "Curves",
    "CurvesPCA",
    "FPCAResults",
    "Influence",
    "JointResults",
    "LevelResults",
    "LocalSmoothResults",
    "Smooth",
    "SmoothResults",
    "ar1",
    "basis",
    "convergence_rates",
    "simulate",
]
