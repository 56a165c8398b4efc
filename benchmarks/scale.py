"""Large samples: time beside one grouped pass over the table, memory, growth and threads.

python benchmarks/scale.py [registry] [growth] [likelihood] [dense]

`registry` and `growth` time the local-linear method, and the others the default fit.
"""

import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd

import fdastats
from harness import FORMULA, seconds, show


def table(subjects, visits, common=False, missing=0.0):
    rng = np.random.default_rng(0)
    shape = (subjects, visits)
    time = np.broadcast_to(np.linspace(0, 1, visits), shape) if common else np.sort(rng.uniform(size=shape))
    value = np.exp(time) + np.sin(6 * time) + rng.normal(0, 0.5, shape)
    for k, variance in enumerate([1, 0.4, 0.15]):
        value += rng.normal(0, np.sqrt(variance), (subjects, 1)) * np.cos(np.pi * k * time)
    data = pd.DataFrame(
        {"subject": np.repeat(np.arange(subjects), visits), "time": time.ravel(), "value": value.ravel()}
    )
    return data[rng.uniform(size=len(data)) >= missing].reset_index(drop=True) if missing else data


def fit(data, method):
    return fdastats.FPCA.from_formula(FORMULA, data).fit(method).scores


def measure(data, method, repeats=3):
    one_pass = seconds(lambda: data.groupby("subject")["value"].transform("mean"))
    whole, model = seconds(partial(fit, data, method), repeats), fdastats.FPCA.from_formula(FORMULA, data)
    speed_up = seconds(partial(model.fit, method, n_jobs=1), repeats) / seconds(
        partial(model.fit, method, n_jobs=2), repeats
    )
    del model
    tracemalloc.start()
    fit(data, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    ratios = {
        "fit / groupby": whole / one_pass,
        "extra memory / table": peak / data.memory_usage(deep=True).sum(),
    }
    return {"fit (s)": whole, "groupby (s)": one_pass} | ratios | {"2 threads / 1": speed_up}


def registry():
    sparse, local = table(1_000_000, 8), partial(measure, method="local-linear")
    rows = {
        "1,000,000 x 8": local(sparse),
        "the same, shuffled": local(sparse.sample(frac=1, random_state=0)),
    }
    rows["the same, string ids"] = local(sparse.assign(subject="P" + sparse["subject"].astype(str)))
    del sparse
    rows["10,000 x 1,440"] = local(table(10_000, 1440, common=True))
    rows["the same, 20% missing"] = local(table(10_000, 1440, common=True, missing=0.2))
    show("The local-linear method, from the formula to the scores", pd.DataFrame(rows).T)


def tenfold(shapes, repeats, method):
    times = pd.Series(
        {f"{n:,} x {m:,}": seconds(partial(fit, table(n, m), method), repeats) for n, m in shapes}
    )
    return pd.DataFrame({"fit (s)": times, "over the row above": times / times.shift()})


def growth():
    show("Local-linear: more subjects", tenfold([(10**k, 8) for k in range(3, 7)], 3, "local-linear"))
    show("Local-linear: more visits", tenfold([(1000, 10**k) for k in range(1, 5)], 3, "local-linear"))


def spectra(rng):
    """100 mixtures of nine substances with narrow peaks, at 500 wavelengths and with next to no noise."""
    wavelength = np.linspace(0, 1, 500)[:, None, None]
    centres, widths = rng.uniform(0.03, 0.97, (9, 4)), rng.uniform(0.006, 0.024, (9, 4))
    substances = np.exp(-(((wavelength - centres) / widths) ** 2)).sum(axis=2) * np.geomspace(1, 0.01, 9)
    return rng.normal(rng.uniform(size=(100, 9)) @ substances.T, 1e-3)


def dense():
    rng, rows = np.random.default_rng(0), {}
    walks = rng.normal(rng.normal(size=(3000, 200)).cumsum(axis=1) / np.sqrt(200), 0.1)
    tables = {"100 precise spectra of 500 points": spectra(rng), "3,000 random walks of 200 points": walks}
    tables["300 of those, a fifth missing"] = np.where(
        rng.uniform(size=(300, 200)) < 0.2, np.nan, walks[:300]
    )
    for name, values in tables.items():
        own = seconds(lambda values=values: fdastats.FPCA.from_wide(pd.DataFrame(values)).fit(), 1)
        svd = seconds(partial(np.linalg.svd, np.nan_to_num(values), full_matrices=False), 5)
        rows[name] = {"fit (s)": own, "fit / SVD": own / svd}
    show("The default fit on dense curves with many components", pd.DataFrame(rows).T, ",.1f")


def likelihood():
    tables = {
        "1,000,000 x 8": (1_000_000, 8),
        "10,000 x 1,440": (10_000, 1440, True),
        "the same, 20% missing": (10_000, 1440, True, 0.2),
    }
    rows = {name: measure(table(*shape), "likelihood", 2) for name, shape in tables.items()}
    show("The default fit, from the formula to the scores", pd.DataFrame(rows).T)
    show("Likelihood: more subjects", tenfold([(10**k, 8) for k in range(2, 6)], 2, "likelihood"))


if __name__ == "__main__":
    for part in (registry, growth, likelihood, dense):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
