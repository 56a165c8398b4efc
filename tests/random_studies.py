"""Small random designs, most of them awkward: each fit must give finite results or a clear refusal."""

import sys
import traceback
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm

import fdastats
from support import FORMULA, METHODS


def random_design(seed):
    """2 to 60 subjects with 1 to 30 visits, with ties, gaps, outliers and extreme scales."""
    rng = np.random.default_rng(seed)
    n = int(np.exp(rng.uniform(np.log(2), np.log(61))))
    most = int(np.exp(rng.uniform(np.log(1.5), np.log(31))))
    subject = np.repeat(np.arange(n), rng.integers(rng.integers(1, most + 1), most + 1, n))
    time = rng.uniform(size=len(subject)) ** rng.choice([1, 1, 3])
    if rng.uniform() < 0.4:
        time = np.round(time * (levels := rng.integers(1, 15))) / levels
    if rng.uniform() < 0.2:
        time += rng.uniform(0, 3) * (time > rng.uniform())
    if rng.uniform() < 0.1:
        time = 0.3 * time + rng.uniform(size=n)[subject]
    value = rng.choice([0, 1, 100]) * np.sin(5 * time)
    for k in range(rng.integers(0, 4)):
        value += rng.standard_normal(n)[subject] * np.cos(np.pi * k * time)
    value += rng.choice([0, 1e-6, 0.1, 1, 10]) * rng.standard_t(rng.choice([1, 3, 100]), len(time))
    value = np.round(value) if rng.uniform() < 0.15 else value
    value = (value + rng.choice([0, 1e6])) * 10.0 ** rng.integers(-12, 13)
    time = (time + rng.choice([0, 2452450])) * 10.0 ** rng.integers(-9, 10)
    return pd.DataFrame(
        {"subject": subject, "time": time, "value": value, "x": rng.standard_normal(len(time))}
    )


STRUCTURES = {
    "varying": FORMULA + " + varying(C(subject % 3)) + varying(x)",
    "nested": "value ~ fpc(time, (subject // 3) / subject) + x",
    "periodic": "value ~ fpc(time, subject, period=period) + varying(subject % 2)",
    "joint": "value + I(np.cbrt(value) + x) + I(x.where(subject % 3 > 0)) ~ fpc(time, subject)",
    "binary": "I(value > value.median()) ~ fpc(time, subject) + x",
    "counts": "I(np.floor(np.exp(2 * standardize(value).clip(-4, 4)))) ~ fpc(time, subject)",
}
FAMILIES = {"binary": sm.families.Binomial(), "counts": sm.families.NegativeBinomial(alpha=1)}


def structured_outputs(name, data):
    res = fdastats.FPCA.from_formula(
        STRUCTURES[name],
        data,
        family=FAMILIES.get(name),
        eval_env={"np": np, "period": 0.7 * np.ptp(data["time"])},
    ).fit(n_jobs=1)
    res.summary().as_text()
    bands = [res.bands(what, simultaneous=True) for what in ("mean", *res.effect_curves)]
    own = res.response("value") if name == "joint" else res
    return res.scores, res.llf, res.conf_int(), own.get_prediction().summary_frame(), res.effect_tests, *bands


def outputs(method, data, seed):
    if method in STRUCTURES:
        return structured_outputs(method, data)
    if method in METHODS:
        res = fdastats.FPCA.from_formula(FORMULA + " + x" * (seed % 5 == 0), data).fit(method, n_jobs=1)
        res.summary().as_text()
        limits = res.get_prediction().summary_frame(), res.bands("mean", simultaneous=True), res.conf_int()
        return (
            res.mean,
            res.covariance,
            res.eigenfunctions,
            res.scores,
            res.sigma2_estimates,
            res.bse,
            res.llf,
            *limits,
        )
    model = fdastats.Smooth.from_formula("value ~ curve(time, subject)", data)
    fit = model.fit(n_jobs=1) if method == "Smooth" else model.fit_local(n_jobs=1)
    fit.summary().as_text()
    return fit.curves(), fit.fittedvalues, fit.df, fit.sse


def outcome(task):
    method, seed = task
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            finite = all(
                np.isfinite(np.asarray(part, dtype=float)).all()
                for part in outputs(method, random_design(seed), seed)
            )
            result = "finite" if finite else "FAILED: not finite"
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            ours = (
                type(error) is ValueError and "fdastats" in frame.filename and frame.line.startswith("raise")
            )
            result = "refused" if ours else f"FAILED: {type(error).__name__} in {frame.name}"
    if result == "finite" and caught:
        name = caught[0].category.__name__
        result = (
            "finite, with a ConvergenceWarning" if name == "ConvergenceWarning" else f"FAILED: {caught[0]}"
        )
    if "FAILED" in result:
        print(method, seed, result, file=sys.stderr)
    return {"method": method, "outcome": result}
