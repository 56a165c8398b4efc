"""The restricted likelihood (REML) of the covariance, with its gradient and expected information.

The fixed coefficients are integrated out under their prior, so variances allow for the degrees of freedom
that the mean and the covariates take. V is the covariance of a subject's readings, and M = Z' V^-1 Z.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fdastats._runtime import added, each
from fdastats._types import Floats
from fdastats.components.posterior import Posterior
from fdastats.likelihood import nested
from fdastats.likelihood.covariance import Covariance, Derivatives
from fdastats.likelihood.design import Design, Piece, Sums
from fdastats.likelihood.linear import Cholesky

Solved = tuple[Sums, Floats, list[Posterior]]


class Marginal:
    """The likelihood with the subjects' curves integrated out: a quadratic in the fixed coefficients.

    Attributes
    ----------
    products : array
        [X, values]' V^-1 [X, values].
    log_det : float
        The sum of log det V, up to a constant.
    """

    def __init__(self, design: Design, covariance: Covariance) -> None:
        self.design, self.covariance, self._kept = design, covariance, dict[int, Any]()

        def of_piece(piece: Piece) -> tuple[Floats, float]:
            solved = self.solve(piece)
            if piece.kept:
                self._kept[id(piece)] = solved
            if isinstance(solved, nested.Eliminated):
                return solved.explained, solved.log_det
            sums, _, posteriors = solved
            explained = np.zeros_like(design.total)
            for posterior in posteriors:
                rows = posterior.whitened.reshape(-1, width := posterior.whitened.shape[2])
                explained[-width:, -width:] += rows.T @ rows
            return explained, -2 * sums.counts @ np.log(np.einsum("ijj->ij", posteriors[0].root)).sum(axis=1)

        explained, log_det = added(each(of_piece, design.pieces))
        self.products = self.own_products = design.total / covariance.sigma2 - explained
        self.log_det = log_det + design.count * np.log(covariance.sigma2) + design.log_variances
        if remainder := design.remainder:
            self.products = remainder.stretch.T @ self.products @ remainder.stretch
            self.log_det -= 2 * remainder.at(covariance)[0]

    def solve(self, piece: Piece) -> Any:
        """A piece's sums, its Z'WZF over the noise variance, and the posteriors given its columns.

        For nested curves, what eliminating them leaves.
        """
        if id(piece) in self._kept:
            return self._kept[id(piece)]
        if piece.clusters is not None:
            return nested.Eliminated.of(piece.sums(), piece.clusters, self.covariance)
        sums, factor = piece.sums(), self.covariance.factor
        scaled = factor / self.covariance.sigma2
        loaded = (sums.gram.reshape(-1, len(factor)) @ scaled).reshape(len(sums.gram), *factor.shape)
        averages, *departures = ((scaled.T @ cross, index) for cross, index in sums.crosses)
        first = Posterior.of(factor.T @ loaded, *averages)
        return sums, loaded, [first, *(first.given(*other) for other in departures)]

    def differentiate(
        self, covariance: Covariance, fixed: Floats, fixed_root: Floats, inform: bool = True
    ) -> Derivatives:
        """At these fixed coefficients and this root of their covariance. Only the slopes are right unless `inform`."""
        design, products, sigma2 = self.design, self.own_products, covariance.sigma2
        to_residuals = np.append(-fixed, 1)
        if design.remainder:
            to_residuals, fixed_root = (
                design.remainder.stretch @ to_residuals,
                design.remainder.stretch[:-1, :-1] @ fixed_root,
            )
        spread = np.pad(fixed_root @ fixed_root.T, (0, 1))
        squared = to_residuals @ products @ to_residuals + np.vdot(spread, products)
        if covariance.n_levels > 1:
            step = inform * (1 + design.sample.n_subjects // nested.INFORMING_DAYS)
            columns = np.column_stack([to_residuals, np.pad(fixed_root, ((0, 1), (0, 0)))])
            totals = added(
                each(lambda piece: self.solve(piece).totals(covariance, columns, step), design.pieces)
            )
            return nested.derivatives(totals, covariance, design, squared)
        parts = added(
            each(
                lambda piece: _sums(self.solve(piece), covariance, to_residuals, spread, inform),
                design.pieces,
            )
        )
        outer, of_fixed, squares, traces, precision, explained, among, moments = parts

        # The fixed coefficients' error adds to the residuals' outer products. It is needed in F's span only.
        factor = self.covariance.factor
        values, vectors = np.linalg.eigh(factor.T @ of_fixed)
        kept = values > 1e-9
        half = of_fixed @ vectors[:, kept] / np.sqrt(values[kept])
        by_matrix = (outer + half @ half.T - precision)[None] / 2
        noise = squared - squares - values.sum()
        spare = design.count - design.sample.effective_sizes[0] * factor.shape[1]
        gradient = covariance.gradient(by_matrix, (noise - spare - traces[0]) / (2 * sigma2))

        # The information between changes D and E of the coefficients' covariance is trace(M D M E) / 2.
        information, of_noise = np.pad(among, (0, 1)), (precision - explained)[None]
        information[-1] = information[:, -1] = covariance.gradient(
            of_noise / (2 * sigma2), (spare + traces[1]) / (2 * sigma2**2)
        )
        kurtosis = design.sample.effective_sizes[0] * moments[1] / (moments[0] ** 2 + 1e-300)
        lost = np.array([values.max(initial=0)])
        return Derivatives(gradient, information, by_matrix, precision[None], of_noise, lost, kurtosis)


class Restricted:
    """The likelihood with the fixed coefficients integrated out too. `mean_root` is a root of the prior
    covariance of the mean and the effect curves, and the effects have a flat prior.

    Attributes
    ----------
    fixed, fixed_root : array
        The posterior mean of the fixed coefficients, and a root of their posterior covariance.
    value : float
        The log-likelihood, up to a constant.
    """

    def __init__(self, marginal: Marginal, mean_root: Floats) -> None:
        self.marginal, products, (rows, columns) = marginal, marginal.products, mean_root.shape
        scale = np.eye(len(products) - 1, len(products) - 1 - rows + columns, columns - rows)
        scale[:rows, :columns] = mean_root
        precision = scale.T @ products[:-1, :-1] @ scale
        precision[:columns, :columns] += np.eye(columns)
        factor = Cholesky.of(precision)
        self.fixed_root = scale @ factor.whitener.T
        explained = products[-1, :-1] @ self.fixed_root
        self.fixed = self.fixed_root @ explained
        self.value = float(explained @ explained - products[-1, -1] - marginal.log_det - factor.log_det) / 2

    @classmethod
    def at(cls, marginal: Marginal, fixed: Floats) -> "Restricted":
        """With the fixed coefficients taken as known. It has no `value`."""
        known = cls.__new__(cls)
        known.marginal, known.fixed, known.fixed_root = marginal, fixed, np.empty((len(fixed), 0))
        return known

    @cached_property
    def derivatives(self) -> Derivatives:
        return self.differentiate(self.marginal.covariance)

    def differentiate(self, covariance: Covariance) -> Derivatives:
        """The derivatives for `covariance`, which may hold further terms with no variance."""
        found = self.marginal.differentiate(covariance, self.fixed, self.fixed_root)
        if not (remainder := self.marginal.design.remainder):
            return found
        _, by_matrix, by_noise = remainder.at(covariance)
        gradient = found.gradient + covariance.gradient(by_matrix, by_noise)
        sample = (
            self.marginal.design.sample
        )  # its weights stand for repeats, which add nothing to the kurtosis
        kurtosis = found.kurtosis * min(sample.n_subjects / sample.effective_sizes[0], 1)
        return replace(found, gradient=gradient, by_matrix=found.by_matrix + by_matrix, kurtosis=kurtosis)


def _sums(
    solved: Solved, covariance: Covariance, to_residuals: Floats, spread: Floats, inform: bool
) -> tuple[Floats, ...]:
    """One piece's share of every sum over subjects that the derivatives need."""
    sums, loaded, posteriors = solved
    root, sigma2, (_, size, rank) = posteriors[0].root, covariance.sigma2, loaded.shape
    half = loaded @ root.swapaxes(1, 2)  # M = Z'WZ - half half'

    outer, of_fixed, squares = np.zeros((size, size)), np.zeros((size, rank)), 0.0
    moments = np.zeros((2, covariance.rank))
    for (cross, index), posterior in zip(sums.crosses, posteriors):
        # Z' V^-1 times the residuals, and times the fixed coefficients' covariance with z.
        last, whitened = slice(-cross.shape[2], None), posterior.whitened
        white = (whitened.reshape(-1, cross.shape[2]) @ to_residuals[last]).reshape(whitened.shape[:2])
        scores = (cross.reshape(-1, cross.shape[2]) @ to_residuals[last]).reshape(cross.shape[:2]) / sigma2
        scores -= np.einsum("...ak,...k->...a", half[index], white)
        on_loadings = (scores @ covariance.loadings.values.T) ** 2
        outer += scores.T @ scores
        moments += on_loadings.sum(axis=0), np.einsum("ik,ik->k", on_loadings, on_loadings)
        squares += (np.einsum("...kl,...k->...l", root[index], white) ** 2).sum()
        if inform:
            means = root[index].swapaxes(1, 2) @ whitened
            columns = (
                (means.reshape(-1, cross.shape[2]) @ spread[last, last]).reshape(means.shape).swapaxes(1, 2)
            )
            of_fixed += (cross @ columns).sum(axis=0) / sigma2 - (half[index] @ (whitened @ columns)).sum(
                axis=0
            )

    weights, latent = np.sqrt(sums.counts)[:, None, None], posteriors[0].covariance
    traces = np.array(
        [sums.counts @ np.einsum("ijj->i", latent), np.einsum("i,ijk,ijk", sums.counts, latent, latent)]
    )
    turned, among = np.empty((0, size)), np.zeros((len(covariance.vector) - 1,) * 2)
    if inform:
        inner = sums.gram / sigma2 - half @ np.ascontiguousarray(half.swapaxes(1, 2))
        precision = np.tensordot(sums.counts, inner, 1)
        turned = ((half @ root) * weights).swapaxes(1, 2).reshape(-1, size)  # the rows of F'M
        inner *= weights  # every product in the information has two factors of M
        among = covariance.information(inner)
    else:
        rows = (half * weights).swapaxes(1, 2).reshape(-1, size)
        precision = np.tensordot(sums.counts, sums.gram, 1) / sigma2 - rows.T @ rows
    return (
        outer,
        of_fixed,
        np.array(squares),
        traces,
        precision,
        turned.T @ turned,
        among,
        moments,
    )
