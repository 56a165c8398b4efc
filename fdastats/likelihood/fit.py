"""FPCA by penalised likelihood: from the sample to the record that both estimators return."""

import warnings
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy import linalg
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from fdastats._options import MAX_COMPONENTS
from fdastats._types import Floats, Ints
from fdastats.basis import gross
from fdastats.basis.pca import count_for
from fdastats.basis.splines import BSpline
from fdastats.components.eigenpairs import Components
from fdastats.components.estimate import Estimate, Level, Options, Uncertainty, parameter_counts
from fdastats.components.family import Gaussian
from fdastats.components.functions import Grid
from fdastats.data.covariates import Columns
from fdastats.data.sample import Sample, column_of
from fdastats.likelihood import errors, knots, large, moves, search, sites
from fdastats.likelihood.covariance import Covariance
from fdastats.likelihood.design import Design
from fdastats.likelihood.linear import Cholesky, root
from fdastats.likelihood.priors import Prior
from fdastats.likelihood.readings import latent_model, subject_sums, weighed
from fdastats.likelihood.restricted import Marginal, Restricted
from fdastats.likelihood.scaling import Scaling
from fdastats.likelihood.scoring import State

NEGLIGIBLE = 0.005  # of sigma2: what leaving out the smallest components may add to prediction error


@dataclass(frozen=True)
class LikelihoodEstimate(Estimate):
    """A likelihood fit, with its state less the rows.

    Attributes
    ----------
    mean_basis, basis, covariance, priors
        For standardised values. The first prior is the mean's, and the others are the loadings'.
    edf : dict
        The effective degrees of freedom of the mean and of each loading.
    serial_share : float
        The serial terms' share of the variance between subjects.
    varying, varying_edf : tuple
        For each varying term, its number of covariates and its effective degrees of freedom.
    nested : tuple of Level
        The `levels` of nested curves. The `components` are then those of both levels together.
    """

    scaling: Scaling
    mean_basis: BSpline
    basis: BSpline
    covariance: Covariance
    priors: list[Prior]
    converged: bool
    iterations: int
    edf: dict[str, float]
    serial_share: float
    varying: tuple[int, ...] = ()
    varying_edf: tuple[float, ...] = ()
    nested: tuple[Level, ...] = ()

    method: ClassVar[str] = "likelihood"

    @property
    def levels(self) -> tuple[Level, ...]:
        return self.nested or super().levels

    def log_likelihoods(self, sample: Sample, ranks: list[int]) -> Floats:
        """Nested curves have that of their whole model, however many components are reported."""
        if not self.nested:
            return super().log_likelihoods(sample, ranks)
        return np.full(
            len(ranks), sum(self.model.over(sample, lambda readings: readings.sums.log_likelihood()))
        )

    def retaining(self, asked: int | float | str | None, sample: Sample) -> Self:
        """For nested curves, a count or a share applies to each level, as far as it has components."""
        if not self.nested or asked is None:
            return super().retaining(asked, sample)
        if isinstance(asked, str):
            raise ValueError(
                f"n_components={asked!r} cannot choose for two levels. Leave it out, or give a number."
            )

        def count(own: Components) -> int:
            most = len(own.eigenvalues)
            return (
                min(asked, most)
                if isinstance(asked, int)
                else count_for(asked, own.spectrum / own.spectrum.sum(), most)
            )

        return replace(
            self, nested=tuple(Level(own.components, count(own.components)) for own in self.nested)
        )

    def state(self, sample: Sample) -> State:
        """The fitted model, with the likelihood of `sample`."""
        bases = self.mean_basis, self.mean_basis if self.basis == self.mean_basis else self.basis
        family = replace(self.model.family.scaled(1 / self.scaling.scale), sigma2=1.0)
        sample, trust = weighed(self.model, sample)
        design = Design(self.scaling.apply(sample), *bases, family, trust, self.varying)
        mean, *loadings = self.priors
        return State(Restricted(Marginal(design, self.covariance), mean.root), mean, loadings)

    def uncertainty(self, sample: Sample) -> Uncertainty:
        return errors.uncertainty(self.state(sample), self.scaling, self)

    def refit(self, sample: Sample, subjects: Ints) -> "LikelihoodEstimate":
        state = search.polished(self.state(sample.take_units(subjects)))
        return _estimate(state, self.scaling, self.components.grid, self.retained)


