"""The summary and the plots of a joint fit."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fdastats.models.fpca.summary import (
    components_section,
    effects_section,
    family_notes,
    parameter_table,
    rank_rule,
)
from fdastats.report import canvas, plots
from fdastats.report.design import show_times
from fdastats.report.summary import Section, Summary

if TYPE_CHECKING:
    from fdastats.models.fpca.joint import JointResults
    from fdastats.models.fpca.results import FPCAResults

_SHOWN = 5  # components, in the table and the plot of shares
_MOST_PAIRS = 15  # in the table of correlations
_COVERED = 0.8  # of the domain: a response read over less of it gets a note


def summary(
    self: "JointResults",
    alpha: float = 0.05,
    title: str | None = None,
    names: Mapping[str, str] | None = None,
) -> Summary:
    """The report of the joint fit. Each `response` has its own, with more detail.

    Parameters
    ----------
    alpha, title, names
        As in `FPCAResults.summary`.

    Returns
    -------
    Summary
    """
    fit, table, first = self._fit, parameter_table(self, alpha), self._n_effects
    facts = fit.design.facts(fit.reader) | {
        "Dep. Variable": f"{len(self.responses)} responses",
        "No. Observations": self.nobs,
    }
    facts |= {"Method": self.method, "Converged": "yes" if self.converged else "NO"}
    facts |= {"Standardised": "no" if fit.estimate.length is None else "yes"}
    facts |= {"Components": f"{self.n_components} ({rank_rule(fit.options.n_components)})"}
    facts |= {"Log-likelihood": self.llf, "Effective df": self.df_model, "AIC": self.aic, "BIC": self.bic}
    described = self._stacked(_described, axis=1).T.rename_axis(None).infer_objects()
    sections = [
        Section.facts("Design", facts, ".2f"),
        Section("Responses", described),
        *effects_section(self, table, alpha),
    ]
    if len(self.effect_tests):
        tests = self.effect_tests.set_axis(self.effect_tests.index.map(" ".join))
        sections.append(Section("Varying effects", tests, {"edf": ".1f"}))
    if self.n_components:
        shares = self.shares.iloc[:_SHOWN].T
        sections.append(components_section(self, table.iloc[first : first + self.n_components], ""))
        sections.append(
            Section("Each response's share of the components", shares, dict.fromkeys(shares, ".1%"))
        )
    sections.append(
        Section("Correlations at one time", _correlations(self), {"curves": ".2f", "noise": ".2f"})
    )
    if len(noise := table.iloc[first + self.n_components :]):
        sections.append(Section("Noise variance", noise.rename(lambda name: name.removesuffix(" Noise Var"))))
    if self.rates is not None:
        sections.append(
            Section("Rate bounds of the local-linear estimator", self.rates["total"].unstack(sort=False))
        )
    return Summary("Joint Functional Principal Component Analysis", sections, _notes(self)).renamed(
        title, names
    )


def _described(own: "FPCAResults") -> pd.Series:
    counts = {"readings": own.nobs, "subjects": own.n_subjects, "gross errors": own._fit.n_outliers}
    return pd.Series(counts | {"curves' SD": np.sqrt(own._level.components.variances[-1])}, dtype=object)


def _correlations(self: "JointResults") -> pd.DataFrame:
    """Of each two responses, or of those whose curves correlate most."""
    first, second = np.triu_indices(len(self.responses), 1)
    tables = {"curves": self.curve_correlation, "noise": self.noise_correlation}
    labels = self.responses[first] + ", " + self.responses[second]
    pairs = pd.DataFrame({name: table.to_numpy()[first, second] for name, table in tables.items()}, labels)
    return pairs[
        pairs["curves"].abs().rank(ascending=False, method="first", na_option="bottom") <= _MOST_PAIRS
    ]


def _notes(self: "JointResults") -> list[str]:
    fit = self._fit
    notes = [] if self.converged else ["The fit did not converge, so the estimates may be poor."]
    notes += [note for name in self.responses for note in family_notes(self.response(name))]
    if fit.estimate.length is not None:
        notes.append(
            "Each response's curves count as a variance of 1, so the eigenvalues add up to the number of responses."
        )
    if alone := [name for name, is_linked in zip(self.responses, fit.estimate.linked) if not is_linked]:
        notes.append(
            f"No more than chance links {', '.join(alone)} to the rest, so the curves are those of separate fits."
        )
    if (pairs := len(self.responses) * (len(self.responses) - 1) // 2) > _MOST_PAIRS:
        notes.append(f"Of the {pairs} pairs, `curve_correlation` and `noise_correlation` have all.")
    for name, own in zip(self.responses, fit.responses):
        if np.ptp(ends := own.design.ends) < _COVERED * fit.reader.axis.length:
            span = show_times(fit.reader.axis, ends, " to ")
            notes.append(
                f"{name} was read from {span} only. Elsewhere its curves are extrapolated, "
                "and count in the components."
            )
    if self.rates is not None:
        notes.append(
            "Rate bounds are orders of magnitude for each response on its own, not confidence limits."
        )
    return notes


def _each_response(self: "JointResults", ax: Any, draw: Callable[["FPCAResults", Any], Any]) -> Any:
    for name, panel in zip(self.responses, canvas.page(ax, len(self.responses))):
        draw(self.response(name), panel)
        figure = plots.titles(panel, name)
    return figure


def plot_mean(self: "JointResults", ax: Any = None, alpha: float = 0.05) -> Any:
    """Each response's mean, in a panel of its own.

    Parameters
    ----------
    ax : Axes, or one for each response, optional
    alpha : float
    """
    return _each_response(self, ax, lambda own, panel: own.plot_mean(panel, alpha))


def plot_eigenfunctions(
    self: "JointResults", ax: Any = None, components: Any = None, alpha: float = 0.05
) -> Any:
    """Each response's part of the eigenfunctions, in a panel of its own.

    Parameters
    ----------
    ax : Axes, or one for each response, optional
    components, alpha
        As in `FPCAResults.plot_eigenfunctions`.
    """
    return _each_response(self, ax, lambda own, panel: own.plot_eigenfunctions(panel, components, alpha))


def plot_shares(self: "JointResults", ax: Any = None) -> Any:
    """Each response's share of the leading components.

    Parameters
    ----------
    ax : Axes, optional
    """
    plots.shares(ax := canvas.axes(ax), self.shares.iloc[:_SHOWN].T)
    return plots.titles(ax, "Shares of the components (%)")


def plot_cross_correlation(
    self: "JointResults", first: str | None = None, second: str | None = None, ax: Any = None
) -> Any:
    """The correlation of one response's curves at each time with another's at each time.

    Parameters
    ----------
    first, second : str, optional
        By default, the first two responses.
    ax : Axes, optional
    """
    first = first or self.responses[int(self.responses[0] == second)]
    second = second or self.responses[int(self.responses[0] == first)]
    plots.surface(ax := canvas.axes(ax), self.cross_correlation(first, second), "correlation", 1)
    for axis, name in ((ax.yaxis, first), (ax.xaxis, second)):
        axis.set_label_text(f"{canvas.text(name)} at {axis.get_label_text()}")
    return plots.titles(ax, "Cross-correlation")


def plot(self: "JointResults", ax: Any = None) -> Any:
    """A one-page overview: the scree, the shares, the scores, and the first six responses' eigenfunctions.

    Parameters
    ----------
    ax : Axes, or one for each panel, optional
    """
    panels = canvas.page(ax, 3 + len(self.responses[:6]))
    for name, panel in zip(self.responses, panels[3:]):
        self.response(name).plot_eigenfunctions(panel)
        plots.titles(panel, name)
    self.plot_scree(panels[0])
    self.plot_shares(panels[1])
    return self.plot_scores(panels[2])
