"""Minimising minus a log-likelihood whose curvature is roughly known."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, optimize

from fdastats._types import Floats


def minimum(
    loss: Callable[[Floats], tuple[float, Floats]],
    start: Floats,
    curvature: Floats,
    tolerance: float,
    most_steps: int = 500,
) -> Floats:
    """By L-BFGS in the coordinates that whiten the `curvature`, until two steps gain less than `tolerance`.

    The `loss` gives its value and its gradient.
    """
    scale = linalg.solve_triangular(np.linalg.cholesky(curvature), np.eye(len(start)), lower=True)
    values = [np.inf]

    def whitened(white: Floats) -> tuple[float, Floats]:
        value, gradient = loss(start + white @ scale)
        return value, scale @ gradient

    def check(intermediate_result: optimize.OptimizeResult) -> None:
        """SciPy's own tolerance is relative, and a log-likelihood's size means nothing."""
        values.append(intermediate_result.fun)
        if np.ptp(values[-3:]) < tolerance:
            raise StopIteration

    options = {"maxiter": most_steps, "ftol": 0, "gtol": 0, "maxcor": 20}
    found = optimize.minimize(whitened, 0 * start, (), "L-BFGS-B", jac=True, callback=check, options=options)
    return start + found.x @ scale
