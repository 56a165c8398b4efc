"""The results' summary: its tables, and the notes that a reader of them needs."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fdastats._options import is_count, level
from fdastats.likelihood.fit import LikelihoodEstimate
from fdastats.local_linear.fit import LocalEstimate
from fdastats.models.fpca import paper
from fdastats.models.fpca.levels import ScoreResults, level_names
from fdastats.report import estimators
from fdastats.report.design import show_times
from fdastats.report.summary import Section, Summary, show, term_names

if TYPE_CHECKING:
    from fdastats.models.fpca.base import FittedResults
    from fdastats.models.fpca.results import FPCAResults

_LISTED = 4, 8  # components that are always listed, and at most
_MATTERS = 0.01  # the share of variance that lists one in between
_OVERDISPERSED = 1.1  # a Pearson's ratio that is worth a warning
_IN_USE = "likelihood (in use)"


def summary(
    self: "FPCAResults",
    alpha: float = 0.05,
    title: str | None = None,
    yname: str | None = None,
    xname: Sequence[str] | None = None,
    names: Mapping[str, str] | None = None,
) -> Summary:
    """The report of the fit. A likelihood fit's also gives the paper's estimator on the same rows.

    Parameters
    ----------
    alpha : float
        Limits are at level 1 - alpha.
    title, yname : str, optional
        Your own title, and name for the response.
    xname : list of str, optional
        Your own names for the effects, in order.
    names : mapping, optional
        New names for any terms or variables, by the old.

    Returns
    -------
    Summary
        Print it, or use ``as_html()``, ``as_latex()``, ``as_csv()``, ``tables`` or ``frames``.
    """
    fit, estimate, first = self._fit, self._fit.estimate, self._n_effects
    if isinstance(estimate, LikelihoodEstimate):
        method_facts, method_sections, notes = estimators.of_likelihood(fit.reader.axis, fit.design, estimate)
        if not fit.counts:
            method_facts["Gross errors"] = fit.n_outliers if estimate.model.family.gross else "not sought"
        notes += _comparison_notes(self)
        if local := paper.estimate_of(fit):
            rates, rate_notes = estimators.rate_section(
                fit.design, local, "Rate bounds of the local-linear estimator"
            )
            method_sections, notes = [*method_sections, rates], notes + rate_notes
    else:
        assert isinstance(estimate, LocalEstimate)
        method_facts, method_sections, notes = estimators.of_local_linear(
            fit.reader.axis, fit.design, estimate
        )
    counts = " + ".join(str(own.retained) for own in estimate.levels[::-1])
    facts = fit.design.facts(fit.reader) | {"Method": self.method} | method_facts
    facts |= {"Components": f"{counts} ({rank_rule(fit.options.n_components)})"}
    facts |= {
        "Scores": fit.options.score_method,
        "Log-likelihood": self.llf,
        "AIC": self.aic,
        "BIC": self.bic,
    }
    sections = [Section.facts("Design", facts, ".2f")]

    table = parameter_table(self, alpha)
    limit_names = list(table.columns[2:])
    sections += effects_section(self, table, alpha)
    if fit.estimate.model.varying:
        sections += _varying(self, alpha, limit_names)
        notes = [*_stretch_notes(self, alpha), *notes]
    for name in level_names(fit)[::-1] or [""]:
        own = self.level(name) if name else self
        if own.n_components:
            sections.append(components_section(own, table.iloc[first : first + own.n_components], name))
        first += own.n_components
    if self.icc is not None:
        shown = (
            self.icc_limits(alpha)
            .set_axis(["estimate", *limit_names])
            .rename(f"{fit.reader.subject_name}'s share")
        )
        sections.append(
            Section("Intraclass correlation", shown.to_frame().T, dict.fromkeys(shown.index, ".3f"))
        )
    sections += [*_noise(self, table.iloc[first:]), *method_sections]
    report = Summary(
        "Functional Principal Component Analysis", sections, family_notes(self) + _data_notes(self) + notes
    )
    chosen = term_names(xname, fit.reader.formula.names, [*self.eigenvalues.index, _IN_USE])
    shown = {term for section in sections for term in section.terms()}
    chosen = {old: new for old, new in chosen.items() if old in shown}
    return report.renamed(
        title, chosen | ({fit.reader.value_name: yname} if yname else {}) | dict(names or {})
    )


def _noise(self: "FPCAResults", table: pd.DataFrame) -> list[Section]:
    if self._fit.counts:
        return [Section("Dispersion", table)] if len(table) else []
    others = self.sigma2_estimates.drop("likelihood")
    others = others if self.method == "local-linear" else others.add_suffix(" (local-linear)")
    noise = table.rename(columns={"coef": "sigma2"}).set_axis([_IN_USE])
    return [Section("Noise variance", pd.concat([noise, others.to_frame()]))]


def family_notes(self: "FPCAResults") -> list[str]:
    """On the response's scale, and on whether its family suits it."""
    fit, name, notes = self._fit, self._fit.reader.value_name, []
    if not fit.counts:
        advice = f"{name} is only 0 and 1, but was fitted as Gaussian. Give family=sm.families.Binomial()."
        return [advice] * fit.design.is_binary
    labels = fit.reader.formula.outcomes[0].labels
    event = f" being {labels[1]!r}" if labels else ""
    notes.append(
        f"Curves, effects and components are of the {fit.reader.curve_name}{event}, for a given subject."
    )
    if fit.overdispersion:
        ratio, pvalue = fit.overdispersion
        is_over = pvalue < 0.05 and ratio > _OVERDISPERSED
        verdict = "scatters more than its family allows" if is_over else "shows no overdispersion to speak of"
        notes.append(f"{name} {verdict}: Pearson's ratio is {ratio:.2f} (p {show(pvalue, 'p')}).")
        if excess := fit.counts.excess:
            notes[-1] += (
                f" The fit allows for it by a variance of {excess:.3g} in each reading's linear predictor."
            )
        notes[-1] += " Try family=sm.families.NegativeBinomial()." * (
            is_over and fit.counts.name == "Poisson"
        )
    return notes


