"""The sampling error of the mean, the effects and the effect curves.

Effects get the subject sandwich, so their limits and tests hold when groups differ in variance.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from fdastats._runtime import each
from fdastats._types import Floats
from fdastats.components.contrasts import Cosines, VaryingErrors
from fdastats.components.functions import Spline
from fdastats.components.model import Fixed, pieces_for
from fdastats.components.posterior import Posterior, cross_products
from fdastats.components.sandwich import Sandwich
from fdastats.likelihood.linear import Cholesky, average_block
from fdastats.likelihood.priors import matern32, matern52, process
from fdastats.likelihood.restricted import Marginal, Restricted
from fdastats.likelihood.scaling import Scaling
from fdastats.likelihood.scoring import State

_BENDS = 2  # every effect curve's limits allow for about this many shapes that the data could only just show
_OF_MEAN = 0.6  # the share of that for the mean, whose own prior is chosen from more evidence
_INFORMED = 0.1  # the share of a posterior variance that must be sampling error, for the sandwich to check it
_MOST_COLUMNS = 160  # that one sandwich checks
_FEWEST_COSINES = 8  # in a test, if there are as many times; a basis that was refined gets half its size
# Over the number of subjects: the share of their variance that a working covariance adds, as a hedge.
_MISSED = 6
_LEAST_GAP = 0.02  # between visit times: a curve can stray too little in a shorter one to matter
_FLAT = 100  # a prior standard deviation, in those of the values, that constrains no cosine


def hedge(state: State) -> Floats:
    """For each level, a broad process to add to its covariance when the readings are weighed.

    A covariance from few subjects misses components, and weights that trusted it would seek out the very
    directions in which these subjects happen to agree.
    """
    design, levels = state.design, zip(state.design.sample.effective_sizes, state.covariance.levels)
    variances = [_MISSED / n * np.vdot(design.gram, own.matrix) for n, own in levels]
    return np.multiply.outer(variances, process(design.basis, matern52, 0.3))


@dataclass(frozen=True)
class Source:
    """What the errors of a fixed part come from: its fit, the likelihood under the `hedge`, and the subjects."""

    state: State

    @cached_property
    def hedged(self) -> Marginal:
        old, kernels = self.state.covariance, hedge(self.state)
        serial = old.serial.plus(np.sign(np.einsum("jaa->j", kernels)), kernels, list(range(old.n_levels)))
        return Marginal(self.state.design, replace(old, serial=serial))

    def sandwich(self, fit: Restricted, weights: Floats, modelled: Floats) -> Sandwich:
        """For the estimates ``weights' X' V^-1 values``, of which the first have the `modelled` covariance.

        It comes from a regression on their efficient weights, a level and the loadings, which has the same
        leverages as the whole model and far fewer columns.
        """
        design, covariance = fit.marginal.design, fit.marginal.covariance
        fixed = design.fixed(np.column_stack([weights, -fit.fixed]))
        loadings = Spline(design.basis, covariance.loadings.values.T)
        factor = Spline(design.basis, covariance.factor)
        size = weights.shape[1] + 1 + covariance.rank

        def of_run(run: slice) -> tuple[Floats, Floats]:
            part = design.sample.part(run)
            scale = np.sqrt(design.weights[design.sample.rows(run)] / covariance.sigma2)[:, None]
            *efficient, fitted = (fixed.mean(part.time) + fixed.offsets(part.time, part.covariates)).T
            columns = np.column_stack(
                [*efficient, np.ones(part.n_rows), loadings(part.time), part.value + fitted]
            )
            columns, own = scale * columns, scale * factor(part.time)
            sums = cross_products(own, own, part.starts), cross_products(own, columns, part.starts)
            posterior = Posterior.nested(
                *sums, part.clusters, covariance.factor.shape[1] - covariance.levels[0].factor.shape[1]
            )
            white = posterior.portion(posterior.whitened)
            products = part.per_cluster(
                (cross_products(columns, columns, part.starts) - white.swapaxes(1, 2) @ white)
                * part.weights[:, None, None]
            )
            return products[:, :-1, :-1], products[:, :-1, -1]

        def runs() -> Iterator[tuple[Floats, Floats]]:
            width = covariance.factor.shape[1] + size * design.n_curves
            return each(of_run, pieces_for(design.sample, width) if len(modelled) else [])

        sandwich = Sandwich.of_runs(runs, size, modelled)
        return sandwich if design.family.has_noise else sandwich.floored()


def cautious_fit(source: Source, wider: float) -> Restricted:
    """The fit under `wider` priors, which also leave the mean and the effect curves free along the components
    and by the sampling error of their average."""
    state = source.state
    design, covariance, root = state.design, state.covariance, state.mean_prior.root
    free = (
        design.lift
        @ (covariance.loadings.matrix + covariance.matrix / design.sample.effective_sizes[-1])
        @ design.lift.T
    )
    blocks = [free + _unseen_shapes(state, design.mean, 1, _OF_MEAN)]
    for block, count in zip(design.terms, design.varying):
        # Beyond an arm's visits, an effect may also stray by as much as it changes anyway.
        change = state.likelihood.fixed[block].reshape(count, -1).var(axis=1).mean()
        blocks += [free + _unseen_shapes(state, block, count, 1, change)] * count
    prior = wider * root @ root.T + linalg.block_diag(*blocks)
    return Restricted(
        source.hedged if design.varying else state.likelihood.marginal, Cholesky.of(prior).lower
    )


def _unseen_shapes(state: State, block: slice, count: int, share: float, variance: float = 0) -> Floats:
    """What a curve may hide: this `share` of a smooth process that the data could only just show, plus
    one of the given `variance`."""
    shape = process(state.design.mean_basis, matern32, 0.3)
    root = Cholesky.of(shape).lower
    information = average_block(state.likelihood.marginal.products[block, block], count)
    seen = np.linalg.eigvalsh(root.T @ information @ root)[::-1]
    visible = 1 / max(seen[min(_BENDS, len(state.design.sample.distinct_times) - 1, len(seen) - 1)], 1)
    return shape * (share * visible + variance)


def constant_effects(source: Source, scaling: Scaling) -> Sandwich:
    """Their sandwich. What other weights would change shows the error that comes from estimating these."""
    state, design, root = source.state, source.state.design, source.state.likelihood.fixed_root
    to_effects, first = scaling.scale * scaling.whitener, len(scaling.whitener) - sum(design.varying)
    effects = to_effects @ root[design.effects]
    sandwich = source.sandwich(state.likelihood, root @ effects.T, effects[:first] @ effects[:first].T)
    if not first:
        return sandwich
    change = Restricted(source.hedged, state.mean_prior.root).fixed - state.likelihood.fixed
    return sandwich.allowing(to_effects[:first] @ change[design.effects])


def curve_errors(
    source: Source, scaling: Scaling, cautious: Restricted
) -> tuple[Fixed, VaryingErrors | None]:
    """The fixed part's errors under the model, and those of any effect curves."""
    design = source.state.design
    to_effects, first = scaling.scale * scaling.whitener, len(scaling.whitener) - sum(design.varying)
    if not design.varying and not design.sample.is_weighted:
        return scaling.in_units(design.fixed(cautious.fixed_root), centred=True), None
    # The posterior's errors are turned so that those which sampling causes come first.
    root = cautious.fixed_root
    shares, turn = np.linalg.eigh(root.T @ cautious.marginal.products[:-1, :-1] @ root)
    root, count = root @ turn[:, ::-1], min(int((shares > _INFORMED).sum()), _MOST_COLUMNS)
    errors = of_mean = scaling.in_units(design.fixed(root), centred=True)
    checked = source.sandwich(cautious, root[:, :count], np.eye(count))
    if design.sample.is_weighted:  # the model knows nothing of how subjects were chosen
        sampled = np.hstack([root[:, :count] @ Cholesky.of(checked.covariance).lower, root[:, count:]])
        of_mean = scaling.in_units(design.fixed(sampled), centred=True)
    if not design.varying:
        return of_mean, None
    cosines, terms = _cosines(source, cautious.marginal, to_effects), np.linalg.inv(scaling.whitener)[first:]
    pvalues = [
        [
            cosines.pvalue(term, with_level, design.sample.effective_sizes[-1] - 1)
            for with_level in (True, False)
        ]
        for term in np.split(terms, np.cumsum(design.varying))[:-1]
    ]
    corrected = scaling.in_units(design.fixed(cautious.fixed))
    seen = design.sample.distinct_times
    gaps = np.column_stack([seen[:-1], seen[1:]])[np.diff(seen) > _LEAST_GAP]
    return of_mean, VaryingErrors(corrected, errors, checked, cosines, np.array(pvalues), gaps)


