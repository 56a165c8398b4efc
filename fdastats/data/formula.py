"""Formulas: with `terms`, `covariates` and `expression`, the only code that touches patsy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from fdastats._options import MAX_RESPONSES, count
from fdastats._types import Floats
from fdastats.data.columns import to_floats
from fdastats.data.covariates import Covariates
from fdastats.data.expression import Expression, complete
from fdastats.data.frames import Table
from fdastats.data.outcomes import Outcome
from fdastats.data.sample import column_of
from fdastats.data.terms import Terms


@dataclass(kw_only=True)
class Formula(Covariates):
    """A parsed formula with one special term, such as ``fpc(time, subject)``.

    Attributes
    ----------
    value, subject : Expression
        `subject` is None for a single series.
    period : float, timedelta or None
        The length of the circle that time lies on, as the user gave it.
    day : Expression or None
        What tells a subject's curves apart, if it has several.
    responses : list of Expression
        All of them, if there are several. `value` is then the first.
    outcomes : list of Outcome
        How each is read.
    sampling : Expression or None
        The subjects' sampling weights.
    """

    value: Expression
    subject: Expression | None
    period: Any = None
    day: Expression | None = None
    responses: list[Expression] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    sampling: Expression | None = None

    def __post_init__(self) -> None:
        self.outcomes = self.outcomes or [Outcome() for _ in self.values]
        count("The number of responses", len(self.responses), 0, MAX_RESPONSES)
        if self.responses and self.day:
            raise ValueError(
                "Several responses cannot be fitted with nested curves. Fit each response on its own, or leave "
                f"out {self.day.name!r}."
            )

    @classmethod
    def parse(cls, text: str, special: str, available: Table, namespace: Any) -> "Formula":
        """Split `text` into its response, the arguments of the `special` term, and covariates."""
        terms = Terms.parse(text, special)

        def expression(code: str) -> Expression:
            return Expression.parse(code, available, namespace)

        values, time = list(map(expression, terms.responses)), expression(terms.arguments["time"])
        subject, day = (
            expression(terms.arguments[x]) if x in terms.arguments else None for x in ("subject", "day")
        )
        factors = {code: expression(code) for term in terms.covariates for code in term}
        period = None
        if "period" in terms.arguments:
            period = Expression.parse(
                terms.arguments["period"], none := Table(pd.DataFrame()), namespace
            ).learn(none)
        return cls(
            text,
            time,
            factors,
            terms.covariates,
            terms.varying,
            value=values[0],
            subject=subject,
            period=period,
            day=day,
            responses=values if len(values) > 1 else [],
        )

    @property
    def extras(self) -> list[str]:
        """What it holds that only the likelihood method can fit."""
        held = {"effects that vary": bool(self.varying), "periodic time": self.period is not None}
        held |= {
            "nested curves": self.day is not None,
            "joint fit of several responses": bool(self.responses),
        }
        held["family but the Gaussian"] = any(own.family != "Gaussian" for own in self.outcomes)
        held |= {
            "var_weights": any(own.given for own in self.outcomes),
            "sampling_weights": bool(self.sampling),
        }
        return [name for name, is_held in held.items() if is_held]

    @property
    def expressions(self) -> list[Expression]:
        """Every expression in the formula."""
        return [*self.values, *self.beside_values, *(x for own in self.outcomes for x in own.expressions)]

    @property
    def values(self) -> list[Expression]:
        """The responses, whether one or several."""
        return self.responses or [self.value]

    @property
    def beside_values(self) -> list[Expression]:
        """What a training row cannot do without."""
        return [self.time, *filter(None, [self.subject, self.day, self.sampling]), *self.factors.values()]

    def complete(self, table: Table, needed: list[Expression]) -> np.ndarray:
        """Which rows have a reading of some response, and all that is `needed`."""
        return complete(table, needed) & np.logical_or.reduce([value.present(table) for value in self.values])

    def readings(self, table: Table, training: bool) -> tuple[Floats, dict[str, Floats]]:
        """The `value` and the `extra` columns of a sample, from complete rows."""
        if not self.responses:
            value, extra = self.outcomes[0].read(self.value, table, training)
        else:
            values, extra = np.full((len(table.index), len(self.responses)), np.nan), {}
            for r, (response, outcome) in enumerate(zip(self.responses, self.outcomes)):
                if (present := response.present(table)).any():
                    values[present, r], beside = outcome.read(response, table.where(present), training)
                    for role, column in beside.items():
                        extra.setdefault(role, np.full(values.shape, column_of({}, role)))[present, r] = (
                            column
                        )
            value = values[np.arange(len(values)), np.isnan(values).argmin(axis=1)]
            extra["responses"] = values
        if training and self.sampling:
            weights = extra["sampling"] = to_floats(self.sampling(table), self.sampling.name)
            if (weights < 0).any():
                raise ValueError(f"sampling_weights must not be negative, but one is {weights.min():g}.")
            value = np.where(weights > 0, value, np.nan)
        return value, extra

    def beside(self, table: Table) -> dict[str, Floats]:
        """The `extra` columns of rows to predict."""
        found = [outcome.beside(table, to_predict=True) for outcome in self.outcomes]
        if not self.responses:
            return found[0]
        roles, ones = {role for own in found for role in own}, np.ones(len(table.index))
        return {role: np.column_stack([column_of(own, role) * ones for own in found]) for role in roles}

    def of_response(self, which: int) -> "Formula":
        return replace(self, value=self.responses[which], responses=[], outcomes=[self.outcomes[which]])


def linear_constraint(names: list[str], given: Any) -> tuple[Floats, Floats]:
    """Linear hypotheses on named parameters, in any form that statsmodels takes, as (matrix, right side)."""
    constraint = patsy.DesignInfo(names).linear_constraint(given)
    return constraint.coefs, constraint.constants[:, 0]


def caller_namespace(eval_env: Any, depth: int) -> Any:
    """The names a formula may use: `eval_env` as statsmodels takes it, counted from `depth` frames up."""
    if isinstance(eval_env, Mapping):
        return eval_env
    if eval_env == -1:
        return {}
    return patsy.EvalEnvironment.capture(eval_env or 0, reference=depth + 1).namespace
