"""Choosing the bandwidths of the local-linear fit.

Squared errors of single values and of products are noisy, because they are dominated by each
subject's own scores. So in small and medium samples 'cv' only starts from them, and settles the
mean's and the covariance's bandwidths by the Gaussian likelihood of the held-out subjects.
"""

from dataclasses import dataclass

import numpy as np

from fdastats._types import Floats, Ints
from fdastats.basis.kernels import KERNELS, Kernel
from fdastats.components.eigenpairs import eigenpairs
from fdastats.components.functions import Grid, Spline
from fdastats.components.posterior import SubjectSums
from fdastats.data.folds import Deck
from fdastats.data.sample import Sample
from fdastats.local_linear.bandwidth import Bandwidth, Search
from fdastats.local_linear.binning import bin_pairs, bin_points, nodes_for
from fdastats.local_linear.effects import estimate_effects, without_effects
from fdastats.local_linear.gaps import find_gaps, narrowest_useful
from fdastats.local_linear.rank import NOISE_FLOOR, best_rank, supported
from fdastats.local_linear.weights import Weighting
from fdastats.local_linear.windows import Smoother

PILOT = 0.15  # the half-width at which optimal weights are fixed during a search
_MEDIUM_ROWS = 50_000
_HELD_OUT_RANK = 8


OPTIMAL = Weighting("optimal")


@dataclass(frozen=True)
class Smoothing:
    """The checked options of the local-linear fit.

    Attributes
    ----------
    half_widths : tuple
        For the mean, the covariance and V, on the unit interval; None where `rule` is to select one.
    """

    weighting: Weighting = OPTIMAL
    half_widths: tuple[float | None, ...] = (None, None, None)
    rule: str = "cv"
    kernel: Kernel = KERNELS["epanechnikov"]
    center: bool = True


def component_price(h: float, visits: float) -> float:
    """The log-likelihood that a component must add to be kept.

    A component of pure noise adds up to about its degrees of freedom: all of that when a subject
    has many visits in a window, and about half when it has few.
    """
    return smoother_df(h) * (0.5 + 0.7 * visits * h / (visits * h + 6))


def smoother_df(h: float) -> float:
    """About the trace of a local-linear smoother with half-width h."""
    return max(1 + 0.75 / h, 2)


