"""Every response's mean and effects together, by generalised least squares under their priors.

A response thereby learns from the others about subjects who lack it, or who left because of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy import linalg, sparse

from fdastats._runtime import added, each
from fdastats._types import Floats
from fdastats.components.functions import Spline
from fdastats.components.joint import Stacked, joint_pieces
from fdastats.components.posterior import Posterior, cross_products
from fdastats.components.sandwich import Sandwich
from fdastats.data.sample import Sample
from fdastats.likelihood import effects
from fdastats.likelihood.covariance import Covariance
from fdastats.likelihood.linear import Cholesky, root
from fdastats.likelihood.restricted import Marginal, Restricted
from fdastats.likelihood.scaling import Scaling
from fdastats.likelihood.scoring import State

MOST_COEFFICIENTS = 6000
_HEDGE_RANK = 5  # the leading functions of a hedge, which hold nearly all of it
_MOST_SHAPES = 40  # loadings that a sandwich's leverages allow for


@dataclass(frozen=True, eq=False)
class Pooled:
    """The joint likelihood as a quadratic in all the fixed coefficients.

    Attributes
    ----------
    sample : Sample
        Standardised `responses` with their `variances` and `trust`, and the covariates as given.
    states, scalings : list
        Of the separate fits.
    factors : list of Spline
        Each response's loadings on the common z.
    noise : array
        As in `Rows`.
    """

    sample: Sample
    states: list[State]
    scalings: list[Scaling]
    factors: list[Spline]
    noise: Floats

    @cached_property
    def blocks(self) -> list[slice]:
        """Each response's coefficients."""
        ends = [0, *accumulate(state.design.effects.stop for state in self.states)]
        if ends[-1] > MOST_COEFFICIENTS:
            raise ValueError(
                f"The responses' means and effects need {ends[-1]:,} coefficients, past the limit of "
                f"{MOST_COEFFICIENTS:,} for a joint fit. Fit fewer responses together."
            )
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def rank(self) -> int:
        return self.factors[0].coefficients.shape[1]

    def _run(self, run: slice) -> tuple[Stacked, sparse.csr_array, sparse.csr_array, Floats]:
        """A run's readings, their whitener, [X, values] and F."""
        stacked, parts = Stacked.of(self.sample.part(run)), []
        for state, scaling, at in zip(self.states, self.scalings, stacked.places):
            parts.append(state.design.columns(scaling.apply(stacked.rows.only(at)[0])))
        columns = sparse.block_diag(parts, format="csr")[np.argsort(np.concatenate(stacked.places))]
        columns = sparse.csr_array(sparse.hstack([columns, stacked.rows.value[:, None]]))
        return stacked, stacked.whitener(self.noise), columns, stacked.columns(self.factors)

    @cached_property
    def products(self) -> Floats:
        """[X, values]' V^-1 [X, values]."""
        size = self.blocks[-1].stop + 1

        def of_run(run: slice) -> Floats:
            stacked, whitener, columns, factor = self._run(run)
            rows, white, own = stacked.rows, whitener @ columns, whitener @ factor
            # With each subject's columns set apart, one product gives every X'WF.
            shift = size * rows.per_row(np.arange(rows.n_subjects)).repeat(np.diff(columns.indptr))
            apart = sparse.csr_array(
                (columns.data, columns.indices + shift, columns.indptr), (rows.n_rows, size * rows.n_subjects)
            )
            cross = (apart.T @ (whitener.T @ own)).reshape(rows.n_subjects, size, self.rank).swapaxes(1, 2)
            explained = Posterior.of(cross_products(own, own, rows.starts), cross).whitened
            explained = (explained * np.sqrt(rows.weights)[:, None, None]).reshape(-1, size)
            return (
                white.T @ (white * np.reshape(rows.row_weights, (-1, 1)))
            ).toarray() - explained.T @ explained

        priors = linalg.block_diag(*(np.diag(state.design.weak_priors) for state in self.states), 0)
        return priors + added(
            each(of_run, joint_pieces(self.sample, max(self.rank, int(np.sqrt(self.rank * size)))))
        )

    @cached_property
    def _prior(self) -> tuple[Floats, Floats]:
        """A root of the prior covariance, and each of its columns' precision: 1, or 0 for a flat prior."""
        roots, flat = list[Floats](), list[Floats]()
        for state in self.states:
            curves, count = state.mean_prior.root, state.design.sample.covariates.shape[1]
            roots, flat = [*roots, curves, np.eye(count)], [*flat, np.ones(len(curves)), np.zeros(count)]
        return linalg.block_diag(*roots), np.concatenate(flat)

    def posterior_root(self, chosen: np.ndarray) -> Floats:
        """Of the `chosen` coefficients, given the rest."""
        scale, precision = self._prior[0][:, chosen], self._prior[1][chosen]
        return scale @ Cholesky.of(scale.T @ self.products[:-1, :-1] @ scale + np.diag(precision)).whitener.T

    @cached_property
    def fixed_root(self) -> Floats:
        return self.posterior_root(np.ones(self.blocks[-1].stop, bool))

    @cached_property
    def fixed(self) -> Floats:
        return self.fixed_root @ (self.products[-1, :-1] @ self.fixed_root)

    @property
    def by_response(self) -> list[Floats]:
        return [self.fixed[block] for block in self.blocks]

    @cached_property
    def hedged(self) -> "Pooled":
        """With the `effects.hedge` of each response."""
        hedges = [root(effects.hedge(state).sum(axis=0))[:, -_HEDGE_RANK:] for state in self.states]
        columns = np.vsplit(linalg.block_diag(*hedges), np.cumsum(list(map(len, hedges)))[:-1])
        return replace(
            self, factors=[f.like(np.hstack([f.coefficients, x])) for f, x in zip(self.factors, columns)]
        )

    def sandwich(self, weights: Floats, fixed: Floats, modelled: Floats) -> Sandwich:
        """As `effects.Source.sandwich`, with a level for each response."""
        combinations = np.block([[weights, -fixed[:, None]], [np.zeros(weights.shape[1]), np.ones(1)]])
        size = weights.shape[1] + len(self.states) + min(self.rank, _MOST_SHAPES)

        def of_run(run: slice) -> tuple[Floats, Floats]:
            stacked, whitener, columns, factor = self._run(run)
            efficient = columns @ combinations
            levels = np.eye(len(self.states))[stacked.response]
            starts = stacked.rows.starts
            white = whitener @ np.column_stack(
                [efficient[:, :-1], levels, factor[:, :_MOST_SHAPES], efficient[:, -1]]
            )
            own = whitener @ factor
            explained = Posterior.of(
                cross_products(own, own, starts), cross_products(own, white, starts)
            ).whitened
            products = cross_products(white, white, starts) - explained.swapaxes(1, 2) @ explained
            products *= stacked.rows.weights[:, None, None]
            return products[:, :-1, :-1], products[:, :-1, -1]

        def runs() -> Iterator[tuple[Floats, Floats]]:
            return each(of_run, joint_pieces(self.sample, self.rank + size) if len(modelled) else [])

        sandwich = Sandwich.of_runs(runs, size, modelled)
        return sandwich if all(state.design.family.has_noise for state in self.states) else sandwich.floored()


