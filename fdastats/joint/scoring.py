"""The likelihood of loadings that run across responses, and its optimum by Fisher scoring.

A subject's coordinates in all the responses' spaces have the covariance ``loadings' loadings`` plus each
response's serial terms. A loading's part in one response is a block, which is absent or has a Gaussian prior.
V is the covariance of all of a subject's readings, U holds the spaces' functions at them, and M = U' V^-1 U.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, combinations_with_replacement, pairwise

import numpy as np
from scipy import linalg

from fdastats._runtime import added, each
from fdastats._types import Floats, Ints
from fdastats.components.joint import Stacked, joint_pieces
from fdastats.components.posterior import Posterior, SubjectSums
from fdastats.data.sample import Sample
from fdastats.joint.spaces import Space
from fdastats.likelihood.linear import Cholesky, root

_KEPT_CELLS = 40_000_000  # of the subjects' sums, between evaluations
_INFORMATION_WORK = 2e7  # multiplications; past this, the information comes from groups of similar subjects
_LEAST_GROUPS, _PARAMETERS = 60, 100
# Loadings can turn into each other at no cost in likelihood, so steps are damped as by Levenberg and Marquardt.
_DAMPING = 0.01
_SHORT = 1.5  # a step that gains this much more than it promised has fallen well short


@dataclass(frozen=True, eq=False)
class Rows:
    """Residuals from each response's fixed part, on the responses' spaces. Similar subjects stand together.

    Attributes
    ----------
    noise : (responses, responses) array
        The covariance at a visit, over the variances that the sample gives.
    kept : float
        The share of the subjects that the fixed part leaves, as in REML.
    stands_for : float
        The study's subjects for each of these.
    """

    sample: Sample
    spaces: tuple[Space, ...]
    noise: Floats
    kept: float
    stands_for: float

    @cached_property
    def blocks(self) -> list[slice]:
        """Each response's coordinates."""
        return [slice(*ends) for ends in pairwise([0, *accumulate(map(len, self.spaces))])]

    @cached_property
    def response(self) -> Ints:
        """Of each coordinate."""
        return np.arange(len(self.spaces)).repeat(list(map(len, self.spaces)))

    @cached_property
    def runs(self) -> list[slice]:
        return joint_pieces(self.sample, len(self.response))

    def stacked(self, run: slice) -> tuple[Stacked, Floats]:
        """A run's readings, and U."""
        stacked = Stacked.of(self.sample.part(run))
        return stacked, stacked.columns((space.functions for space in self.spaces), apart=True)

    @cached_property
    def _kept(self) -> dict[int, SubjectSums]:
        return {}

    def sums(self, run: slice) -> SubjectSums:
        if run.start in self._kept:
            return self._kept[run.start]
        stacked, functions = self.stacked(run)
        sums = stacked.sums(functions, self.noise)
        sums = replace(sums, gram=sums.gram.copy(), cross=sums.cross.copy(), squares=sums.squares.copy())
        if run.stop * len(self.response) ** 2 <= _KEPT_CELLS:
            self._kept[run.start] = sums
        return sums


@dataclass(frozen=True)
class Parameters:
    """The covariance of a subject's coordinates.

    Attributes
    ----------
    loadings : (rank, coordinates) array
    priors : (rank, responses) array
        The prior variance of each block's coordinates, which is 0 where it is absent.
    serial : (responses,) array
        The factor on each response's serial terms.
    """

    loadings: Floats
    priors: Floats
    serial: Floats

    def only(self, kept: np.ndarray) -> "Parameters":
        return Parameters(self.loadings[kept], self.priors[kept], self.serial)

    @property
    def is_shared(self) -> np.ndarray:
        """Which loadings touch several responses."""
        return np.count_nonzero(self.priors, axis=1) > 1


@dataclass(frozen=True)
class Derivatives:
    """Of the log-likelihood.

    Attributes
    ----------
    by_matrix : array
        The gradient with respect to the coordinates' covariance.
    precision : array
        The sum of the subjects' M.
    groups : array
        Each subject's M, or each group's average times the root of its size.
    """

    by_matrix: Floats
    precision: Floats
    groups: Floats


