"""A run of subjects with their curves integrated out: its share of the likelihood and of the derivatives.

F is the covariance's factor, V the covariance of a subject's readings, and M = Z' V^-1 Z. All that the likelihood
and its slopes need has a side as thin as F. Only the information needs each subject's M.
"""

from typing import NamedTuple

import numpy as np

from fdastats._runtime import cached
from fdastats._types import Floats
from fdastats.components.posterior import Posterior, by_design
from fdastats.likelihood.covariance import Covariance
from fdastats.likelihood.design import Sums


class Scores(NamedTuple):
    """Sums over subjects, where s = Z' V^-1 r for the residuals r.

    Attributes
    ----------
    outer, precision : array
        For each level, of s s' and of M.
    of_fixed : array
        Of what the fixed coefficients' error adds to s s', times F.
    moments : array
        Of the second and the fourth powers of s along each loading.
    """

    outer: Floats
    precision: Floats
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
    loaded : (designs, splines, K) array
        Z'WZF over the noise variance.
    posteriors : list of Posterior
        One for each of the sums' `crosses`.
    """

    def __init__(self, sums: Sums, covariance: Covariance) -> None:
        self.sums, self.covariance, factor = sums, covariance, covariance.levels[0].factor
        self.loaded, scaled = self._loaded(factor), factor.T / covariance.sigma2
        averages, *departures = ((scaled @ cross, index) for cross, index in sums.crosses)
        first = Posterior.of(factor.T @ self.loaded, *averages)
        self.posteriors = [first, *(first.given(*other) for other in departures)]
        self.weights = np.sqrt(sums.counts)[:, None, None]

    def _loaded(self, factor: Floats) -> Floats:
        gram = self.sums.gram
        product = gram.reshape(-1, len(factor)) @ (factor / self.covariance.sigma2)
        return product.reshape(len(gram), *factor.shape)

    @cached
    def half(self) -> Floats:
        """By design: M is Z'WZ over the noise variance, less half' half."""
        return self.posteriors[0].root @ self.loaded.swapaxes(1, 2)

    def likelihood(self) -> tuple[Floats, float]:
        """What z explains of [X, values]' W [X, values] over the noise variance, and what it adds to log det V."""
        explained, *others = (squared(posterior.whitened) for posterior in self.posteriors)
        for other in others:
            explained[-len(other) :, -len(other) :] += other
        return explained, float(self.sums.counts @ self.posteriors[0].log_det)

    def scores(self, to_residuals: Floats, spread: Floats | None) -> Scores:
        """For the residuals [X, values] `to_residuals`, whose coefficients have the covariance `spread`."""
        covariance, (loaded, means) = self.covariance, self._means()
        size, loadings = loaded.shape[1], covariance.loadings
        outer, moments = np.zeros((covariance.n_levels, size, size)), np.zeros((2, covariance.rank))
        of_fixed = np.zeros(loaded.shape[1:])
        for (cross, index), mean in zip(self.sums.crosses, means):
            (count, rank, width), last = mean.shape, slice(-cross.shape[2], None)
            flat = mean.reshape(-1, width)
            scores = (cross.reshape(-1, width) @ to_residuals[last]).reshape(count, size) / covariance.sigma2
            scores -= by_design(loaded, index, (flat @ to_residuals[last]).reshape(count, rank, 1))[:, :, 0]
            for level, own in enumerate(self._by_level(scores)):
                along = (own @ loadings.values[loadings.level == level].T) ** 2
                outer[level] += own.T @ own
                moments[:, loadings.level == level] += along.sum(axis=0), np.einsum("ik,ik->k", along, along)
            if spread is not None and width > 1:
                columns = (flat @ spread[last, last]).reshape(mean.shape).swapaxes(1, 2)
                of_fixed += _summed(cross, columns) / covariance.sigma2
                of_fixed -= _summed(loaded[index], mean @ columns)
        return Scores(outer, self._precision(), of_fixed, moments)

    def _means(self) -> tuple[Floats, list[Floats]]:
        """`loaded` for all of z, and z's posterior means given each column."""
        return self.loaded, [x.means for x in self.posteriors]

    def _by_level(self, scores: Floats) -> list[Floats]:
        return [scores]

    def _precision(self) -> Floats:
        return (self.sums.total / self.covariance.sigma2 - squared(self.half * self.weights))[None]

    def precisions(self) -> Floats:
        """M by design."""
        precisions = np.ascontiguousarray(self.half.swapaxes(1, 2)) @ self.half
        return np.subtract(self.sums.gram / self.covariance.sigma2, precisions, out=precisions)

    def information(self, covariance: Covariance) -> Floats:
        """As `Covariance.information`, for a `covariance` that may hold further terms with no variance."""
        precisions = self.precisions()
        precisions *= self.weights  # every product in the information has two factors of M
        return covariance.information(precisions)

    def of_noise(self) -> tuple[Floats, float]:
        """For each level, what the sum of M has beyond minus its own derivative in log(sigma2); and the squared
        norm of z's posterior covariance, less the number of z's entries."""
        root, latent = self.posteriors[0].root, self.posteriors[0].covariance
        squares = self.sums.counts @ (np.einsum("ijk,ijk->i", latent, latent) - root.shape[1])
        return squared(root.swapaxes(1, 2) @ self.half * self.weights)[None], squares


def _summed(left: Floats, right: Floats) -> Floats:
    """The sum of the subjects' products. One matrix on the left serves them all."""
    if len(left) == 1:
        return left[0] @ right.sum(axis=0)
    return np.einsum("iak->ak", left @ right)
