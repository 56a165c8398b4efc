"""Scores, and the Gaussian likelihood that they give in passing.

With the eigenfunctions scaled by the roots of their eigenvalues as F, a subject's standardised
scores solve (F'F + sigma2 I) z = F'r. Nothing larger than K by K is ever formed.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from fdastats._runtime import added, each
from fdastats._types import Floats, Ints
from fdastats.data.sample import PIECE_ROWS, Sample
from fdastats.decomposition import _subjects
from fdastats.decomposition.components import Components

NOISE_FLOOR = 1e-12  # the least sigma2, as a share of the values' variance
_CELLS = 2_000_000  # numbers held for one piece of subjects


def pieces_for(sample: Sample, rank: int) -> list[slice]:
    """Runs of subjects whose working arrays stay small at this rank."""
    return sample.pieces(min(2 * PIECE_ROWS, _CELLS // (rank + 1)), _CELLS // (rank + 1) ** 2)


@dataclass(frozen=True)
class SubjectSums:
    """F'F, F'r and r'r for a run of subjects. They serve any smaller rank and any sigma2."""

    gram: Floats
    cross: Floats
    squares: Floats
    total_squares: float
    visits: Ints
    n_rows: int

    @classmethod
    def of(cls, part: Sample, model: Components, residuals: Floats | None = None) -> "SubjectSums":
        scaled = model.grid.at(part.time, model.eigenfunctions * np.sqrt(model.eigenvalues))
        residuals = model.residuals(part) if residuals is None else residuals
        return cls.from_rows(part, scaled, residuals)

    @classmethod
    def from_rows(cls, part: Sample, scaled: Floats, residuals: Floats) -> "SubjectSums":
        gram, cross, squares = _subjects.score_sums(scaled, residuals, part.starts)
        return cls(gram, cross, squares, float(squares.sum()), part.visits, part.n_rows)

    def conditional(self, model: Components, with_covariance: bool = False) -> tuple[Floats, Floats]:
        """The mean, and on request the covariance, of each subject's scores given its visits."""
        z, inverse, _ = _subjects.solve_scores(
            self.gram, self.cross, model.rank, model.sigma2, with_covariance
        )
        root = np.sqrt(model.eigenvalues)
        return z * root, inverse * (model.sigma2 * np.outer(root, root)) if with_covariance else np.empty(0)

    def likelihood(self, rank: int, sigma2: float) -> Floats:
        """The log-likelihood at this rank, and its first two derivatives in log(sigma2)."""
        totals = _subjects.solve_scores(self.gram, self.cross, rank, sigma2, False)[2]
        log_det, explained, norm, weighted, trace, squares = totals.tolist()
        unexplained = max(self.total_squares - explained, 0) / sigma2
        value = self.n_rows * math.log(2 * math.pi * sigma2) + log_det + unexplained
        slope = self.n_rows - rank * len(self.squares) + sigma2 * trace - unexplained + norm
        curvature = sigma2 * trace - sigma2**2 * squares + unexplained - norm - 2 * sigma2 * weighted
        return -0.5 * np.array([value, slope, curvature])

    def noise_scores(self, rank: int, sigma2: float) -> tuple[Floats, Floats]:
        """Each subject's slope of the log-likelihood in log(sigma2), and its expected information."""
        z, inverse, _ = _subjects.solve_scores(self.gram, self.cross, rank, sigma2, True)
        unexplained = (self.squares - np.einsum("ij,ij->i", z, self.cross[:, :rank])) / sigma2
        slope = (
            unexplained - (z**2).sum(axis=1) - (self.visits - rank) - sigma2 * np.einsum("ijj->i", inverse)
        )
        return slope / 2, (self.visits - rank + sigma2**2 * np.einsum("ijk,ijk->i", inverse, inverse)) / 2


def all_sums(sample: Sample, model: Components) -> list[SubjectSums]:
    """The sums of every subject, kept for a search over ranks or sigma2."""
    return list(each(lambda run: SubjectSums.of(sample.part(run), model), pieces_for(sample, model.rank)))


def conditional_scores(sample: Sample, model: Components) -> Floats:
    """The expected scores given each subject's visits."""

    def scores(run: slice) -> Floats:
        return SubjectSums.of(sample.part(run), model).conditional(model)[0]

    return np.concatenate(list(each(scores, pieces_for(sample, model.rank))))


def log_likelihood(sample: Sample, model: Components) -> float:
    """The Gaussian marginal log-likelihood."""

    def likelihood(run: slice) -> Floats:
        return SubjectSums.of(sample.part(run), model).likelihood(model.rank, model.sigma2)

    return float(added(each(likelihood, pieces_for(sample, model.rank)))[0])


def integral_scores(sample: Sample, model: Components) -> Floats:
    """The integral of each centred curve times each eigenfunction.

    Each distinct time stands for the stretch of the domain that is nearest to it, which is the
    trapezoid rule when the visits reach both ends. Readings at one time share their stretch.
    """

    def scores(run: slice) -> Floats:
        part = sample.part(run)
        is_first = np.zeros(part.n_rows, dtype=bool)
        is_first[part.starts[:-1]] = True
        is_new = is_first | (np.diff(part.time, prepend=-1.0) != 0)
        times, begins = part.time[is_new], is_first[is_new]
        left = np.where(begins, 0, (times + np.roll(times, 1)) / 2)
        right = np.where(np.roll(begins, -1), 1, np.roll(left, -1))
        which = np.cumsum(is_new) - 1
        weighted = ((right - left) / np.bincount(which))[which] * model.residuals(part)
        return part.per_subject(model.grid.at(part.time, model.eigenfunctions) * weighted[:, None])

    return np.concatenate(list(each(scores, pieces_for(sample, model.rank))))


def best_sigma2(
    sums: list[SubjectSums], rank: int, start: float, floor: float, tolerance: float = 1e-3
) -> tuple[float, float]:
    """The sigma2 of greatest likelihood at this rank, by Newton's method, and that log-likelihood."""
    least = low = math.log(floor)  # the maximum stays between low and high
    x, high = math.log(max(start, floor)), math.inf
    for _ in range(100):
        sigma2 = math.exp(x)
        value, slope, curvature = added(
            each(partial(SubjectSums.likelihood, rank=rank, sigma2=sigma2), sums)
        ).tolist()
        low, high = (x, high) if slope > 0 else (low, x)
        step = min(max(-slope / curvature if curvature < 0 else math.copysign(2, slope), -2), 2)
        if abs(step) < tolerance:  # Newton's next error is the square of this
            return max(math.exp(x + step), floor), value + slope * step / 2
        if high - low < 1e-6:
            break
        x = x + step if low < x + step < high else least if low == least else (low + high) / 2
    return sigma2, value
