"""Curves that are linear in the fixed part of a model, such as a difference between arms: limits and tests."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from fdastats._types import Floats
from fdastats.basis.splines import BSpline
from fdastats.components.functions import Spline
from fdastats.components.limits import band
from fdastats.components.model import Fixed
from fdastats.components.sandwich import Sandwich

# The gap, as a share of the domain, in which a curve may stray by as much as it bends elsewhere.
_UNCHECKED = 0.4
_RIDGE = 0.1  # of a cosine's own information
_HALF_WEIGHT = 2.5  # the place of the cosine that counts half as much in a test as the first does


@dataclass(frozen=True)
class LinearCurve:
    """A curve's estimate with its sampling error.

    Attributes
    ----------
    estimate, corrected : Spline
        As fitted, and with less smoothing bias.
    errors : Spline
        How the curve follows a vector of errors. The first of those have the `covariance`, and the rest
        are standard normal.
    sandwich : Sandwich or None
        What estimated that covariance, if it gives degrees of freedom below `most_dof`.
    """

    estimate: Spline
    corrected: Spline
    errors: Spline
    covariance: Floats
    sandwich: Sandwich | None
    most_dof: float

    def since(self, time: float) -> "LinearCurve":
        """The change from this time."""
        estimate, corrected, errors = (
            part.like(part.coefficients - part(np.array([time])))
            for part in (self.estimate, self.corrected, self.errors)
        )
        return replace(self, estimate=estimate, corrected=corrected, errors=errors)

    def interpolated(self, gaps: Floats) -> "LinearCurve":
        """With a further error in each gap (start, stop) between visit times, which no reading checks.

        It grows with the gap's width, and with how far the curve is from a straight line.
        """
        if not len(gaps):
            return self
        even = np.linspace(0, 1, 101)
        bend = np.std(self.estimate(even) - np.polyval(np.polyfit(even, self.estimate(even), 1), even))
        breaks = np.r_[
            self.errors.basis.opened().breaks, np.linspace(gaps[:, 0], gaps[:, 1], 5)[1:-1].ravel()
        ]
        basis, widths = BSpline(breaks=np.unique(breaks).tolist()), np.diff(gaps).ravel()
        bumps = np.sin(np.pi * ((basis.sites[:, None] - gaps[:, 0]) / widths).clip(0, 1))
        errors = np.hstack(
            [self.errors(basis.sites), bumps * bend * np.minimum(widths / _UNCHECKED, 1) ** 1.5]
        )
        return replace(self, errors=Spline(basis, basis.from_sites @ errors))

    def limits(self, points: Floats, alpha: float, simultaneous: bool) -> tuple[Floats, Floats]:
        errors, dof = self._spread(self.errors(points))
        return band(self.estimate(points), self.corrected(points), errors, dof, alpha, simultaneous)

    def average(self, start: float, stop: float, alpha: float) -> list[float]:
        """Over a stretch, which on a circle may end past 1: the estimate, its standard error, limits,
        degrees of freedom and p-value."""
        nodes, weights = np.polynomial.legendre.leggauss(2)  # exact between the knots of a cubic
        breaks = np.array(self.errors.basis.opened().breaks)
        breaks = np.clip(np.r_[breaks, breaks[1:] + 1] if stop > 1 else breaks, start, stop)
        widths = np.diff(breaks) / (stop - start) if stop > start else np.eye(len(breaks) - 1)[0]
        points = (breaks[:-1, None] + np.diff(breaks)[:, None] * (nodes + 1) / 2).ravel()
        points -= points > 1
        shares = np.outer(widths, weights / 2).reshape(1, -1)
        estimate, corrected = shares @ self.estimate(points), shares @ self.corrected(points)
        errors, dof = self._spread(shares @ self.errors(points))
        se = np.hypot(np.linalg.norm(errors, axis=1), corrected - estimate)
        pvalue = 2 * stats.t.sf(np.abs(estimate) / np.where(se > 0, se, np.nan), dof)
        margin = stats.t.isf(alpha / 2, dof) * se
        return np.concatenate([estimate, se, estimate - margin, estimate + margin, dof, pvalue]).tolist()

    def _spread(self, errors: Floats) -> tuple[Floats, Floats]:
        """Rows of errors made independent and standard, and each row's degrees of freedom."""
        first, scale = errors[:, : len(self.covariance)], np.sqrt(np.diag(self.covariance))
        values, vectors = np.linalg.eigh(self.covariance / scale / scale[:, None])
        standard = np.hstack([first * scale @ vectors * np.sqrt(values.clip(0)), errors[:, len(scale) :]])
        dof = self.sandwich.dof(first) if self.sandwich else np.full(len(errors), np.inf)
        return standard, dof.clip(1, self.most_dof)