def fit(
    sample: Sample,
    options: Options,
    terms: list[Columns],
    cyclic: bool,
    robust: bool,
    changing_noise: bool,
    family_name: str,
) -> LikelihoodEstimate:
    """Find the best spline model, and decompose the covariance of its subjects' curves."""
    is_gaussian, grid = family_name == "Gaussian", options.grid
    robust, changing_noise = robust and is_gaussian, changing_noise and is_gaussian
    some = (stages := large.stages(sample))[0]
    step = gross.resolution(some.value) if robust else 0
    kept = ~gross.beyond_fence(some.time, some.value, step) if robust else np.ones(some.n_rows, bool)
    scaling = Scaling.of(sample, some.value[kept & is_gaussian], terms)
    rows = scaling.apply(some)
    family = Gaussian(1.0, gross=gross.GrossErrors(step / scaling.scale) if robust else None)
    if not is_gaussian:
        rows, family = sites.first_sites(rows, family_name)
    basis = knots.first_basis(some, knots.whole_domain(some, grid, cyclic))
    varying = tuple(len(term.own) for term in sorted(terms, key=lambda term: term.own) if term.varies)
    design = Design(rows, basis, basis, family, 1.0 * kept, varying)
    rounding = (gross.resolution(some.value, 0) / scaling.scale) ** 2 / 12
    state = search.best_model(search.first_state(design, rounding), changing_noise)
    state = large.extended(state, stages, scaling, changing_noise)
    if not state.converged:
        warnings.warn(
            "The likelihood fit did not converge, so its estimates may be poor. Compare it with its local_linear.",
            ConvergenceWarning,
            stacklevel=4,
        )
    per_interval = (
        2.5 / np.diff(state.design.mean_basis.breaks).min()
    )  # points that resolve the closest knots
    grid = grid or Grid.even(int(np.clip(50 * np.ceil(per_interval / 50 - 1e-6) + 1, 101, 1001)))
    least = options.n_components if isinstance(options.n_components, int) else 0
    return _estimate(state, scaling, grid, least).retaining(options.n_components, sample)


def _estimate(state: State, scaling: Scaling, grid: Grid, least: int) -> LikelihoodEstimate:
    """The record of a state, with at least `least` components if the data allow them."""
    rank, state = state.covariance.rank, moves.padded(state, least if state.covariance.n_levels == 1 else 0)
    design, covariance, model = state.design, state.covariance, latent_model(state)
    sample, levels = design.sample, range(covariance.n_levels)
    latent = np.concatenate(subject_sums(state, lambda sums: sums.posterior().mean))
    latents = [sample.of_level(k, latent[:, model.entries(k)]) for k in levels]
    shift = np.concatenate([np.average(latents[k], 0, sample.of_level(k, sample.weights)) for k in levels])
    shift *= design.remainder is None  # a subsample's average says nothing of everyone's
    mean = model.mean.like(model.mean.coefficients + design.lift @ covariance.factor @ shift)
    structured = scaling.restore(replace(model, mean=mean))
    roots = [_posterior_spread(state, k, latents[k]) for k in levels]
    loadings = model.loadings.like(structured.loadings.coefficients @ linalg.block_diag(*roots))
    spread = replace(structured, loadings=loadings, shared=sum(own.shape[1] for own in roots[1:]))
    # A serial term keeps its form for scores, since that also describes unseen subjects.
    model = structured if covariance.serial.kinds else spread

    def decomposed(level: int | None, rank: int) -> tuple[Level, Floats]:
        """Of one level or of all; and the share of each component's variance that the visits explain."""
        most = min(sample.level_sizes[level or 0] - 1, len(sample.distinct_times))
        found = Components.of_factor(
            spread.loadings_of(level), structured.loadings_of(level), grid, 1e-9 * model.family.sigma2, most
        )
        # Serial terms bring many components that do not matter to anyone's predicted curve.
        predicted = (((latent - shift) @ found.projection) ** 2).mean(axis=0)
        needed = np.count_nonzero(
            np.cumsum(predicted[::-1])
            > NEGLIGIBLE
            * model.family.sigma2
            / np.mean(column_of(sample.extra, "precision"))
            * grid.weights.sum()
        )
        serial = (covariance if level is None else covariance.levels[level]).serial
        supported = min(max(rank, int(needed) if serial.kinds else 0), len(predicted))
        return Level(found.for_loadings(model.loadings_of(level)), supported), predicted / found.eigenvalues

    whole, learned = decomposed(None, rank)
    nested = tuple(decomposed(k, covariance.levels[k].rank)[0] for k in levels if len(levels) > 1)
    # A component of a serial term is estimated as far as the visits tell subjects' scores on it.
    edf, varying_edf = _effective_df(state)
    component_df = np.r_[edf[1:], (np.arange(len(learned)) + learned * learned[::-1].cumsum()[::-1])[rank:]]
    others = (
        edf[0]
        + sum(varying_edf)
        + len(model.effects)
        + len(covariance.serial.values)
        + (len(model.family.parameters) or bool(getattr(model.family, "excess", 0)))
    )
    others += np.count_nonzero(~covariance.loadings.alike) / 2  # those of two levels need not be orthogonal
    between = np.vdot(design.gram, covariance.matrix) or 1
    return LikelihoodEstimate(
        model,
        whole.components,
        supported=whole.retained,
        retained=whole.retained,
        df=parameter_counts(others, component_df[:MAX_COMPONENTS]),
        scaling=scaling,
        mean_basis=design.mean_basis,
        basis=design.basis,
        covariance=covariance,
        priors=[state.mean_prior, *state.priors],
        converged=state.converged,
        iterations=state.steps,
        edf=dict(zip(["mean", *(f"loading {k}" for k in range(1, len(edf)))], edf)),
        serial_share=float(np.vdot(design.gram, covariance.serial.matrix) / between),
        varying=design.varying,
        varying_edf=varying_edf,
        nested=nested,
    )


