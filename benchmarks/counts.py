"""Binary and count responses, and sampling weights.

python benchmarks/counts.py glmer              a random level, beside lme4's stored values
python benchmarks/counts.py coverage [draws]   bias and 95% limits
python benchmarks/counts.py speed [Rscript]    beside the Gaussian fit and, given R, glmmTMB
python benchmarks/counts.py store Rscript      write lme4's values again
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

from fdastats import FPCA
from harness import FORMULA, in_processes, in_r, seconds, show

STORED = Path(__file__).parent / "stored" / "glmer.csv"
FAMILIES = {
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "negative": sm.families.NegativeBinomial(alpha=1),
}
EFFECTS, ALPHA = {"arm": 0.6, "x": -0.4}, 0.4
# The family, subjects, visits, the mean's level, and the variances of the subjects' level and slope.
LEVELS = {
    "binary, 4 visits": ("binomial", 1000, 4, -0.5, 2.0, 0),
    "binary, 10 visits": ("binomial", 500, 10, 0.5, 1.0, 0),
    "rare, 6 visits": ("binomial", 1500, 6, -3.0, 3.0, 0),
    "small counts": ("poisson", 600, 4, -1.0, 1.0, 0),
    "large counts": ("poisson", 400, 5, 3.0, 0.5, 0),
}
DESIGNS = {
    "six binary": ("binomial", 300, 6, -0.5, 2.0, 0.6),
    "dense binary": ("binomial", 60, 50, 0.0, 1.0, 0.5),
    "poisson": ("poisson", 150, 6, 0.5, 0.6, 0.2),
    "negative": ("negative", 150, 8, 1.5, 0.6, 0.2),
}


def study(seed, family, subjects, visits, level, of_level, of_slope, trend=1.0):
    rng = np.random.RandomState(seed)  # this stream is frozen, as the stored values need
    subject, time = np.arange(subjects).repeat(visits), np.r_[0, rng.uniform(size=subjects * visits - 2), 1]
    scores = (rng.standard_normal((subjects, 2)) * np.sqrt([of_level, 3 * of_slope]))[subject]
    data = pd.DataFrame(
        {"subject": subject, "time": time, "arm": subject % 2, "x": rng.standard_normal(len(time))}
    )
    linear = (
        level
        + trend * time
        + scores[:, 0]
        + scores[:, 1] * (2 * time - 1)
        + data[list(EFFECTS)] @ pd.Series(EFFECTS)
    )
    if family == "gaussian":
        return data.assign(true=linear, value=linear + rng.normal(0, 0.5, len(time)), level=scores[:, 0])
    true = expit(linear) if family == "binomial" else np.exp(linear)
    mixed = true * rng.gamma(1 / ALPHA, ALPHA, len(time)) if family == "negative" else true
    return data.assign(true=true, value=rng.binomial(1, true) if family == "binomial" else rng.poisson(mixed))


def fit(data, family, terms=" + arm + x", n_jobs=1, **options):
    return FPCA.from_formula(
        FORMULA + terms, data, family=FAMILIES.get(family), domain=(0, 1), **options
    ).fit(n_jobs=n_jobs)


def store(rscript):
    code = "m <- lme4::glmer(value ~ arm + x + time + (1 | subject), d, {}, nAGQ = 25); "
    code += "cat(lme4::fixef(m)[2:3], lme4::VarCorr(m)$subject)"
    rows = {name: in_r(rscript, study(0, *design), code.format(design[0])) for name, design in LEVELS.items()}
    pd.DataFrame(rows, [*EFFECTS, "variance"]).T.to_csv(STORED)


def over_glmer(name):
    res = fit(study(0, *LEVELS[name]), LEVELS[name][0])
    return (
        np.r_[res.params[list(EFFECTS)], res.eigenvalues.sum()] / pd.read_csv(STORED, index_col=0).loc[name]
    )


def glmer():
    show("Over glmer at 25 quadrature points", pd.DataFrame(list(map(over_glmer, LEVELS))), ".3f")


def survey(seed):
    """Subjects with a high level, or in the second arm, are the likelier to be chosen."""
    data = study(seed, "gaussian", 1500, 6, 1.0, 1.0, 0.3)
    chance = 0.04 + 0.4 * expit(1.5 * data["level"] + data["arm"] - 1)
    return data.assign(weight=1 / chance)[np.random.default_rng(seed).uniform(size=1500).repeat(6) < chance]


def one_draw(task):
    name, seed = task
    family, _, _, level, *variances = DESIGNS.get(name, ("gaussian", 0, 0, 1.0, 1.0, 0.3))
    data = study(seed, *DESIGNS[name]) if name in DESIGNS else survey(seed)
    hidden = np.random.default_rng(seed).uniform(size=len(data)) < 0.03
    res = fit(data[~hidden], family, **({} if name in DESIGNS else {"sampling_weights": "weight"}))
    truth = EFFECTS | {"PC1 Var": variances[0], "PC2 Var": variances[1], "alpha": ALPHA}
    limits = res.conf_int()
    found = {
        f"{x} covered": limits[0][x] <= true <= limits[1][x] for x, true in truth.items() if x in limits.index
    }
    found |= {f"{x} bias": res.params[x] / true - 1 for x, true in truth.items() if x in limits.index}
    centre = res._fit.estimate.model.covariate_means @ list(EFFECTS.values())
    band, mean = res.bands(), level + res.grid.to_numpy() + centre
    found |= {
        "mean covered": ((band["lower"] <= mean) & (mean <= band["upper"])).mean(),
        "mean bias": (band["estimate"] - mean).mean(),
    }
    rows = data[hidden & data["subject"].isin(res.scores.index)]
    frame = res.get_prediction(rows).summary_frame()
    found["curves covered"] = rows["true"].between(frame["mean_ci_lower"], frame["mean_ci_upper"]).mean()
    found["readings covered"] = rows["value"].between(frame["obs_ci_lower"], frame["obs_ci_upper"]).mean()
    return {"design": name} | found


def coverage(draws=500):
    tasks = [(name, seed) for seed in range(int(draws)) for name in [*DESIGNS, "survey"]]
    found = pd.DataFrame(in_processes(one_draw, tasks)).set_index("design").astype(float)
    show(f"In percent, over {draws} draws", 100 * found.groupby("design", sort=False).mean().T, ".1f")


def speed(rscript=None):
    rows = {}
    reduced = "value ~ splines::bs(time, 6) + rr(0 + splines::bs(time, 6, intercept = TRUE) | subject, d = 2)"
    for name, design in (DESIGNS | {"5,000 subjects": ("binomial", 5000, 10, 0, 2.0, 0.6)}).items():
        data = study(0, *design)
        ours, gaussian = (
            seconds(lambda data=data, x=x: fit(data, x, "", None)) for x in (design[0], "gaussian")
        )
        rows[name] = {"seconds": ours, "over the Gaussian fit": ours / gaussian}
        if rscript:
            family = design[0].replace("negative", "nbinom2")
            code = f"library(glmmTMB); cat(system.time(glmmTMB({reduced}, d, family = {family}))[3])"
            rows[name]["glmmTMB's over ours"] = in_r(rscript, data, code) / ours
    show("Fits", pd.DataFrame(rows).T.astype(float))


if __name__ == "__main__":
    {"glmer": glmer, "coverage": coverage, "speed": speed, "store": store}[sys.argv[1]](*sys.argv[2:])
