"""The restricted likelihood of curves nested in clusters, such as days in people.

Each day is eliminated first. Its M = Z' V^-1 Z and Z' V^-1 [X, values] then add up over the cluster, and
stand where Z'WZ and Z'W [X, values] stood for the day. So time and memory are linear in the days.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fdastats._types import Floats, Ints
from fdastats.components.posterior import Posterior
from fdastats.likelihood.covariance import Covariance, Derivatives
from fdastats.likelihood.design import Design, Sums

INFORMING_DAYS = 500  # the information of a day's parameters comes from at most so many
_ROUNDING = 1e-11  # keeps M positive where a day's curve explains its readings to the last digits


def _by_cluster(by_day: Floats, clusters: Ints) -> Floats:
    """Sums of the days' matrices. A sparse product makes them several times faster than ``reduceat`` does."""
    members = sparse.csr_array((np.ones(len(by_day)), np.arange(len(by_day)), clusters))
    return (members @ by_day.reshape(len(by_day), -1)).reshape(len(clusters) - 1, *by_day.shape[1:])


@dataclass(frozen=True)
class Eliminated:
    """A run of clusters, with both levels' curves integrated out.

    Attributes
    ----------
    precision, cross : array
        By day: M and Z' V^-1 [X, values], given the cluster's curve.
    root, whitened : array
        By cluster: a root of its curve's posterior covariance, and what that turns into its posterior mean.
    explained, log_det
        As in `Marginal`.
    sums, day
        The days' sums, and their posteriors given the cluster's curve.
    scale : array
        By day: the root of its sampling weight.
    """

    clusters: Ints
    precision: Floats
    cross: Floats
    root: Floats
    whitened: Floats
    explained: Floats
    log_det: float
    sums: Sums
    day: Posterior
    scale: Floats

    @classmethod
    def of(cls, sums: Sums, clusters: Ints, covariance: Covariance) -> "Eliminated":
        ((cross, design),), (own, shared) = sums.crosses, (level.factor for level in covariance.levels)
        gram, cross = sums.gram / covariance.sigma2, cross / covariance.sigma2
        loaded = gram @ own
        day = Posterior.of(own.T @ loaded, own.T @ cross, design)
        half = loaded @ day.root.swapaxes(1, 2)
        gram = gram * (1 + _ROUNDING)
        precision, cross = (gram - half @ half.swapaxes(1, 2))[design], cross - half[design] @ day.whitened
        totals = (_by_cluster(x, clusters) for x in (precision, cross))
        cluster = Posterior.of(shared.T @ next(totals) @ shared, shared.T @ next(totals))
        assert sums.weights is not None
        levels = (day, sums.weights), (cluster, sums.weights[clusters[:-1]])
        log_det = -2 * sum(w @ np.log(np.einsum("ijj->ij", x.root)).sum(axis=1)[x.design] for x, w in levels)
        rows = np.vstack(
            [(x.whitened * np.sqrt(w)[:, None, None]).reshape(-1, cross.shape[2]) for x, w in levels]
        )
        root = shared @ cluster.root.swapaxes(1, 2)
        return cls(
            clusters,
            precision,
            cross,
            root,
            cluster.whitened,
            rows.T @ rows,
            log_det,
            sums,
            day,
            np.sqrt(sums.weights)[:, None, None],
        )

    def totals(self, covariance: Covariance, columns: Floats, step: int) -> tuple[Floats, ...]:
        """These clusters' share of every sum that `derivatives` needs. The first of the `columns` turns
        [X, values] into residuals, and the others into the errors of the fixed part.
        A `step` of 0 leaves out the information."""
        first, sizes = self.clusters[:-1], np.diff(self.clusters)
        half = self.precision @ self.root.repeat(sizes, axis=0)
        solved = (self.cross - half @ self.whitened.repeat(sizes, axis=0)) @ columns
        solved *= self.scale
        scores = solved, _by_cluster(solved, self.clusters)
        outer = np.array([np.tensordot(x, x, ([0, 2], [0, 2])) for x in scores])
        of_residuals = np.array([x[:, :, 0].T @ x[:, :, 0] for x in scores])
        moments, loadings = np.zeros((2, covariance.rank)), covariance.loadings
        for level, x in enumerate(scores):
            z = x[:, :, 0] @ loadings.values[loadings.level == level].T
            moments[:, loadings.level == level] = (z**2).sum(axis=0), (z**4).sum(axis=0)

        scaled = half * self.scale
        totals = (
            _by_cluster(self.precision * self.scale**2, self.clusters),
            _by_cluster(scaled, self.clusters),
        )
        precision = np.array(
            [totals[0].sum(axis=0) - np.tensordot(x, x, ([0, 2], [0, 2])) for x in (scaled, totals[1])]
        )
        if not step:
            return (
                outer,
                of_residuals,
                precision,
                np.zeros((len(covariance.vector),) * 2),
                moments,
                0 * precision,
                np.zeros(()),
            )
        whole = totals[0] / self.scale[first] - totals[1] @ totals[1].swapaxes(1, 2) / self.scale[first]
        information = self._information(covariance, half, whole, step)
        return outer, of_residuals, precision, information, moments, *self._of_noise(covariance, half)

    def _information(self, covariance: Covariance, half: Floats, whole: Floats, step: int) -> Floats:
        """From blocks of Z' V^-1 Z under the whole model: a cluster's `whole`; a day's own; and minus its sum with the
        other days. Days are many, so one in every `step` stands for them all."""
        sizes, chosen = (
            np.diff(self.clusters),
            np.lexsort([half[:, 0, :1].sum(axis=1).round(6), np.asarray(self.day.design)])[step // 2 :: step],
        )
        cluster, scale = (
            np.arange(len(sizes)).repeat(sizes)[chosen],
            self.scale[chosen] * np.sqrt(len(half) / max(len(chosen), 1)),
        )
        rest, half = _by_cluster(half, self.clusters)[cluster] - half[chosen], half[chosen]
        own, others = (
            (self.precision[chosen] - half @ half.swapaxes(1, 2)) * scale,
            half @ rest.swapaxes(1, 2) * scale,
        )
        across = own - others
        # Each other day is taken to be like their average, which is exact for two days or for equal designs.
        others /= np.sqrt(np.maximum(sizes - 1, 1))[cluster, None, None]
        (lower, upper), (days, clusters) = (
            covariance.levels,
            (np.flatnonzero(covariance.level == k) for k in (0, 1)),
        )
        information, between_days = np.zeros((len(covariance.vector),) * 2), lower.information(others, lower)
        information[np.ix_(days, days)] = lower.information(own) + (between_days + between_days.T) / 2
        information[np.ix_(days, clusters)] = lower.information(across, upper)
        information[np.ix_(clusters, days)] = information[np.ix_(days, clusters)].T
        information[np.ix_(clusters, clusters)] = upper.information(whole)
        return information

    def _of_noise(self, covariance: Covariance, half: Floats) -> tuple[Floats, Floats]:
        """Each level's sum of Z' V^-2 Z, times sigma2; and trace(V^-2) times its square, less the readings."""
        first, sizes, factor = self.clusters[:-1], np.diff(self.clusters), covariance.levels[0].factor
        gram, latent, root = (
            self.sums.gram / covariance.sigma2,
            self.day.covariance,
            self.root.repeat(sizes, axis=0),
        )
        # A day's V^-1 Z is W Z (I - F turned) / sigma2. Every product keeps a side as thin as F.
        design, loaded = self.day.design, gram @ factor
        turned = latent @ loaded.swapaxes(1, 2)
        left = root - factor @ (turned[design] @ root)
        applied = gram[design] @ left
        applied -= turned[design].swapaxes(1, 2) @ (factor.T @ applied)
        applied *= self.scale**2
        cubed, counts = np.vdot(left, applied), self.sums.counts[:, None, None]
        taken = np.tensordot(
            counts * (loaded - turned.swapaxes(1, 2) @ (factor.T @ loaded) / 2), turned, ([0, 2], [0, 1])
        )
        squared = np.tensordot(self.sums.counts, gram, 1) - taken - taken.T
        inner = _by_cluster(root.swapaxes(1, 2) @ applied, self.clusters)

        def through_cluster(half: Floats, applied: Floats, inner: Floats) -> Floats:
            change = np.tensordot(half @ inner / 2 - applied, half, ([0, 2], [0, 2]))
            return squared + change + change.T

        of_days = through_cluster(half, applied, inner.repeat(sizes, axis=0))
        of_clusters = through_cluster(
            _by_cluster(half, self.clusters), _by_cluster(applied, self.clusters), inner
        )
        trace = (
            self.sums.counts @ ((latent**2).sum(axis=(1, 2)) - factor.shape[1])
            - 2 * cubed
            + ((inner / self.scale[first]) ** 2).sum()
        )
        return np.array([of_days, of_clusters]), trace


def derivatives(
    totals: tuple[Floats, ...], covariance: Covariance, design: Design, squared: float
) -> Derivatives:
    """From the `Eliminated.totals` of all clusters, and the expected r' V^-1 r of the residuals."""
    outer, of_residuals, precision, information, moments, of_noise, trace = totals
    by_matrix, sigma2 = (outer - precision) / 2, covariance.sigma2
    # Scaling every term at once scales V, so what the other terms leave of that is the noise's.
    scaling = np.r_[covariance.loadings.values.ravel() / 2, covariance.serial.values, 0]
    gradient = covariance.gradient(by_matrix, 0)
    gradient[-1] = ((squared - design.count) / 2 - scaling @ gradient) / sigma2
    information[-1] = information[:, -1] = covariance.gradient(
        of_noise / (2 * sigma2), float(design.count + trace) / (2 * sigma2**2)
    )

    of_fixed = (own.factor.T @ x @ own.factor for own, x in zip(covariance.levels, outer - of_residuals))
    lost = np.array([np.linalg.eigvalsh(x).max(initial=0) for x in of_fixed])
    kurtosis = (
        np.array(design.sample.effective_sizes)[covariance.loadings.level]
        * moments[1]
        / (moments[0] ** 2 + 1e-300)
    )
    return Derivatives(gradient, information, by_matrix, precision, of_noise, lost, kurtosis)