class OfResponse(Marginal):
    """The `Marginal` of one response's coefficients, with the others' integrated out.

    Attributes
    ----------
    link : array
        What turns its residuals' coefficients (minus its own, and then 1) into everyone's.
    """

    def __init__(self, pooled: Pooled, which: int, covariance: Covariance) -> None:
        self.pooled = pooled
        self.design = pooled.states[which].design
        self.covariance = covariance
        self.log_det = 0.0
        own = np.zeros(len(pooled.products), bool)
        own[pooled.blocks[which]] = own[-1] = True
        others = np.pad(pooled.posterior_root(~own[:-1]), ((0, 1), (0, 0)))
        self.link = np.eye(len(own))[:, own] - others @ (others.T @ pooled.products[:, own])
        self.products = pooled.products[own] @ self.link


@dataclass(frozen=True)
class JointSource(effects.Source):
    """What the errors of one response's curves come from."""

    pooled: Pooled
    which: int

    @classmethod
    def of(cls, pooled: Pooled, which: int) -> "JointSource":
        own = pooled.states[which]
        likelihood = Restricted(OfResponse(pooled, which, own.covariance), own.mean_prior.root)
        return cls(replace(own, likelihood=likelihood), pooled, which)

    @cached_property
    def hedged(self) -> Marginal:
        return OfResponse(self.pooled.hedged, self.which, self.state.covariance)

    def sandwich(self, fit: Restricted, weights: Floats, modelled: Floats) -> Sandwich:
        marginal = fit.marginal
        assert isinstance(marginal, OfResponse)
        link = marginal.link[:-1]
        return marginal.pooled.sandwich(link[:, :-1] @ weights, link @ np.append(fit.fixed, -1), modelled)
