"""A run of subjects with their curves integrated out: its share of the likelihood and of the derivatives.

F is the covariance's factor, V the covariance of a subject's readings, and M = Z' V^-1 Z. All that the likelihood
and its slopes need has a side as thin as F. Only the information needs each subject's M.
"""

from typing import NamedTuple

import numpy as np

from fdastats._runtime import cached
from fdastats._types import Floats
from fdastats.components.posterior import Posterior, by_design, times
from fdastats.likelihood.covariance import Covariance
from fdastats.likelihood.sums import RowSums, Sums


class Scores(NamedTuple):
    """Sums over subjects, where s = Z' V^-1 r for the residuals r.

    Attributes
    ----------
    outer : array
        For each level, of s s'.
    of_fixed : array
        Of what the fixed coefficients' error adds to s s', times F.
    moments : array
        Of the second and the fourth powers of s along each loading.
    """

    outer: Floats
    of_fixed: Floats
    moments: Floats


def squared(rows: Floats) -> Floats:
    """The sum of the outer products of the vectors along the last axis."""
    rows = rows.reshape(-1, rows.shape[-1])
    return rows.T @ rows


class Eliminated:
    """The posteriors of z given each column of [X, values].

    Attributes
    ----------
    loaded : (designs, K, splines) array
        F'Z'WZ over the noise variance.
    posteriors : list of Posterior
        One for each of the sums' `crosses`.
    """

    def __init__(self, sums: Sums | RowSums, covariance: Covariance) -> None:
        self.sums, self.covariance, factor = sums, covariance, covariance.levels[0].factor
        self.loaded, (averages, *departures) = sums.along(factor / covariance.sigma2)
        first = Posterior.of(times(self.loaded, factor), *averages)
        self.posteriors = [first, *(first.given(*other) for other in departures)]
        self.weights = np.sqrt(sums.counts)[:, None, None]

    @cached
    def half(self) -> Floats:
        """By design: M is Z'WZ over the noise variance, less half' half."""
        return by_design(self.posteriors[0].root, slice(None), self.loaded)

    def likelihood(self) -> tuple[Floats, float]:
        """What z explains of [X, values]' W [X, values] over the noise variance, and what it adds to log det V."""
        explained, *others = (squared(posterior.whitened) for posterior in self.posteriors)
        for other in others:
            explained[-len(other) :, -len(other) :] += other
        return explained, float(self.sums.counts @ self.posteriors[0].log_det)

    def scores(self, to_residuals: Floats, spread: Floats | None) -> Scores:
        """For the residuals [X, values] `to_residuals`, whose coefficients have the covariance `spread`."""
        covariance, (loaded, means) = self.covariance, self._means()
        (rank, size), loadings = loaded.shape[1:], covariance.loadings
        outer, moments = np.zeros((covariance.n_levels, size, size)), np.zeros((2, covariance.rank))
        of_fixed = np.zeros((size, rank))
        for k, (posterior, mean) in enumerate(zip(self.posteriors, means)):
            index, last = posterior.design, slice(-mean.shape[2], None)
            scores = self.sums.applied(k, to_residuals[last] / covariance.sigma2)
            scores -= by_design(loaded.swapaxes(1, 2), index, times(mean, to_residuals[last, None]))[:, :, 0]
            for level, own in enumerate(self._by_level(scores)):
                along = (loadings.values[loadings.level == level] @ own.T) ** 2
                outer[level] += own.T @ own
                moments[:, loadings.level == level] += along.sum(axis=1), np.einsum("ki,ki->k", along, along)
            if spread is not None and mean.shape[2] > 1:
                columns = times(mean, spread[last, last]).swapaxes(1, 2).copy()
                of_fixed += self.sums.summed(k, columns) / covariance.sigma2
                of_fixed -= _summed(loaded[index], by_design(mean, slice(None), columns))
        return Scores(outer, of_fixed, moments)

    def _means(self) -> tuple[Floats, list[Floats]]:
        """`loaded` for all of z, and z's posterior means given each column."""
        return self.loaded, [x.means for x in self.posteriors]

    def _by_level(self, scores: Floats) -> list[Floats]:
        return [scores]

    def precisions(self) -> Floats:
        """M by design, times the noise variance."""
        precisions = np.ascontiguousarray(self.half.swapaxes(1, 2)) @ (self.half * self.covariance.sigma2)
        return np.subtract(self.sums.gram, precisions, out=precisions)

    def information(self, covariance: Covariance) -> Floats:
        """As `Covariance.information`, for a `covariance` that may hold further terms with no variance."""
        precisions = self.precisions()
        precisions *= (
            self.weights / covariance.sigma2
        )  # every product in the information has two factors of M
        return covariance.information(precisions)

    def of_noise(self) -> tuple[Floats, float]:
        """For each level, what the sum of M has beyond minus its own derivative in log(sigma2); and the squared
        norm of z's posterior covariance, less the number of z's entries."""
        root, latent = self.posteriors[0].root, self.posteriors[0].covariance
        squares = self.sums.counts @ (np.einsum("ijk,ijk->i", latent, latent) - root.shape[1])
        return squared(by_design(root.swapaxes(1, 2), slice(None), self.half) * self.weights)[None], squares


def _summed(left: Floats, right: Floats) -> Floats:
    """The sum of the subjects' left' right. One matrix on the left serves them all."""
    if len(left) == 1:
        return left[0].T @ right.sum(axis=0)
    rows = len(left) * left.shape[1]
    return left.reshape(rows, left.shape[2]).T @ right.reshape(rows, right.shape[2])
