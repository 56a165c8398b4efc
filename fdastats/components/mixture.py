"""Classes of trajectory: a mixture of Gaussians for the scores, fitted to what each subject's visits say of them.

In class c the scores are N(means[c], root root'). A subject's visits have the log-likelihood
``cross @ u - u @ gram @ u / 2`` for scores u, so one with few visits counts for little and gets vague probabilities.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from fdastats._runtime import added, each
from fdastats._types import Floats, Ints
from fdastats.components.minimum import minimum
from fdastats.components.posterior import Posterior, by_design, times

_MOST_DIRECTIONS = 10
_SEEN = 0.1  # the least share of a score's variance that visits must explain, for it to count
_SEARCH_SUBJECTS, _PART = 1500, 5000
_STARTS, _FIRST_STEPS, _FINALISTS = 6, 8, 2
_ROUGH, _COARSEST = 3e-3, 0.05  # gains of a step at which a search stops
_RIDGE = 0.3  # times the root of the subjects: what chance adds to a curvature where classes nearly coincide
_SHARE_PRIOR = 1.0  # subjects' worth in each class, so that none is made for one odd subject
_MEAN_PRIOR = 4.0  # the prior variance of a class's mean score, where all subjects' have a variance of 1


@dataclass(frozen=True)
class Evidence:
    """What subjects' visits say of some scores, with the others integrated out."""

    gram: Floats
    cross: Floats
    weights: Floats

    @classmethod
    def of(
        cls, means: Floats, covariances: Floats, directions: Floats, weights: Floats | float = 1.0
    ) -> "Evidence":
        """From the posteriors of z under a standard normal prior, for the scores ``z @ directions``."""
        precision = np.linalg.inv(directions.T @ covariances @ directions)
        cross = np.einsum("iab,ib->ia", precision, means @ directions)
        return cls(precision - np.eye(directions.shape[1]), cross, weights * np.ones(len(means)))

    @cached_property
    def plain(self) -> float:
        """The log-likelihood without classes."""
        return float(self.weights @ Posterior.of(self.gram, self.cross[:, :, None]).log_ratio)

    @cached_property
    def parts(self) -> list["Evidence"]:
        return [self.take(slice(k, k + _PART)) for k in range(0, len(self.cross), _PART)]

    def take(self, subjects: Ints | slice) -> "Evidence":
        return Evidence(self.gram[subjects], self.cross[subjects], self.weights[subjects])


def directions_for(covariances: Floats, sizes: Floats) -> Floats:
    """Orthonormal directions of z that the visits tell about. `sizes` is the Gram matrix of z's loadings: if
    there are many such directions, those of the largest curves are taken."""
    learned, turn = np.linalg.eigh(np.eye(len(sizes)) - covariances.mean(axis=0))
    turn = turn[:, learned > min(_SEEN, learned.max(initial=0) / 2)]
    return turn @ np.linalg.eigh(turn.T @ sizes @ turn)[1][:, ::-1][:, :_MOST_DIRECTIONS]


