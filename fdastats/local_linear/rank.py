"""How many components to keep, and the noise variance that goes with them."""

import numpy as np

from fdastats._runtime import each
from fdastats.components.functions import Spline
from fdastats.components.model import pieces_for
from fdastats.components.posterior import SubjectSums, best_scale
from fdastats.data.sample import Sample

NOISE_FLOOR = 1e-12  # the least sigma2, as a share of the values' variance
MOST_AUTOMATIC = 20
_LEAST_SHARE = 1e-5  # of the variance between subjects, for a component to be kept unasked


def best_rank(
    sums: list[SubjectSums], most: int, price: float, floor: float, first: int = 0, start: float | None = None
) -> tuple[int, float, float]:
    """The rank of greatest likelihood when each component costs `price`, with sigma2 profiled out.

    Returns the rank, its sigma2 and its log-likelihood less the price. Ranks are tried upward from
    `first`, until two in a row fail.
    """
    sigma2 = start or sum(part.squares.sum() for part in sums) / sum(part.counts.sum() for part in sums)
    best = (first, sigma2, -np.inf)
    for rank in range(first, most + 1):
        sigma2, value = best_scale(sums, rank, sigma2, floor, tolerance=0.1)
        if value - price * rank > best[2]:
            best = (rank, sigma2, value - price * rank)
        elif rank >= best[0] + 2:
            break
    return best


def unit_sums(residuals: Sample, loadings: Spline) -> list[SubjectSums]:
    """The sums of every subject at a noise variance of 1, kept for a search over ranks or sigma2."""

    def sums(run: slice) -> SubjectSums:
        part = residuals.part(run)
        return SubjectSums.of(loadings(part.time), part.value, part.starts)

    return list(each(sums, pieces_for(residuals, loadings.coefficients.shape[1])))


def supported(
    residuals: Sample, spectrum: np.ndarray, loadings: Spline, price: float, floor: float
) -> tuple[int, float]:
    """The number of leading `loadings` that the sample supports, with a rough sigma2."""
    available = min(int((spectrum > _LEAST_SHARE * spectrum.sum()).sum()), MOST_AUTOMATIC)
    for most in (min(available, 7), available):
        rank, sigma2, _ = best_rank(unit_sums(residuals, loadings[:most]), most, price, floor)
        if rank < most - 1 or most == available:
            break
    return rank, sigma2
