"""Constrained Newton steps and their secant corrections."""

import numpy as np
import pytest
from scipy import linalg, optimize

from fdastats.likelihood.newton import Newton
from support import close


def quadratic(seed, size=8):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(size + 3, size))
    return rows.T @ rows, 3 * rng.normal(size=size), rng.normal(size=(2, size))


@pytest.mark.parametrize("seed", range(4))
def test_a_step_is_the_optimum_under_its_constraints_and_bound(seed):
    curvature, gradient, constraints = quadratic(seed)
    newton, lowest = Newton.of(curvature, constraints, 10), np.full(8, -np.inf)
    free = newton.step(gradient, lowest)[0]
    lowest[free.argmin()] = free.min() / 2
    best = optimize.minimize(
        lambda x: x @ curvature @ x / 2 - gradient @ x,
        np.zeros(8),
        constraints=optimize.LinearConstraint(constraints, 0, 0),
        bounds=optimize.Bounds(lowest),
        tol=1e-13,
    )
    step, gain = newton.step(gradient, lowest)
    close(step, best.x, 1e-5)
    close(gain, -best.fun, 1e-6)


def test_secants_mend_a_wrong_curvature():
    curvature, gradient, constraints = quadratic(0)
    newton = Newton.of(curvature + 20 * np.eye(8), constraints, 10)
    space, at, plain = linalg.null_space(constraints), np.zeros(8), np.zeros(8)
    best, first = space @ np.linalg.solve(space.T @ curvature @ space, space.T @ gradient), newton
    for _ in range(16):
        step = newton.solve(gradient - curvature @ at)
        at, newton = at + step, newton.corrected(step, curvature @ step)
        plain += first.solve(gradient - curvature @ plain)
    assert np.linalg.norm(at - best) < 1e-3 * np.linalg.norm(plain - best)
