"""What an FPCA's summary says of each estimator: its facts, tables and notes."""

from typing import Any

import numpy as np
import pandas as pd

from fdastats.components.counts import Counts
from fdastats.data.columns import TimeAxis
from fdastats.likelihood.fit import LikelihoodEstimate
from fdastats.local_linear.fit import LocalEstimate
from fdastats.local_linear.rates import Rates
from fdastats.report.design import Design, show_length
from fdastats.report.summary import Section

_RULES = {"given": "given", "cv": "cross-validation", "loo": "leave one subject out"}
_WIDE = 0.5  # a window with this half-width can hold the whole time range


def rates_table(rates: Rates) -> pd.DataFrame:
    """Each bound's bias and variance parts, their total, and the least total that any bandwidths give."""
    parts = {"bias": rates.bias, "variance": rates.variance}
    table = pd.DataFrame(
        {part: {row: sum(t.values()) for row, t in terms.items()} for part, terms in parts.items()}
    )
    return table.assign(total=table["bias"] + table["variance"], best=list(map(rates.best, table.index)))


def of_local_linear(
    axis: TimeAxis, design: Design, estimate: LocalEstimate
) -> tuple[dict[str, Any], list[Section], list[str]]:
    options, roles = estimate.smoothing, ["mean (h1)", "covariance (h2)", "variance (h3)"]
    facts = {
        "Weighting": options.weighting.name,
        "Kernel": options.kernel.name,
        "Products": "centred" if options.center else "literal",
        "Sampling in effect": "sparse" if estimate.rates.sparse else "dense",
    }
    name, per_day = axis.shown_unit
    unit, length = f" in {name}s" if axis.origin is not None else "", axis.length * per_day
    bandwidths = {
        "bandwidth" + unit: [b.value * length / options.kernel.half_width for b in estimate.bandwidths],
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


def of_likelihood(
    axis: TimeAxis, design: Design, estimate: LikelihoodEstimate
) -> tuple[dict[str, Any], list[Section], list[str]]:
    family = estimate.model.family
    changes = [name for name, spline in {"time": family.by_time, "level": family.by_level}.items() if spline]
    noise = f"changes with {', '.join(changes)}" if changes else "constant"
    facts = {
        **({"Family": family.name} if isinstance(family, Counts) else {"Noise": noise}),
        "Converged": "yes" if estimate.converged else "NO",
        "Iterations": estimate.iterations,
        "Spline basis size": len(estimate.mean_basis),
        "Serial share": f"{estimate.serial_share:.1%}",
        "Effective df": float(estimate.df[estimate.retained]),
    }
    notes = [] if estimate.converged else ["The fit did not converge, so the estimates may be poor."]
    if design.span < 0.9:
        notes.append(
            f"No subject spans more than {show_length(axis, design.span * axis.length)} in {axis.name}. The covariance "
            f"of times further apart, {(1 - design.span) ** 2:.0%} of the surface, is extrapolated."
        )
    return facts, [Section("Smoothness", pd.Series(estimate.edf, name="effective df").to_frame())], notes