@dataclass(frozen=True)
class Cosines:
    """The effects from a fit that smooths none of them, but gives each curve a few cosines of rising frequency.

    Tests rest on these, since a smoothness that was chosen to suit the data would flatter chance.

    Attributes
    ----------
    values : array
        Every covariate's level, and then for each further cosine its coefficient in each effect curve.
        The cosines are made orthogonal over the visits.
    """

    values: Floats
    sandwich: Sandwich
    n_covariates: int
    n_varying: int

    def pvalue(self, contrasts: Floats, with_level: bool, most_dof: float) -> float:
        """Neyman's smooth test that rows of contrasts of the covariates have no effect or, without their level,
        a constant one. Each cosine counts less than those before it."""
        count = (len(self.values) - self.n_covariates) // self.n_varying
        rows = np.zeros(((1 + count) * len(contrasts), len(self.values)))
        rows[: len(contrasts), : self.n_covariates] = contrasts
        rows[len(contrasts) :, self.n_covariates :] = np.kron(np.eye(count), contrasts[:, -self.n_varying :])
        rows = rows if with_level else rows[len(contrasts) :]
        rows /= np.sqrt(np.einsum("ia,ab,ib->i", rows, self.sandwich.modelled, rows))[:, None]

        # A ridge leaves out what no visit shows, such as the time after an arm's last one.
        precision, size = np.linalg.inv(rows @ self.sandwich.modelled @ rows.T), len(contrasts)
        own = precision * np.kron(np.eye(len(rows) // size), np.ones((size, size)))
        rows = np.linalg.solve(precision + _RIDGE * own, precision @ rows)

        # Each cosine gets a test of its own, on its own degrees of freedom, and from that a chi-square.
        blocks = rows.reshape(-1, size, len(self.values))
        statistics, numerators, dof = np.transpose([self.sandwich.test(b, b @ self.values) for b in blocks])
        squares = stats.chi2.isf(stats.f.sf(statistics, numerators, dof.clip(1, most_dof)).clip(1e-300), size)
        weights = 1 / (1 + (np.arange(len(blocks)) / _HALF_WEIGHT) ** 2)

        # Their weighted sum is referred to a chi-square with its mean and variance, as in Brown's method.
        variances, axes = np.linalg.eigh(blocks @ self.sandwich.modelled @ blocks.swapaxes(1, 2))
        sizes = np.sqrt(np.abs(variances) + 1e-300)  # rounding can take what no visit shows below zero
        white = axes.swapaxes(1, 2) @ blocks / sizes[:, :, None]
        shared = (np.einsum("jac,kbc->jkab", white @ self.sandwich.covariance, white) ** 2).sum(axis=(2, 3))
        correlations = shared / np.sqrt(np.outer(np.diag(shared), np.diag(shared)) + 1e-300)
        scale = weights @ correlations @ weights / weights.sum()
        return float(stats.chi2.sf(weights @ squares / scale, size * weights.sum() / scale))


@dataclass(frozen=True)
class VaryingErrors:
    """The sampling error of a fixed part that has effect curves.

    Attributes
    ----------
    corrected, errors, sandwich
        As in `LinearCurve`.
    term_pvalues : (terms, 2) array
        For no effect and for a constant one.
    gaps : (gaps, 2) array
        The stretches of some width in which nobody was seen.
    """

    corrected: Fixed
    errors: Fixed
    sandwich: Sandwich
    cosines: Cosines
    term_pvalues: Floats
    gaps: Floats
