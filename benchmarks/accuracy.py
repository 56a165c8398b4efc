"""Errors beside the peers' stored errors on the same rows, and on further designs.

    python benchmarks/accuracy.py [folder with cd4.csv, content.csv and growth.csv]

errors.py defines the four errors. stored/ holds the peers' means over the same 20 draws, and over the
same five splits of the real data, which come from R's refund and fda and are not distributed here.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fdastats
from designs import DESIGNS, draw
from errors import errors
from fdastats import simulate
from harness import FORMULA, METHODS, geometric_mean, in_processes, show
from holdout import split, squared_error
from more_designs import MORE_DESIGNS, UNSEEN_DESIGNS

EVERY = DESIGNS | MORE_DESIGNS | UNSEEN_DESIGNS
STORED = Path(__file__).parent / "stored"
REAL = {
    "cd4": ("subject", "month", "log(count)"),
    "content": ("child", "day", "length_z"),
    "growth": ("child", "age", "height"),
}


def fitted(data, method):
    res = fdastats.FPCA.from_formula(FORMULA, data).fit(method, n_jobs=1)
    parts = {name: getattr(res, name) for name in ("eigenvalues", "eigenfunctions", "sigma2")}
    return parts | {"grid": res.grid.to_numpy(), "curves": res.curves()}


def one_draw(task):
    method, name, seed = task
    design = EVERY[name]
    data, scores = draw(design, seed)
    return {"method": method, "design": name} | errors(design, data, scores, fitted(data, method))


def compare(title, ratios):
    show(title, ratios, ".2f")
    # A ratio counts as 0.1 at best, so that one collapse of a peer cannot carry the average.
    print(f"\nGeometric mean {geometric_mean(ratios.clip(0.1)):.2f}, worst {ratios.max(axis=None):.2f}")


def dropout_bias(method):
    """The mean's absolute bias when a low reading makes leaving the study more likely."""
    lines, times = [np.ones_like, lambda t: 3**0.5 * (2 * t - 1)], np.linspace(0, 1, 8)
    design, means = simulate.Design(lambda t: 2 - t, [1, 0.3], lines, 0.2, times), []
    for seed in range(100):
        data = design.draw(300, rng=seed).data
        leaves = np.random.default_rng(seed + 1000).uniform(size=len(data)) < 1 / (
            1 + np.exp(2 * data["value"])
        )
        gone = leaves.groupby(data["subject"]).transform(lambda x: x.shift(fill_value=False).cummax())
        means.append(
            fdastats.FPCA.from_formula(FORMULA, data[~gone]).fit(method, grid=times, n_jobs=1).mean.to_numpy()
        )
    return np.abs(np.mean(means, axis=0) - design.mean(times)).mean()


def held_out(task):
    folder, name, method = task
    table = pd.read_csv(Path(folder) / f"{name}.csv")
    data = pd.DataFrame(
        {
            role: table.eval(column) if role == "value" else table[column]
            for role, column in zip(("subject", "time", "value"), REAL[name])
        }
    )
    return np.mean(
        [
            squared_error(test, fitted(train, method))
            for train, test in (split(data, seed) for seed in range(5))
        ]
    )


if __name__ == "__main__":
    tasks = [(method, name, seed) for method in METHODS for name in EVERY for seed in range(20)]
    ours = pd.DataFrame(in_processes(one_draw, tasks)).groupby(["method", "design"], sort=False).mean()
    local, likelihood = ours.loc["local-linear"], ours.loc["likelihood"]
    peers = pd.read_csv(STORED / "peer_errors.csv", index_col=["peer", "design"])[ours.columns]
    compare("Local-linear over fdapace", local.loc[list(DESIGNS)] / peers.loc["fdapace"])
    compare("Likelihood over the best peer", likelihood.loc[list(DESIGNS)] / peers.groupby("design").min())
    compare("Likelihood over local-linear", (likelihood / local).loc[list(MORE_DESIGNS)])
    compare("The same, on designs that nothing was tuned on", (likelihood / local).loc[list(UNSEEN_DESIGNS)])
    print(
        "\nBias of the mean under dropout:",
        dict(zip(METHODS, np.round(in_processes(dropout_bias, METHODS), 4).tolist())),
    )
    for folder in sys.argv[1:]:
        best = pd.read_csv(STORED / "peer_holdout.csv").groupby("data")["squared_error"].min()
        table = pd.DataFrame(
            {m: in_processes(held_out, [(folder, name, m) for name in REAL]) for m in METHODS}, list(REAL)
        ).div(best, axis=0)
        table.loc["geometric mean"] = table.apply(geometric_mean)
        show("Held-out error over the best peer's", table, ".2f")
