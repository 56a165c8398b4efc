"""Telling rows that a merge copied from replicates that tie by chance.

A tie is two rows with the same subject, time, covariates and value. Ties are copies when there are far
more of them than near-ties and the values' resolution predict.
"""

import numpy as np
from scipy.special import bdtrc

from fdastats._types import Floats, Ints
from fdastats.data.sample import Sample

KEEP, DROP = 1, 0  # verdicts; a larger one is the number of times that the whole table was repeated

_MARGIN = 5  # the odds of a chance tie may be this many times those predicted, as when the noise varies
_LEVEL = 1e-3  # of the test for more ties than that
_COARSE = 1 / 8  # the odds when a quarter of unequal replicates are one step apart: rounding hides the noise


def find_copies(sample: Sample, order: Ints | None, verdict: int | None = None) -> tuple[Ints, int | None]:
    """The sample's rows that are copies of earlier rows of the table, and the verdict on its ties.

    The verdict is None if nothing ties. Give the training table's, to read other rows as it was read.
    """
    repeated = sample.time[1:] == sample.time[:-1]
    repeated[sample.starts[1:-1] - 1] = False
    if verdict == KEEP or not repeated.any():
        return np.empty(0, np.intp), verdict
    rows = np.flatnonzero(np.r_[repeated, False] | np.r_[False, repeated])
    visit = np.r_[0, np.cumsum(~repeated)][rows]
    others = np.nan_to_num(
        np.column_stack([x[rows] for x in (sample.covariates, *sample.extra.values())]), nan=np.inf
    )
    within = np.lexsort((rows if order is None else order[rows], sample.value[rows], *others.T, visit))
    rows, covariates = rows[within], others[within]  # they move within each visit, so `visit` still applies
    value = sample.value[rows]
    alike = (visit[1:] == visit[:-1]) & (covariates[1:] == covariates[:-1]).all(axis=1)
    tied = alike & (value[1:] == value[:-1])
    if not tied.any():
        return np.empty(0, np.intp), verdict

    firsts = np.flatnonzero(np.r_[True, ~tied])
    sizes = np.diff(firsts, append=len(rows))
    unequal = np.column_stack([value[:-1], value[1:]])[alike & ~tied]
    times = int(np.gcd.reduce(sizes)) if len(rows) == sample.n_rows else 1
    if verdict is None or (verdict != DROP and times % verdict):
        # Chance does not repeat every row equally, the unequal replicates too.
        verdict = times if len(unequal) else KEEP
        ties = value[firsts][sizes > verdict]
        if len(ties) and _beyond_chance(sample, rows[1:][tied], ties, unequal):
            verdict = DROP
    kept = sizes // verdict if verdict else np.ones_like(sizes)
    return rows[np.arange(len(rows)) >= np.repeat(firsts + kept, sizes)], verdict


def _beyond_chance(sample: Sample, extra: Ints, ties: Floats, unequal: Floats) -> bool:
    """Whether `ties` are too many, given the pairs of `unequal` replicates and the rows that are not `extra`."""
    subject = np.delete(sample.per_row(np.arange(sample.n_subjects)), extra)
    time, value = np.delete(sample.time, extra), np.delete(sample.value, extra)
    value = value[np.lexsort((value, time, subject))]  # so that the table's order does not matter
    levels, counts = np.unique(value, return_counts=True)

    # Replicates tie at least as often as a subject's successive visits do.
    successive = np.column_stack([value[:-1], value[1:]])[(np.diff(subject) == 0) & (np.diff(time) > 0)]
    apart = successive[successive[:, 0] != successive[:, 1]]
    if not len(apart):
        return False
    odds = max(len(successive) / len(apart) - 1, _odds_of_a_tie(apart, levels, counts))
    if len(unequal):
        if (own := _odds_of_a_tie(unequal, levels, counts)) >= _COARSE:
            return False
        # With many readings a visit, drawn from a list of values such as prices, near-ties predict nothing.
        if len(unequal) > len(successive) * 2 and len(np.unique(unequal)) < len(unequal) / 2:
            return False
        # Ties at a heaped value, such as zero or a limit of detection, are no evidence.
        padded = np.pad(counts, 1)
        heaped = counts > 2 + padded[:-2] + padded[2:]
        odds, ties = max(odds, own), ties[~heaped[np.searchsorted(levels, ties)]]
    chance = _MARGIN * odds / (1 + _MARGIN * odds)
    return len(ties) > 0 and bool(bdtrc(len(ties) - 1, len(ties) + len(unequal), chance) < _LEVEL)


def _odds_of_a_tie(pairs: Floats, levels: Floats, counts: Ints) -> float:
    """The density at zero of the unequal `pairs`' differences, per step of the values' resolution."""

    def density(steps: Floats) -> float:
        # The largest over windows with at least a tenth of the pairs. The 4 keeps a lone pair from deciding.
        within = np.arange(1, len(steps) + 1) / (len(steps) + 4)
        return float((within / (2 * np.sort(np.abs(steps))))[len(steps) // 10 :].max())

    # Steps between the values seen suit any rounding, even under a transform, once scaled by the chance
    # that a reading is one seen before (Good and Turing's estimate).
    seen_before = min(1, (counts[counts > 1].sum() + 1) / counts.sum())
    odds = seen_before * density(np.diff(np.searchsorted(levels, pairs)).ravel())
    gaps = np.diff(levels)
    multiples = gaps / gaps.min()
    if np.median(np.abs(multiples - multiples.round())) < 0.01:  # an even lattice, however thinly filled
        odds = max(odds, density(np.diff(pairs).ravel() / gaps.min()))
    return odds
