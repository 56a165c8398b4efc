"""Every public feature through every interface, on a small and a large input.

python benchmarks/features.py
"""

import pickle
import subprocess
import sys
import warnings
from dataclasses import replace
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.api as sm

import fdastats
from fdastats.sklearn import FPCATransformer
from harness import FORMULA, seconds, show
from scale import table

# The formula, the model's options and the fit's.
KINDS = {
    "local-linear": (FORMULA + " + arm", {}, {"method": "local-linear"}),
    "plain": (FORMULA + " + arm", {}, {}),
    "varying": (FORMULA + " + varying(arm)", {}, {}),
    "periodic": ("value ~ fpc(time, subject, period=1.5) + arm", {}, {}),
    "nested": ("value ~ fpc(time, person/subject) + arm", {}, {}),
    "joint": ("value + other ~ fpc(time, subject) + arm", {}, {}),
    "binary": ("high ~ fpc(time, subject) + arm", {"family": sm.families.Binomial()}, {}),
    "survey": (FORMULA + " + arm", {"sampling_weights": "weight"}, {}),
}
USES = {
    "summary": lambda res, _: res.summary().as_text(),
    "transform": lambda res, data: res.transform(data),
    "predict": lambda res, data: res.predict(data),
    "get_prediction": lambda res, data: res.get_prediction(data),
    "curves": lambda res, _: res.curves(),
    "bands": lambda res, _: res.bands("mean", simultaneous=True),
    "plot": lambda res, _: plt.close(res.plot()),
    "bootstrap, 5 refits": lambda res, _: res.bootstrap(5, rng=0),
    "save and load": lambda res, _: pickle.loads(pickle.dumps(res)),
}
OF_ONE_RESPONSE = {
    "curve_bands": lambda res, _: res.curve_bands(),
    "to_curves": lambda res, _: res.to_curves(),
    "get_influence": lambda res, _: res.get_influence().resid_studentized,
    "quantile_residuals": lambda res, _: res.quantile_residuals(0),
    "effect": lambda res, _: res.effect("arm").bands(simultaneous=True),
    "group_curves": lambda res, _: res.group_curves("arm"),
    "centiles": lambda res, data: res.centiles(exog=data[:1]),
    "zscores": lambda res, data: res.zscores(data, conditional=True),
    "cluster": lambda res, _: res.cluster(),
}


def study(subjects, visits):
    data, rng = table(subjects, visits), np.random.default_rng(1)
    person = data["subject"] // 4
    value = data["value"] + rng.normal(size=subjects)[person]
    other = np.sin(data["time"]) * value.groupby(data["subject"]).transform("mean") + rng.normal(
        size=len(data)
    )
    return data.assign(
        value=value, other=other, high=1 * (value > 1.7), person=person, arm=person % 2, weight=1 + person % 3
    )


def fpca_times(data, kind):
    """Milliseconds. Each use is timed on a fresh result, so it pays for the errors if it needs them."""
    (formula, of_model, of_fit), repeats = KINDS[kind], 3 if len(data) < 10_000 else 1

    def fit():
        return fdastats.FPCA.from_formula(formula, data, **of_model).fit(**of_fit)

    times, fitted = {"fit": seconds(fit, repeats)}, fit()
    for name, use in (USES | OF_ONE_RESPONSE).items():
        res = type(fitted)(fitted.model, replace(fitted._fit, estimate=replace(fitted._fit.estimate)))
        res = res.response(formula.split()[0]) if name in OF_ONE_RESPONSE else res
        try:
            times[name] = seconds(partial(use, res, data), 1)
        except ValueError:  # this kind of fit refuses it
            times[name] = np.nan
    return 1000 * pd.Series(times)


def interface_times(data):
    data = data.assign(time=data["time"].round(2)).drop_duplicates(["subject", "time"])
    arrays = [data[name].to_numpy() for name in ("value", "time", "subject")]
    wide = data.pivot_table("value", "subject", "time")
    fits = {
        "formula": lambda: fdastats.FPCA.from_formula(FORMULA, data).fit(),
        "arrays": lambda: fdastats.FPCA(*arrays).fit(),
        "wide": lambda: fdastats.FPCA.from_wide(wide).fit(),
        "scikit-learn": lambda: FPCATransformer().fit_transform(wide.to_numpy()),
    }
    return 1000 * pd.Series({name: seconds(fit) for name, fit in fits.items()})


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
    warnings.filterwarnings("ignore", ".*gross errors")
    plt.switch_backend("agg")
    for size, data in {"300 x 8": study(300, 8), "20,000 x 8": study(20_000, 8)}.items():
        show(f"FPCA, {size} (ms)", {kind: fpca_times(data, kind) for kind in KINDS}, ",.0f")
        show("By interface (ms)", {"fit": interface_times(data)}, ",.0f")
    samples = {
        "50 x 30": table(50, 30),
        "2,000 x 50": table(2000, 50),
        "2,000 x 500, common": table(2000, 500, common=True),
    }
    show("Smooth and Curves (ms)", {size: smooth_times(data) for size, data in samples.items()}, ",.0f")
    for name in ("fdastats", "statsmodels.api"):
        start = partial(subprocess.run, [sys.executable, "-c", f"import {name}"], check=True)
        print(f"import {name}: {seconds(start):.2f} s")
