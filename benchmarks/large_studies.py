"""Random studies that are large enough to be fitted through a subsample, against the truth.

python benchmarks/large_studies.py [designs for each family]
"""

import sys
import time

import numpy as np
import pandas as pd
import statsmodels.api as sm

import fdastats
from harness import FORMULA, in_processes, show

FAMILIES = {
    "Gaussian": None,
    "binary": sm.families.Binomial(),
    "Poisson": sm.families.Poisson(),
    "negative binomial": sm.families.NegativeBinomial(alpha=1),
}
EFFECT = 0.3


def study(name, seed):
    """20,000 to 100,000 subjects with two to ten visits each, and their one to three true eigenvalues."""
    rng = np.random.default_rng([seed, list(FAMILIES).index(name)])
    subjects, visits, rank = int(20_000 * 5 ** rng.uniform()), rng.integers(2, 11), rng.integers(1, 4)
    times = rng.beta(rng.uniform(0.7, 1), rng.uniform(1, 1.5), (subjects, visits))
    times = times if seed % 3 else np.round(times * 12) / 12
    eigenvalues = (
        rng.uniform(0.3, 1) * (4 if name == "binary" else 1) * rng.uniform(0.2, 0.5) ** np.arange(rank)
    )
    arm = np.arange(subjects)[:, None] % 2
    curves = rng.uniform(-2, 1) + np.sin(rng.uniform(2, 8) * times) + EFFECT * arm
    for k, eigenvalue in enumerate(eigenvalues):
        shape = np.cos(np.pi * k * times) * np.sqrt(2 if k else 1)
        curves += rng.normal(0, np.sqrt(eigenvalue), (subjects, 1)) * shape
    if name == "Gaussian":
        values = rng.normal(curves, 10 ** rng.uniform(-1, 0.3) * np.exp(seed % 2 * (times - 0.5)))
    elif name == "binary":
        values = 1 * (rng.logistic(size=times.shape) < curves)
    else:
        values = rng.poisson(np.exp(curves) * (1 if name == "Poisson" else rng.gamma(2, 0.5, times.shape)))
    columns = {"subject": np.arange(subjects)[:, None], "time": times, "arm": arm, "value": values}
    return pd.DataFrame({k: np.broadcast_to(x, times.shape).ravel() for k, x in columns.items()}), eigenvalues


def outcome(task):
    (data, eigenvalues), start = study(*task), time.perf_counter()
    model = fdastats.FPCA.from_formula(FORMULA + " + arm", data, family=FAMILIES[task[0]], domain=(0, 1))
    res = model.fit(n_jobs=1)
    seconds, true = time.perf_counter() - start, np.r_[EFFECT, eigenvalues[: res.n_components]]
    lower, upper = res.conf_int().to_numpy()[: len(true)].T
    covered = (lower <= true) & (true <= upper)
    return {
        "family": task[0],
        "right rank": 100.0 * (res.n_components == len(eigenvalues)),
        "bias of eigenvalue 1": 100 * (res.eigenvalues.iloc[0] / eigenvalues[0] - 1),
        "covered: eigenvalues": 100 * covered[1:].mean(),
        "effect": 100.0 * covered[0],
        "fit (s)": seconds,
    }


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
    found = pd.DataFrame(in_processes(outcome, [(name, seed) for seed in seeds for name in FAMILIES]))
    show("Percentages, and the mean time on one thread", found.groupby("family", sort=False).mean(), ".1f")