def _posterior_spread(state: State, level: int, latent: Floats) -> Floats:
    """A root of the covariance of one level's z over the subjects' own posteriors, whose means are `latent`.

    This is one EM step with no structure. It gives plain PCA when curves are complete and precise, and
    stays close to the model when they are sparse. As n - 1 does in a sample variance, the divisor allows
    for what the mean and the effects take.
    """
    design, at, factor = state.design, state.derivatives, state.covariance.levels[level].factor
    weights = design.sample.of_level(level, design.sample.weights)
    learned = factor.T @ at.precision[level] @ factor
    n, centred = weights.sum(), (latent - np.average(latent, 0, weights)) * np.sqrt(weights)[:, None]
    whole = n * np.eye(len(learned))
    by_fixed = 2 * factor.T @ at.by_matrix[level] @ factor - latent.T * weights @ latent + learned
    of_mean = state.likelihood.marginal.products[design.mean, :-1] @ state.likelihood.fixed_root
    shared = (design.lift @ factor).T @ of_mean
    divisors, turn = np.linalg.eigh(
        whole - by_fixed - (factor.T @ at.precision[-1] @ factor - shared @ shared.T) / n
    )
    squares = centred.T @ centred + whole - learned
    if design.remainder:
        squares, divisors = whole + 2 * factor.T @ at.by_matrix[level] @ factor, np.full(len(whole), n)
    if state.missed is not None and level == 0:
        scores, rank = sites.to_scores(state)[:, : len(squares)], len(state.missed)
        missed = scores[:rank].T @ state.missed @ state.covariance.loadings.values.T @ scores
        squares += (missed + missed.T) / 2
    return turn / np.sqrt(divisors.clip(1)) @ turn.T @ root(squares)


def _effective_df(state: State) -> tuple[list[float], tuple[float, ...]]:
    """Coefficients less the part of them that the prior settles: for the mean and each loading, and for
    each varying term."""
    design, fixed, information = state.design, state.likelihood.fixed_root, state.derivatives.information
    shares = np.einsum("ij,ij->i", fixed, state.likelihood.marginal.products[:-1, :-1] @ fixed)
    varying = tuple(float(shares[block].sum() + count) for block, count in zip(design.terms, design.varying))
    edf = [shares[design.mean].sum()]
    for block, prior in zip(state.blocks, state.priors):
        own = information[block, block]
        edf.append(np.trace(Cholesky.of(own + prior.precision).solve(own)))
    return [float(value) for value in edf], varying
