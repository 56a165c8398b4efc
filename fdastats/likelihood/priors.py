"""Smoothness as Gaussian process priors on spline coefficients, chosen by marginal likelihood.

Each function gets its own prior from a family that runs from rough (Matern 3/2) to analytic (squared
exponential), over a range of length scales and sizes. The family also holds the polynomials of a
mixed model, and waves, since the k-th eigenfunction of most covariances crosses zero k - 1 times.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from fdastats._types import Floats, Ints
from fdastats.basis.splines import BSpline
from fdastats.likelihood import _loops
from fdastats.likelihood.linear import Cholesky

Correlation = Callable[[Floats], Floats]
_SIZES = np.array([0.4, 1.6, 6.4, 50])  # prior variances, relative to the function's mean square
_FIRST_SIZE, _SHORTLIST = 3.0, 10  # every shape is tried at one size, and the best few at all
_DEGREES = 4  # of the polynomials: constant to cubic
_TURNS = 2, 6  # radians over which the damped waves keep their phase
_FREQUENCIES = np.pi * 2 ** np.arange(0, 3.1, 0.5)  # of the damped waves: from half a cycle to four
_STEADY = 2.5  # domains over which a steady wave keeps its phase
_STEADY_FREQUENCIES = np.pi * np.arange(1, 8.1, 0.25)  # close enough that one of them serves any in between
_SMOOTHER = 4  # how much smooth shapes are favoured beforehand
_FINE_GAP = 0.07  # closer visits favour them no less
_LOG_LENGTHS = 2.0 ** -np.arange(-1, 3.1, 0.5)  # of the processes in `log_time`
_UNEVEN = 0.1  # if that moves no time by this much, they only repeat the others
FINE = 40  # a basis with more splines was refined for something that no slow wave describes
_UNSEEN = 1e5  # an error variance, relative to a function's mean square, that is as good as infinite
_JITTER = 1e-9  # keeps the smoothest covariances invertible


def exponential(d: Floats) -> Floats:
    return np.exp(-d)


def matern32(d: Floats) -> Floats:
    return (1 + np.sqrt(3) * d) * np.exp(-np.sqrt(3) * d)


def matern52(d: Floats) -> Floats:
    return (1 + np.sqrt(5) * d + 5 / 3 * d**2) * np.exp(-np.sqrt(5) * d)


def squared_exponential(d: Floats) -> Floats:
    return np.exp(-(d**2) / 2)


# The serial terms, with their length scales: two as rough as Brownian motion, one as smooth as its integral.
SERIAL = ((exponential, 0.08), (exponential, 0.5), (matern32, 0.2))


def semivariances(kinds: tuple[int, ...], lag: float) -> Floats:
    """Half the variance of each serial term's change over this lag, at a variance of 1."""
    return np.array([1 - SERIAL[kind][0](np.array(lag / SERIAL[kind][1])) for kind in kinds])


def log_time(basis: BSpline, time: Floats) -> Floats:
    """Time on the logarithmic scale that takes the median breakpoint to the middle, and keeps the ends.

    Studies put their visits close where curves change fast, as after a dose or a birth.
    """
    low, high = basis.ends
    middle = (np.median(basis.breaks) - low) / (high - low)
    stretch = (1 - 2 * middle) / middle**2 or 1e-9
    return np.log1p(stretch * (time - low) / (high - low)) / np.log1p(stretch)


def process(
    basis: BSpline,
    correlation: Correlation,
    length: float | Floats,
    frequency: float | Floats = 0,
    in_logs: bool = False,
) -> Floats:
    """The covariance of the coefficients of a stationary process's interpolant, for each length scale.

    With a `frequency` it is a wave, whose phase and height drift over that length. On a circle, distances
    are chords.
    """
    sites = log_time(basis, basis.sites) if in_logs else basis.sites
    lag = np.abs(sites[:, None] - sites)
    distance = (np.sin(np.pi * lag) / np.pi if basis.periodic else lag) / np.asarray(length)[..., None, None]
    values = correlation(distance) * np.cos(np.asarray(frequency)[..., None, None] * lag)
    return basis.from_sites @ values @ basis.from_sites.T + _JITTER * np.eye(len(basis))


