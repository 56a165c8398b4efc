"""Where the knots go: at first by the visits, and then wherever residuals show what the splines miss."""

import numpy as np

from fdastats._types import Floats, Ints
from fdastats.basis.splines import BSpline, CyclicSpline
from fdastats.components.functions import Grid
from fdastats.data.sample import Sample
from fdastats.likelihood.design import Design

MOST_MEAN_SPLINES, _MOST_IN_CURVES = 600, 1200  # the second counts those of the effect curves too
_DENSE = 1.2  # visits of a subject in one interval: with more, its curve can hold what the splines cannot
_NOISIER = 3  # a factor on the noise variance that may be such detail
_ROWS_PER_SPLINE = 5
_INTERVALS = 14  # of the first basis
_FEW_TIMES = 32  # up to this many distinct times, each is a breakpoint
_CLOSEST = 1 / 4000  # breakpoints are at least this far apart
_DEPTH = 7  # the mean's intervals are searched in up to 2^_DEPTH cells
_OFF_SCHEDULE = 1.23e-6  # keeps the edges of cells off any regular schedule, where rounding would decide
_SURE, _SURE_SOMEWHERE = 3, 3.5  # standard errors: for one test, and for the largest of many


def _most_splines(design: Design) -> int:
    """The largest basis for subjects' curves. Each costs the cube of its size, which few visits do not repay."""
    sample = design.sample
    affordable = min(
        np.clip((1e9 / sample.n_subjects) ** (1 / 3), 48, 200), _MOST_IN_CURVES / design.n_curves
    )
    return int(min(affordable, 2 * (_INTERVALS + sample.n_rows / sample.n_subjects)))


def whole_domain(sample: Sample, grid: Grid | None, cyclic: bool) -> BSpline:
    """The basis with one interval. A circle is cut at the reading furthest from the median, so that its
    knots do not depend on where the user's origin lies."""
    if cyclic:
        far = np.abs(sample.value - np.median(sample.value))
        start = float(sample.time[far == far.max()].min())
        return CyclicSpline(breaks=[start, start + 1])
    return BSpline(breaks=[0, 1] if grid is None else [min(0, grid.points[0]), max(1, grid.points[-1])])


def first_basis(sample: Sample, like: BSpline) -> BSpline:
    """Breakpoints between the ends of `like`: at the times if they are few, or else closer where visits are."""
    low, high = like.ends
    if len(times := sample.distinct_times) <= _FEW_TIMES:
        return spaced(like, np.array([low, *like.wrap(times), high]), 0.01 + _OFF_SCHEDULE)
    counts = np.histogram(like.wrap(sample.time), 16, (low - _OFF_SCHEDULE, high + 4 * _OFF_SCHEDULE))[0]
    mass = np.r_[0, np.cumsum(np.sqrt(counts / counts.mean() + 0.1))]
    return spaced(like, np.interp(np.linspace(0, mass[-1], _INTERVALS + 1), mass, np.linspace(low, high, 17)))


def spaced(like: BSpline, breaks: Floats, closest: float = 1e-9) -> BSpline:
    """A basis of the same kind on these breakpoints, less any too close to the one before or to the end."""
    low, *inner, high = np.sort(breaks).tolist()
    kept = [low]
    for time in inner:
        kept += [time] if min(time - kept[-1], high - time) > closest else []
    return type(like)(breaks=[*kept, high])


def split(basis: BSpline, halvings: Ints) -> BSpline:
    """The basis with each interval halved so many times. It holds every spline of this one."""
    starts = zip(basis.breaks, np.diff(basis.breaks), 2**halvings)
    return spaced(
        basis, np.concatenate([*(a + width * np.arange(n) / n for a, width, n in starts), basis.breaks[-1:]])
    )


def _cells(basis: BSpline, time: Floats, each: int) -> tuple[Ints, int]:
    """Each time's cell when every interval is cut into `each`, and the number of cells."""
    count = each * (len(basis.breaks) - 1)
    position = np.interp(basis.wrap(time), basis.breaks, np.arange(0, count + 1, each))
    return np.minimum((position + _OFF_SCHEDULE).astype(np.intp), count - 1), count


def mean_halvings(design: Design, residuals: Floats) -> Ints:
    """How often to halve each interval, so as to resolve a peak or a cycle in the mean or an effect curve."""
    basis, sample = design.mean_basis, design.sample
    ones, *others = design.multipliers(sample) * residuals
    terms = [ones[None], *np.split(np.array(others), np.cumsum(design.varying))[:-1]]
    halvings = np.max([_needed_halvings(basis, sample, columns.T) for columns in terms], axis=0)
    halvings = np.minimum(halvings, np.log2(np.diff(basis.breaks) / _CLOSEST).astype(int).clip(0))
    most = min(MOST_MEAN_SPLINES, sample.n_rows / _ROWS_PER_SPLINE, _MOST_IN_CURVES / design.n_curves)
    while halvings.any() and (2**halvings).sum() + 3 > most:
        halvings -= halvings == halvings.max()
    return halvings


