"""What every search for a kernel's half-width shares: its candidates, and the record of its choice."""

from dataclasses import dataclass

import numpy as np

from fdastats._types import Floats

WIDER = float(np.sqrt(2))  # the step between candidates, and by which a thin window is widened
WIDEST = 2.0  # a window of twice the domain is accepted whatever it holds
_COARSE_SCHEDULE = 0.04  # visits further apart than this are often best fitted by the narrowest window


@dataclass(frozen=True)
class Bandwidth:
    """A half-width on the unit interval, and how it was chosen.

    Attributes
    ----------
    rule : str
        'given', 'cv' or 'loo'.
    candidates : array
        The half-widths tried, from the widest down.
    squared_error, deviance : array
        Their held-out scores, less the smallest. The deviance is minus twice the Gaussian
        log-likelihood; where it exists it made the choice, and it is NaN far from that choice.
    """

    value: float
    rule: str = "given"
    candidates: Floats | None = None
    squared_error: Floats | None = None
    deviance: Floats | None = None

    @property
    def edge(self) -> str | None:
        """'narrowest' or 'widest' if the choice is at that end of the search."""
        if self.candidates is None:
            return None
        return {self.candidates[0]: "widest", self.candidates[-1]: "narrowest"}.get(self.value)


def narrowest_useful(times: Floats) -> float:
    """The half-width that just spans the lower quartile of the steps between these distinct times."""
    steps = np.sort(np.diff(times))
    return 1.03 * float(steps[len(steps) // 4]) if len(steps) else 1.0


def ladder(narrowest: float) -> Floats:
    """The candidates, from the whole domain down to `narrowest`; at least three."""
    steps = np.log(1 / min(narrowest, 0.5)) / np.log(WIDER)
    if narrowest > _COARSE_SCHEDULE:  # end on it exactly
        return min(narrowest, 0.5) * WIDER ** np.arange(np.ceil(steps - 1e-9), -1, -1)
    return WIDER ** -np.arange(1 + int(steps))


def vertex(candidates: Floats, excess: Floats) -> float:
    """The minimum of a parabola in log h through the best candidate, whose `excess` is 0, and its neighbours."""
    best = int(np.nanargmin(excess))
    if best in (0, len(excess) - 1):
        return float(candidates[best])
    wider, narrower = excess[best - 1], excess[best + 1]
    return float(candidates[best] * WIDER ** (0.5 * (narrower - wider) / (narrower + wider)))
