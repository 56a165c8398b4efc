"""Subjects' labels: those of nested curves, and those that differ yet probably mean the same."""

import re
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fdastats._types import Ints
from fdastats.data.columns import to_codes
from fdastats.data.sample import Sample

NEW_DAY = "<new>"  # the label of a day that rows to predict do not name


def nested_codes(subjects: Ints, labels: pd.Index, days: Any, name: str) -> tuple[Ints, pd.MultiIndex]:
    """A code for each row's pair of subject and day, -1 if either is missing, and the sorted pairs."""
    codes, distinct = to_codes(days, name)
    width = max(len(distinct), 1)
    codes, pairs = pd.factorize(
        np.where((subjects < 0) | (codes < 0), -1, subjects * width + codes), sort=True
    )
    missing = int((pairs < 0).sum())
    return codes - missing, pd.MultiIndex(
        [labels, distinct], np.divmod(pairs[missing:], width), names=[labels.name, name]
    )


def clusters_of(labels: pd.MultiIndex) -> Ints:
    """Where each subject starts among sorted pairs of subject and day, and where the last ends."""
    return np.r_[np.flatnonzero(np.diff(labels.codes[0].astype(np.intp), prepend=-1)), len(labels)]


def joined(samples: list[Sample], labels: pd.MultiIndex) -> tuple[Sample, pd.MultiIndex]:
    """Samples of nested curves as one, with each subject's days together. `labels` are those of all, in order."""
    time, value, covariates, visits = (
        np.concatenate([getattr(s, name) for s in samples])
        for name in ("time", "value", "covariates", "visits")
    )
    order = np.argsort(labels.codes[0], kind="stable")
    extra = {role: np.concatenate([s.extra[role] for s in samples]) for role in samples[0].extra}
    sample = Sample(time, value, covariates, np.r_[0, np.cumsum(visits)], None, extra).take(order)
    return replace(sample, clusters=clusters_of(labels[order])), labels[order]


def warn_of_respellings(labels: pd.Index, name: str) -> None:
    """Warn of distinct text `labels` that differ only in spaces, case or Unicode form."""
    if labels.inferred_type != "string":
        return
    plain = labels.str.normalize("NFKC").str.strip()
    plain = plain.where(plain.str.len() <= 2, plain.str.lower())  # in a short code, such as 'Aa', case counts
    if plain.has_duplicates:
        first, second = labels[plain == plain[plain.duplicated()][0]][:2]
        warnings.warn(
            f"{name!r} has both {first!a} and {second!a}, which count as different. If they are the same, "
            "clean the column with .str.normalize('NFKC').str.strip().str.lower().",
            stacklevel=6,
        )


def observed_positions(observed: pd.Index, wanted: pd.Index) -> Ints:
    """Where each `wanted` subject stands among the `observed`, or -1. The same id as text is refused."""
    positions = observed.get_indexer(wanted)

    def spelling(label: Any) -> str:
        return re.sub(r"^0+(?=\d)|\.0+$", "", str(label).strip())

    unmatched = {spelling(label): label for label in wanted[positions < 0].tolist()}
    for label in observed[wanted.get_indexer(observed) < 0].tolist() if unmatched else []:
        twin = unmatched.get(spelling(label), label)
        if isinstance(twin, str) != isinstance(label, str):
            raise ValueError(
                f"observed= has subject {label!r}, but the rows to predict have {twin!r}. "
                f"Give {wanted.name!r} one type in both tables, with astype."
            )
    return positions
