"""Learning the noise: how its variance changes with time and level, and which readings are gross errors.

Each is judged by the residuals of readings from their subjects' other visits, and sets the rows' weights.
The variance by level is left out of those, and serves scores and limits alone: weights that depend on a
subject's own level would bias the mean and the eigenvalues.
"""

from dataclasses import replace

import numpy as np

from fdastats._types import Floats
from fdastats.basis.gross import GrossErrors
from fdastats.basis.splines import BSpline
from fdastats.components.family import Readings
from fdastats.components.functions import Spline
from fdastats.data.sample import column_of
from fdastats.likelihood import knots
from fdastats.likelihood.linear import Cholesky
from fdastats.likelihood.priors import Choice
from fdastats.likelihood.readings import as_weighted, by_row, latent_model
from fdastats.likelihood.scoring import State
from fdastats.likelihood.sparse_rows import SparseRows

_LEVELS = BSpline(breaks=np.linspace(0, 1, 7).tolist())
_TYPICAL = 0.3  # the mean square of a log variance that does change
_QUIETEST = 1e-3  # of the average variance: the least at any time, such as a baseline that was subtracted
_EVIDENCE = 2.5, 5.0  # log Bayes factors over which a changing variance comes in
_SUSPECT = 6  # standard deviations under a rigid model, from which a reading is kept out of the first fit
_IN_DOUBT = 40  # a reading with one chance in so many of being honest counts fully in sigma2's upper limit
_SETTLED = 0.03  # a change in every log variance, or in every reading's trust, too small to refit for


def with_noise_by_time(state: State) -> State | None:
    """The state with the variance by time estimated again; None if it stays as it is."""
    design, family, time = state.design, latent_model(state).family, state.design.sample.time
    residuals, of_curve = by_row(state, lambda run, readings: as_weighted(state, run, readings).left_out)
    basis = family.by_time.basis if family.by_time else knots.first_basis(design.sample, design.basis)
    base = family.sigma2 / column_of(design.sample.extra, "precision")
    by_time = _log_variance(
        basis,
        time,
        family.by_time,
        residuals**2 + _QUIETEST * base,
        of_curve,
        base,
        design.trust * design.sample.row_weights,
    )
    if by_time:
        by_time = by_time.like(
            by_time.coefficients
            - np.log(
                np.average(
                    np.exp(by_time(time)), weights=base * design.sample.row_weights * np.ones(len(time))
                )
            )
        )
    moved = replace(design, family=replace(design.family, by_time=by_time))
    if np.abs(np.log(moved.family.variance(time) / design.family.variance(time))).max() < _SETTLED and (
        bool(by_time) == bool(family.by_time)
    ):
        return None
    # The overall size is the main fit's to find. It starts where the weighted residuals keep theirs.
    ratio = np.average(
        moved.weights * residuals**2 / (family.variances(design.sample) + of_curve), weights=design.trust
    )
    ratio /= np.average(
        design.weights * residuals**2 / (family.variances(design.sample) + of_curve), weights=design.trust
    )
    noise = replace(
        state.covariance.noise,
        values=np.maximum(state.covariance.noise.values * ratio, state.covariance.noise.floor),
    )
    return state.moved(replace(state.covariance, noise=noise), design=moved)


def with_noise_by_level(state: State) -> State | None:
    """The state with the variance by level estimated; None if it does not change with level."""
    design, family = state.design, latent_model(state).family

    def for_level(_: slice, readings: Readings) -> tuple[Floats, ...]:
        screened = family.screened(readings)
        return family.level_of(screened), *screened.left_out

    for _ in range(3):
        level, residuals, of_curve = by_row(state, for_level)
        ends = family.by_level.basis.ends if family.by_level else tuple(np.quantile(level, [0.005, 0.995]))
        if not ends[1] - ends[0] > 1e-6:
            break
        unit = np.interp(level, ends, (0, 1))
        old = family.by_level and Spline(_LEVELS, family.by_level.coefficients)
        found = _log_variance(
            _LEVELS,
            unit,
            old,
            residuals**2,
            of_curve,
            family.variances(design.sample),
            design.trust * design.sample.row_weights,
        )
        breaks = np.linspace(ends[0], ends[1], len(_LEVELS.breaks)).tolist()
        family = replace(family, by_level=found and Spline(BSpline(breaks=breaks), found.coefficients))
        if not found:
            break
    return state.with_family(family) if family.by_level else None