@dataclass(frozen=True)
class Mixture:
    """The classes' `shares` and `means`, and a `root` of the covariance within each.

    `llf` is the log-likelihood less that of the fit without classes.
    """

    shares: Floats
    means: Floats
    root: Floats
    llf: float = 0.0

    def solved(self, evidence: Evidence) -> tuple[Floats, Floats, Floats, Floats]:
        """By subject: its log-likelihood and its probabilities; the precision of its scores' estimate about a class's
        mean; and that times its distance from each class's."""
        loaded = times(evidence.gram, self.root).swapaxes(1, 2).copy()
        posterior = Posterior.of(times(loaded, self.root), (evidence.cross @ self.root)[:, :, None])
        half = by_design(posterior.root, slice(None), loaded)
        precision = evidence.gram - by_design(half.swapaxes(1, 2), slice(None), half)
        score = evidence.cross - by_design(half.swapaxes(1, 2), slice(None), posterior.whitened)[:, :, 0]
        # Classes by subjects, since NumPy is slow along a short last axis.
        squares = np.einsum("ca,cb->cab", self.means, self.means).reshape(len(self.means), -1)
        logs = self.means @ score.T - squares @ precision.reshape(len(score), -1).T / 2
        logs += np.log(self.shares)[:, None]
        likelihoods = np.exp(logs - (top := logs.max(axis=0)))
        totals = likelihoods.sum(axis=0)
        return (
            posterior.log_ratio + top + np.log(totals),
            (likelihoods / totals).T,
            precision,
            score[:, :, None] - times(precision, self.means.T),
        )

    def probabilities(self, evidence: Evidence) -> Floats:
        return (
            self.solved(evidence)[1]
            if len(self.shares) > 1 and len(evidence.cross)
            else np.ones((len(evidence.cross), len(self.shares)))
        )

    def optimised(
        self, evidence: Evidence, most_steps: int = 500, tolerance: float = 1e-3
    ) -> tuple["Mixture", float]:
        """The posterior mode near this mixture, and its log posterior."""
        count, size = self.means.shape

        def at(vector: Floats) -> Mixture:
            logits, means, root = np.split(vector, [count, count * (1 + size)])
            shares = special.softmax(logits.clip(-30, 30))
            return Mixture(shares, means.reshape(count, size), root.reshape(size, size))

        def loss(vector: Floats) -> tuple[float, Floats]:
            own = at(vector)
            llf, slopes = added(
                each(lambda part: tuple(part.weights @ x for x in own._slopes(part)), evidence.parts)
            )
            prior = _SHARE_PRIOR * np.log(own.shares).sum() - (own.means**2).sum() / (2 * _MEAN_PRIOR)
            of_prior = (
                _SHARE_PRIOR * (1 - count * own.shares),
                -own.means.ravel() / _MEAN_PRIOR,
                np.zeros(size**2),
            )
            return evidence.plain - llf - prior, -slopes - np.concatenate(of_prior)

        def information(part: Evidence) -> Floats:
            slopes = self._slopes(part)[1]
            return slopes.T * part.weights @ slopes

        start = np.concatenate([np.log(self.shares), self.means.ravel(), self.root.ravel()])
        ridge = _RIDGE * np.sqrt(evidence.weights.sum()) * np.eye(len(start))
        found = minimum(loss, start, ridge + added(each(information, evidence.parts)), tolerance, most_steps)
        best, order = at(found), np.argsort(-found[:count], kind="stable")
        llf = float(evidence.weights @ best.solved(evidence)[0] - evidence.plain)
        return Mixture(best.shares[order], best.means[order], best.root, llf), -loss(found)[0]

    def _slopes(self, evidence: Evidence) -> tuple[Floats, Floats]:
        """By subject: its log-likelihood, and that one's slopes in the shares' logits, the means and the root."""
        logs, probabilities, precision, scores = self.solved(evidence)
        by_means = np.multiply(scores.swapaxes(1, 2), probabilities[:, :, None], order="C")
        by_root = times(by_design(scores, slice(None), by_means) - precision, self.root)
        slopes = probabilities - self.shares, by_means, by_root
        return logs, np.hstack([x.reshape(len(logs), -1) for x in slopes])


def mixtures(evidence: Evidence, most: int) -> list[Mixture]:
    """The best mixture of 1, 2, ... classes. Starts are drawn by the subjects' data, and not by their order."""
    posterior = Posterior.of(evidence.gram, evidence.cross[:, :, None])
    order, size = np.argsort(posterior.log_ratio, kind="stable"), evidence.cross.shape[1]
    rng = np.random.RandomState(0)  # this stream is frozen across releases
    chosen = rng.permutation(order)[:_SEARCH_SUBJECTS]
    some, scores = evidence.take(chosen), posterior.mean[chosen]
    found = [Mixture(np.ones(1), np.zeros((1, size)), np.eye(size)).optimised(evidence)[0]]
    for count in range(2, most + 1):
        last, starts = found[-1], []
        root = np.linalg.cholesky(last.root @ last.root.T + 0.05 * np.eye(size))
        for turn in range(_STARTS):
            starts.append(
                Mixture(
                    np.full(count, 1 / count),
                    0.8 * scores[rng.choice(len(scores), count, False)],
                    0.6 * np.eye(size),
                )
            )
            # A class of the last mixture is split in two, along the direction of one of its subjects.
            which = turn % (count - 1)
            members = last.probabilities(some)[:, which] + 1e-9
            apart = scores[rng.choice(len(scores), p=members / members.sum())] - last.means[which]
            apart *= 0.6 / (np.linalg.norm(apart) + 1e-9)
            shares = np.append(last.shares, last.shares[which])
            means = np.vstack([last.means, last.means[which] - apart])
            shares[[which, -1]] /= 2
            means[which] += apart
            starts.append(Mixture(shares, means, 0.8 * root))
        tried = sorted((start.optimised(some, _FIRST_STEPS) for start in starts), key=lambda pair: -pair[1])
        best = max(
            (own.optimised(some, tolerance=_ROUGH) for own, _ in tried[:_FINALISTS]), key=lambda pair: pair[1]
        )[0]
        # Needless classes leave a ridge, along which many subjects would take hundreds of steps for nothing.
        found.append(best.optimised(evidence, tolerance=min(len(order) / 5e5, _COARSEST))[0])
    return found
