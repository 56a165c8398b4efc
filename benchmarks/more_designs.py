"""Further designs, unlike those in designs.py, to show that accuracy does not rest on those six."""

import numpy as np

from designs import Design, fourier, legendre, uniform

FINE = np.linspace(0, 1, 2001)


def orthonormal(*shapes):
    """Eigenfunctions that span the given shapes, by Gram-Schmidt."""

    def raw(t):
        return np.column_stack([shape(t) for shape in shapes])

    gram = np.trapezoid(raw(FINE)[:, :, None] * raw(FINE)[:, None, :], FINE, axis=0)
    transform = np.linalg.inv(np.linalg.cholesky(gram)).T
    return lambda t: raw(t) @ transform


def bump(centre, width):
    return lambda t: np.exp(-0.5 * ((t - centre) / width) ** 2)


def cosines(count):
    return lambda t: np.cos(np.pi * np.outer(t, np.arange(count))) * np.r_[1, np.full(count - 1, np.sqrt(2))]


def skewed(rng, shape):
    return rng.standard_exponential(shape) - 1


def heavy_tailed(rng, shape):
    return rng.standard_t(5, shape) * np.sqrt(3 / 5)


def mostly_early(rng):
    return rng.beta(1, 1.8, rng.randint(3, 10))


def clinic_schedule(rng):
    planned = np.array([0, 1, 2, 3, 6, 9, 12, 18, 24]) / 24
    return planned[np.r_[True, rng.uniform(size=8) > 0.25]]


MORE_DESIGNS = {
    "skewed": Design(
        250, uniform(3, 9), lambda t: np.log1p(9 * t), np.array([2, 0.6, 0.2]),
        orthonormal(lambda t: 1 + t, lambda t: np.exp(-4 * t), lambda t: np.sin(5 * t)), 0.3, skewed),
    "heavy": Design(
        200, uniform(4, 12), lambda t: np.cos(3 * t), np.array([1, 0.4]), fourier(2), 0.5, heavy_tailed),
    "peaks": Design(
        150, uniform(15, 30), lambda t: t + 2 * bump(0.3, 0.03)(t), np.array([0.5, 0.2, 0.1]),
        orthonormal(np.ones_like, bump(0.3, 0.04), bump(0.7, 0.08)), 0.1),
    "small": Design(
        40, uniform(4, 10), lambda t: 4 * t * (1 - t), np.array([1, 0.25]), legendre(2), 0.2),
    "early": Design(
        300, mostly_early, lambda t: 3 * np.exp(-3 * t), np.array([1, 0.3, 0.1]),
        orthonormal(lambda t: np.sqrt(t + 0.2), lambda t: t**2, lambda t: np.cos(6 * t)), 0.15),
    "schedule": Design(
        250, clinic_schedule, lambda t: 50 - 10 * t + 4 * np.exp(-6 * t), np.array([25.0, 6]), legendre(2), 4.0),
    "decaying": Design(
        200, uniform(8, 20), np.sin, 1 / np.arange(1, 31) ** 3.0, cosines(30), 0.04),
    "large": Design(
        2000, uniform(2, 5), lambda t: 1 / (1 + np.exp(12 - 24 * t)), np.array([1, 0.6, 0.3, 0.1]),
        cosines(4), 0.4),
}  # fmt: skip


def unseen(seed):
    """A design whose every feature is drawn at random: its functions are sums of bumps, ramps and a power."""
    rng = np.random.RandomState(seed)

    def function():
        heights, centres, widths = rng.normal(size=4), rng.uniform(size=3), rng.uniform(0.08, 0.4, 3)
        power = rng.uniform(0.5, 3)
        return lambda t: (
            heights[0] * bump(centres[0], widths[0])(t)
            + heights[1] * bump(centres[1], widths[1])(t)
            + heights[2] * np.tanh((t - centres[2]) / widths[2])
            + heights[3] * (t + 0.05) ** power
        )

    rank, fewest = rng.randint(2, 5), rng.choice([2, 4, 10, 25])
    eigenvalues = rng.uniform(0.25, 0.6) ** np.arange(rank)
    functions = orthonormal(*(function() for _ in range(rank)))
    subjects, sigma2 = rng.choice([40, 100, 300]), rng.choice([0.05, 0.2, 0.6])
    return Design(subjects, uniform(fewest, 2 * fewest + 2), function(), eigenvalues, functions, sigma2)


# No default was chosen with these in view.
UNSEEN_DESIGNS = {f"unseen {seed}": unseen(seed) for seed in range(12)}
