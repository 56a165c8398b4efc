"""Bandwidths by cross-validation over whole subjects.

Candidates fall from the whole domain by factors of sqrt(2). They are scored on binned sums whose
nodes get finer as the candidates get narrower, and a parabola through the best three gives the choice.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fdastats._runtime import added, each, progress
from fdastats._types import Floats, Ints
from fdastats.basis.kernels import Kernel
from fdastats.data import folds
from fdastats.data.sample import PIECE_ROWS, Sample
from fdastats.local_linear.binning import bin_pairs, bin_points, coarsened, nodes_for, on_finer_nodes
from fdastats.local_linear.windows import WIDER, LocalFit, Smoother, window_for

NODES_PER_HALF_WIDTH = 2.8
_MOST_NODES = {False: 4097, True: 513}  # for curves, and for surfaces
_BATCH_CELLS = 45_000  # held-out groups times nodes that are scored at once
_NEGLIGIBLE = 2e-5  # a gain this small, relative to the surface's mean square, ends its search


@dataclass(frozen=True)
class Bandwidth:
    """A half-width on the unit interval, and how it was chosen.

    Attributes
    ----------
    rule : str
        'given', 'cv' or 'loo'.
    candidates : array
        The half-widths tried, from the widest down.
    squared_error, deviance : array
        Their held-out scores, less the smallest. The deviance is minus twice the Gaussian
        log-likelihood; where it exists it made the choice, and it is NaN far from that choice.
    """

    value: float
    rule: str = "given"
    candidates: Floats | None = None
    squared_error: Floats | None = None
    deviance: Floats | None = None

    @property
    def edge(self) -> str | None:
        """'narrowest' or 'widest' if the choice is at that end of the search."""
        if self.candidates is None:
            return None
        return {self.candidates[0]: "widest", self.candidates[-1]: "narrowest"}.get(self.value)


def ladder(narrowest: float) -> Floats:
    """The candidates, from the whole domain down to `narrowest`; at least three."""
    steps = np.log(1 / min(narrowest, 0.5)) / np.log(WIDER)
    if narrowest > 0.04:  # with few distinct times, the very narrowest is often the best
        return min(narrowest, 0.5) * WIDER ** np.arange(np.ceil(steps - 1e-9), -1, -1)
    return WIDER ** -np.arange(1 + int(steps))


def vertex(candidates: Floats, excess: Floats) -> float:
    """The minimum of a parabola in log h through the best candidate, whose `excess` is 0, and its neighbours."""
    best = int(np.nanargmin(excess))
    if best in (0, len(excess) - 1):
        return float(candidates[best])
    wider, narrower = excess[best - 1], excess[best + 1]
    return float(candidates[best] * WIDER ** (0.5 * (narrower - wider) / (narrower + wider)))


class Search:
    """The search for one half-width: of a curve through the values, or a surface through their products.

    Parameters
    ----------
    fold : array or None
        Each subject's fold. None leaves out one subject at a time.
    narrowest, at_least_to : float
        The search goes down to the half-width `at_least_to`, and from there towards `narrowest`
        for as long as the error falls.
    """

    def __init__(
        self,
        sample: Sample,
        weight: Floats,
        fold: Ints | None,
        kernel: Kernel,
        narrowest: float,
        surface: bool,
        at_least_to: float = 1.0,
    ) -> None:
        self.sample, self.weight, self.fold, self.kernel, self.surface = sample, weight, fold, kernel, surface
        narrowest = max(narrowest, NODES_PER_HALF_WIDTH / (_MOST_NODES[surface] - 1))
        self.candidates = ladder(narrowest)
        least = 33 if surface else 65
        self.sizes = [
            nodes_for(h, NODES_PER_HALF_WIDTH, least, _MOST_NODES[surface]) for h in self.candidates
        ]
        self.errors: list[float] = []
        self.estimates: list[Floats] = []  # for each candidate scored, the fit without each fold
        # Binning is the only pass over the rows, so large samples are binned finely and then coarsened.
        reach = max(at_least_to, narrowest) if sample.n_rows <= PIECE_ROWS else narrowest
        first = nodes_for(reach, NODES_PER_HALF_WIDTH, least, 129 if surface else self.sizes[-1])
        self._finest = self._bin(sample, weight, min(first, self.sizes[-1]), fold)
        while self._score_next_nodes():
            gain = min(self.errors[:-1]) - self.errors[-1]
            negligible = _NEGLIGIBLE * abs(self.errors[-1]) * surface
            if gain <= negligible and self.candidates[len(self.errors) - 1] < WIDER * at_least_to:
                break

    def by_squared_error(self) -> Bandwidth:
        """The half-width with the least held-out squared error."""
        return self._choice(None)

    def by_deviance(self, deviance: Callable[[Floats], float], patience: int) -> Bandwidth:
        """The half-width with the least `deviance`, a function of the fits without each fold.

        Deviances cost more than squared errors, so the search starts from the best of those and
        goes on until `patience` candidates on either side are worse.
        """
        known: dict[int, float] = {}
        best = int(np.argmin(self.errors))
        while True:
            near = range(max(best - patience, 0), min(best + patience + 1, len(self.candidates)))
            if known.keys() >= set(near):
                return self._choice(np.array([known.get(k, np.nan) for k in range(len(self.errors))]))
            while near[-1] >= len(self.errors):
                self._score_next_nodes()
            known |= {k: deviance(self.estimates[k]) for k in near if k not in known}
            best = min(sorted(known), key=known.__getitem__)

    def _choice(self, deviance: Floats | None) -> Bandwidth:
        candidates, errors = self.candidates[: len(self.errors)], np.array(self.errors) - min(self.errors)
        deviance = None if deviance is None else deviance - np.nanmin(deviance)
        h = vertex(candidates, errors if deviance is None else deviance)
        return Bandwidth(h, "loo" if self.fold is None else "cv", candidates, errors, deviance)

    def _score_next_nodes(self) -> bool:
        """Score the candidates that share the next set of nodes. False when none are left."""
        done = len(self.errors)
        if done == len(self.candidates):
            return False
        size = self.sizes[done]
        if size > self._finest.shape[-1]:
            self._finest = self._bin(self.sample, self.weight, size, self.fold)
        sums = coarsened(self._finest, size)
        total = sums.sum(axis=1, keepdims=True)
        # The last candidate is scored again, which puts the new scores on the footing of the old.
        tried = self.candidates[max(done - 1, 0) : done + self.sizes.count(size)]
        per_batch = max(1, _BATCH_CELLS // total[0].size)

        def without_folds(first: int) -> tuple[Floats, list[Floats]]:
            batch = slice(first, first + per_batch)
            wider = on_finer_nodes(self.estimates[-1][batch], size) if done else None
            return self._held_out(tried, total, sums[:, batch], wider)

        def without_subjects(run: slice) -> Floats:
            part = self.sample.part(run)
            own = self._bin(part, self.weight[run], size, np.arange(part.n_subjects))
            return self._held_out(tried, total, own)[0]

        if self.fold is None:
            runs = self.sample.pieces(subjects=per_batch)
            errors = added(progress("Leaving out each subject", each(without_subjects, runs), len(runs)))
        else:
            parts, fits = zip(*each(without_folds, range(0, sums.shape[1], per_batch), parallel=size > 65))
            errors = added(parts)
            self.estimates += [np.concatenate(batches) for batches in zip(*fits)][bool(done) :]
        self.errors += list(errors[1:] - errors[0] + self.errors[-1] if done else errors)
        return True

    def _held_out(
        self, tried: Floats, total: Floats, held: Floats, wider: Floats | None = None
    ) -> tuple[Floats, list[Floats]]:
        """Fit without each held-out group; return the squared errors, up to a constant, and the fits.

        Thin windows lean on the fit before, which for the first is `wider` if that is known.
        """
        rest = total - held
        needed = self.fold is not None or held[0] > 0  # only the folds' fits are used again
        fits = [Smoother(rest, None, tried[0], self.kernel, needed)(rest[2]) if wider is None else wider]
        for h in tried[wider is None :]:
            window = window_for(self.kernel, rest.shape[-1], None, h)
            local = LocalFit.solve(window, rest)
            fits.append(fits[-1] + local.trust * (local(window.value_sums(rest[2])) - fits[-1]))
        fits = fits[-len(tried) :]
        return np.array([np.vdot(fit, held[1] * fit) - 2 * np.vdot(fit, held[2]) for fit in fits]), fits

    def _bin(self, sample: Sample, weight: Floats, size: int, group: Ints | None) -> Floats:
        if self.surface:
            return bin_pairs(sample, weight, size, None if group is None else folds.members(group))
        return bin_points(sample, weight, size, group)