def _cosines(source: Source, marginal: Marginal, to_effects: Floats) -> Cosines:
    """The cosines run over the splines' numbers, so they turn faster where the knots are close."""
    state = source.state
    design, size, n_varying = state.design, len(state.design.mean_basis), sum(state.design.varying)
    count = min(max(_FEWEST_COSINES, min(size // 2, _MOST_COLUMNS // n_varying)), size)
    count = min(count, len(design.sample.distinct_times))
    places, orders = np.pi * (np.arange(size) + 0.5) / size, np.arange(1, count)
    waves = np.cos(np.outer(places, orders))
    if design.mean_basis.periodic:  # the cosine and the sine of each harmonic
        waves = np.cos(np.outer(places, orders + orders % 2) - np.pi / 2 * (orders % 2))
    # They are made orthogonal, to a constant too, where the visits can tell an effect from the mean.
    total, mean, curves = design.total, design.mean, slice(size, design.curves.stop)
    shared = Cholesky.of(total[mean, mean] + 1e-6 * np.eye(size)).whitener @ total[mean, curves]
    gram = average_block(total[curves, curves] - shared.T @ shared, n_varying) / design.count
    waves -= gram.sum(axis=0) @ waves / gram.sum()
    waves = waves @ Cholesky.of(waves.T @ gram @ waves + 1e-5 * np.eye(count - 1)).whitener.T
    prior = linalg.block_diag(state.mean_prior.root[design.mean, design.mean], *[_FLAT * waves] * n_varying)
    fit = Restricted(marginal, prior)

    both = np.column_stack([fit.fixed, fit.fixed_root])
    own = np.einsum("cb,jbe->cje", np.linalg.pinv(waves), both[curves].reshape(n_varying, size, -1))
    further = (to_effects[-n_varying:, -n_varying:] @ own).reshape(-1, both.shape[1])
    rows = np.vstack([to_effects @ both[design.effects], further])
    values, errors = rows[:, 0], rows[:, 1:]
    sandwich = source.sandwich(fit, fit.fixed_root @ errors.T, errors @ errors.T)
    return Cosines(values, sandwich, len(to_effects), n_varying)