class Tuner:
    """The searches of one fit, which share their folds."""

    def __init__(self, sample: Sample, options: Smoothing) -> None:
        self.sample, self.options, self.kernel = sample, options, options.kernel
        self.omega = options.weighting.omega(sample.visits, PILOT)
        self.effects = estimate_effects(sample, self.omega, 0.1, self.kernel).values
        self.adjusted = without_effects(sample, self.effects)
        centre, scale = self.adjusted.moments
        self.floor = NOISE_FLOOR * (scale if self.adjusted is sample else sample.moments[1]) ** 2
        self.deck = Deck.of(self.adjusted, centre, max(scale, np.sqrt(self.floor)))
        self.offset = (
            centre if abs(centre) > 10 * scale else 0.0
        )  # a large one would cost the smoothers digits
        self.values = self.centred(self.adjusted)
        self.visits = float(np.median(sample.visits))
        # In a large sample squared errors are steady, and likelihoods would be costly.
        self.is_large = sample.n_rows > (_MEDIUM_ROWS if sample.n_subjects > 500 else 20 * _MEDIUM_ROWS)
        folds = 10 if sample.n_rows <= _MEDIUM_ROWS else 5
        self.fold = self.deck.folds(folds) if options.rule == "cv" else None
        self.gaps = find_gaps(sample)
        self.narrowest = max(narrowest_useful(self.gaps), 4 / sample.n_rows)

    def centred(self, sample: Sample) -> Sample:
        """The sample less the `offset`."""
        return sample.mapped(lambda _, value: value - self.offset) if self.offset else sample

    def search(self, sample: Sample, surface: bool = False, at_least_to: float = 1.0) -> Search:
        weight = self.options.weighting.nu(sample.visits, PILOT) if surface else self.omega
        return Search(sample, weight, self.fold, self.kernel, self.narrowest, surface, at_least_to)

    def search_mean(self, values: Sample) -> Search:
        """Wide windows cannot see a fast cycle, so this search always goes on to narrow ones."""
        return self.search(values, at_least_to=max(30 / values.n_rows, 1 / 700))

    def search_surface(self, products: Sample, h1: float) -> Search:
        """Long curves can hold a narrow feature that wide windows miss. It shows in the mean or in V."""
        if self.visits < 100:
            return self.search(products, surface=True)
        h3 = self.search_mean(products.mapped(lambda _, value: value * value)).by_squared_error().value
        return self.search(products, surface=True, at_least_to=max(min(h1, h3), 8 / self.visits))

    def mean_and_covariance(self) -> tuple[Bandwidth, Bandwidth]:
        """The first two bandwidths: those that were given, and a choice for the others."""
        given_mean, given_covariance, _ = self.options.half_widths
        if given_mean and given_covariance:
            return Bandwidth(given_mean), Bandwidth(given_covariance)
        values = self.values
        for_mean = None if given_mean else self.search_mean(values)
        mean = for_mean.by_squared_error() if for_mean else Bandwidth(given_mean or 0)
        centred = self.options.center
        products = self.residuals(values, mean.value) if centred else self.adjusted
        fold = self.fold if centred and not self.is_large else None
        if given_covariance:
            covariance = Bandwidth(given_covariance)
        elif fold is None:
            covariance = self.search_surface(products, mean.value).by_squared_error()
        else:
            deviance = _SurfaceDeviance(products, fold, self.floor)
            covariance = self.search_surface(products, mean.value).by_deviance(deviance, patience=1)
        if for_mean and fold is not None:
            loadings, sigma2 = self.rough_model(products, covariance.value)
            mean = for_mean.by_deviance(_MeanDeviance(values, fold, loadings, sigma2), patience=2)
        return mean, covariance

    def variance(self, squares: Sample) -> Bandwidth:
        """The bandwidth of V, given the squares that it smooths."""
        given = self.options.half_widths[2]
        return Bandwidth(given) if given else self.search(squares).by_squared_error()

    def rough_mean(self, sample: Sample, h: float) -> tuple[Grid, Floats]:
        """The mean from binned sums, on their nodes."""
        sums = bin_points(sample, self.omega, size := nodes_for(h, 6, 65, 4097))
        return Grid.even(size), Smoother(sums, None, h, self.kernel)(sums[2])[0]

    def residuals(self, sample: Sample, h: float) -> Sample:
        """The sample less its `rough_mean`."""
        nodes, mean = self.rough_mean(sample, h)
        return sample.less(nodes.points, mean)

    def rough_model(self, residuals: Sample, h: float) -> tuple[Spline, float]:
        """The loadings and sigma2 of the residuals, from binned sums."""
        nodes = Grid.even(nodes_for(h, 2.8, 33, 257))
        sums = bin_pairs(residuals, self.options.weighting.nu(residuals.visits, PILOT), len(nodes.points))
        values, functions = eigenpairs(Smoother(sums, None, h, self.kernel)(sums[2])[0], nodes, self.floor)
        loadings = Spline.through(nodes.points, functions * np.sqrt(values[: functions.shape[1]]))
        rank, sigma2 = self.supported(residuals, values, loadings, h)
        return loadings[:rank], sigma2

    def supported(self, sample: Sample, spectrum: Floats, loadings: Spline, h: float) -> tuple[int, float]:
        """`rank.supported`, judged in a large sample on an even spread of its subjects."""
        n = sample.n_subjects
        count = max(n // 16, int(np.clip(_MEDIUM_ROWS * n / sample.n_rows, 200, 1500)))
        price = component_price(h, self.visits)
        if count >= n:
            return supported(sample, spectrum, loadings, price, self.floor)
        price = max(price * count / n, 3)
        return supported(sample.take(np.sort(self.deck.spread(count))), spectrum, loadings, price, self.floor)


class _ByFold:
    """Reads, at each visit, the function that was fitted without that subject's fold."""

    def __init__(self, sample: Sample, fold: Ints) -> None:
        self.sample, self.fold = sample, sample.per_row(fold)

    def at_visits(self, tables: Floats) -> Floats:
        """`tables` is (folds, nodes, columns). Laid end to end, they are one table to interpolate."""
        folds, size, columns = tables.shape
        position = self.fold * size + self.sample.time * (size - 1)
        return Grid(np.arange(folds * size, dtype=float), 0, 0).at(
            position, tables.reshape(folds * size, columns)
        )


class _SurfaceDeviance(_ByFold):
    """The held-out deviance of covariance surfaces, at their best rank and sigma2."""

    def __init__(self, residuals: Sample, fold: Ints, floor: float) -> None:
        super().__init__(residuals, fold)
        self.floor, self.rank = floor, 2
        self.sigma2: float | None = None

    def __call__(self, surfaces: Floats) -> float:
        root = np.sqrt(Grid.even(surfaces.shape[1]).weights)
        most, weighted = min(max(_HELD_OUT_RANK, self.rank + 3), 20), root[:, None] * surfaces * root
        values, vectors = np.linalg.eigh(weighted)
        leading = slice(None, -most - 1, -1)
        scaled = vectors[:, :, leading] * np.sqrt(values[:, None, leading].clip(0)) / root[:, None]
        sums = SubjectSums.of(self.at_visits(scaled), self.sample.value, self.sample.starts)
        self.rank, self.sigma2, value = best_rank(
            [sums], most, 0.01, self.floor, max(self.rank - 2, 0), self.sigma2
        )
        return -2 * value


class _MeanDeviance(_ByFold):
    """The held-out deviance of mean curves, under one model of the covariance."""

    def __init__(self, sample: Sample, fold: Ints, loadings: Spline, sigma2: float) -> None:
        super().__init__(sample, fold)
        self.loadings, self.sigma2 = loadings(sample.time), sigma2

    def __call__(self, means: Floats) -> float:
        residuals = self.sample.value - self.at_visits(means[:, :, None])[:, 0]
        return -2 * SubjectSums.of(self.loadings, residuals, self.sample.starts).log_likelihood(self.sigma2)
