"""Every public feature through every interface, on a small and a large input.

python benchmarks/features.py
"""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd

import fdastats
from harness import FORMULA, METHODS, seconds, show
from scale import table


def fpca_times(data, method):
    """Milliseconds. What a result computes once and keeps is timed on a fresh result."""
    data = data.assign(x=np.random.default_rng(0).normal(size=len(data)))
    model = fdastats.FPCA.from_formula(FORMULA, data)
    repeats = 3 if len(data) < 10_000 else 1
    times = {"fit, formula": seconds(lambda: fdastats.FPCA.from_formula(FORMULA, data).fit(method), repeats)}
    arrays = [data[name].to_numpy() for name in ("value", "time", "subject")]
    times["fit, arrays"] = seconds(lambda: fdastats.FPCA(*arrays).fit(method), repeats)
    wide = data.assign(time=data["time"].round(2)).pivot_table("value", "subject", "time")
    times["fit, wide"] = seconds(lambda: fdastats.FPCA.from_wide(wide).fit(method), repeats)
    times["fit, a covariate"] = seconds(
        lambda: fdastats.FPCA.from_formula(FORMULA + " + x", data).fit(method), repeats
    )
    fresh = [model.fit(method) for _ in range(repeats)]
    res, saved = fresh[0], pickle.dumps(fresh[0])
    times["summary"] = seconds(lambda: fresh.pop().summary().as_text(), repeats)
    uses = {
        "transform": lambda: res.transform(data),
        "predict": lambda: res.predict(data),
        "get_prediction": lambda: res.get_prediction(data).summary_frame(),
        "curves": res.curves,
        "to_curves": res.to_curves,
        "bands": lambda: res.bands("mean", simultaneous=True),
        "bootstrap, 5 refits": lambda: res.bootstrap(5, rng=0),
        "save": lambda: pickle.dumps(res),
        "load": lambda: pickle.loads(saved),
    }
    return 1000 * pd.Series(times | {name: seconds(use, repeats) for name, use in uses.items()})


def smooth_times(data):
    model, at = fdastats.Smooth.from_formula("value ~ curve(time, subject)", data), np.linspace(0.1, 0.9, 101)
    fit, local = model.fit(), model.fit_local()
    curves = fit.curves
    uses = {
        "fit": model.fit,
        "fit, per curve": lambda: model.fit(per_curve=True),
        "fit, leave-one-out": lambda: model.fit("cv"),
        "fit, target df": lambda: model.fit(df=6),
        "predict": lambda: fit.predict(data),
        "standard errors": lambda: fit.standard_errors(at),
        "summary": lambda: fit.summary().as_text(),
        "fit_local": model.fit_local,
        "local curves": lambda: local.curves(at),
        "Curves: derivatives": lambda: curves(at, 2),
        "Curves: covariance": lambda: curves.cov(at),
        "Curves: pca": curves.pca,
        "Curves: product": lambda: curves * curves,
        "save and load": lambda: pickle.loads(pickle.dumps(fit)),
    }
    return 1000 * pd.Series(
        {name: seconds(use, 3 if len(data) < 10_000 else 1) for name, use in uses.items()}
    )


if __name__ == "__main__":
    samples = {"300 x 8": table(300, 8), "30,000 x 8": table(30_000, 8)}
    times = {
        f"{method}, {size}": fpca_times(data, method) for method in METHODS for size, data in samples.items()
    }
    show("FPCA (ms)", times, ",.0f")
    samples = {
        "50 x 30": table(50, 30),
        "2,000 x 50": table(2000, 50),
        "2,000 x 500, common": table(2000, 500, common=True),
    }
    show("Smooth and Curves (ms)", {size: smooth_times(data) for size, data in samples.items()}, ",.0f")
    for name in ("fdastats", "statsmodels.api"):
        start = partial(subprocess.run, [sys.executable, "-c", f"import {name}"], check=True)
        print(f"import {name}: {seconds(start):.2f} s")
