"""The almost-sure convergence rates of Yan, Pu, Zhou and Xun: Theorems 3.1 and 3.4, Lemma A.1."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from fdastats._types import Floats, Ints
from fdastats.local_linear.weights import Weighting

Terms = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Rates:
    """The terms of each bound, by name, and whether the covariance is sampled sparsely.

    Sampling is in effect sparse when the covariance's variance terms that grow as the bandwidth
    shrinks exceed the one that does not.

    Attributes
    ----------
    scheme : str
        The name of the weighting.
    tally : (6, distinct numbers of visits) array or None
        The number of visits; the subjects who have it; the sums of their given omega and its square,
        and the same for nu. A weight that was not given counts as 1.
    """

    bias: Terms
    variance: Terms
    sparse: bool
    scheme: str = ""
    tally: Floats | None = None

    def total(self, row: str) -> float:
        return sum(self.bias[row].values()) + sum(self.variance[row].values())

    def best(self, row: str, subjects: int = 1, visits: int = 1) -> float:
        """The least total that any bandwidths give, with so many times the subjects and their visits."""
        if self.tally is None:
            return np.nan
        tally = self.tally * np.array([visits, *[subjects] * 5])[:, None]

        def log_total(log_h: Floats) -> float:
            return np.log(_rates(tally, self.scheme, *np.exp(log_h)).total(row))

        return float(np.exp(optimize.minimize(log_total, [-2] * 3, bounds=[(-14, 3)] * 3, tol=1e-12).fun))


def rates_for(visits: Ints, weighting: Weighting, h1: float, h2: float, h3: float) -> Rates:
    """The bounds for these visit counts, with half-widths as fractions of the domain."""
    counts, given = np.bincount(visits), (weighting.given_omega, weighting.given_nu)
    sums = [counts if w is None else np.bincount(visits, (w / w.max()) ** p) for w in given for p in (1, 2)]
    tally = np.array([np.arange(len(counts)), counts, *sums], dtype=float)[:, counts > 0]
    return _rates(tally, weighting.name, h1, h2, h3)


def _rates(tally: Floats, scheme: str, h1: float, h2: float, h3: float) -> Rates:
    m, subjects, omega_sums, omega_squares, nu_sums, nu_squares = tally
    n, pairs = subjects.sum(), m * (m - 1)
    omega, nu = Weighting(scheme).omega(m.astype(np.intp), h1), Weighting(scheme).nu(m.astype(np.intp), h2)
    # log n times the squared weights, normalised and added up for each number of visits.
    omega2 = np.log(n) * omega_squares * (omega / (m * omega @ omega_sums)) ** 2
    nu2 = np.log(n) * nu_squares * (nu / (pairs * nu @ nu_sums)) ** 2
    a1, a2, a3 = (float(m * (1 / h + m - 1) @ omega2) for h in (h1, h2, h3))
    local, shared = pairs * (1 / h2**2 + (m - 2) / h2) @ nu2, pairs * (m - 2) * (m - 3) @ nu2
    b, bias = float(local + shared), {"h1^2": h1**2, "h2^2": h2**2}
    variance = {
        "eigenvalue": {"sqrt(log n / n)": float(np.sqrt(np.log(n) / n)), "A(h1)": a1, "B(h2)": b},
        "eigenfunction": {"sqrt A(h1)": a1**0.5, "sqrt A(h2)": a2**0.5, "B(h2)": b},
        "sigma2": {"sqrt A(h2)": a2**0.5, "B(h2)": b, "A(h3)": a3},
        "covariance": {"sqrt A(h1)": a1**0.5, "sqrt B(h2)": b**0.5},
    }
    biases = dict.fromkeys(variance, bias) | {"sigma2": {"h2^2": h2**2, "h3^2": h3**2}}
    return Rates(biases, variance, bool(local > shared), scheme, tally)
