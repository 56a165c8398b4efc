"""The Gaussian likelihood of the spline model, with its gradient and expected information.

A subject's values are B (mean + c) + X effects + noise, where its spline coefficients c have the
covariance ``loadings loadings' + sum of serial[j] T[j]``. The T are fixed covariances of rough
stationary processes: they stand for a long tail of components too small to estimate one by one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fdastats._runtime import added, each
from fdastats._types import Floats, Ints
from fdastats.data.sample import Sample
from fdastats.decomposition.likelihood import _loops
from fdastats.decomposition.likelihood.priors import Priors, serial_covariances
from fdastats.decomposition.likelihood.splines import Splines


@dataclass(frozen=True)
class Parameters:
    """The model's parameters, for standardised values and covariates.

    Attributes
    ----------
    fixed : array
        The mean's coefficients, then the effects.
    loadings : (rank, basis) array
    serial : array
        The variance of each serial term; 0 where it is not in the model.
    """

    fixed: Floats
    loadings: Floats
    serial: Floats
    sigma2: float

    @property
    def rank(self) -> int:
        return len(self.loadings)

    @property
    def random(self) -> Floats:
        """The covariance's parameters as one vector: the loadings, the serial variances and sigma2."""
        return np.concatenate([self.loadings.ravel(), self.serial, [self.sigma2]])

    def with_vectors(self, fixed: Floats, random: Floats) -> "Parameters":
        cut = self.loadings.size
        return Parameters(fixed, random[:cut].reshape(self.loadings.shape), random[cut:-1], float(random[-1]))


@dataclass(frozen=True)
class Derivatives:
    """The log-likelihood, up to a constant, with the gradient and information of both parameter vectors.

    `by_subject` is each subject's part of the value, without its rows of pure noise.
    `pull` is the gradient with respect to the coefficients' covariance matrix, and `precision` the sum
    of B' V^-1 B over subjects.
    """

    value: float
    by_subject: Floats
    fixed_gradient: Floats
    fixed_information: Floats
    gradient: Floats
    information: Floats
    pull: Floats
    precision: Floats


@dataclass(frozen=True)
class _Piece:
    """A run of subjects, each reduced to no more rows than there are splines."""

    first: Ints
    values: Floats
    columns: Floats  # the values, then the covariates
    starts: Ints
    left: Floats  # cross products of the part of `columns` that was rotated out as pure noise

    @cached_property
    def differs(self) -> np.ndarray:
        return _loops.new_designs(self.first, self.values, self.starts)

    @cached_property
    def repeats(self) -> tuple[Floats, Floats] | None:
        """The roots of the number of subjects that share each design, by design and by its rows."""
        if self.differs.all():
            return None
        heads = np.flatnonzero(self.differs)
        root = np.sqrt(np.diff(heads, append=len(self.differs)))
        return root[:, None, None], np.repeat(root, np.diff(self.starts)[heads])[:, None]

    def solve(self, parameters: Parameters, covariance: Floats) -> tuple[Floats, tuple[Floats, ...]]:
        """The residuals beside the covariates, and `_loops.precisions` of them."""
        size, columns = len(covariance), self.columns.copy()
        mean = np.lib.stride_tricks.sliding_window_view(parameters.fixed[:size], 4)[self.first]
        columns[:, 0] -= np.einsum("ij,ij->i", self.values, mean) + columns[:, 1:] @ parameters.fixed[size:]
        rows = self.first, self.values, columns, self.starts, self.differs
        return columns, _loops.precisions(*rows, covariance, parameters.sigma2)


