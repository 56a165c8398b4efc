"""What has no closed form on a basis: curves' maxima, and splines that stand for any function of them."""

from collections.abc import Callable

import numpy as np

from fdastats._types import Floats
from fdastats.basis.base import Basis, quadrature
from fdastats.basis.splines import BSpline, interpolant

_SEARCH_POINTS, _SEARCH_HALVINGS = 201, 16
_ACCURACY, _MOST_POINTS, _MOST_HALVINGS = 1e-7, 4000, 13


def maxima(basis: Basis, coefficients: Floats, derivative: int, start: float, stop: float) -> Floats:
    """The time of each row's greatest value, or derivative, from `start` to `stop`."""
    points = np.union1d(np.linspace(start, stop, _SEARCH_POINTS), quadrature(basis, ends=(start, stop))[0])
    design, step = basis.design(points, derivative), max(2_000_000 // len(points), 1)
    every = np.arange(len(coefficients))
    best = np.concatenate([(design @ coefficients[k : k + step].T).argmax(axis=0) for k in every[::step]])
    left, right = points[(best - 1).clip(0)], points[(best + 1).clip(max=len(points) - 1)]
    for _ in range(_SEARCH_HALVINGS):  # the neighbours of the best point hold the maximum
        middle, apart = (left + right) / 2, (right - left) / 100
        before, after = (
            basis.pointwise(coefficients, every, middle + x, derivative) for x in (-apart, apart)
        )
        left = np.where(after > before, middle - apart, left)
        right = np.where(after > before, right, middle + apart)
    return np.select([left == start, right == stop], [start, stop], (left + right) / 2)


def fine_splines(function: Callable[[Floats], Floats], like: Basis) -> tuple[BSpline, Floats]:
    """Quintic splines through `function` on the domain of `like`. Intervals are halved until they agree with it."""
    times = np.linspace(*like.ends, 32 * (1 + len(like) // 16) + 1)
    for _ in range(_MOST_HALVINGS + 1):
        middles = (times[1:] + times[:-1]) / 2
        with np.errstate(all="ignore"):
            values, between = function(times), function(middles)
        if not (np.isfinite(values).all() and np.isfinite(between).all()):
            raise ValueError(
                "The result is not finite everywhere: a curve is zero or negative where it may not be."
            )
        basis, coefficients = interpolant(times, values.T, 6)
        error = np.abs((basis.design(middles) @ coefficients).T - between)
        loose = (error > _ACCURACY * np.abs(values).max(axis=1, keepdims=True)).any(axis=0)
        if not loose.any() or len(times) > _MOST_POINTS:
            break
        # Their neighbours are halved too, so that the spacing changes gently.
        times = np.union1d(times, middles[np.convolve(loose, np.ones(5), "same") > 0])
    return basis, coefficients