def with_gross_errors(state: State) -> tuple[State, bool]:
    """The state with the gross errors judged again, and whether that changed its weights."""
    design, family = state.design, latent_model(state).family
    if family.gross is None:
        return state, False
    residuals, variances, gaussian = _judged(state, family.gross.step)
    family = replace(family, gross=GrossErrors.of(residuals, variances, gaussian.step))
    (trust,) = by_row(state, lambda _, readings: [family.weighed(readings).trust])
    if np.abs(trust - design.trust).max() < _SETTLED:
        return state.with_family(family), False
    return state.moved(
        state.covariance, design=replace(design, family=replace(family, sigma2=1.0), trust=trust)
    ), True


def doubtful_share(state: State) -> float:
    """The share that sigma2 would gain from the readings which were set aside but may well be honest."""
    design, gross = state.design, state.design.family.gross
    if gross is None or (design.trust == 1).all():
        return 0.0
    residuals, of_curve = by_row(state, lambda run, readings: as_weighted(state, run, readings).left_out)
    variances = latent_model(state).family.variances(design.sample) + of_curve
    chance = np.minimum(_IN_DOUBT / (1 + gross.odds(gross.sizes(residuals, variances))), 1)
    return float((chance * (1 - design.trust)) @ (residuals**2 / variances) / design.count)


def suspects(state: State, step: float) -> np.ndarray:
    """The worst of the trusted readings that a Gaussian tail cannot explain. Lesser ones may be their doing,
    and one that a neighbour in time shares may be a peak in the mean."""
    residuals, variances, gaussian = _judged(state, step)
    order = np.lexsort([residuals, state.design.sample.time])
    ordered, shared = np.pad(residuals[order], 1), np.empty(len(order), bool)
    shared[order] = (
        np.maximum(ordered[:-2] * ordered[1:-1], ordered[2:] * ordered[1:-1]) > ordered[1:-1] ** 2 / 2
    )
    sizes = gaussian.sizes(residuals, variances) * state.design.trust * ~shared
    return sizes > max(_SUSPECT, sizes.max() / 2)


def _judged(state: State, step: float) -> tuple[Floats, Floats, GrossErrors]:
    """The residuals and the variances to judge them by; and the mixture with their spread and a Gaussian tail.

    That mixture picks the readings to leave out, so that each large residual is seen on its own.
    """
    family = latent_model(state).family
    residuals, of_curve = by_row(state, lambda run, readings: as_weighted(state, run, readings).left_out)
    gaussian = GrossErrors.gaussian(residuals, family.variances(state.design.sample) + of_curve, step)
    plain = replace(family, gross=gaussian)
    residuals, variances = by_row(state, lambda _, readings: plain.screened(readings).judged(gaussian))
    return residuals, variances, gaussian


def _log_variance(
    basis: BSpline,
    x: Floats,
    old: Spline | None,
    squares: Floats,
    known: Floats,
    base: Floats | float,
    trust: Floats,
) -> Spline | None:
    """A smooth f such that the `squares` have the expectations ``known + base exp(f(x))``, or None if
    the evidence is for a constant. Scoring starts from `old`."""
    rows, coefficients = SparseRows.of_splines(basis, x), old.coefficients if old else np.zeros(len(basis))
    ends, level = (np.array([0]), np.array([len(x)])), np.full((len(basis),) * 2, 100.0)
    for _ in range(4):
        variance = base * np.exp(Spline(basis, coefficients)(x))
        share = trust * variance / (variance + known)
        slopes = share * (squares / (variance + known) - 1) / 2
        # Heavy tails make the slopes vary more than Gaussian noise would, which counts against the evidence.
        dispersion = max(2 * (slopes @ slopes) / (share @ share), 1)
        weighted = replace(rows, values=rows.values * share[:, None] / (2 * dispersion))
        information = rows.times(weighted, *ends)[0]
        score = (
            rows.times(SparseRows.of_columns(slopes[:, None] / dispersion), *ends)[0, :, 0]
            + information @ coefficients
        )
        choice = Choice.of(basis, information, score, _TYPICAL, level, np.empty(0))
        belief = float(np.interp(choice.log_bayes_factor, _EVIDENCE, (0, 1)))
        if belief == 0:
            return None
        root = choice.prior.root
        target = root @ Cholesky.of(np.eye(len(root)) + root.T @ information @ root).solve(root.T @ score)
        step = target - coefficients
        coefficients = coefficients + step / max(np.abs(step).max() / 1.5, 1)
        if np.abs(step).max() < 0.2:
            break
    return Spline(basis, belief * coefficients)
