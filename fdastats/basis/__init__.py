"""Bases of functions, for `fdastats.Smooth` and `fdastats.Curves`."""

from fdastats.basis.base import Basis
from fdastats.basis.families import Constant, Exponential, Fourier, Monomial, Power, Wavelet
from fdastats.basis.splines import BSpline, Empirical

__all__ = [
    "BSpline",
    "Basis",
    "Constant",
    "Empirical",
    "Exponential",
    "Fourier",
    "Monomial",
    "Power",
    "Wavelet",
]
