"""Choosing the bandwidths of the local-linear fit.

Squared errors of single values and of products are noisy, because they are dominated by each
subject's own scores. So 'cv' only starts from them, and settles the mean's and the covariance's
bandwidths by the Gaussian likelihood of the held-out subjects.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fdastats._types import Floats, Ints
from fdastats.basis.bandwidth import Bandwidth, narrowest_useful
from fdastats.basis.kernels import KERNELS, Kernel
from fdastats.components.functions import Grid
from fdastats.components.posterior import SubjectSums
from fdastats.data.folds import SubjectOrder
from fdastats.data.sample import Sample
from fdastats.local_linear.bandwidth import Search
from fdastats.local_linear.binning import bin_points, nodes_for
from fdastats.local_linear.rank import MOST_AUTOMATIC, USUAL_RANK, best_rank, subsample
from fdastats.local_linear.weights import Weighting
from fdastats.local_linear.windows import Smoother

PILOT = 0.15  # the half-width that weights and effects are computed with during a search
FOLDS = 5
OPTIMAL = Weighting("optimal")
# Wide windows cannot see a fast cycle. So the mean's search always goes on to half-widths that hold this
# many rows, and the surface's follows the mean's choice while its windows hold this many visits of a subject.
_FEWEST_ROWS, _FEWEST_VISITS = 30, 8
_FINEST_SOUGHT = 1 / 700  # about what the largest automatic grid can show
_TIE = 0.01  # the log-likelihood within which a held-out component counts as adding nothing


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


def choose_bandwidths(
    sample: Sample, options: Smoothing, order: SubjectOrder, floor: float
) -> list[Bandwidth]:
    """For the mean, the covariance and V: those that were given, and a choice for the others.

    The `sample` is free of the covariates' effects, and `floor` is the least sigma2.
    """
    given = [Bandwidth(h) if h else None for h in options.half_widths]
    if None not in given:
        return [bandwidth for bandwidth in given if bandwidth]
    omega, nu = options.weighting.omega(sample.visits, PILOT), options.weighting.nu(sample.visits, PILOT)
    fold = order.folds(FOLDS) if options.rule == "cv" else None
    search = partial(
        Search, fold=fold, kernel=options.kernel, narrowest=narrowest_useful(sample.distinct_times)
    )

    for_mean = search(sample, omega, at_least_to=max(_FEWEST_ROWS / sample.n_rows, _FINEST_SOUGHT))
    mean, factors = given[0] or for_mean.by_squared_error(), sample
    if options.center:
        sums = bin_points(sample, omega, size := nodes_for(mean.value))
        factors = sample.less(
            Grid.even(size).points, Smoother(sums, None, mean.value, options.kernel)(sums[2])[0]
        )
    variance = search(factors.squared(), omega).by_squared_error()
    reach = max(mean.value, _FEWEST_VISITS / float(np.median(sample.visits)))
    for_covariance = search(factors, nu, surface=True, at_least_to=reach)
    covariance = for_covariance.by_squared_error()
    if fold is not None and options.center:
        judged = subsample(sample, order)
        held_out = _HeldOut(sample.take(judged), factors.take(judged).value, fold[judged], floor)
        # Alone, a subsample could not tell good half-widths apart. The other rows count as if independent.
        others, spread = sample.n_rows - held_out.sample.n_rows, max(factors.moments[1] ** 2, floor)
        covariance = for_covariance.by_deviance(held_out.of_surfaces, patience=1, others=others / spread**2)
        mean = for_mean.by_deviance(held_out.of_means, patience=2, others=others / spread)
    return [own or chosen for own, chosen in zip(given, (mean, covariance, variance))]


class _HeldOut:
    """The Gaussian deviance of each subject under what was fitted without its fold."""

    def __init__(self, sample: Sample, residuals: Floats, fold: Ints, floor: float) -> None:
        self.sample, self.residuals, self.fold, self.floor = sample, residuals, sample.per_row(fold), floor
        # The best model of the covariance so far, with its loadings at the visits.
        self.loadings, self.sigma2, self.log_likelihood = np.empty((sample.n_rows, 0)), 0.0, -np.inf

    def of_surfaces(self, surfaces: Floats) -> float:
        """Of the residuals, at the surfaces' best rank and sigma2."""
        root, rank = np.sqrt(Grid.even(surfaces.shape[1]).weights)[:, None], self.loadings.shape[1]
        values, vectors = np.linalg.eigh(root * surfaces * root.T)
        most = min(max(USUAL_RANK, rank + 3), MOST_AUTOMATIC)
        loadings = self._at_visits(
            (vectors * np.sqrt(values[:, None].clip(0)) / root)[:, :, : -most - 1 : -1]
        )
        sums = SubjectSums.of(loadings, self.residuals, self.sample.starts)
        rank, sigma2, value = best_rank([sums], most, _TIE, self.floor, max(rank - 2, 0), self.sigma2)
        if value > self.log_likelihood:
            self.loadings, self.sigma2, self.log_likelihood = loadings[:, :rank], sigma2, value
        return -2 * value

    def of_means(self, means: Floats) -> float:
        """Of the values, under the best of the surfaces."""
        errors = self.sample.value - self._at_visits(means[:, :, None])[:, 0]
        return -2 * SubjectSums.of(self.loadings, errors, self.sample.starts).log_likelihood(self.sigma2)

    def _at_visits(self, tables: Floats) -> Floats:
        """`tables` is (folds, nodes, columns). Laid end to end, they are one table to interpolate."""
        folds, size, columns = tables.shape
        position = self.fold * size + self.sample.time * (size - 1)
        return Grid(np.arange(folds * size, dtype=float), 0, 0).at(position, tables.reshape(-1, columns))
