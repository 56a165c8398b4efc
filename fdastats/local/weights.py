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
        m = visits.astype(float)
        if self.given_omega is not None:
            weight = self.given_omega
        elif self.name == "optimal":
            weight = 1 / (m + (1 / h - 1))
        else:
            weight = 1 / m if self.name == "subj" else np.ones_like(m)
        return weight / (m @ weight)

    def nu(self, visits: Ints, h: float) -> Floats:
        """Weights of pairs, with sum(m (m - 1) nu) = 1. They are 0 for subjects with one visit."""
        m = np.maximum(visits, 2.0)
        if self.given_nu is not None:
            weight = self.given_nu
        elif self.name == "optimal":
            weight = 1 / (1 / h**2 + (m - 2) * (m + (1 / h - 3)))
        else:
            weight = 1 / (m * (m - 1)) if self.name == "subj" else np.ones_like(m)
        weight = weight * (visits > 1)
        return weight / ((m * (m - 1)) @ weight)

    def has_weight(self) -> bool:
        """Whether any visit, and any pair, has weight."""
        return all(given is None or given.any() for given in (self.given_omega, self.given_nu))

    def take(self, subjects: Ints) -> "Weighting":
        """The same scheme for a selection of the subjects."""
        if self.given_omega is None or self.given_nu is None:
            return self
        return Weighting(self.name, self.given_omega[subjects], self.given_nu[subjects])
