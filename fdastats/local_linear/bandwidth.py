"""Bandwidths by cross-validation over whole subjects.

Candidates fall from the whole domain by factors of sqrt(2). They are scored on binned sums whose
nodes get finer as the candidates get narrower, and a parabola through the best three gives the choice.
"""

from collections.abc import Callable

import numpy as np

from fdastats._runtime import added, each, progress
from fdastats._types import Floats, Ints
from fdastats.basis.bandwidth import WIDER, Bandwidth, ladder, vertex
from fdastats.basis.kernels import Kernel
from fdastats.data.sample import Sample
from fdastats.local_linear.binning import bin_pairs, bin_points, coarsened, nodes_for, on_finer_nodes
from fdastats.local_linear.windows import LocalFit, Smoother, window_for

_NODES_PER_HALF_WIDTH = 2.8  # every second candidate then doubles the nodes
# The fewest nodes, the number that the rows are first binned on, and the most.
_CURVE_NODES, _SURFACE_NODES = (65, 2049, 4097), (33, 129, 513)
_BATCH_CELLS = 45_000  # held-out subjects times nodes that are scored at once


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
        at_least_to: float = 1.0,
        surface: bool = False,
    ) -> None:
        self.sample, self.weight, self.fold, self.kernel = sample, weight, fold, kernel
        self._bin = bin_pairs if surface else bin_points
        least, first, most = _SURFACE_NODES if surface else _CURVE_NODES
        self.candidates = ladder(max(narrowest, _NODES_PER_HALF_WIDTH / (most - 1)))
        self.sizes = [nodes_for(h, _NODES_PER_HALF_WIDTH, least, most) for h in self.candidates]
        self.errors: list[float] = []
        self.estimates: list[Floats] = []  # for each candidate scored, the fit without each fold
        # Binning is the only pass over the rows. If they outnumber the cells, bin finely once and coarsen.
        first = min(first, self.sizes[-1]) if sample.n_rows > 2 * first ** (1 + surface) else least
        self._finest = self._bin(sample, weight, first, fold)
        while self._score_next_nodes():
            stalled = self.errors[-1] >= min(self.errors[:-1])
            if stalled and self.candidates[len(self.errors) - 1] < WIDER * at_least_to:
                break

    def by_squared_error(self) -> Bandwidth:
        """The half-width with the least held-out squared error."""
        return self._choice(None)

    def by_deviance(self, deviance: Callable[[Floats], float], patience: int, others: float) -> Bandwidth:
        """The half-width with the least `deviance`, a function of the fits without each fold.

        Deviances cost more than squared errors, so the search starts from the best of those and
        goes on until `patience` candidates on either side are worse. Subjects that `deviance` leaves out
        count through the squared error, times `others`.
        """
        known: dict[int, float] = {}
        best = int(np.argmin(self.errors))
        while True:
            near = range(max(best - patience, 0), min(best + patience + 1, len(self.candidates)))
            if known.keys() >= set(near):
                return self._choice(np.array([known.get(k, np.nan) for k in range(len(self.errors))]))
            while near[-1] >= len(self.errors):
                self._score_next_nodes()
            known |= {
                k: deviance(self.estimates[k]) + others * self.errors[k] for k in near if k not in known
            }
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

        def without_subjects(run: slice) -> Floats:
            part = self.sample.part(run)
            own = self._bin(part, self.weight[run], size, np.arange(part.n_subjects))
            return self._held_out(tried, total, own)[0]

        if self.fold is None:
            runs = self.sample.pieces(subjects=max(1, _BATCH_CELLS // total[0].size))
            errors = added(progress("Leaving out each subject", each(without_subjects, runs), len(runs)))
        else:
            wider = on_finer_nodes(self.estimates[-1], size) if done else None
            errors, fits = self._held_out(tried, total, sums, wider)
            self.estimates += fits[bool(done) :]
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
