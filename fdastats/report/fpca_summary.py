"""The tables and notes of an FPCA's summary."""

from typing import Any

import numpy as np
import pandas as pd

from fdastats._options import is_count
from fdastats.components.estimate import Estimate, Options
from fdastats.data.columns import TimeAxis
from fdastats.data.study import Reader
from fdastats.likelihood.fit import LikelihoodEstimate
from fdastats.local_linear.fit import LocalEstimate
from fdastats.local_linear.rates import Rates
from fdastats.report.design import Design
from fdastats.report.summary import Section, Summary, show

_RULES = {"given": "given", "cv": "cross-validation", "loo": "leave one subject out"}
_WIDE = 0.5  # a window with this half-width can hold the whole time range


def rates_table(rates: Rates) -> pd.DataFrame:
    """Each bound's bias and variance parts, their total, and the least total that any bandwidths give."""
    parts = {"bias": rates.bias, "variance": rates.variance}
    table = pd.DataFrame(
        {part: {row: sum(t.values()) for row, t in terms.items()} for part, terms in parts.items()}
    )
    return table.assign(total=table["bias"] + table["variance"], best=list(map(rates.best, table.index)))


def summarise(
    reader: Reader,
    design: Design,
    options: Options,
    estimate: Estimate,
    parameters: pd.DataFrame,
    criteria: dict[str, float],
    noise_estimates: pd.Series,
) -> Summary:
    """Lay out the summary. `parameters` has a row for each of the results' params."""
    if isinstance(estimate, LocalEstimate):
        method_facts, method_sections, notes = _local_linear(reader.axis, design, estimate)
    else:
        assert isinstance(estimate, LikelihoodEstimate)
        method_facts, method_sections, notes = _likelihood(reader.axis, design, estimate)
    facts = design.facts(reader) | {"Method": estimate.method} | method_facts
    facts |= {"Components": f"{estimate.retained} ({_rank_rule(options.n_components)})"}
    facts |= {"Scores": options.score_method} | criteria
    sections = [Section.facts("Design", facts, ".2f")]

    n_effects = len(reader.formula.names)
    if n_effects:
        sections.append(
            Section("Covariate effects", parameters.iloc[:n_effects], {"t": ".2f", "P>|t|": ".3f"})
        )
        notes.append("Standard errors allow for correlation within a subject.")
    variances = parameters.drop(columns=["t", "P>|t|"])
    if estimate.retained:
        shares = (estimate.components.spectrum / estimate.components.spectrum.sum())[: estimate.retained]
        table = variances.iloc[n_effects:-1].rename(
            columns={"coef": "eigenvalue"}, index=lambda name: name[:-4]
        )
        table = table.assign(explained=shares, cumulative=shares.cumsum())
        sections.append(Section("Components", table, {"explained": ".1%", "cumulative": ".1%"}))
    noise = variances.iloc[-1:].rename(columns={"coef": "sigma2"}).set_axis(["likelihood (in use)"])
    noise = pd.concat([noise, noise_estimates.drop("likelihood").to_frame()])
    sections += [Section("Noise variance", noise), *method_sections]
    return Summary(
        "Functional Principal Component Analysis", sections, _data_notes(reader, design, estimate) + notes
    )


def _rank_rule(asked: Any) -> str:
    if asked is None or is_count(asked):
        return "automatic" if asked is None else "given"
    return asked.upper() if isinstance(asked, str) else f"{100 * asked:g}% of variance"


def _data_notes(reader: Reader, design: Design, estimate: Estimate) -> list[str]:
    notes, components, sigma2 = [], estimate.components, estimate.model.family.sigma2
    between = components.eigenvalues.sum() / components.grid.weights.sum()
    if estimate.model.rank == 0:
        notes.append("No component was found: subjects differ by no more than noise would explain.")
    elif between < 0.05 * sigma2:
        notes.append(
            f"The components hold only {between / (between + sigma2):.1%} of the total variance; "
            "the rest is noise."
        )
    if design.schedule:
        times = ", ".join(show(time, ".6g") for time in reader.axis.to_times(np.array(design.schedule)))
        notes.append(
            f"Visits fall on {len(design.schedule)} times ({times}). Values between them are interpolated."
        )
    return notes


