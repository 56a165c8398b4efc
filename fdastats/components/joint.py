"""The fitted model of several responses, whose curves follow from one vector z for each subject."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from scipy import sparse

from fdastats._runtime import cached, each
from fdastats._types import Floats, Ints
from fdastats.components.model import LatentModel, pieces_for
from fdastats.components.posterior import Posterior, SubjectSums
from fdastats.data.sample import Sample, column_of

Result = TypeVar("Result")

LEAST_EIGENVALUE = 0.05  # of the noise's correlation matrix: a total beside its parts would make it singular


@dataclass(frozen=True)
class Stacked:
    """A run of subjects' readings of every response, in order of subject, visit and response.

    Attributes
    ----------
    rows : Sample
        A row for each reading, with its noise `variances` and its `trust` as extra columns.
    response, visit : array
        Readings of one visit have correlated noise. One that is not fully trusted has a visit to itself.
    """

    rows: Sample
    response: Ints
    visit: Ints
    n_responses: int

    @classmethod
    def of(cls, sample: Sample) -> "Stacked":
        """From a sample whose `responses`, `variances` and `trust` have a column for each response."""
        values, trust = sample.extra["responses"], sample.extra["trust"]
        seen, count = ~np.isnan(values), values.shape[1]
        row, response = np.nonzero(seen)
        key = _visits(sample, seen)[row] * (count + 1) + (trust[row, response] < 1) * (response + 1)
        order = np.argsort(key * count + response, kind="stable")
        row, response = row[order], response[order]
        extra = {role: sample.extra[role][row, response] for role in ("variances", "trust")}
        extra |= {"sampling": sample.row_weights[row]} if sample.is_weighted else {}
        starts = np.r_[0, np.cumsum(seen.sum(axis=1))][sample.starts]
        rows = Sample(sample.time[row], values[row, response], sample.covariates[row], starts, None, extra)
        return cls(rows, response, np.cumsum(np.diff(key[order], prepend=-1) > 0) - 1, count)

    @cached
    def places(self) -> list[Ints]:
        """Each response's rows."""
        return [np.flatnonzero(self.response == which) for which in range(self.n_responses)]

    @cached
    def weights(self) -> Floats:
        return self.rows.extra["trust"] / self.rows.extra["variances"]

    def columns(self, functions: Iterable[Callable[[Floats], Floats]], apart: bool = False) -> Floats:
        """Each response's functions at its times: in the same columns for all, or `apart`."""
        blocks = [function(self.rows.time[at]) for function, at in zip(functions, self.places)]
        ends = np.cumsum([block.shape[1] for block in blocks])
        columns = np.zeros((self.rows.n_rows, ends[-1 if apart else 0]))
        for block, at, end in zip(blocks, self.places, ends if apart else np.full(len(ends), ends[0])):
            columns[at, end - block.shape[1] : end] = block
        return columns

    @cached
    def patterns(self) -> tuple[np.ndarray, Ints]:
        """The distinct sets of responses that are read together, and each visit's set."""
        codes, which = np.unique(np.bincount(self.visit, 2.0**self.response), return_inverse=True)
        return (codes.astype(np.int64)[:, None] >> np.arange(self.n_responses)) % 2 == 1, which

    def roots(self, noise: Floats) -> Floats:
        """For each pattern, the inverse Cholesky factor of its part of the `noise` covariance."""
        seen, unit, sd = self.patterns[0], np.eye(len(noise)), np.sqrt(noise.diagonal())
        own = np.where(seen[:, :, None] & seen[:, None], noise / sd / sd[:, None], unit)
        root = Posterior.of(2 * own / LEAST_EIGENVALUE - unit, np.empty((len(own), len(noise), 0))).root
        return root * seen[:, None] * np.sqrt(2 / LEAST_EIGENVALUE) / sd

    def whitener(self, noise: Floats) -> sparse.csr_array:
        """What makes the noise independent and standard, if its covariance at weights of 1 is `noise`."""
        if np.count_nonzero(noise) == len(noise):
            return sparse.diags_array(np.sqrt(self.weights / noise.diagonal()[self.response]), format="csr")
        first = np.flatnonzero(np.diff(self.visit, prepend=-1))[self.visit]
        counts = np.arange(len(first)) - first + 1
        ends = np.r_[0, np.cumsum(counts)]
        row = np.arange(len(first)).repeat(counts)
        column = np.arange(ends[-1]) + (first - ends[:-1]).repeat(counts)
        entries = self.roots(noise)[
            self.patterns[1][self.visit[row]], self.response[row], self.response[column]
        ]
        return sparse.csr_array((entries * np.sqrt(self.weights)[column], column, ends), (len(first),) * 2)

    def sums(self, loadings: Floats, noise: Floats) -> SubjectSums:
        """Of the values, taken as residuals, on these rows of F."""
        whitener, trust = self.whitener(noise), self.rows.extra["trust"]
        sums = SubjectSums.of(whitener @ loadings, whitener @ self.rows.value, self.rows.starts)
        logs = trust * np.log((trust + 1e-300) / (whitener.diagonal() ** 2 + 1e-300))
        return replace(
            sums,
            counts=self.rows.per_subject(trust),
            log_variances=self.rows.per_subject(logs),
            weights=self.rows.weights,
        )


