"""Newton steps under linear constraints and lower bounds, from a curvature that later steps correct."""

from dataclasses import dataclass, replace

import numpy as np

from fdastats._types import Floats
from fdastats.likelihood.linear import Cholesky

_LEAST_CURVATURE = 0.2  # Powell's damping: the share of its curvature along a step that one secant must leave


@dataclass(frozen=True)
class Newton:
    """The inverse of a curvature, on the directions that are orthogonal to some constraints.

    Attributes
    ----------
    factor : Cholesky
    forbidden : array
        Rows whose outer products are what the constraints take from the plain inverse.
    secants : tuple
        Pairs of a step and the fall in the gradient along it. They correct the inverse by the BFGS formula, so
        steps still converge fast where the expected information is far from the observed.
    """

    factor: Cholesky
    forbidden: Floats
    secants: tuple[tuple[Floats, Floats], ...] = ()

    @classmethod
    def of(cls, curvature: Floats, constraints: Floats, stiffness: float) -> "Newton":
        """The curvature may be singular along the `constraints`' rows, so it is given that `stiffness` there."""
        factor = Cholesky.of(curvature, np.sqrt(stiffness) * constraints)
        whitened = factor.whiten(constraints.T)
        return cls(factor, Cholesky.of(whitened.T @ whitened).whiten(whitened.T))

    def solve(self, right: Floats) -> Floats:
        shares = []
        for step, fall in reversed(self.secants):
            shares.append(step @ right / (step @ fall))
            right = right - np.multiply.outer(fall, shares[-1])
        white = self.factor.whiten(right)
        solved = self.factor.whiten(white - self.forbidden.T @ (self.forbidden @ white), transposed=True)
        for (step, fall), share in zip(self.secants, reversed(shares)):
            solved += np.multiply.outer(step, share - fall @ solved / (step @ fall))
        return solved

    def step(self, gradient: Floats, lowest: Floats) -> tuple[Floats, float]:
        """The best step that stays above `lowest`, and the gain that it promises."""
        step = plain = self.solve(gradient)
        held, forces = list[int](), np.empty(0)
        while (
            crossed := step < lowest
        ).any():  # a parameter stops at its bound, and the rest is solved again
            held.append(
                np.flatnonzero(crossed)[np.argmax(step[crossed] / np.minimum(lowest[crossed], -1e-100))]
            )
            columns = self.solve(1.0 * (np.arange(len(step))[:, None] == held))
            forces = Cholesky.of(columns[held]).solve((lowest - plain)[held])
            step = plain + columns @ forces
            step[held] = lowest[held]
        return step, float(gradient @ step - forces @ step[held]) / 2

    def corrected(self, step: Floats, fall: Floats) -> "Newton":
        """After a `step` along which the gradient fell by `fall`."""
        expected = self.solve(fall)
        found, promised = step @ fall, expected @ fall
        if not promised > 0:
            return self
        if found < _LEAST_CURVATURE * promised:
            share = (1 - _LEAST_CURVATURE) * promised / (promised - found)
            step = share * step + (1 - share) * expected
        return replace(self, secants=(*self.secants, (step, fall)))