def _local_linear(
    axis: TimeAxis, design: Design, estimate: LocalEstimate
) -> tuple[dict[str, Any], list[Section], list[str]]:
    options, roles = estimate.smoothing, ["mean (h1)", "covariance (h2)", "variance (h3)"]
    facts = {
        "Weighting": options.weighting.name,
        "Kernel": options.kernel.name,
        "Products": "centred" if options.center else "literal",
        "Sampling in effect": "sparse" if estimate.rates.sparse else "dense",
    }
    unit = " in days" if axis.origin is not None else ""
    bandwidths = {
        "bandwidth" + unit: [b.value * axis.length / options.kernel.half_width for b in estimate.bandwidths],
        "chosen by": [_RULES[b.rule] for b in estimate.bandwidths],
        "widened": [*estimate.widened, np.nan],
    }
    rates, rate_notes = rate_section(design, estimate)
    sections = [Section("Bandwidths", pd.DataFrame(bandwidths, roles), {"widened": ".0%"}), rates]
    notes = [
        f"The {role.split()[0]} bandwidth is at the edge of the search: the {b.edge} that was tried."
        for role, b in zip(roles, estimate.bandwidths)
        if b.edge
    ]
    if any(estimate.widened):
        notes.append("'widened' is the share of the grid where thin windows were widened.")
    return facts, sections, notes + rate_notes


def rate_section(
    design: Design, estimate: LocalEstimate, title: str = "Rate bounds"
) -> tuple[Section, list[str]]:
    """The local-linear estimator's rate bounds, and notes on what would lower them and whether they apply."""
    rates, table = estimate.rates, rates_table(estimate.rates)
    table["dominant term"] = [
        max((rates.bias[row] | terms).items(), key=lambda term: term[1])[0]
        for row, terms in rates.variance.items()
    ]
    notes = [
        "Rate bounds are orders of magnitude, not confidence limits; 'best' is the least that any bandwidths "
        "give. A(h) and B(h) are the variance terms of a smoothed curve and surface."
    ]
    if rates.tally is not None:
        subjects, visits = rates.best("eigenfunction", subjects=2), rates.best("eigenfunction", visits=2)
        advice = f"More {'subjects' if subjects < visits else 'visits'} would help most"
        if np.isclose(subjects, visits, rtol=0.05):
            advice = "More subjects and more visits would help about equally"
        notes.append(
            f"{advice}: the eigenfunctions' best bound would be {subjects:.3g} with twice the subjects, and "
            f"{visits:.3g} with twice the visits."
        )
    assumed = {
        "uncentred values (center=False)": estimate.smoothing.center,
        "random visit times": estimate.scheduled or design.schedule,
        "a kernel of limited reach": estimate.smoothing.kernel.name == "gaussian",
        "no covariates": len(estimate.model.effects),
        "bandwidths small beside the time range": max(b.value for b in estimate.bandwidths) > _WIDE,
    }
    if unmet := [assumption for assumption, fails in assumed.items() if fails]:
        notes.append(f"The bounds are only a guide here, since the theorems assume: {'; '.join(unmet)}.")
    return Section(title, table), notes


def _likelihood(
    axis: TimeAxis, design: Design, estimate: LikelihoodEstimate
) -> tuple[dict[str, Any], list[Section], list[str]]:
    facts = {
        "Converged": "yes" if estimate.converged else "NO",
        "Iterations": estimate.iterations,
        "Spline basis size": len(estimate.basis),
        "Effective df": float(estimate.df[estimate.retained]),
    }
    notes = [] if estimate.converged else ["The fit did not converge, so the estimates may be poor."]
    if estimate.serial_share > 0:
        notes.append(
            f"A serial term holds {estimate.serial_share:.1%} of the variance between subjects. "
            "It supplies the small components."
        )
    if design.span < 0.9:
        unit = " days" if axis.origin is not None else ""
        notes.append(
            f"No subject spans more than {design.span * axis.length:.4g}{unit} in {axis.name}. The covariance "
            f"of times further apart, {(1 - design.span) ** 2:.0%} of the surface, is extrapolated."
        )
    return facts, [Section("Smoothness", pd.Series(estimate.edf, name="effective df").to_frame())], notes