def possible(basis: BSpline, frequencies: Floats) -> Floats:
    """The frequencies or, on a circle, the nearest harmonics."""
    turns = np.unique(np.round(frequencies / (2 * np.pi)).clip(1))
    return 2 * np.pi * turns if basis.periodic else frequencies


def steady_wave(basis: BSpline, frequency: float | Floats) -> Floats:
    """A sinusoid whose phase and height hardly drift over the domain."""
    return process(basis, squared_exponential, _STEADY, frequency)


def serial_kernels(basis: BSpline, kinds: tuple[int, ...]) -> Floats:
    """The covariances of these serial terms, at a variance of 1."""
    return np.reshape([process(basis, *SERIAL[kind]) for kind in kinds], (len(kinds), len(basis), len(basis)))


def _polynomials(basis: BSpline) -> Floats:
    """Random constants, lines, parabolas and cubics, as in a mixed model. On a circle, harmonics."""
    degrees = np.arange(_DEGREES)
    if basis.periodic:
        harmonics = (
            process(basis, np.ones_like, 1, 2 * np.pi * degrees) * np.where(degrees, 2, 1)[:, None, None]
        )
        return harmonics.cumsum(axis=0) / (1 + 2 * degrees)[:, None, None]
    columns = (
        basis.from_sites
        @ np.polynomial.legendre.legvander(2 * basis.sites - 1, _DEGREES - 1)
        * np.sqrt(2 * degrees + 1)
    )
    shapes = np.einsum("ak,bk->kab", columns, columns).cumsum(axis=0) / (1 + degrees)[:, None, None]
    return shapes + _JITTER * np.eye(len(basis))


@lru_cache(maxsize=4)
def _shapes(basis: BSpline) -> tuple[Floats, Floats, int]:
    """The family at a variance of 1, each one's typical frequency, and how many come before those in `log_time`.

    Length scales go down to the closest knots.
    """
    octaves = np.log2(1 / np.diff(basis.breaks).min()) + 0.01
    fine, coarse = 2.0 ** -np.arange(-1.5, max(octaves, 2), 0.5), 2.0 ** -np.arange(-1, max(octaves - 1, 2))
    shapes = [
        (_polynomials(basis), (4 if basis.periodic else 1.5) * np.arange(_DEGREES)),
        (process(basis, squared_exponential, fine), 1 / fine),
        (process(basis, matern52, coarse), np.sqrt(5 / 3) / coarse),
        (process(basis, matern32, coarse), np.sqrt(3) / coarse),
    ]
    if len(basis) <= FINE:
        damped, steady = possible(basis, _FREQUENCIES), possible(basis, _STEADY_FREQUENCIES)
        shapes += [(process(basis, squared_exponential, turn / damped, damped), damped) for turn in _TURNS]
        shapes.append((steady_wave(basis, steady), steady))
    plain = sum(len(frequencies) for _, frequencies in shapes)
    if not basis.periodic and np.abs(log_time(basis, basis.sites) - basis.sites).max() > _UNEVEN:
        shapes += [
            (process(basis, squared_exponential, _LOG_LENGTHS, in_logs=True), 1 / _LOG_LENGTHS),
            (process(basis, matern52, _LOG_LENGTHS, in_logs=True), np.sqrt(5 / 3) / _LOG_LENGTHS),
        ]
    covariances, frequencies = map(np.concatenate, zip(*shapes))
    return covariances, frequencies, plain


