"""What a sample must hold before components can be estimated from it."""

import numpy as np
from scipy import linalg, sparse

from fdastats._options import MAX_DAYS, count
from fdastats._types import Floats
from fdastats.data.reader import Reader
from fdastats.data.sample import Sample, column_of
from fdastats.data.terms import VARYING_ADVICE


def check_sample(sample: Sample, reader: Reader) -> None:
    """Refuse a sample that no method can fit."""
    for k, response in enumerate(reader.formula.responses):
        if not (own := sample.of_response(k)[0]).n_rows:
            raise ValueError(f"The response {response.name!r} has no usable reading. Leave it out.")
        try:
            check_sample(own, reader.of_response(k))
        except ValueError as error:
            raise ValueError(f"Among the readings of {response.name!r}: {error}") from None
    if reader.formula.responses:
        return
    subject, value = reader.subject_name, reader.value_name
    if sample.level_sizes[-1] < 2:
        raise ValueError(
            f"{subject!r} has one subject, and components describe how subjects differ. "
            "Give at least two subjects, or smooth the one curve with fdastats.Smooth."
        )
    if (day := reader.formula.day) and sample.level_sizes[-1] == sample.n_subjects:
        raise ValueError(
            f"No {subject!r} has more than one {day.name!r}, so the two levels cannot be told apart. "
            f"Check their order, which is {subject}/{day.name} if each {subject} has several, or leave one out."
        )
    if day and sample.clusters is not None:
        count(
            f"The number of {day.name!r} in one {subject!r}", int(np.diff(sample.clusters).max()), 1, MAX_DAYS
        )
    if not sample.longest_span > 0:
        raise ValueError(
            f"No subject has two visits at different times, so the covariance cannot be estimated. "
            f"Check that {subject!r} repeats across a subject's rows."
        )
    shares = sample.value / column_of(sample.extra, "trials")
    low, high = shares.min(), shares.max()
    if not high - low > 1e-13 * max(abs(low), abs(high)):
        raise ValueError(f"{value!r} is constant ({low:g}), so there is no variation to analyse.")
    if not 1e-50 < high - low < 1e50:
        raise ValueError(
            f"{value!r} spans {high - low:g}, too extreme to square twice. Rescale it nearer to 1."
        )
    if reader.formula.names:
        _check_covariates(sample, reader)


def _check_covariates(sample: Sample, reader: Reader) -> None:
    """Refuse covariates that the mean curve, or other covariates, can stand in for."""
    names = np.array(reader.formula.names)
    columns = sample.covariates - sample.covariates.mean(axis=0)
    size = np.abs(columns).max(axis=0)
    if (constant := size <= 1e-12 * np.abs(sample.covariates).max(axis=0)).any():
        raise ValueError(
            f"The covariate(s) {names[constant].tolist()} are constant in the rows used, and the mean curve "
            "already holds the intercept. Remove them."
        )
    columns /= size
    columns /= np.linalg.norm(columns, axis=0)
    free = _without_trend(columns, sample.time)
    gram = free.T @ free
    if (of_time := np.diag(gram) < 1e-5).any():
        raise ValueError(
            f"The covariate(s) {names[of_time].tolist()} are a function of {reader.axis.name!r}, which the "
            "mean curve already describes. Remove them; an interaction with a group may stay. "
            + VARYING_ADVICE
        )
    values, vectors = linalg.eigh(gram / np.sqrt(np.outer(np.diag(gram), np.diag(gram))))
    if values[0] < 1e-10:
        involved = np.abs(vectors[:, values < 1e-10]).max(axis=1) > 1e-4
        raise ValueError(
            f"The covariates {names[involved].tolist()} are collinear, with each other or together with "
            f"{reader.axis.name!r}. Remove one of them."
        )


def _without_trend(columns: Floats, time: Floats) -> Floats:
    """The residuals from a flexible broken line in time, which has a knot at each time if they are few."""
    most = int(np.clip(len(time) // 4, 2, 100))
    knots = np.unique(time)
    if len(knots) > most:
        knots = knots[np.linspace(0, len(knots) - 1, most).round().astype(int)]
    left = np.clip(np.searchsorted(knots, time, side="right") - 1, 0, len(knots) - 2)
    share = (time - knots[left]) / np.diff(knots)[left]
    entries = np.column_stack([1 - share, share]).ravel(), np.column_stack([left, left + 1]).ravel()
    hats = sparse.csr_array((*entries, np.arange(0, 2 * len(time) + 1, 2)), shape=(len(time), len(knots)))
    return columns - hats @ linalg.lstsq((hats.T @ hats).toarray(), hats.T @ columns)[0]