class Likelihood:
    """The likelihood of a standardised sample on one spline basis."""

    def __init__(self, sample: Sample, splines: Splines) -> None:
        self.sample, self.splines, self.priors = sample, splines, Priors(splines)
        self.serial_covariances = serial_covariances(splines)
        self.runs = sample.pieces(subjects=max(20, 250_000 // splines.size**2))
        self.pieces = list(each(self._compressed, self.runs))
        self.left = added(piece.left for piece in self.pieces)
        self.n_left = sample.n_rows - sum(len(piece.first) for piece in self.pieces)
        self.evaluations = 0

    def covariance(self, parameters: Parameters) -> Floats:
        """The covariance of a subject's spline coefficients."""
        serial = np.einsum("j,jab->ab", parameters.serial, self.serial_covariances)
        return parameters.loadings.T @ parameters.loadings + serial

    def __call__(self, parameters: Parameters, every_serial: bool = False) -> Derivatives:
        """The derivatives. Serial terms not in the model get their information only on request."""
        self.evaluations += 1
        covariance, loadings, sigma2 = self.covariance(parameters), parameters.loadings, parameters.sigma2
        wanted = np.flatnonzero((parameters.serial > 0) | every_serial)
        serial = self.serial_covariances[wanted]
        deviances = []

        def parts() -> Iterator[tuple[Floats, ...]]:
            for deviance, *sums in each(
                lambda piece: _sums(piece, parameters, covariance, serial), self.pieces
            ):
                deviances.append(deviance)
                yield tuple(sums)

        traces, crossed, noise, projected, outer, precision, squared, between, with_serial, among = added(
            parts()
        )
        (trace, trace_squared), by_subject = traces, -np.concatenate(deviances) / 2

        # The rows that were rotated out are pure noise.
        size = self.splines.size
        to_residuals = np.eye(len(self.left))
        to_residuals[0, 1:] = -parameters.fixed[size:]
        left = to_residuals @ self.left @ to_residuals.T
        crossed = crossed + left / sigma2
        value = by_subject.sum() - (self.n_left * np.log(sigma2) + left[0, 0] / sigma2) / 2
        noise_gradient = noise + left[0, 0] / sigma2**2 - trace - self.n_left / sigma2

        pull = (outer - precision) / 2
        flat_serial = self.serial_covariances.reshape(len(parameters.serial), -1)
        gradient = np.concatenate(
            [2 * (loadings @ pull).ravel(), flat_serial @ pull.ravel(), [noise_gradient / 2]]
        )
        cut, rows = loadings.size, loadings.size + wanted
        information = np.zeros((len(gradient), len(gradient)))
        information[rows, :cut] = with_serial
        information[-1, :cut] = (loadings @ squared).ravel()
        information[-1, cut:-1] = flat_serial @ squared.ravel() / 2
        information += information.T
        information[:cut, :cut] = between
        information[rows[:, None], rows] = among / 2
        information[-1, -1] = (trace_squared + self.n_left / sigma2**2) / 2

        fixed_information = np.empty((len(parameters.fixed),) * 2)
        fixed_information[:size, :size], fixed_information[size:, size:] = precision, crossed[1:, 1:]
        fixed_information[size:, :size], fixed_information[:size, size:] = projected[1:], projected[1:].T
        fixed_gradient = np.concatenate([projected[0], crossed[0, 1:]])
        return Derivatives(
            value, by_subject, fixed_gradient, fixed_information, gradient, information, pull, precision
        )

    def misfit(self, parameters: Parameters) -> Floats:
        """`Splines.misfit` of the values less each subject's predicted curve."""
        covariance, size = self.covariance(parameters), self.splines.size

        def of_piece(k: int) -> Floats:
            part = self.sample.part(self.runs[k])
            curves = (
                parameters.fixed[:size]
                + self.pieces[k].solve(parameters, covariance)[1][1][:, 0] @ covariance
            )
            first, values = self.splines.rows(part.time)
            own = np.lib.stride_tricks.sliding_window_view(curves, 4, axis=1)[
                part.per_row(np.arange(len(curves))), first
            ]
            fitted = np.einsum("ij,ij->i", values, own) + part.covariates @ parameters.fixed[size:]
            return self.splines.misfit(part, part.value - fitted)

        return added(each(of_piece, range(len(self.pieces))))

    def _compressed(self, run: slice) -> _Piece:
        part = self.sample.part(run)
        columns = np.column_stack([part.value, part.covariates])
        return _Piece(
            *_loops.compress(*self.splines.rows(part.time), columns, part.starts, self.splines.size)
        )


def _sums(piece: _Piece, parameters: Parameters, covariance: Floats, serial: Floats) -> tuple[Floats, ...]:
    """One piece's share of every sum over subjects that the derivatives need.

    With M = B' V^-1 B, the information between changes D and E of the covariance is trace(M D M E) / 2.
    """
    columns, (solved, projected, spread, inner, deviance, traces) = piece.solve(parameters, covariance)
    rank, size = parameters.loadings.shape
    if piece.repeats is None:
        precision = inner.sum(axis=0)
    else:  # every product below has two factors of M, or of V^-1 B
        inner *= piece.repeats[0]
        spread *= piece.repeats[1]
        precision = (inner * piece.repeats[0]).sum(axis=0)
    n, stacked = len(inner), inner.reshape(-1, size)
    applied = (stacked @ parameters.loadings.T).reshape(n, size, rank)  # M W
    reduced = (parameters.loadings @ applied).reshape(n, rank * rank)  # W' M W
    straight = (
        (reduced.T @ inner.reshape(n, size * size)).reshape(rank, rank, size, size).transpose(0, 2, 1, 3)
    )
    flat = applied.reshape(n, size * rank)
    swapped = (flat.T @ flat).reshape(size, rank, size, rank).transpose(3, 0, 1, 2)
    between = (straight + swapped).reshape(rank * size, rank * size)

    with_serial, among = np.empty((len(serial), rank * size)), np.empty((len(serial), len(serial)))
    for j, term in enumerate(serial):
        sandwich = stacked.T @ (term @ inner).reshape(-1, size)  # the sum of M T M
        with_serial[j] = (parameters.loadings @ sandwich).ravel()
        among[j] = serial.reshape(len(serial), -1) @ sandwich.ravel()
    noise, own = solved[:, 0] @ solved[:, 0], projected[:, 0]
    squared = spread.T @ spread
    return (
        deviance,
        traces,
        columns.T @ solved,
        noise,
        projected.sum(axis=0),
        own.T @ own,
        precision,
        squared,
        between,
        with_serial,
        among,
    )