def _needed_halvings(basis: BSpline, sample: Sample, residuals: Floats) -> Ints:
    """In cells of every width, test whether the residuals (rows by columns) of different subjects agree."""
    cell, count = _cells(basis, sample.time, 2**_DEPTH)
    key, terms = sample.per_row(np.arange(sample.n_subjects)) * count + cell, list[Floats]()
    for depth in range(_DEPTH, 0, -1):
        begins = np.flatnonzero(np.diff(key, prepend=-1))
        key, residuals = key[begins], np.add.reduceat(residuals, begins)  # each subject's total in each cell
        cell, squares = key % count, np.einsum("ij,ij->i", residuals, residuals)
        square, fourth, *totals = (
            np.bincount(cell, x, count).reshape(-1, 2**depth) for x in (squares, squares**2, *residuals.T)
        )
        between, pairs = sum(total**2 for total in totals), (square**2 - fourth) / len(totals)
        divisible = ((square > 0).sum(axis=1) > 1) & (np.diff(basis.breaks) > _CLOSEST * 2**depth)
        terms.insert(0, np.array([between, square, pairs]).sum(axis=2) * divisible)
        key, count = key // 2, count // 2

    def z(between: Floats, within: Floats, pairs: Floats) -> Floats:
        """The ratio is about chi-square over its degrees of freedom; Wilson and Hilferty make it normal."""
        variance = 2 * pairs.clip(0) / (9 * within**2 + 1e-300)
        return (np.cbrt(between / (within + 1e-300)) - 1 + variance) / np.sqrt(variance + 1e-6)

    by_depth = np.stack(terms, axis=1)
    halvings = np.where(z(*by_depth).max(axis=0) > _SURE_SOMEWHERE, _coarsest(by_depth), 0)
    if z(*(elsewhere := by_depth[:, :, halvings == 0].sum(axis=2))).max() > _SURE:
        halvings = np.where(halvings, halvings, _coarsest(elsewhere))
    return halvings


def _coarsest(sums: Floats) -> Ints:
    """The first depth whose cells explain most of what any do, by Mallows' Cp. Later rounds can go deeper."""
    gain = sums[0] - 2 * sums[1]
    return 1 + (gain >= gain.max(axis=0) - np.abs(gain.max(axis=0)) / 3).argmax(axis=0)


def curve_halvings(design: Design, residuals: Floats, is_rough: bool) -> Ints:
    """Which intervals to halve: those in whose quarters a subject's residuals agree or, if there are none,
    those where detail may be passing for noise. `is_rough` says that the curves have a serial term."""
    basis, sample, breaks = design.basis, design.sample, np.array(design.basis.breaks)
    cell, count = _cells(basis, sample.time, 4)
    begins = np.diff(cell, prepend=-1) != 0
    begins[sample.starts[:-1]] = True
    begins = np.flatnonzero(begins)
    products = np.add.reduceat(residuals, begins) ** 2 - np.add.reduceat(residuals**2, begins)
    total, spread = (np.bincount(cell[begins] // 4, x, count // 4) for x in (products, products**2))
    divisible = (np.bincount(cell[begins], minlength=count).reshape(-1, 4) > 0).sum(axis=1) > 1
    z = total / np.sqrt(spread + 1e-300) * (divisible & (np.diff(basis.breaks) > 2 * _CLOSEST))
    need = z * (z > _SURE_SOMEWHERE)
    if not need.any():
        noise = design.family.variance((breaks[1:] + breaks[:-1]) / 2)
        # A peak in the mean may differ between subjects too. A cycle, which is everywhere, need not.
        has_peak = np.diff(np.searchsorted(design.mean_basis.breaks, breaks + _CLOSEST / 9)) > 1
        has_peak &= has_peak.mean() < 0.5 or noise.max() > _NOISIER**2 * noise.min()
        is_dense = np.bincount(cell // 4, minlength=len(z)) > _DENSE * sample.n_subjects
        need = noise * (
            has_peak | (is_dense & divisible & (is_rough | (noise > _NOISIER * np.median(noise))))
        )
        need *= need > need.max() / _NOISIER**3
    worst = np.argsort(-need, kind="stable")[: max(_most_splines(design) - len(basis), 0)]
    return np.isin(np.arange(len(z)), worst[need[worst] > 0]).astype(np.intp)
