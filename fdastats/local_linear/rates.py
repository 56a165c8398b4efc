"""The almost-sure convergence rates of Yan, Pu, Zhou and Xun: Theorems 3.1 and 3.4, Lemma A.1."""

from dataclasses import dataclass

import numpy as np

from fdastats._types import Ints
from fdastats.local_linear.weights import Weighting


@dataclass(frozen=True)
class Rates:
    """The terms of each bound, by name, and whether the covariance is sampled sparsely.

    Sampling is in effect sparse when the covariance's variance terms that grow as the bandwidth
    shrinks exceed the one that does not.
    """

    bias: dict[str, dict[str, float]]
    variance: dict[str, dict[str, float]]
    sparse: bool


def rates_for(visits: Ints, weighting: Weighting, h1: float, h2: float, h3: float) -> Rates:
    """The bounds for these visit counts, with half-widths as fractions of the domain."""
    log_n, n = np.log(len(visits)), len(visits)
    # The sums over subjects need only the squared weights added up for each number of visits.
    omega2, nu2 = (
        np.bincount(visits, w * w) for w in (weighting.omega(visits, h1), weighting.nu(visits, h2))
    )
    m = np.arange(len(omega2), dtype=float)
    pairs = m * (m - 1)
    singles, same_subject = m @ omega2, pairs @ omega2
    triples = pairs * (m - 2)
    local, shared = pairs @ nu2 / h2**2 + triples @ nu2 / h2, (triples * (m - 3)) @ nu2
    surface = float(log_n * (local + shared))

    def curve(h: float) -> float:
        return float(log_n * (singles / h + same_subject))

    bias = {"h1^2": h1**2, "h2^2": h2**2}
    return Rates(
        bias={
            "eigenvalue": bias,
            "eigenfunction": bias,
            "sigma2": {"h2^2": h2**2, "h3^2": h3**2},
            "covariance": bias,
        },
        variance={
            "eigenvalue": {
                "sqrt(log n / n)": float(np.sqrt(log_n / n)),
                "A(h1)": curve(h1),
                "B(h2)": surface,
            },
            "eigenfunction": {
                "sqrt A(h1)": curve(h1) ** 0.5,
                "sqrt A(h2)": curve(h2) ** 0.5,
                "B(h2)": surface,
            },
            "sigma2": {"sqrt A(h2)": curve(h2) ** 0.5, "B(h2)": surface, "A(h3)": curve(h3)},
            "covariance": {"sqrt A(h1)": curve(h1) ** 0.5, "sqrt B(h2)": surface**0.5},
        },
        sparse=bool(local > shared),
    )
