"""The restricted likelihood (REML) of the covariance, with its gradient and expected information.

The fixed coefficients are integrated out under their prior, so variances allow for the degrees of freedom
that the mean and the covariates take. V is the covariance of a subject's readings, and M = Z' V^-1 Z.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fdastats._runtime import added, each
from fdastats._types import Floats
from fdastats.likelihood.covariance import Covariance
from fdastats.likelihood.design import Design
from fdastats.likelihood.eliminated import Eliminated, Scores
from fdastats.likelihood.linear import Cholesky
from fdastats.likelihood.nested import INFORMING_DAYS, Nested
from fdastats.likelihood.sums import Piece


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
        self.design, self.covariance, self._kept = design, covariance, dict[int, Eliminated]()

        def of_piece(piece: Piece) -> tuple[Floats, float]:
            eliminated = self._eliminated(piece)
            if piece.kept:
                self._kept[id(piece)] = eliminated
            return eliminated.likelihood()

        explained, log_det = added(each(of_piece, design.pieces))
        self.products = self.own_products = design.total / covariance.sigma2 - explained
        self.log_det = log_det + design.count * np.log(covariance.sigma2) + design.log_variances
        if remainder := design.remainder:
            self.products = remainder.stretch.T @ self.products @ remainder.stretch
            self.log_det -= 2 * remainder.at(covariance)[0]

    def total(self, work: Callable[[Any], Any]) -> Any:
        """The sum of `work` on every piece."""
        return added(each(lambda piece: work(self._eliminated(piece)), self.design.pieces))

    def _eliminated(self, piece: Piece) -> Eliminated:
        if id(piece) in self._kept:
            return self._kept[id(piece)]
        if piece.part.clusters is None:
            return Eliminated(piece.sums(), self.covariance)
        step = 1 + self.design.sample.n_subjects // INFORMING_DAYS
        return Nested(piece.matrices(), self.covariance, piece.part.clusters, step)

    @cached_property
    def precision(self) -> Floats:
        """For each level, the sum of M. X holds Z, so without nesting that is among the products."""
        if (design := self.design).sample.clusters is not None:
            return self.total(Nested.precision)
        return (design.lift.T @ self.own_products[design.mean, design.mean] @ design.lift)[None]

    def differentiate(self, fixed: Floats, fixed_root: Floats | None = None) -> "Derivatives":
        """At these fixed coefficients, which are known unless a root of their covariance is given."""
        design, covariance, products = self.design, self.covariance, self.own_products
        to_residuals, stretch = np.append(-fixed, 1), design.remainder and design.remainder.stretch
        to_residuals = to_residuals if stretch is None else stretch @ to_residuals
        spread, squared = None, to_residuals @ products @ to_residuals
        if fixed_root is not None:
            errors = np.vstack([fixed_root, np.zeros(fixed_root.shape[1])])
            errors = errors if stretch is None else stretch @ errors
            spread = errors @ errors.T
            squared += np.vdot(spread, products)
        total = Scores(*self.total(lambda piece: piece.scores(to_residuals, spread)))

        # The fixed coefficients' error adds to the scores' outer products. It is needed in each factor's span only.
        by_matrix, lost, first = (total.outer - self.precision) / 2, np.zeros(covariance.n_levels), 0
        for k, level in enumerate(covariance.levels):
            own = total.of_fixed[:, first : (first := first + level.factor.shape[1])]
            values, vectors = np.linalg.eigh(level.factor.T @ own)
            half = own @ vectors[:, values > 1e-9] / np.sqrt(2 * values[values > 1e-9])
            by_matrix[k] += half @ half.T
            lost[k] = values.max(initial=0)

        # Scaling every term at once scales V, so what the other terms leave of that slope is the noise's.
        others = sum(
            np.vdot(level.factor, own @ level.factor) for level, own in zip(covariance.levels, by_matrix)
        )
        by_noise = ((squared - design.count) / 2 - others) / covariance.sigma2
        counts = np.array(design.sample.effective_sizes)[covariance.loadings.level]
        kurtosis = counts * total.moments[1] / (total.moments[0] ** 2 + 1e-300)
        return Derivatives(self, covariance, by_matrix, by_noise, self.precision, lost, kurtosis)


@dataclass(frozen=True)
class Derivatives:
    """Of the restricted log-likelihood. The second ones cost the most, and are found only when asked for.

    Attributes
    ----------
    covariance : Covariance
        That of the `marginal`, with any further terms of no variance.
    by_matrix, by_noise
        The slopes in the covariance of each level's coefficients, and in sigma2.
    precision : array
        For each level, the sum of M over its subjects.
    lost : array
        For each level, the subjects' worth of information on it that the fixed coefficients take.
    kurtosis : array
        Of the scores on each loading.
    """

    marginal: Marginal
    covariance: Covariance
    by_matrix: Floats
    by_noise: float
    precision: Floats
    lost: Floats
    kurtosis: Floats

    @cached_property
    def gradient(self) -> Floats:
        """In the covariance's `vector`."""
        return self.covariance.gradient(self.by_matrix, self.by_noise)

    @cached_property
    def _of_noise(self) -> tuple[Floats, float]:
        return self.marginal.total(lambda piece: piece.of_noise())

    @property
    def noise_precision(self) -> Floats:
        """Minus the derivative of `precision` in log(sigma2)."""
        return self.precision - self._of_noise[0]

    @property
    def noise_information(self) -> float:
        """On sigma2."""
        return (self.marginal.design.count + self._of_noise[1]) / (2 * self.covariance.sigma2**2)

    @cached_property
    def information(self) -> Floats:
        """The expected one. Between changes D and E of the coefficients' covariance it is trace(M D M E) / 2."""
        information = self.marginal.total(lambda piece: piece.information(self.covariance))
        information[-1] = information[:, -1] = self.covariance.gradient(
            self.noise_precision / (2 * self.covariance.sigma2), self.noise_information
        )
        return information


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
        found, design = self.marginal.differentiate(self.fixed, self.fixed_root), self.marginal.design
        if not design.remainder:
            return found
        _, by_matrix, by_noise = design.remainder.at(found.covariance)
        # The subsample's weights stand for repeats, which add nothing to the kurtosis.
        kurtosis = found.kurtosis * min(design.sample.n_subjects / design.sample.effective_sizes[0], 1)
        return replace(
            found,
            by_matrix=found.by_matrix + by_matrix,
            by_noise=found.by_noise + by_noise,
            kurtosis=kurtosis,
        )