@dataclass(frozen=True, eq=False)
class State:
    """The parameters on the rows. The free ones are the present blocks, by response, and then the serial factors."""

    rows: Rows
    parameters: Parameters
    converged: bool = False
    thoroughness: float = 1

    def moved(self, **changes: Floats) -> "State":
        return State(self.rows, replace(self.parameters, **changes))

    @cached_property
    def factor(self) -> Floats:
        """F, such that the coordinates are F times a standard normal vector."""
        serial = [root(space.serial * x) for space, x in zip(self.rows.spaces, self.parameters.serial)]
        factor = np.hstack([self.parameters.loadings.T, linalg.block_diag(*serial)])
        return np.transpose(np.linalg.qr(factor.T, mode="r")) if factor.shape[1] > len(factor) else factor

    @cached_property
    def _kept(self) -> dict[int, tuple[SubjectSums, Floats, Posterior]]:
        return {}

    def solved(self, run: slice) -> tuple[SubjectSums, Floats, Posterior]:
        """A run's sums; H, such that M = U'WU - H'H; and the posterior, before any `shift`."""
        if run.start in self._kept:
            return self._kept[run.start]
        sums, factor = self.rows.sums(run), self.factor
        loaded = (sums.gram.reshape(-1, len(factor)) @ factor).reshape(len(sums.gram), *factor.shape)
        posterior = Posterior.of(factor.T @ loaded, factor.T @ sums.cross)
        solved = sums, posterior.root @ loaded.swapaxes(1, 2), posterior
        if 4 * run.stop * len(factor) ** 2 <= _KEPT_CELLS:
            self._kept[run.start] = solved
        return solved

    @cached_property
    def _profile(self) -> tuple[float, Floats]:
        """The log-likelihood at the best `shift`, and that shift."""

        def of_run(run: slice) -> tuple[float, Floats, Floats]:
            sums, half, posterior = self.solved(run)
            weights = self.rows.sample.weights[run]
            scale = np.sqrt(self.rows.sample.weights[run])[:, None, None]
            half, white = (scale * half).reshape(-1, half.shape[2]), (scale * posterior.whitened).ravel()
            value = (
                self.rows.kept * (weights @ np.log(np.einsum("ijj->ij", posterior.root))).sum()
                + white @ white / 2
            )
            return (
                value,
                weights @ sums.cross[:, :, 0] - white @ half,
                np.tensordot(weights, sums.gram, 1) - half.T @ half,
            )

        value, score, precision = added(each(of_run, self.rows.runs))
        shift = Cholesky.of(precision + np.eye(len(score))).solve(score)
        return float(value + score @ shift / 2), shift

    @property
    def shift(self) -> Floats:
        """What the means lack, in coordinates. A response's own fit is off if it was read in a select few."""
        return self._profile[1]

    @cached_property
    def entries(self) -> tuple[Ints, Ints]:
        """The loading and the coordinate of each free entry."""
        loading, coordinate = np.nonzero(self.parameters.priors[:, self.rows.response])
        order = np.argsort(self.rows.response[coordinate], kind="stable")
        return loading[order], coordinate[order]

    @cached_property
    def variances(self) -> Floats:
        """The prior's, of each free entry."""
        return self.parameters.priors[:, self.rows.response][self.entries]

    @cached_property
    def rough(self) -> list[int]:
        """The responses that have serial terms."""
        return [which for which, space in enumerate(self.rows.spaces) if space.serial.any()]

    @cached_property
    def objective(self) -> float:
        """The penalised log-likelihood, up to what depends on the noise alone."""
        free = self.parameters.loadings[self.entries]
        penalty = (free**2 / self.variances + np.log(self.variances)).sum() / 2
        return float(self._profile[0] - penalty)

    @cached_property
    def derivatives(self) -> Derivatives:
        size, n, shift = len(self.variances) + len(self.factor), self.rows.sample.n_subjects, self.shift
        members = int(np.ceil(n / max(self.thoroughness * _INFORMATION_WORK / size**2, _LEAST_GROUPS)))

        def of_run(run: slice) -> tuple[Floats, Floats, list[Floats]]:
            sums, half, posterior = self.solved(run)
            white = posterior.whitened[:, :, 0] - half @ shift
            scores = sums.cross[:, :, 0] - sums.gram @ shift - np.einsum("ika,ik->ia", half, white)
            weights = _grouped(self.rows.sample.weights[run], members)
            counts, scale = weights.sum(axis=1), np.sqrt(self.rows.sample.weights[run])[:, None]
            scores = scale * scores
            half = _grouped(half * scale[:, None], members).reshape(len(counts), -1, half.shape[2])
            own = (
                np.einsum("gm,gmab->gab", weights, _grouped(sums.gram, members)) - half.swapaxes(1, 2) @ half
            )
            return scores.T @ scores, own.sum(axis=0), [own / np.sqrt(counts)[:, None, None]]

        outer, precision, groups = added(each(of_run, self.rows.runs))
        self._kept.clear()
        return Derivatives((outer - self.rows.kept * precision) / 2, precision, np.concatenate(groups))

    @cached_property
    def applied(self) -> tuple[Floats, Floats]:
        """Each group's M times the loadings, and the loadings times that."""
        groups, loadings = self.derivatives.groups, self.parameters.loadings
        applied = (groups.reshape(-1, groups.shape[2]) @ loadings.T).reshape(*groups.shape[:2], len(loadings))
        return applied, loadings @ applied

    def _chained(self, by_matrix: Floats) -> Floats:
        """From a gradient with respect to the covariance to that of the free parameters."""
        spaces, blocks = self.rows.spaces, self.rows.blocks
        of_serial = [np.vdot(spaces[r].serial, by_matrix[blocks[r], blocks[r]]) for r in self.rough]
        return np.r_[2 * (self.parameters.loadings @ by_matrix)[self.entries], of_serial]

    @cached_property
    def curvature(self) -> Floats:
        """The posterior precision of the free parameters: trace(M D M E) / 2 for changes D and E, and the priors'."""
        groups, (applied, inner), blocks = self.derivatives.groups, self.applied, self.rows.blocks
        present, n = [np.flatnonzero(column) for column in self.parameters.priors.T], len(groups)
        ends = np.searchsorted(self.rows.response[self.entries[1]], np.arange(len(blocks) + 1))
        curvature = np.zeros((ends[-1] + len(self.rough),) * 2)
        for r, s in combinations_with_replacement(range(len(blocks)), 2):
            ours, theirs, own = present[r], present[s], groups[:, blocks[r], blocks[s]]
            straight = inner[:, ours[:, None], theirs].reshape(n, -1).T @ own.reshape(n, -1)
            swapped = applied[:, blocks[r], theirs].reshape(n, -1).T @ applied[:, blocks[s], ours].reshape(
                n, -1
            )
            _, a, b = own.shape
            both = straight.reshape(len(ours), len(theirs), a, b).transpose(0, 2, 1, 3)
            both = both + swapped.reshape(a, len(theirs), b, len(ours)).transpose(3, 0, 1, 2)
            here, there = slice(*ends[r : r + 2]), slice(*ends[s : s + 2])
            curvature[here, there] = both.reshape(len(ours) * a, len(theirs) * b)
            curvature[there, here] = curvature[here, there].T
        for place, r in enumerate(self.rough, ends[-1]):
            rows = (root(self.rows.spaces[r].serial).T @ groups[:, blocks[r]]).reshape(-1, groups.shape[2])
            curvature[place] = curvature[:, place] = self._chained(rows.T @ rows / 2)
        curvature[np.diag_indices(ends[-1])] += 1 / self.variances
        return curvature

    def stepped(self, damping: float) -> tuple["State", float]:
        """The state after a scoring step, and the gain that it promised."""
        old, (loading, coordinate), count = self.parameters, self.entries, len(self.variances)
        gradient, curvature = self._chained(self.derivatives.by_matrix), self.curvature.copy()
        gradient[:count] -= old.loadings[self.entries] / self.variances
        # A loading's information vanishes with it; the curvature that holds it at zero is this term.
        values, vectors = np.linalg.eigh(-2 * self.derivatives.by_matrix)
        holding, response = (vectors * values.clip(0)) @ vectors.T, self.rows.response[coordinate]
        first, second = np.nonzero(loading == loading[:, None])
        curvature[first, second] *= 1 + damping * (response[first] == response[second])
        curvature[first, second] += holding[coordinate[first], coordinate[second]]
        # A serial factor stays positive: its step is that of its logarithm.
        rough = np.arange(count, len(gradient))
        curvature[rough, rough] += (
            damping * curvature[rough, rough] + (-gradient[rough]).clip(0) / old.serial[self.rough]
        )
        step = Cholesky.of(curvature).solve(gradient)
        loadings, serial = old.loadings.copy(), old.serial.copy()
        loadings[self.entries] += step[:count]
        serial[self.rough] = np.maximum(serial[self.rough] + step[count:], serial[self.rough] / 10).clip(1e-6)
        return self.moved(loadings=loadings, serial=serial), float(gradient @ step / 2)

    def optimised(self, tolerance: float, most_steps: int) -> "State":
        """Take scoring steps until one promises less than `tolerance`, and as much again for so many parameters."""
        state, damping, gain = self, _DAMPING, np.inf
        for _ in range(most_steps):
            trial, gain = state.stepped(damping)
            if gain < tolerance * (1 + len(self.variances) / _PARAMETERS):
                break
            achieved = (trial.objective - state.objective) / gain
            if achieved > _SHORT:
                further = trial.moved(loadings=3 * trial.parameters.loadings - 2 * state.parameters.loadings)
                trial = max(trial, further, key=lambda own: own.objective)
            state = trial if achieved > 0 else state
            damping = max(damping / 3, _DAMPING) if achieved > 0.4 else 8 * damping
        vars(state)["converged"] = gain < 1 + len(self.variances) / _PARAMETERS
        return state

    def rescaled(self) -> "State":
        """With each loading at the size that the likelihood alone gives it. The priors are for its shape, but
        they also shrink it, by a share that grows with the responses that it touches."""
        loadings, information = self.parameters.loadings, (self.applied[1] ** 2).sum(axis=0) / 2
        slopes = np.einsum("ka,ab,kb->k", loadings, self.derivatives.by_matrix, loadings)
        growth = np.linalg.solve(information + np.eye(len(slopes)), slopes).clip(0, 1)
        return self.moved(loadings=loadings * np.sqrt(1 + growth)[:, None])


def _grouped(by_subject: Floats, members: int) -> Floats:
    """Groups of successive subjects on the first axis, and their members on the second. Zeros fill the last."""
    if spare := -len(by_subject) % members:
        by_subject = np.concatenate([by_subject, np.zeros((spare, *by_subject.shape[1:]))])
    return by_subject.reshape(len(by_subject) // members, members, *by_subject.shape[1:])
