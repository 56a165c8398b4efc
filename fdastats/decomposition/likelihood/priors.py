"""Smoothness as Gaussian process priors on spline coefficients, chosen by marginal likelihood.

The mean and each component get their own prior from a family that runs from rough (Matern 3/2) to
analytic (squared exponential), over a range of length scales and sizes. The family also holds
damped waves, since the k-th eigenfunction of most covariances crosses zero k - 1 times.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import linalg

from fdastats._types import Floats
from fdastats.decomposition.likelihood.splines import Splines

Correlation = Callable[[Floats], Floats]
_SIZES = np.array([0.4, 1.6, 6.4, 50])  # prior variances, relative to the function's mean square
_FREQUENCIES = np.pi * 2 ** np.arange(0, 3.1, 0.5)  # from half a cycle to four
_MIXING = 0.05  # the prior variance of one loading's coefficient on another
_JITTER = 1e-9  # keeps the smoothest covariances invertible


def _exponential(d: Floats) -> Floats:
    return np.exp(-d)


def _matern32(d: Floats) -> Floats:
    return (1 + np.sqrt(3) * d) * np.exp(-np.sqrt(3) * d)


def _matern52(d: Floats) -> Floats:
    return (1 + np.sqrt(5) * d + 5 / 3 * d**2) * np.exp(-np.sqrt(5) * d)


def _squared_exponential(d: Floats) -> Floats:
    return np.exp(-(d**2) / 2)


def _wave(turn: float, d: Floats) -> Floats:
    """An oscillation that keeps its phase for about `turn` radians."""
    return np.cos(turn * d) * _squared_exponential(d)


def _covariances(splines: Splines, correlation: Correlation, lengths: Floats) -> Floats:
    """For each length scale, the covariance of the coefficients of the process's interpolant."""
    distance = np.abs(splines.sites[:, None] - splines.sites)
    return splines.from_sites @ correlation(distance / lengths[:, None, None]) @ splines.from_sites.T


def serial_covariances(splines: Splines) -> Floats:
    """The serial terms: two as rough as Brownian motion, and one as smooth as its integral."""
    rough = _covariances(splines, _exponential, np.array([0.08, 0.5]))
    return np.concatenate([rough, _covariances(splines, _matern32, np.array([0.2]))])


@dataclass(frozen=True)
class Prior:
    """A Gaussian prior, held as the matrix that whitens the coefficients."""

    whitener: Floats

    @classmethod
    def of(cls, covariance: Floats) -> "Prior":
        factor = np.linalg.cholesky(covariance + 1e-13 * np.diag(np.diag(covariance)))
        return cls(linalg.lapack.dtrtri(factor, lower=True)[0])

    @cached_property
    def precision(self) -> Floats:
        return self.whitener.T @ self.whitener

    @property
    def log_det(self) -> float:
        """Of the precision. The whitener is triangular."""
        return 2 * float(np.log(np.diag(self.whitener)).sum())

    def penalty(self, coefficients: Floats) -> float:
        white = self.whitener @ coefficients
        return float(white @ white) / 2

    def gradient(self, coefficients: Floats) -> Floats:
        """Of the penalty. Going through the whitener keeps more digits than the precision would."""
        return self.whitener.T @ (self.whitener @ coefficients)


class Priors:
    """The family of priors on one spline basis."""

    def __init__(self, splines: Splines) -> None:
        self.splines = splines
        octaves = np.log2(1 / np.diff(splines.breaks).min()) + 0.01
        fine, coarse = (
            2.0 ** -np.arange(-1.5, max(octaves, 2), 0.5),
            2.0 ** -np.arange(-1, max(octaves - 1, 2)),
        )
        self.shapes = np.concatenate(
            [
                _covariances(splines, _squared_exponential, fine),
                _covariances(splines, _matern52, coarse),
                _covariances(splines, _matern32, coarse),
                *(_covariances(splines, partial(_wave, turn), turn / _FREQUENCIES) for turn in (2, 4)),
            ]
        ) + _JITTER * np.eye(splines.size)
        # A middling prior, for proposing a new component.
        self.smooth = _covariances(splines, _matern52, np.array([0.2]))[0] + _JITTER * np.eye(splines.size)

    def for_mean(self, coefficients: Floats, gradient: Floats, information: Floats) -> Prior:
        """The best prior for the mean, to which a constant can be added at next to no cost."""
        integrals = self.splines.gram.sum(axis=0)
        level = integrals @ coefficients / integrals.sum()
        constant = np.full(information.shape, 100 * (1 + level**2))
        return self._best(coefficients, coefficients - level, gradient, information, constant)

    def for_loading(self, k: int, loadings: Floats, gradient: Floats, information: Floats) -> Prior:
        """The best prior for loading k. Sampling mixes components, so a little of the others is cheap."""
        others = np.delete(loadings, k, axis=0)
        return self._best(loadings[k], loadings[k], gradient, information, _MIXING * others.T @ others)

    def _best(
        self, coefficients: Floats, sized: Floats, gradient: Floats, information: Floats, shared: Floats
    ) -> Prior:
        """The prior of greatest marginal likelihood, under a quadratic model of the log-likelihood.

        Candidates are scaled to the mean square of `sized`, and the covariance `shared` is added to each.
        """
        square = max(sized @ self.splines.gram @ sized, 1e-3 * len(sized) / np.trace(information))
        # Pseudo-observations z = root' coefficients + unit noise carry the same information.
        values, vectors = np.linalg.eigh(information)
        informed = values > 1e-13 * values[-1]
        root = vectors[:, informed] * np.sqrt(values[informed])
        z = root.T @ coefficients + vectors[:, informed].T @ gradient / np.sqrt(values[informed])
        seen, count = root.T @ self.shapes @ root, len(z)
        # Bordering each covariance with z makes one Cholesky factor give both terms of the likelihood.
        bordered = np.empty((len(_SIZES), len(seen), count + 1, count + 1))
        np.multiply((square * _SIZES)[:, None, None, None], seen, out=bordered[..., :count, :count])
        common = root.T @ shared @ root
        bordered[..., :count, :count] += common + np.diag(1 + 1e-12 * np.diag(common))
        bordered[..., count, :count] = bordered[..., :count, count] = z
        bordered[..., count, count] = 2 * z @ z + 1
        factor = np.linalg.cholesky(bordered)
        log_det = np.log(np.diagonal(factor, axis1=2, axis2=3)[..., :count]).sum(axis=2)
        deviance = 2 * log_det + (factor[..., count, :count] ** 2).sum(axis=2)
        # Where the data cannot tell priors apart, the first, which is smoothest and smallest, is taken.
        best = np.argmax(deviance.ravel() < deviance.min() + 1e-3)
        best_size, best_shape = np.unravel_index(best, deviance.shape)
        covariance = square * _SIZES[best_size] * self.shapes[best_shape] + shared
        return Prior.of(covariance)
