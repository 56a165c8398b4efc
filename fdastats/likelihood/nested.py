"""Curves nested in clusters, such as days in people.

Each day's curve is eliminated first, as a subject's is. Its M and Z' V^-1 [X, values] then add up over the cluster,
and stand where Z'WZ and Z'W [X, values] stood for the day. So time and memory are linear in the days.
"""

import numpy as np

from fdastats._runtime import cached
from fdastats._types import Floats, Ints
from fdastats.components.posterior import Posterior, by_design, cross_products, times
from fdastats.likelihood import _loops
from fdastats.likelihood.covariance import Covariance
from fdastats.likelihood.eliminated import Eliminated, squared
from fdastats.likelihood.sums import Sums

INFORMING_DAYS = 250  # the information of a day's parameters comes from about so many
_ROUNDING = 1e-11  # keeps M positive where a day's curve explains its readings to the last digits


class Nested(Eliminated):
    """A run of clusters, with both levels' curves integrated out. What is inherited holds given the cluster's curve.

    Attributes
    ----------
    of_shared, link, left : array
        By design, with the clusters' factor: its transpose times Z'WZ over the noise variance; the part of that which a
        day's own z explains, whitened; and its transpose times M.
    cluster : Posterior
        Of each cluster's z.
    step : int
        Days are many, so one in every `step` stands for them all in the information.
    """

    sums: Sums

    def __init__(self, sums: Sums, covariance: Covariance, clusters: Ints, step: int) -> None:
        super().__init__(sums, covariance)
        (day,), ((cross, self.design),), shared = self.posteriors, sums.crosses, covariance.levels[1].factor
        assert sums.weights is not None
        self.clusters, self.sizes, self.step = clusters, np.diff(clusters), step
        self.cluster_weights = np.sqrt(sums.weights[clusters[:-1], None, None])
        self.of_shared = sums.loaded(shared * (1 + _ROUNDING) / covariance.sigma2)
        self.link = times(self.half, shared)
        self.left = self.of_shared - self.link.swapaxes(1, 2) @ self.half
        taken = self._over_days(self.link[self.design], day.whitened)
        self.total_left = self._total(self.left, self.design)
        self.cluster = Posterior.of(
            self.total_left @ shared, shared.T @ self._total(cross) / covariance.sigma2 - taken
        )

    def _total(self, matrices: Floats, design: Ints | slice = slice(None)) -> Floats:
        """Each cluster's sum of its days' matrices, which may be given by design."""
        rows = np.ascontiguousarray(matrices).reshape(len(matrices), -1)
        totals = _loops.run_sums(rows, np.arange(len(rows))[design], self.clusters)
        return totals.reshape(len(totals), *matrices.shape[1:])

    def _over_days(self, left: Floats, right: Floats) -> Floats:
        """Each cluster's sum of its days' left' right."""
        rows = len(left) * left.shape[1]
        return cross_products(
            left.reshape(rows, left.shape[2]),
            right.reshape(rows, right.shape[2]),
            self.clusters * left.shape[1],
        )

    def _by_day(self, by_cluster: Floats) -> Floats:
        return by_cluster.repeat(self.sizes, axis=0)

    @cached
    def halves(self) -> tuple[Floats, Floats]:
        """What the cluster's curve adds to `half`, by day and in total by cluster."""
        return self._by_day(self.cluster.root) @ self.left[self.design], self.cluster.root @ self.total_left

    def likelihood(self) -> tuple[Floats, float]:
        explained, log_det = super().likelihood()
        return (
            explained + squared(self.cluster.whitened),
            log_det + self.cluster_weights.ravel() ** 2 @ self.cluster.log_det,
        )

    def _means(self) -> tuple[Floats, list[Floats]]:
        (day,), shared = self.posteriors, self._by_day(self.cluster.means)
        whitened = day.whitened - by_design(self.link, self.design, shared)
        own = by_design(day.root.swapaxes(1, 2), self.design, whitened)
        return np.concatenate([self.loaded, self.of_shared], axis=1), [np.concatenate([own, shared], axis=1)]

    def _by_level(self, scores: Floats) -> list[Floats]:
        return [scores, self._total(scores)]

    def precision(self) -> Floats:
        """For each level, the sum of M."""
        weights = self._by_day(self.cluster_weights), self.cluster_weights
        given = (1 + _ROUNDING) * self.sums.total / self.covariance.sigma2 - squared(self.half * self.weights)
        return given - np.array([squared(half * own) for half, own in zip(self.halves, weights)])

    def precisions(self) -> Floats:
        return super().precisions() + _ROUNDING * self.sums.gram

    def information(self, covariance: Covariance) -> Floats:
        """From blocks of Z' V^-1 Z under the whole model: a cluster's; a day's own; and its sum with the other days."""
        (half, total), given = self.halves, self.precisions() / covariance.sigma2
        whole = (self._total(given, self.design) - total.swapaxes(1, 2) @ total) * self.cluster_weights
        order = np.lexsort([half[:, :1, 0].sum(axis=1).round(6), np.asarray(self.design)])
        chosen = order[self.step // 2 :: self.step]
        cluster = self._by_day(np.arange(len(self.sizes)))[chosen]
        scale = self.cluster_weights[cluster] * np.sqrt(len(half) / max(len(chosen), 1))
        turned = half[chosen].swapaxes(1, 2) * scale
        own = given[np.asarray(self.design)[chosen]] * scale - turned @ half[chosen]
        others = turned @ (total[cluster] - half[chosen])
        across = own - others
        # Each other day is taken to be like their average, which is exact for two days or for equal designs.
        others /= np.sqrt(np.maximum(self.sizes - 1, 1))[cluster, None, None]
        lower, upper = covariance.levels
        between_days, mixed = lower.information(others, lower), lower.information(across, upper)
        days, clusters = (np.append(np.flatnonzero(covariance.level == k), -1) for k in (0, 1))
        among = np.empty((len(covariance.vector),) * 2)
        among[np.ix_(days, days)] = lower.information(own) + (between_days + between_days.T) / 2
        among[np.ix_(days, clusters)], among[np.ix_(clusters, days)] = mixed, mixed.T
        among[np.ix_(clusters, clusters)] = upper.information(whole)
        return among

    def of_noise(self) -> tuple[Floats, float]:
        """The posterior covariance of all a cluster's z is that of its days' given the cluster's curve, plus U U'."""
        (explained, squares), (day,), root = super().of_noise(), self.posteriors, self.cluster.root
        by_day, weights = self._by_day(root), self.cluster_weights**2
        moves = day.root.swapaxes(1, 2) @ self.link  # of a day's z against the cluster's
        settled = day.root @ moves
        inner, twice = (
            root @ self._total(x.swapaxes(1, 2) @ x, self.design) @ root.swapaxes(1, 2)
            for x in (moves, settled)
        )
        inner += root @ root.swapaxes(1, 2)  # U'U
        squares += weights.ravel() @ (
            2 * np.einsum("ijj->i", twice) + np.einsum("ijk,ijk->i", inner, inner) - root.shape[1]
        )
        through = by_day @ (settled.swapaxes(1, 2) @ self.half)[self.design]

        def added(half: Floats, through: Floats, inner: Floats, weights: Floats) -> Floats:
            size = half.shape[2]
            change = ((inner @ half / 2 - through) * weights).reshape(-1, size).T @ half.reshape(-1, size)
            return change + change.T

        of_days = added(self.halves[0], through, self._by_day(inner), self._by_day(weights))
        of_clusters = added(self.halves[1], self._total(through), inner, weights)
        return explained + np.array([of_days, of_clusters]), squares
