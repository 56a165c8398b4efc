"""Gross errors in single curves, found before they are fitted.

A reading is judged by its residual from the line through its neighbours, so the verdict is the same for any
basis, lambda or bandwidth. An error leaves the readings around it in good order. A real peak or step does
not, nor does a noisy stretch, and a feature that other curves have at that time is no error either.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from fdastats._runtime import cached, each
from fdastats._types import Floats, Ints
from fdastats.basis import _neighbours
from fdastats.basis.gross import GrossErrors, beyond_fence, resolution
from fdastats.basis.series import Series
from fdastats.data.sample import Sample

_WINDOW = 5  # its median withstands two errors in a row; a shorter curve cannot say which reading is wrong
_SUSPECT = 3.0  # standard deviations at which a reading no longer serves to judge others; errors start at 5
_SPIKY = 5.5  # a curve with no residual this many times their mean size (4.4 standard deviations) is clean
_SELF_MASKING = 30  # in a curve with fewer visits, one error swells that mean enough to hide
_DOUBT = 6.5  # three standard errors of the log of a curve's own variance, times the root of its visits
_LEARNING = 20, 5000  # the curves, and the rows, that are enough to learn the noise's tail from
_MEAN_ROOT = 0.822  # of the size of a standard normal
_DISORDER = 2  # noise alone seldom gives the neighbours more than this many times the curve's variance
_SUMMIT = 3  # a peak two or three visits wide misses its line by so many times what its flanks do
# What Gaussian noise gives; less only means that a step has widened most of the variances.
_LEAST_SPREAD = 0.8
_BENDINGS = np.geomspace(0.01, 4, 8)  # the least still allows for some bend across a long gap
_ROUNDS = 10  # of readmission: each clears at least one more reading on either flank of a real peak


def _over(squares: Floats, variances: Floats) -> Floats:
    """Their ratio, which stays finite where a curve has no noise."""
    return squares / (variances + 1e-20 * squares + 1e-300)


@dataclass(frozen=True)
class _Residuals:
    """Readings of positive weight, each judged by the others of its curve that are `kept`."""

    sample: Sample
    noise: Floats
    kept: np.ndarray
    bending: float = 1.0
    pace: float = np.inf

    @classmethod
    def of(cls, series: Series) -> tuple["_Residuals", Ints | None]:
        """Also return their rows in the series, unless they are all of them."""
        sample, weights = series.sample, series.weights
        if weights is None:
            return cls(sample, np.ones(sample.n_rows), np.ones(sample.n_rows, bool)), None
        rows, starts = np.flatnonzero(weights), np.r_[0, np.cumsum(series.counts)]
        sample = Sample(sample.time[rows], sample.value[rows], sample.covariates[rows], starts)
        return cls(sample, 1 / weights[rows], np.ones(len(rows), bool)), rows

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats, Ints]:
        return self.sample.time, self.sample.value, self.noise, self.sample.starts

    @cached
    def left_out(self) -> Floats:
        return _neighbours.left_out(*self.arrays, self.kept.view(np.uint8), self.bending, self.pace)

    @cached
    def squares(self) -> Floats:
        return self.left_out[0] ** 2 / self.left_out[1]

    def own(self, typical: float = 0) -> Floats:
        """By row, the noise variance by the curve's other kept readings, raised to `typical` as far as they allow.

        It comes from the roots of their sizes, which a step or an error hardly moves.
        """
        kept, roots = 1.0 * self.kept, np.sqrt(np.sqrt(self.squares)) * self.kept / _MEAN_ROOT
        total, count = (self.sample.per_row(self.sample.per_subject(x)) - x for x in (roots, kept))
        own = np.square(np.square(total / (count := count.clip(1))))
        return np.clip(typical, own, own * np.exp(_DOUBT / np.sqrt(count)))

    def around(self, own: Floats) -> Floats:
        """The variance by which each row is judged: more than `own` where the readings near it are in disorder."""
        near = self.left_out[2]
        return np.maximum(np.maximum(own, near), _SUMMIT**2 * (near - _DISORDER * own))

    def screened(self, step: float) -> "_Residuals":
        """Without suspects. All that might mask one another go, and then the innocent come back."""
        sample, found, rows = self.sample, self, np.arange(self.sample.n_rows)
        first, last = sample.per_row(sample.starts[:-1]), sample.per_row(sample.starts[1:] - 1)
        window = np.minimum(np.maximum(rows - _WINDOW // 2, first), last - _WINDOW + 1)
        window = np.maximum(window[:, None] + np.arange(_WINDOW), first[:, None])
        apart = (sample.value - np.sort(sample.value[window])[:, _WINDOW // 2]) ** 2 / self.left_out[1]
        for again in (False, True):  # a huge error hides a smaller one the first time
            limit = _SUSPECT**2 * (found.own() + step**2)
            squares = found.squares * found.kept
            suspect = (apart > limit) | ((squares > limit) & (squares == squares[window].max(axis=1)))
            if again:  # beside a suspect, it would be the flank of a peak
                suspect &= np.r_[True, found.kept[:-1]] & np.r_[found.kept[1:], True]
            else:
                suspect |= self._stuck(squares > 4 * limit, step)
            found = replace(found, kept=found.kept & ~suspect)
        for _ in range(_ROUNDS):
            around = found.around(found.own())
            innocent = ~found.kept & (found.squares <= _SUSPECT**2 * (around + step**2))
            if not innocent.any():
                break
            found = replace(found, kept=found.kept | innocent)
        return found

    def likely_bending(self) -> float:
        """How far longer gaps between visits swell the residuals: a posterior mean, under Student's t."""
        rows = np.flatnonzero(self.kept & np.isfinite(self.left_out[1]))
        rows = rows[:: 1 + len(rows) // _LEARNING[1]]
        straight = replace(self, bending=0.0).left_out[1, rows]
        variances = straight + _BENDINGS[:, None] / self.bending * (self.left_out[1, rows] - straight)
        squares = _over(self.left_out[0, rows] ** 2 / variances, self.own()[rows])
        scales = (
            np.sqrt(np.sqrt(squares)).sum(axis=1, keepdims=True) / (_MEAN_ROOT * max(len(rows), 1))
        ) ** 4 + 1e-100
        dof = 5
        log = -(np.log(variances * scales) + (dof + 1) * np.log1p(squares / scales / dof)).sum(axis=1) / 2
        prior = (
            -((np.log(_BENDINGS) / 2) ** 2) / 2
        )  # a few visits cannot show that a curve is straight between them
        return float(np.exp(special.softmax(log + prior) @ np.log(_BENDINGS)))

    def _stuck(self, jumps: np.ndarray, step: float) -> np.ndarray:
        """The runs of one far-off value, such as a sensor's code for no reading."""
        sample, same = self.sample, np.diff(self.sample.value) == 0
        repeated, stuck = np.r_[same, False] | np.r_[False, same], np.zeros(sample.n_rows, bool)
        for curve in np.flatnonzero(sample.per_subject(1 * (repeated & jumps))):
            values = sample.value[rows := sample.rows(slice(curve, curve + 1))]
            stuck[rows] = repeated[rows] & beyond_fence(np.linspace(0, 1, len(values)), values, step)
        return stuck


@dataclass(frozen=True)
class Outliers:
    """The rows taken for gross errors, with what was expected, their standardised residuals and weights."""

    rows: Ints
    expected: Floats
    studentized: Floats
    trust: Floats

    def weights(self, series: Series) -> Floats | None:
        """The series' weights, lowered in these rows."""
        if not len(self.rows):
            return series.weights
        weights = np.ones(series.sample.n_rows) if series.weights is None else series.weights.copy()
        weights[self.rows] *= self.trust
        return weights


@dataclass(frozen=True)
class Screen:
    """What a sample says of honest residuals, by which any curve is then judged on its own.

    Attributes
    ----------
    typical : float
        The median curve's noise variance.
    bending, pace : float
        The curves' mean squared bend, as a multiple of the noise variance, over the usual step between visits.
    edges, by_time : array
        Cuts of time, and for each cell the factor on the variance that the curves share there.
    """

    gross: GrossErrors
    typical: float
    bending: float
    pace: float
    edges: Floats
    by_time: Floats

    @classmethod
    def of(cls, series: Series, spikiness: Floats) -> "Screen":
        """Learn from curves spread evenly from the calmest to the spikiest."""
        curves = np.flatnonzero(series.counts >= _WINDOW)
        if not len(curves):
            return cls(GrossErrors(0.0, rate=0.0), 0.0, 1.0, np.inf, np.empty(0), np.ones(1))
        wanted = min(len(curves), max(_LEARNING[0], int(_LEARNING[1] / series.counts[curves].mean())))
        spread = ((np.arange(wanted) + 0.5) * len(curves) / wanted).astype(np.intp)
        found = _Residuals.of(series.take(curves[np.argsort(spikiness[curves])][spread]))[0]
        sample, step = found.sample, resolution(found.sample.value)
        pace = float(np.median(sample.per_row(Series(sample).spans / (sample.visits - 1)))) or np.inf
        found = replace(found, pace=pace).screened(step)
        found = replace(found, bending=found.likely_bending())
        typical = float(np.median(found.own()[sample.starts[:-1]]))
        edges = np.unique(sample.time)
        edges = edges[:: -(-len(edges) // int(sample.visits.max()))]
        edges = edges[1:] - 1e-6 * np.diff(edges)  # clear of the rounding in scheduled times
        screen = cls(GrossErrors(step), typical, found.bending, pace, edges, np.ones(len(edges) + 1))
        relative = pd.Series(_over(found.squares, found.own(typical)))
        owner = sample.per_row(np.arange(wanted))
        cells = relative.groupby([np.searchsorted(edges, sample.time), owner]).max().groupby(level=0)
        # Shared means in two curves at least, and in a quarter of them. Noise alone leaves this below 2.
        shared = cells.quantile(0.75, "lower")[cells.size() > 1]
        screen.by_time[shared.index] = np.maximum(shared / 2, 1)
        residuals, variances = screen._judged(found)
        known = np.isfinite(variances)
        if not known.any():
            return replace(screen, gross=GrossErrors(step, rate=0.0))
        gross = GrossErrors.of(residuals[known], variances[known], step)
        # A reading moves only its own stretch of its own curve, so none is set aside on suspicion alone.
        return replace(screen, gross=replace(gross, spread=max(gross.spread, _LEAST_SPREAD), harmful=np.inf))

    def _judged(self, found: _Residuals) -> tuple[Floats, Floats]:
        residuals, relative, _ = found.left_out
        own = found.own(self.typical)
        own *= self.by_time[np.searchsorted(self.edges, found.sample.time)]
        return residuals, relative * (found.around(own) + self.gross.step**2 + 1e-300)

    def outliers(self, series: Series, spikiness: Floats) -> Outliers:
        """The gross errors of these curves."""
        counts, starts = series.counts, series.sample.starts
        curves = np.flatnonzero((counts >= _WINDOW) & ((spikiness > _SPIKY) | (counts < _SELF_MASKING)))

        def of_run(run: slice) -> tuple[np.ndarray, ...]:
            part = series.take(curves[run])
            found, rows = _Residuals.of(part)
            found = replace(found, bending=self.bending, pace=self.pace).screened(self.gross.step)
            residuals, variances = self._judged(found)
            sizes = self.gross.sizes(residuals, variances)
            at = np.flatnonzero((trust := self.gross.trust(sizes)) < 1)
            moved = part.sample.per_row(starts[curves[run]] - part.sample.starts[:-1])
            rows = at if rows is None else rows[at]
            expected = found.sample.value[at] - residuals[at]
            return rows + moved[rows], expected, np.copysign(sizes, residuals)[at], trust[at]

        runs = series.sample.take(curves).pieces() if len(curves) and self.gross.rate else []
        nothing = (np.empty(0, np.intp), *np.empty((3, 0)))
        return Outliers(*map(np.concatenate, zip(nothing, *each(of_run, runs))))


def spikiness(series: Series) -> Floats:
    """By curve, how far its worst reading stands out. One quick pass, which clears most long curves."""

    def of_run(run: slice) -> Floats:
        weights = None if series.weights is None else series.weights[series.sample.rows(run)]
        return _neighbours.spikiness(*_Residuals.of(Series(series.sample.part(run), weights))[0].arrays)

    return np.concatenate(list(each(of_run, series.sample.pieces())))
