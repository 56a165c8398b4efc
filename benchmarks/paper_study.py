"""Section 4 of Yan, Pu, Zhou and Xun: estimation errors over their convergence rates.

    python benchmarks/paper_study.py            # the paper's study; draws its Figures 1 to 3 in ./output
    python benchmarks/paper_study.py extended   # up to 3,200 subjects, and sparse and mixed visits

Each fit uses the literal local-linear estimators, leave-one-subject-out bandwidths and 90% of variance.
"""

import sys
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fdastats
from fdastats import simulate
from harness import FORMULA, in_processes, show

SPARSE = simulate.uniform_visits(2, 6)
VISITS = {
    "paper": None,
    "sparse": SPARSE,
    "mixed": simulate.mixed_visits(SPARSE, simulate.uniform_visits(80, 120)),
}
ERRORS = {
    "lambda1": r"\lambda_1",
    "lambda2": r"\lambda_2",
    "phi1": r"\phi_1",
    "phi2": r"\phi_2",
    "sigma2": r"\sigma^2",
}


def replicate(task):
    """One replication's errors, each divided by its rate. A component that was not kept has none."""
    visits, weighting, n, seed = task
    design = simulate.paper_design(VISITS[visits])
    model = fdastats.FPCA.from_formula(FORMULA, design.draw(n, rng=[n, seed]).data, domain=(0, 1))
    res = model.fit(
        "local-linear", weighting=weighting, bandwidth="loo", center=False, n_components=0.9, n_jobs=1
    )
    rate, truth = res.rates["total"], design.components(res.grid)
    row = {"visits": visits, "weighting": weighting, "n": n, "two kept": res.n_components == 2}
    for k in range(min(2, res.n_components)):
        function = res.eigenfunctions.iloc[:, k].to_numpy()
        row[f"lambda{k + 1}"] = (res.eigenvalues.iloc[k] - design.eigenvalues[k]) / rate["eigenvalue"]
        row[f"phi{k + 1}"] = (
            np.abs(function * np.sign(function @ truth[:, k]) - truth[:, k]).max() / rate["eigenfunction"]
        )
    moment = res.sigma2_estimates["moment"]
    return row | {"sigma2": (moment - design.sigma2) / rate["sigma2"], "mean moment": moment}


def study(patterns, sizes, replications):
    tasks = [
        (v, w, n, seed)
        for seed in range(replications)
        for v in patterns
        for w in ("obs", "subj")
        for n in sizes
    ]
    results = pd.DataFrame(in_processes(replicate, tasks))
    groups = results.groupby(["visits", "weighting", "n"], sort=False)
    spread = groups[list(ERRORS)].agg(lambda scaled: scaled.abs().quantile(0.95))
    show("95th percentile of |error| / rate", spread.join(groups[["two kept", "mean moment"]].mean()), ".2f")
    return results


def figure(results, panels, file):
    page, axes = plt.subplots(len(panels) // 2, 2, figsize=(9, 1.6 * len(panels)), layout="constrained")
    for ax, (weighting, name) in zip(axes.flat, panels):
        rows = results[results["weighting"] == weighting]
        ax.scatter(rows["n"], rows[name], s=8, alpha=0.35, color="#0072B2", linewidths=0)
        ax.set(
            xlabel="n",
            ylabel=rf"$\delta_{{{ERRORS[name]}}}$",
            title=weighting.upper(),
            xticks=rows["n"].unique(),
        )
    Path("output").mkdir(exist_ok=True)
    page.savefig(Path("output") / file, dpi=90)


if __name__ == "__main__":
    start = time.perf_counter()
    if sys.argv[1:] == ["extended"]:
        study(VISITS, (50, 200, 800, 3200), replications=20)
    else:
        results = study(["paper"], range(50, 201, 25), replications=200)
        for number, weighting in enumerate(("obs", "subj"), start=1):
            figure(results, [(weighting, name) for name in list(ERRORS)[:4]], f"paper-figure-{number}.png")
        figure(results, [("obs", "sigma2"), ("subj", "sigma2")], "paper-figure-3.png")
    print(f"\n{time.perf_counter() - start:.0f} s")
