"""How often 95% limits cover the truth.

    python benchmarks/limits_coverage.py [draws]

Each draw is fitted as it is, and again with two covariates: one fixed and correlated with the
subject's visit times, and one that changes over visits and rises with time.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd

import fdastats
from designs import DESIGNS, Design, draw, legendre, uniform
from harness import FORMULA, METHODS, in_processes, show

LINES = Design(200, uniform(4, 8), lambda t: 2 * np.sin(3 * t), np.array([2, 0.5]), legendre(2), 0.25)
SCHEDULE = np.array([0, 1, 3, 12]) / 12


def gaussian(rng, time):
    return rng.standard_normal(len(time))


def growing(rng, time):
    """A standard deviation that grows from 0.2 to 1.6, with an average variance of 1."""
    return (0.1 + 0.7 * time) / np.sqrt(0.73 / 3) * gaussian(rng, time)


# Each has a design, and noise of variance 1.
CASES = {name: (DESIGNS[name], gaussian) for name in ("paper", "sparse", "mixed")} | {
    "15 subjects": (replace(LINES, subjects=15), gaussian),
    "months 0, 1, 3, 12": (replace(LINES, visits=lambda rng: SCHEDULE), gaussian),
    "skewed scores": (
        replace(LINES, standard=lambda rng, shape: rng.standard_exponential(shape) - 1),
        gaussian,
    ),
    "t noise": (LINES, lambda rng, time: rng.standard_t(3, len(time)) / np.sqrt(3)),
    "changing noise": (LINES, growing),
}
EFFECTS = {"fixed": 0.5, "changing": -0.3}


def inside(truth, lower, upper):
    return np.asarray((lower <= truth) & (truth <= upper))


def one_draw(task):
    method, name, seed = task
    (design, noise), rng = CASES[name], np.random.default_rng(seed)
    data, scores = draw(replace(design, sigma2=0), seed)
    data["value"] += np.sqrt(design.sigma2) * noise(rng, data["time"].to_numpy())
    res = fdastats.FPCA.from_formula(FORMULA, data, domain=(0, 1)).fit(method, n_jobs=1)
    limits, grid = res.conf_int(), res.grid.to_numpy()
    found = range(min(res.n_components, 2))
    covered = {f"eigenvalue {k + 1}": inside(design.eigenvalues[k], *limits.iloc[k]) for k in found}
    covered["draws with a second component"] = len(found) == 2
    covered["sigma2"] = inside(design.sigma2, *limits.loc["Noise Var"])
    for label, simultaneous in (("mean, pointwise", False), ("mean, whole curve", True)):
        band = res.bands("mean", simultaneous=simultaneous)
        hits = inside(design.mean(grid), band["lower"], band["upper"])
        covered[label] = hits.all() if simultaneous else hits.mean()
    band, truth = res.bands("PC1"), design.eigenfunctions(grid)[:, 0]
    covered["PC1, pointwise"] = inside(
        truth * np.sign(truth @ band["estimate"]), band["lower"], band["upper"]
    ).mean()

    new = pd.DataFrame({"subject": np.repeat(np.arange(design.subjects), 3)})
    new["time"] = time = rng.uniform(*res.domain, len(new))
    curve = design.mean(time) + (design.eigenfunctions(time) * scores[new["subject"]]).sum(axis=1)
    frame = res.get_prediction(new).summary_frame()
    covered["subjects' curves"] = inside(curve, frame["mean_ci_lower"], frame["mean_ci_upper"]).mean()
    reading = curve + np.sqrt(design.sigma2) * noise(rng, time)
    covered["new readings"] = inside(reading, frame["obs_ci_lower"], frame["obs_ci_upper"]).mean()

    usual_time = data.groupby("subject")["time"].transform("mean")
    data["fixed"] = (usual_time + rng.normal(0, 0.1, design.subjects)[data["subject"]] > 0.5).astype(float)
    data["changing"] = 2 * data["time"] + rng.standard_normal(len(data))
    data["value"] += data[list(EFFECTS)] @ pd.Series(EFFECTS)
    limits = (
        fdastats.FPCA.from_formula(f"{FORMULA} + fixed + changing", data).fit(method, n_jobs=1).conf_int()
    )
    covered |= {f"{label} effect": inside(effect, *limits.loc[label]) for label, effect in EFFECTS.items()}
    return {"method": method, "design": name} | {
        label: 100 * float(share) for label, share in covered.items()
    }


if __name__ == "__main__":
    draws = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    methods = sys.argv[2:] or METHODS
    tasks = [
        (m, name, seed)
        for m in methods
        for name in list(CASES)[: None if m == "likelihood" else 3]
        for seed in range(draws)
    ]
    table = pd.DataFrame(in_processes(one_draw, tasks)).groupby(["method", "design"], sort=False).mean().T
    for method in methods:
        show(f"Coverage (%) over {draws} draws: {method}", table[method], ".1f")
