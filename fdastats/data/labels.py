"""Labels that differ, yet probably mean the same."""

import re
import warnings
from typing import Any

import pandas as pd

from fdastats._types import Ints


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