def parameter_table(self: "FittedResults", alpha: float) -> pd.DataFrame:
    limits = self.conf_int(level(alpha)).set_axis([f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"], axis=1)
    return pd.DataFrame({"coef": self.params, "std err": self.bse}).join(limits)


def effects_section(self: "FittedResults", table: pd.DataFrame, alpha: float) -> list[Section]:
    """That of the constant effects, if there are any."""
    table = table.iloc[: self._n_effects]
    tests = pd.DataFrame({"t": self.tvalues, "df": self.df_effects, "P>|t|": self.pvalues}).loc[table.index]
    effects = pd.concat([table.iloc[:, :2], tests, table.iloc[:, 2:]], axis=1)
    if not self.use_t:
        effects = effects.drop(columns="df").rename(columns={"t": "z", "P>|t|": "P>|z|"})
    sections = [Section("Covariate effects", effects, {"t": ".2f", "z": ".2f", "df": ".0f"})]
    families = {own.family for own in self._fit.reader.formula.outcomes} - {"Gaussian"}
    if kinds := sorted({"odds" if family == "Binomial" else "rate" for family in families}):
        ratios = self.effect_ratios(alpha).set_axis(["ratio", *table.columns[2:]], axis=1)
        sections.append(Section(f"{' and '.join(kinds).capitalize()} ratios", ratios))
    return sections if len(table) else []


def rank_rule(asked: Any) -> str:
    if asked is None or is_count(asked):
        return "automatic" if asked is None else "given"
    return asked.upper() if isinstance(asked, str) else f"{100 * asked:g}% of variance"


def _varying(self: "FPCAResults", alpha: float, limit_names: list[str]) -> list[Section]:
    """Each term's tests, and each curve's average over the domain."""
    averages = pd.DataFrame([self.effect(name).average(alpha=alpha) for name in self.effect_curves])
    names = {"estimate": "coef", "se": "std err", "df": "df", "pvalue": "P>|t|"}
    names |= dict(zip(("lower", "upper"), limit_names))
    return [
        Section("Varying effects", self.effect_tests, {"edf": ".1f"}),
        Section(
            "Varying effects, averaged over time", averages[list(names)].rename(columns=names), {"df": ".0f"}
        ),
    ]


def _stretch_notes(self: "FPCAResults", alpha: float) -> list[str]:
    axis, found = self._fit.reader.axis, []
    for name in self.effect_curves:
        for sign, rows in self.effect(name).stretches(alpha).groupby("sign", sort=False):
            spans = [
                show_times(axis, axis.to_numbers(ends), " to ")
                for ends in map(list, zip(rows["start"], rows["stop"]))
            ]
            spans = spans if len(spans) <= 3 else [*spans[:2], f"{len(spans) - 2} more stretches"]
            found.append(
                f"{name} is {'above' if sign > 0 else 'below'} zero for {axis.name} {' and '.join(spans)}"
            )
    return [
        "p_zero tests for no effect at any time, and p_constant for the same effect at all times. By the "
        f"{100 * (1 - alpha):g}% simultaneous band, {'; '.join(found) or 'no effect is clear of zero at any one time'}."
    ]


def components_section(self: ScoreResults, table: pd.DataFrame, level_name: str) -> Section:
    """Those that matter, or that were asked for, and then the rest as one row."""
    shares = self.explained_variance_ratio
    table = table.rename(columns={"coef": "eigenvalue"}).set_axis(shares.index)
    table = table.assign(explained=shares, cumulative=shares.cumsum())
    if (
        self._fit.estimate.method == "likelihood"
        and not level_name
        and not self._fit.whole.reader.formula.responses
        and (local := paper.estimate_of(self._fit))
    ):
        spectrum = local.components.spectrum[: len(table)] * self._fit.reader.axis.length
        table["local-linear"] = pd.Series(spectrum, shares.index[: len(spectrum)])
    count = int(np.clip((shares > _MATTERS).sum(), *_LISTED))
    if len(table) > count + 1 and not is_count(self._fit.options.n_components):
        rest, table = table.iloc[count:], table.iloc[:count].copy()
        total = rest.filter(["eigenvalue", "explained"]).sum().to_dict() | {"cumulative": shares.sum()}
        table.loc[f"{rest.index[0]}-{len(shares)}"] = pd.Series(total)
    return Section(
        f"Components: {level_name}" if level_name else "Components",
        table,
        {"explained": ".1%", "cumulative": ".1%"},
    )


def _data_notes(self: "FPCAResults") -> list[str]:
    fit, notes, components = self._fit, [], self._fit.estimate.components
    between = components.variances[-1]
    if fit.whole is not fit:
        notes.append(
            f"The components, scores and fit statistics are those of {fit.whole.reader.value_name} together."
        )
    if fit.estimate.model.rank == 0:
        notes.append("No component was found: subjects differ by no more than noise would explain.")
    elif between < 0.05 * self.sigma2:
        share = between / (between + self.sigma2)
        notes.append(f"The components hold only {share:.1%} of the total variance; the rest is noise.")
    if fit.n_outliers:
        notes.append(
            f"{fit.n_outliers:,} reading(s) were taken for gross errors and set aside; see `outliers`."
            + " The local-linear figures include them." * bool(paper.estimate_of(fit))
        )
    if schedule := fit.design.schedule:
        times = show_times(fit.reader.axis, schedule)
        notes.append(f"Visits fall on {len(schedule)} times ({times}). Values between them are interpolated.")
    if fit.uncertainty.unidentified > self.sigma2 / 2:
        notes.append(
            "So few visits cannot tell the noise from a further component. The limits allow for both."
        )
    return notes + fit.inherited.get("notes", [])


def _comparison_notes(self: "FPCAResults") -> list[str]:
    """How a likelihood fit stands to the paper's estimator."""
    if (local := paper.estimate_of(self._fit)) is None:
        return [f"The local-linear estimator and its rates are not given. {self._fit.local}"]
    notes = (
        []
        if self.local_linear or not self._fit.reader.formula.names
        else ["The local-linear figures are for the values less this fit's effects."]
    )
    if day := self._fit.reader.formula.day:
        notes.append(f"The local-linear figures count each {day.name} as a subject.")
    if self._fit.reader.axis.cyclic:
        notes.append("Time is on a circle, but the local-linear estimator does not join its ends.")
    if self._fit.uncertainty.selection < 0.01:
        gap = local.model.mean(self._fit.points) - self.mean.to_numpy()
        at = int(np.abs(gap).argmax())
        size, side = show(abs(gap[at]), ".3g"), "higher" if gap[at] > 0 else "lower"
        when = show_times(self._fit.reader.axis, [self._fit.times[at]])
        notes.append(
            f"The local-linear mean differs from this fit's by more than chance: it is {size} {side} at "
            f"{self.grid.name} {when}. That is the sign of informative dropout, or of visits that depend on the "
            "values. It describes those who were seen, and this fit everyone who began."
        )
    if (self.sigma2_estimates < 0).any():
        notes.append(
            "The local-linear sigma2 is a difference of two smooths, which has come out negative here."
        )
    return notes
