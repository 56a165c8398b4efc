"""The functions in which a response's loadings lie: those that its own fit found, and a few it may have missed."""

from dataclasses import dataclass

import numpy as np

from fdastats._types import Floats
from fdastats.components.functions import Spline
from fdastats.likelihood.linear import Cholesky, root
from fdastats.likelihood.priors import Choice, matern52, process
from fdastats.likelihood.scoring import State
from fdastats.likelihood.sparse_rows import SparseRows

_MISSED = 1  # standard errors: the signal of a component that a response's own fit may have missed
_OWN = 0.01  # the share of its own fit's covariance that a refined prior keeps, so that no shape is ruled out
_SEEN = 0.3  # a function is left out if all subjects tell less of it than this, over what its prior does
# The functions beyond a response's own loadings: of all responses together, and the least and most of one.
_FURTHER, _LEAST_FURTHER, _MOST_FURTHER = 60, 3, 8


@dataclass(frozen=True)
class Space:
    """One response's functions, scaled so that the coordinates of a typical loading have a variance under 1.

    Attributes
    ----------
    functions : Spline
    coordinates : (functions, splines) array
        What turns a function's coefficients into its coordinates.
    gram : (functions, functions) array
        U'WU, over all readings.
    serial : (functions, functions) array
        The covariance of its serial terms within the space.
    beyond : (splines, any) array
        A root of the rest of their covariance, which stays as it was fitted and is shared with no other response.
    """

    functions: Spline
    coordinates: Floats
    gram: Floats
    serial: Floats
    beyond: Floats

    @classmethod
    def of(cls, state: State, n_responses: int, prior: Floats | None = None) -> "Space":
        """The leading directions of a `prior` covariance, for what the visits tell. By default that is what the
        response's own fit expects, and what it could miss."""
        design, covariance = state.design, state.covariance
        factor = Cholesky.of(_expected(state) + _could_miss(state) if prior is None else prior)
        rows = SparseRows.of_splines(design.basis, design.sample.time).matrix
        gram = rows.T @ (rows * design.weights[:, None]) / covariance.sigma2
        signal, turn = (x[..., ::-1] for x in np.linalg.eigh(factor.lower.T @ (gram @ factor.lower)))
        further = np.clip(_FURTHER // n_responses, _LEAST_FURTHER, _MOST_FURTHER)
        size = np.clip((signal > _SEEN).sum(), max(covariance.rank, 1), covariance.rank + further)
        functions, coordinates = factor.lower @ turn, turn.T @ factor.whitener
        serial = coordinates @ covariance.serial.matrix @ coordinates.T
        return cls(
            Spline(design.basis, functions[:, :size]),
            coordinates[:size],
            np.diag(signal[:size]),
            serial[:size, :size],
            functions[:, size:] @ root(serial[size:, size:]),
        )

    def refined(self, state: State, n_responses: int, information: Floats, scores: Floats) -> "Space":
        """With the prior of greatest evidence, for loadings with this average information and these scores."""
        design, to = state.design, self.coordinates
        square, shared = np.vdot(design.gram, _could_miss(state)), _OWN * _expected(state)
        dispersion = state.derivatives.kurtosis.max(initial=3) / 3  # a few subjects may carry the fine detail
        information, scores = information / dispersion, scores / dispersion
        choice = Choice.of(
            design.basis,
            to.T @ information @ to,
            to.T @ scores,
            float(square),
            shared,
            design.sample.distinct_times,
        )
        return Space.of(state, n_responses, choice.prior.root @ choice.prior.root.T)

    def __len__(self) -> int:
        return len(self.serial)


def _expected(state: State) -> Floats:
    """The posterior mean of the covariance of a subject's coefficients."""
    information = state.derivatives.information
    errors = [
        Cholesky.of(information[at, at] + prior.precision).whitener
        for at, prior in zip(state.blocks, state.priors)
    ]
    return state.covariance.matrix + sum(own.T @ own for own in errors)


def _could_miss(state: State) -> Floats:
    """A smooth process whose next component, after as many as were found, the visits could only just show."""
    sample, smooth = state.design.sample, Cholesky.of(process(state.design.basis, matern52, 0.4)).lower
    seen = np.linalg.eigvalsh(smooth.T @ state.derivatives.precision[0] @ smooth)
    following = seen[-min(state.covariance.rank + 1, len(seen), len(sample.distinct_times))]
    return smooth @ smooth.T * min(_MISSED * np.sqrt(sample.n_subjects) / max(following, 1e-100), 1)