@lru_cache(maxsize=4)
def _family(basis: BSpline, times: bytes) -> tuple[Floats, Floats]:
    """The shapes, and the log prior probability of each at any one size, given the distinct times of the visits.

    Beforehand, a function is unlikely to turn between one visit and the next, where none would show it.
    """
    (shapes, frequencies, plain), seen = _shapes(basis), np.frombuffer(times)
    scales = [np.r_[seen, seen[:1] + 1]] * 2 if basis.periodic else [seen, log_time(basis, seen)]
    gaps = [(np.diff(scale) ** 2).sum() for scale in scales]
    gap = np.repeat(gaps, [plain, len(shapes) - plain]).clip(_FINE_GAP)
    log_prior = -_SMOOTHER * np.log1p((2 * frequencies * gap / np.pi) ** 2)
    return shapes, log_prior - np.logaddexp.reduce(log_prior) - np.log(len(_SIZES))


@dataclass(frozen=True)
class Prior:
    """A Gaussian prior with mean zero, held as the lower Cholesky factor of its covariance.

    `cost` is what choosing it from a family flatters the log evidence by.
    """

    root: Floats
    cost: float = 0.0

    @classmethod
    def of(cls, covariance: Floats) -> "Prior":
        return cls(Cholesky.of(covariance).lower)

    @cached_property
    def whitener(self) -> Floats:
        return Cholesky(self.root).whitener

    @cached_property
    def precision(self) -> Floats:
        return self.whitener.T @ self.whitener

    @cached_property
    def log_det(self) -> float:
        return Cholesky(self.root).log_det

    def penalty(self, coefficients: Floats) -> float:
        """Minus the log density, up to a constant."""
        white = self.whitener @ coefficients
        return float(white @ white + self.log_det) / 2

    def gradient(self, coefficients: Floats) -> Floats:
        """Of the penalty. Going through the whitener keeps more digits than the precision would."""
        return self.whitener.T @ (self.whitener @ coefficients)


@dataclass(frozen=True)
class Choice:
    """A function's likeliest prior, and the log evidence of the whole family: up to a constant, and
    against the `shared` covariance alone."""

    prior: Prior
    log_evidence: float
    log_bayes_factor: float

    @classmethod
    def of(
        cls, basis: BSpline, information: Floats, score: Floats, square: float, shared: Floats, seen: Floats
    ) -> "Choice":
        """For a function whose log-likelihood is ``score'c - c' information c / 2``.

        The family is scaled to the function's mean `square`, and the covariance `shared` is added to each.
        `seen` holds the distinct times of the visits, or nothing. Several functions that share the
        information and a prior each have a column of `score`.
        """
        shapes, log_prior = _family(basis, seen.tobytes())
        # A function that has all but vanished gets a size that could just show, within the values' own.
        square = max(square, 1 / max(1e3 * np.trace(information) / len(score), 1))
        # The unpenalised estimate carries the same information, with errors that are kept finite.
        values, vectors = np.linalg.eigh(information)
        errors = vectors / np.maximum(values, 1 / (_UNSEEN * square)) @ vectors.T
        estimates, common = score.reshape(len(score), -1).T @ errors, errors + shared

        def log_likelihoods(which: Ints, sizes: Floats) -> Floats:
            return _loops.log_densities(shapes, which, square * sizes, common, estimates)

        every = np.arange(len(shapes) + 1)  # the last stands for the shared covariance alone
        first = log_likelihoods(every % len(shapes), _FIRST_SIZE * (every < len(shapes)))
        shortlist = np.argsort(-np.round(first[:-1] + log_prior, 6), kind="stable")[:_SHORTLIST]
        which, sizes = np.tile(shortlist, len(_SIZES)), _SIZES.repeat(len(shortlist))
        logs = log_likelihoods(which, sizes) + log_prior[which]
        best = np.argmax(logs > logs.max() - 1e-3)  # a tie takes the smallest
        evidence = float(np.logaddexp.reduce(logs))
        root = Cholesky.of(square * sizes[best] * shapes[which[best]] + shared).lower
        return cls(
            Prior(root, float(logs[best] - log_prior[which[best]] - evidence)), evidence, evidence - first[-1]
        )
