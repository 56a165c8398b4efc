"""How many components to keep, and the noise variance that goes with them."""

import numpy as np

from fdastats._runtime import each
from fdastats._types import Ints
from fdastats.components.functions import Spline
from fdastats.components.model import pieces_for
from fdastats.components.posterior import SubjectSums, best_scale
from fdastats.data.folds import SubjectOrder
from fdastats.data.sample import Sample

NOISE_FLOOR = 1e-12  # the least sigma2, as a share of the values' variance
MOST_AUTOMATIC = 20
LAST_STEP = 0.02  # Newton's method for log sigma2 may stop here: its error is then about the square of this
USUAL_RANK = 7  # sums for this many components are cheap, and seldom too few
_SUBSAMPLE_ROWS, _SUBSAMPLE_SUBJECTS = 50_000, (200, 1000)  # never under a hundredth of the subjects
_LEAST_PENALTY = 3  # in a subsample, a spurious component's gain is mostly chance, which this exceeds


def smoother_df(h: float) -> float:
    """About the trace of a local-linear smoother with half-width h."""
    return max(1 + 0.75 / h, 2)


def subsample(sample: Sample, order: SubjectOrder) -> Ints:
    """The subjects on whom likelihoods are compared: all of them, or an even spread that bounds the cost."""
    count = np.clip(_SUBSAMPLE_ROWS * sample.n_subjects // sample.n_rows, *_SUBSAMPLE_SUBJECTS)
    return order.spread(max(int(count), sample.n_subjects // 100))


def best_rank(
    sums: list[SubjectSums],
    most: int,
    penalty: float,
    floor: float,
    first: int = 0,
    start: float | None = None,
) -> tuple[int, float, float]:
    """The rank of greatest likelihood when each component costs `penalty`, with sigma2 profiled out.

    Returns the rank, its sigma2 and its log-likelihood less the penalty. Ranks are tried upward from
    `first`, until two in a row fail.
    """
    sigma2 = start or sum(part.squares.sum() for part in sums) / sum(part.counts.sum() for part in sums)
    best = (first, sigma2, -np.inf)
    for rank in range(first, most + 1):
        sigma2, value = best_scale(sums, rank, sigma2, floor, tolerance=0.1)
        if value - penalty * rank > best[2]:
            best = (rank, sigma2, value - penalty * rank)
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
    residuals: Sample, subjects: Ints, loadings: Spline, h: float, floor: float
) -> tuple[int, float]:
    """The number of leading `loadings` that AIC keeps, judged on `subjects`, and a rough sigma2."""
    share = len(subjects) / residuals.n_subjects
    penalty = share * smoother_df(h) + (1 - share) * _LEAST_PENALTY
    judged, available = residuals.take(subjects), min(loadings.coefficients.shape[1], MOST_AUTOMATIC)
    for most in (min(available, USUAL_RANK), available):
        rank, sigma2, _ = best_rank(unit_sums(judged, loadings[:most]), most, penalty, floor)
        if rank < most - 1 or most == available:
            break
    return rank, sigma2
