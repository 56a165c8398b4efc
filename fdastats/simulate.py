"""Curves with known truth: the design of Yan, Pu, Zhou and Xun, or your own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fdastats._options import count, is_number, table_fits
from fdastats._types import Floats

__all__ = ["Design", "Draw", "jittered_visits", "mixed_visits", "paper_design", "uniform_visits"]

Function = Callable[[Floats], Any]
Visits = Callable[[np.random.Generator], Any]


def uniform_visits(fewest: int, most: int, domain: tuple[float, float] = (0, 1)) -> Visits:
    """From `fewest` to `most` visits per subject, at uniformly random times."""
    count("most", most, count("fewest", fewest, 1))
    return lambda rng: rng.uniform(*domain, size=rng.integers(fewest, most + 1))


def jittered_visits(
    scheduled: int = 20, skipped: float = 0.2, domain: tuple[float, float] = (0, 1)
) -> Visits:
    """The paper's pattern: one visit at a random time in each of `scheduled` slots, some of them skipped."""
    count("scheduled", scheduled, 1)
    if not is_number(skipped) or not 0 <= skipped < 1:
        raise ValueError(f"skipped must be a probability below 1, not {skipped!r}.")

    def visits(rng: np.random.Generator) -> Floats:
        times = (np.arange(scheduled) + rng.uniform(size=scheduled)) / scheduled
        return domain[0] + (domain[1] - domain[0]) * times[rng.uniform(size=scheduled) >= skipped]

    return visits


def mixed_visits(common: Visits, rare: Visits, share: float = 0.1) -> Visits:
    """The `rare` pattern for a random `share` of the subjects, and the `common` one for the rest."""
    return lambda rng: (rare if rng.uniform() < share else common)(rng)


@dataclass(frozen=True)
class Draw:
    """One simulated study.

    Attributes
    ----------
    data : DataFrame
        The columns subject, time and value, and `signal`, the value without its noise.
    scores : DataFrame
        The true scores, subjects by components.
    """

    data: pd.DataFrame
    scores: pd.DataFrame


@dataclass(frozen=True)
class Design:
    """A Karhunen-Loeve model with Gaussian scores and noise, and a pattern of visits.

    Parameters
    ----------
    mean : callable
        From an array of times to the mean at those times.
    eigenvalues : sequence of float
        The variances of the scores.
    eigenfunctions : sequence of callable
        One per eigenvalue. They are the true eigenfunctions only if they are orthonormal.
    sigma2 : float
        The noise variance.
    visits : callable or array_like
        From a random generator to one subject's times, or the times that all subjects share.

    Examples
    --------
    >>> import numpy as np
    >>> from fdastats import simulate
    >>> design = simulate.Design(np.sin, [1.0], [np.ones_like], 0.1, simulate.uniform_visits(2, 6))
    >>> design.draw(50, rng=0).scores.shape
    (50, 1)
    """

    mean: Function
    eigenvalues: Sequence[float]
    eigenfunctions: Sequence[Function]
    sigma2: float
    visits: Any

    def __post_init__(self) -> None:
        if len(self.eigenvalues) != len(self.eigenfunctions):
            raise ValueError("Give one eigenfunction for each eigenvalue.")
        if not all(is_number(variance) and variance >= 0 for variance in [*self.eigenvalues, self.sigma2]):
            raise ValueError(
                "The eigenvalues and sigma2 are variances, so they must be numbers of at least 0."
            )

    def components(self, times: Any) -> Floats:
        """The eigenfunctions at the times, as times by components."""
        times = np.asarray(times, dtype=float)
        columns = [np.broadcast_to(function(times), times.shape) for function in self.eigenfunctions]
        return np.column_stack([np.empty((len(times), 0)), *columns])

    def draw(self, n_subjects: int, rng: Any = None) -> Draw:
        """Simulate a study. `rng` is a seed or a generator. A subject may happen to have no visit."""
        rng, n = np.random.default_rng(rng), count("n_subjects", n_subjects, 1)
        pattern = self.visits if callable(self.visits) else lambda rng: self.visits
        first = np.sort(pattern(rng))
        table_fits("The simulated table", n, len(first))
        times = [first, *(np.sort(pattern(rng)) for _ in range(n - 1))]
        subject, time = np.repeat(np.arange(n), list(map(len, times))), np.concatenate(times).astype(float)
        scores = rng.standard_normal((n, len(self.eigenvalues))) * np.sqrt(self.eigenvalues)
        signal = self.mean(time) + np.einsum("ij,ij->i", self.components(time), scores[subject])
        value = signal + np.sqrt(self.sigma2) * rng.standard_normal(len(time))
        names = [f"PC{k + 1}" for k in range(scores.shape[1])]
        data = pd.DataFrame({"subject": subject, "time": time, "value": value, "signal": signal})
        return Draw(data, pd.DataFrame(scores, pd.RangeIndex(n, name="subject"), names))


def paper_design(visits: Any = None) -> Design:
    """Section 4 of Yan, Pu, Zhou and Xun, on [0, 1]. `visits` replaces its jittered schedule."""
    return Design(
        mean=lambda t: t + np.sin(t) + np.cos(t),
        eigenvalues=(0.6, 0.3),
        eigenfunctions=(lambda t: -np.sqrt(2) * np.cos(np.pi * t), lambda t: np.sqrt(2) * np.sin(np.pi * t)),
        sigma2=0.2,
        visits=jittered_visits() if visits is None else visits,
    )