def _visits(sample: Sample, seen: np.ndarray) -> Ints:
    """Each row's visit. A subject's rows of one time are one visit, unless they repeat a response."""
    begins = np.diff(sample.time, prepend=-1) != 0
    begins[sample.starts[:-1]] = True
    repeats = np.add.reduceat(seen, np.flatnonzero(begins), dtype=np.intp).max(axis=1) > 1
    return np.cumsum(begins | repeats[np.cumsum(begins) - 1])


def working_sample(sample: Sample, work: Callable[[int, Sample], tuple[Floats, Floats, Floats]]) -> Sample:
    """The sample with the values, noise variances and trust that `work` gives each response's readings."""
    tables = np.full((3, *sample.extra["responses"].shape), np.nan)
    for which in range(tables.shape[2]):
        own, _, rows = sample.of_response(which)
        if len(rows):
            tables[:, rows, which] = work(which, own)
    return replace(sample, extra=sample.extra | dict(zip(("responses", "variances", "trust"), tables)))


def joint_pieces(sample: Sample, rank: int) -> list[slice]:
    """`pieces_for`, counting every reading."""
    starts = np.r_[0, np.cumsum((~np.isnan(sample.extra["responses"])).sum(axis=1))][sample.starts]
    return pieces_for(replace(sample, starts=starts, time=np.broadcast_to(0.0, starts[-1])), rank)


@dataclass(frozen=True)
class JointReadings:
    """A run of subjects' sums over all responses, and the least `trust` in each of its rows."""

    sums: SubjectSums
    trust: Floats
    constant: float  # what the log-likelihood of counts has beyond that of their working values

    @property
    def posterior(self) -> Posterior:
        return self.sums.posterior()


@dataclass(frozen=True)
class JointModel:
    """Several responses' models on one z.

    Attributes
    ----------
    responses : tuple of LatentModel
    separate : tuple of LatentModel
        Each response as fitted on its own. These weigh its readings.
    correlation : (responses, responses) array
        Of the noise at one visit.
    """

    responses: tuple[LatentModel, ...]
    separate: tuple[LatentModel, ...]
    correlation: Floats

    @property
    def rank(self) -> int:
        return self.responses[0].rank

    @property
    def covariate_means(self) -> Floats:
        return np.array([own.covariate_means for own in self.responses])

    def over(self, sample: Sample, work: Callable[[JointReadings], Result]) -> list[Result]:
        """`work` on each run of subjects' readings."""

        def weighed(constants: Floats, which: int, rows: Sample) -> tuple[Floats, Floats, Floats]:
            joint, alone = self.responses[which], self.separate[which]
            readings = alone.family.weighed(alone.unweighed(rows))
            shift = alone.population(rows.time, rows.covariates) - joint.population(
                rows.time, rows.covariates
            )
            variances = readings.variances * joint.family.sigma2 / alone.family.sigma2
            constants[which] = np.sum(rows.row_weights * column_of(readings.rows.extra, "constant"))
            return readings.rows.value + shift, variances, readings.trust

        def of_run(run: slice) -> Result:
            constants = np.zeros(len(self.responses))
            stacked = Stacked.of(part := working_sample(sample.part(run), partial(weighed, constants)))
            sums = stacked.sums(stacked.columns(own.loadings for own in self.responses), self.correlation)
            return work(JointReadings(sums, np.fmin.reduce(part.extra["trust"], axis=1), constants.sum()))

        return list(each(of_run, joint_pieces(sample, self.rank)))
