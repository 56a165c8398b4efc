"""The paper's general weighting scheme: omega_i for each visit of subject i, and nu_i for each pair."""

from dataclasses import dataclass

import numpy as np

from fdastats._types import Floats, Ints

SCHEMES = ("optimal", "obs", "subj")


@dataclass(frozen=True)
class Weighting:
    """A scheme by name, or the user's own weights by subject (then `name` is 'given')."""

    name: str
    given_omega: Floats | None = None
    given_nu: Floats | None = None

    def omega(self, visits: Ints, h: float) -> Floats:
        """Weights of single visits, with sum(m omega) = 1."""
        m = np.arange(visits.max() + 1.0).clip(1)
        by_count = {"optimal": 1 / (1 / h + m - 1), "subj": 1 / m}.get(self.name, np.ones_like(m))
        return _normalised(by_count, self.given_omega, m, visits)

    def nu(self, visits: Ints, h: float) -> Floats:
        """Weights of pairs, with sum(m (m - 1) nu) = 1. They are 0 for subjects with one visit."""
        m = np.arange(visits.max() + 1.0).clip(2)
        optimal = 1 / (1 / h**2 + (m - 2) / h + (m - 2) * (m - 3))
        by_count = {"optimal": optimal, "subj": 1 / (m * (m - 1))}.get(self.name, np.ones_like(m))
        by_count[:2] = 0
        return _normalised(by_count, self.given_nu, m * (m - 1), visits)

    def has_weight(self) -> bool:
        """Whether any visit, and any pair, has weight."""
        return all(given is None or given.any() for given in (self.given_omega, self.given_nu))

    def take(self, subjects: Ints) -> "Weighting":
        """The same scheme for a selection of the subjects."""
        if self.given_omega is None or self.given_nu is None:
            return self
        return Weighting(self.name, self.given_omega[subjects], self.given_nu[subjects])


def _normalised(by_count: Floats, given: Floats | None, terms: Floats, visits: Ints) -> Floats:
    """Each subject's weight, from tables by number of visits of the weight and of the terms that get it."""
    weight = by_count[visits] if given is None else by_count[visits] * given
    weight /= terms[visits] @ weight
    return weight
