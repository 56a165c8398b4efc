"""How many components to keep, and the noise variance that goes with them."""

from dataclasses import replace

import numpy as np

from fdastats._runtime import added, each
from fdastats._types import Floats
from fdastats.basis.pca import count_for
from fdastats.data.sample import Sample
from fdastats.decomposition.components import Components
from fdastats.decomposition.scores import SubjectSums, all_sums, best_sigma2, pieces_for

MOST_AUTOMATIC = 20
_LEAST_SHARE = 1e-5  # of the variance between subjects, for a component to be kept unasked


def best_rank(
    sums: list[SubjectSums], most: int, price: float, floor: float, first: int = 0, start: float | None = None
) -> tuple[int, float, float]:
    """The rank of greatest likelihood when each component costs `price`, with sigma2 profiled out.

    Returns the rank, its sigma2 and its log-likelihood less the price. Ranks are tried upward from
    `first`, until two in a row fail.
    """
    sigma2 = start or sum(part.total_squares for part in sums) / sum(part.n_rows for part in sums)
    best = (first, sigma2, -np.inf)
    for rank in range(first, most + 1):
        sigma2, value = best_sigma2(sums, rank, sigma2, floor, tolerance=0.1)
        if value - price * rank > best[2]:
            best = (rank, sigma2, value - price * rank)
        elif rank >= best[0] + 2:
            break
    return best


def supported(sample: Sample, full: Components, price: float, floor: float) -> Components:
    """The leading components of `full` that the sample supports, with a rough sigma2."""
    available = min(int((full.eigenvalues > _LEAST_SHARE * full.eigenvalues.sum()).sum()), MOST_AUTOMATIC)
    for most in (min(available, 7), available):
        rank, sigma2, _ = best_rank(all_sums(sample, full.leading(most)), most, price, floor)
        if rank < most - 1 or most == available:
            break
    return replace(full.leading(rank), sigma2=sigma2)


def retained_count(
    asked: int | float | str | None,
    automatic: int,
    sample: Sample,
    full: Components,
    spectrum: Floats,
    df: Floats,
) -> int:
    """The number of components that the option `n_components` asks for."""
    if asked is None:
        return automatic
    if isinstance(asked, str):
        model = full.leading(max(MOST_AUTOMATIC, automatic))

        def by_rank(run: slice) -> Floats:
            sums = SubjectSums.of(sample.part(run), model)
            return np.array([sums.likelihood(rank, model.sigma2)[0] for rank in range(model.rank + 1)])

        likelihood = added(each(by_rank, pieces_for(sample, model.rank)))
        per_parameter = 2 if asked == "aic" else np.log(sample.n_subjects)
        return int(np.argmin(-2 * likelihood + per_parameter * df[: model.rank + 1]))
    return count_for(asked, spectrum / spectrum.sum(), min(full.rank, sample.n_subjects - 1))


def parameter_counts(mean_df: float, component_df: Floats, n_effects: int) -> Floats:
    """Effective parameters with 0, 1, ... components. Component k is orthogonal to the k before it."""
    free = np.maximum(component_df - np.arange(len(component_df)), 1)
    return mean_df + n_effects + 1 + np.r_[0, np.cumsum(free)]
