"""The subject sandwich for the effects, with the leverage correction and the degrees of freedom of
Bell and McCaffrey, which hold a test's level with few, unbalanced or dominant subjects."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from fdastats._runtime import added
from fdastats._types import Floats

_SERIES_LEVERAGE = 0.01  # below it, the correction's series is exact to 1e-4
_UNSEEN = 0.01  # a subject's residual tells nothing once its leverage is this close to 1
_KEPT_CELLS = 100_000  # of the shares that are kept; the smaller ones are pooled


@dataclass(frozen=True)
class Sandwich:
    """The effects' covariance, and how it is shared among the subjects.

    Attributes
    ----------
    covariance, modelled : (effects, effects) array
        By the sandwich, and under the fitted model.
    shares : (subjects, effects, effects) array
        The parts of `modelled` that the most influential subjects' residuals estimate; last, the average
        part of the rest.
    leverages, counts : (subjects,) array
        For each share, its subject's greatest leverage, and the number of subjects that it stands for.
    """

    covariance: Floats
    modelled: Floats
    shares: Floats
    leverages: Floats
    counts: Floats

    @classmethod
    def of(
        cls, runs: Iterable[tuple[Floats, Floats]], total: Floats, total_score: Floats, modelled: Floats
    ) -> "Sandwich":
        """From each subject's information and score in a regression whose totals are given.

        The scores of the regression's first columns must be the subjects' influences on the effects.
        """
        scale = np.sqrt(np.abs(np.diag(total)) + 1e-300)
        values, vectors = np.linalg.eigh(total / scale / scale[:, None])
        white = vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10]) / scale[:, None]
        size, to_effects = len(modelled), (total @ white)[: len(modelled)]
        observed, expected, n = np.zeros((size, size)), np.zeros((size, size)), 0
        shares, leverages = np.empty((0, size, size)), np.empty(0)
        for information, score in runs:
            hat = white.T @ information @ white
            score = score @ white - hat @ (total_score @ white)  # at the regression's own optimum
            leverage = np.sqrt(np.einsum("iab,iab->i", hat, hat))
            adjusted, large = score + np.einsum("iab,ib->ia", hat, score) / 2, leverage > _SERIES_LEVERAGE
            own, turn = np.linalg.eigh(hat[large])
            spare = (1 - own).clip(0)
            stretch = np.sqrt(spare / (spare**2 + _UNSEEN**2))  # 1 / sqrt(spare), until that tells nothing
            adjusted[large] = np.einsum(
                "iab,ib->ia", turn, np.einsum("iab,ia->ib", turn, score[large]) * stretch
            )
            hat[large] = turn * (own * spare * stretch**2)[:, None] @ turn.swapaxes(1, 2)
            leverage[large] = (own * spare * stretch**2).max(axis=1, initial=0)
            influence, own_shares = adjusted @ to_effects.T, to_effects @ hat @ to_effects.T
            observed = observed + influence.T @ influence
            expected = expected + own_shares.sum(axis=0)
            n = n + len(hat)
            shares, leverages = np.concatenate([shares, own_shares]), np.r_[leverages, leverage]
            most = np.argsort(-leverages)[: max(_KEPT_CELLS // max(size, 1) ** 2, 10 * size) if size else 0]
            shares, leverages = shares[most], leverages[most]
        rest = max(n - len(shares), 1)
        shares = np.concatenate([shares, [(expected - shares.sum(axis=0)) / rest]])
        # What no residual shows, as with a level that one subject holds, is taken from the model.
        covariance = observed + modelled - expected
        return cls(
            covariance, modelled, shares, np.append(leverages, 0), np.append(np.ones(len(leverages)), rest)
        )

    @classmethod
    def of_runs(
        cls, runs: Callable[[], Iterable[tuple[Floats, Floats]]], size: int, modelled: Floats
    ) -> "Sandwich":
        """The same, for a regression of this `size` whose `runs` are made once for their totals and once again."""
        nothing = np.zeros((size, size)), np.zeros(size)
        total, total_score = added(
            [nothing, *((own.sum(axis=0), score.sum(axis=0)) for own, score in runs())]
        )
        return cls.of(runs(), total, total_score, modelled)

    def allowing(self, change: Floats) -> "Sandwich":
        """With a further error of the effects."""
        return replace(self, covariance=self.covariance + np.outer(change, change))

    def floored(self) -> "Sandwich":
        """With no variance under the model's. Residuals show none where events are few or groups are separated."""
        values, vectors = (
            linalg.eigh(self.covariance, self.modelled)
            if len(self.modelled)
            else np.linalg.eigh(self.modelled)
        )
        back = self.modelled @ vectors
        return replace(self, covariance=back * values.clip(1) @ back.T)

    def of_effects(self, some: slice) -> "Sandwich":
        parts = self.covariance[some, some], self.modelled[some, some], self.shares[:, some, some]
        return Sandwich(*parts, self.leverages, self.counts)

    def dof(self, contrasts: Floats) -> Floats:
        """The degrees of freedom of each contrast on its own: `test`'s, for many at once."""
        used = np.flatnonzero(contrasts.any(axis=0))
        rows = contrasts[:, used] / (np.abs(contrasts).max(axis=1, keepdims=True, initial=0) + 1e-300)
        count = np.einsum("ka,ka->k", rows @ self.modelled[np.ix_(used, used)], rows)
        shares = np.einsum("ika,ka->ik", rows @ self.shares[:, used[:, None], used], rows) / (count + 1e-300)
        ties = shares**2 / np.maximum(1 - self.leverages, _UNSEEN)[:, None]
        return 1 / np.maximum(self.counts @ (shares**2 - ties**2) + (self.counts @ ties) ** 2, 1e-300)

    def test(self, contrasts: Floats, deviations: Floats) -> tuple[float, float, float]:
        """F and its two degrees of freedom, for contrasts of the effects that deviate so far from their nulls.

        The sandwich is too noisy to invert when there are many contrasts. So, as Rao and Scott do, this takes
        the model's Wald statistic and lets the sandwich set its null distribution. For one contrast, F is t squared.
        """
        scale = np.sqrt(np.einsum("ia,ab,ib->i", contrasts, self.modelled, contrasts))[:, None]
        values, vectors = np.linalg.eigh(contrasts / scale @ self.modelled @ (contrasts / scale).T)
        white = (vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10]) / scale).T
        count, used = len(white), np.flatnonzero(contrasts.any(axis=0))
        rows = white @ contrasts[:, used]
        observed = rows @ self.covariance[np.ix_(used, used)] @ rows.T
        shares = rows @ self.shares[:, used[:, None], used] @ rows.T
        # The variance of the sandwich: each subject's own, and that of the fit, which ties their residuals.
        ties = shares @ shares / np.maximum(1 - self.leverages, _UNSEEN)[:, None, None]
        own = self.counts @ np.einsum("iab,iab->i", shares, shares)
        tied = (np.tensordot(self.counts, ties, 1) ** 2).sum() - self.counts @ np.einsum(
            "iab,iab->i", ties, ties
        )
        noise = (own + self.counts @ np.einsum("iaa->i", shares) ** 2 + 2 * tied) / count**2
        spread = (observed**2).sum() / np.trace(observed) ** 2 - noise
        statistic = ((white @ deviations) ** 2).sum() / np.trace(observed)
        return float(statistic), 1 / max(spread, 1 / count), float(count**2 / max(own + tied, 1e-300))
