"""What kind of reading a response is, and the columns that go with it: trials, exposure, offset and precision."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from statsmodels.genmod import families

from fdastats._types import Floats
from fdastats.data.columns import kind_of, to_codes, to_floats
from fdastats.data.expression import Expression
from fdastats.data.frames import Table

# Each family's link, and the options that it takes.
FAMILIES = {
    "Gaussian": ("Identity", ("var_weights",)),
    "Binomial": ("Logit", ("trials", "offset")),
    "Poisson": ("Log", ("exposure", "offset")),
    "NegativeBinomial": ("Log", ("exposure", "offset")),
}
_LARGEST_COUNT = 1e12


def family_name(family: Any) -> str:
    """The name of a statsmodels family, if it and its link can be fitted."""
    if family is None:
        return "Gaussian"
    if not isinstance(family, families.Family):
        raise ValueError(
            f"family must be one of statsmodels', such as sm.families.Binomial(); not {family!r}."
        )
    name, link = type(family).__name__, type(family.link).__name__
    if name not in FAMILIES:
        raise ValueError(
            f"The family {name} is not supported. Use one of {', '.join(FAMILIES)}, or transform the response."
        )
    if link.lower() != FAMILIES[name][0].lower():
        raise ValueError(
            f"The link {link} is not supported for {name}. Use its default, {FAMILIES[name][0]}."
        )
    return name


@dataclass
class Outcome:
    """How one response is read.

    Attributes
    ----------
    given : dict
        The columns of the family's options, or a number for all rows.
    labels : list
        Those of a failure and of a success, if the response has labels.
    unit : float
        The `var_weights` of a reading with the average noise variance.
    """

    family: str = "Gaussian"
    given: dict[str, Expression | float] = field(default_factory=dict)
    labels: list[Any] = field(default_factory=list)
    unit: float = 1.0

    @property
    def expressions(self) -> list[Expression]:
        return [source for source in self.given.values() if isinstance(source, Expression)]

    def beside(self, table: Table, training: bool = False, to_predict: bool = False) -> dict[str, Floats]:
        """The `trials`, `offset` and `precision` of these rows. A row to predict has one trial and the average
        precision, unless it says otherwise."""
        found = {}
        for option, source in self.given.items():
            if not isinstance(source, Expression):
                found[option] = np.full(len(table.index), source)
            elif source.name in table or not to_predict or option in ("offset", "exposure"):
                found[option] = to_floats(source(table), source.name)
            if option != "offset" and (found.get(option, np.ones(1)) < 0).any():
                raise ValueError(f"{option} must not be negative, but one is {np.nanmin(found[option]):g}.")
        if "trials" in found and (found["trials"] % 1 > 0).any():
            raise ValueError(
                "trials must be whole numbers. Give the number of tries, with the successes as the response."
            )
        # With no trial, exposure or precision, a row says nothing.
        found |= {option: np.where(x > 0, x, np.nan) for option, x in found.items() if option != "offset"}
        if "exposure" in found:
            found["offset"] = found.get("offset", 0) + np.log(found.pop("exposure"))
        if "var_weights" in found:
            if training and np.isfinite(found["var_weights"]).any():
                self.unit = float(1 / np.nanmean(1 / found["var_weights"]))
            found["precision"] = found.pop("var_weights") / self.unit
        return found

    def read(self, response: Expression, table: Table, training: bool) -> tuple[Floats, dict[str, Floats]]:
        """The values, with NaN where a row says nothing, and what stands `beside` them."""
        column, name, beside = response.column(table, training), response.name, self.beside(table, training)
        if self.family == "Binomial" and (
            kind_of(column) == "text" or (training and column.dtype == "category") or self.labels
        ):
            values = self._coded(column, name, training)
        else:
            values = to_floats(column, name)
        if self.family != "Gaussian":
            self._check(values, beside, name)
        return np.where(np.isnan(sum(beside.values())), np.nan, values) if beside else values, beside

    def _coded(self, column: Any, name: str, training: bool) -> Floats:
        if training:
            seen = (
                column.cat.remove_unused_categories().cat.categories
                if column.dtype == "category"
                else to_codes(column, name)[1]
            )
            if len(seen) != 2:
                raise ValueError(
                    f"A Binomial response needs two labels, but {name!r} has {len(seen)}: {seen[:5].tolist()}."
                )
            self.labels = seen.tolist()
        codes = (
            column.astype(object)
            .map(dict(zip(self.labels, (0.0, 1.0))))
            .to_numpy(dtype=float, na_value=np.nan)
        )
        if (unknown := np.isnan(codes) & column.notna().to_numpy()).any():
            raise ValueError(
                f"{name!r} holds {column[unknown].iloc[0]!r}, but the fit's labels are {self.labels or [0, 1]}."
            )
        return codes

    def _check(self, values: Floats, beside: dict[str, Floats], name: str) -> None:
        most = beside.get("trials", 1) if self.family == "Binomial" else _LARGEST_COUNT
        if (bad := (values < 0) | (values > most) | (values % 1 > 0)).any():
            wanted = f"whole numbers from 0 to {_LARGEST_COUNT:g}. For a rate, give the count and exposure="
            if self.family == "Binomial":
                wanted = (
                    "0 and 1, two labels, or whole numbers of successes up to trials=. For a share, give both"
                )
            raise ValueError(
                f"{name!r} holds {values[bad][0]:g}, but a {self.family} response must be {wanted}."
            )
        if (empty := np.isnan(sum(beside.values())) & (values > 0)).any() and "exposure" in self.given:
            raise ValueError(
                f"{name!r} has {np.count_nonzero(empty):,} count(s) above 0 with no exposure. Correct or drop them."
            )


def outcomes_of(names: list[str], family: Any, options: dict[str, Any]) -> list[Outcome]:
    """For each response, from options that may be dicts by response. One that is not serves all that can take it."""
    for option, given in {"family": family, **options}.items():
        if isinstance(given, Mapping) and (unknown := [name for name in given if name not in names]):
            raise ValueError(f"{option} names {unknown[0]!r}, which is not among the responses {names}.")
    outcomes = [
        Outcome(family_name(family.get(name) if isinstance(family, Mapping) else family)) for name in names
    ]
    for option, given in options.items():
        takers = [name for name, own in zip(names, outcomes) if option in FAMILIES[own.family][1]]
        by_name = given if isinstance(given, Mapping) else dict.fromkeys(takers or names, given)
        for name, own in zip(names, outcomes):
            if name in by_name and name not in takers:
                allowed = " or ".join(kind for kind, (_, taken) in FAMILIES.items() if option in taken)
                raise ValueError(f"{option}= needs the family {allowed}, but {name!r} is {own.family}.")
            own.given |= {option: by_name[name]} if name in by_name else {}
    return outcomes
