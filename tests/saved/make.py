"""Save results of every kind in the current format, with what they answer today.

Run this once for each new format version. Files of a released version are never made again.
"""

import datetime as dt
import importlib.util
import json
import pickle
import sys
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import statsmodels.api as sm

import fdastats
from fdastats import FPCA, Smooth, basis
from fdastats.storage import FORMAT_VERSION

START = pd.Timestamp("2020-01-01")
OFFSET = 25


def decades(age):
    return age / 10


def decaying(times):
    return np.exp(-20 * np.abs(times[:, None] - times)) + np.eye(len(times))


FUNCTIONS = {"decades": decades, "decaying": decaying, "error_cov": decaying}


def labels():
    """Indexes of every ordinary kind, by name."""
    dates = pd.date_range("2020-10-24", periods=4)
    kinds = {
        "range": pd.RangeIndex(3, 11, 2),
        "large": pd.Index([2**63 + k for k in range(4)]),
        "float32": pd.Index([0.5, 1, 2, np.nan], dtype="float32"),
        "text": pd.Index(["a", "b", "é", None]),
        "mixed": pd.Index([1, "a", 2.5, b"b", None]),
        "tuples": pd.Index([("a", 1), ("a", 2), ("b", dates[0])], tupleize_cols=False),
        "levels": pd.MultiIndex.from_product([["a", "b"], dates[:2]], names=["site", None]),
        "categorical": pd.CategoricalIndex(["b", "a", "c", None], ["c", "b", "a", "d"], ordered=True),
        "bins": pd.CategoricalIndex(pd.cut([1, 2, 3], 3)),
        "intervals": pd.interval_range(0, 4),
        "dates": dates,
        "seconds": dates[[0, 1, 3]].as_unit("s").insert(1, pd.NaT),
        "zone": dates.tz_localize("Europe/Paris"),
        "utc": dates.tz_localize("UTC"),
        "offset": dates.tz_localize(dt.timezone(dt.timedelta(hours=5.5))),
        "date": pd.Index(dates.date),
        "datetime": pd.Index(dates.tz_localize("Europe/Paris").to_pydatetime(), dtype=object),
        "time": pd.Index([dt.time(hour) for hour in range(4)]),
        "months": pd.period_range("2020-01", periods=4, freq="M"),
        "quarters": pd.period_range("2020Q1", periods=4, freq="Q-MAR"),
        "timedeltas": pd.to_timedelta([1, 2, 5], unit="h"),
        "decimal": pd.Index([Decimal(k) / 10 for k in range(1, 5)]),
        "fraction": pd.Index([Fraction(k, 3) for k in range(4)]),
        "uuid": pd.Index([UUID(int=k) for k in range(4)]),
        "Int64": pd.Index([2**60 + 1, 2**60, 1, None], dtype="Int64"),
        "Float32": pd.Index([0.5, 1, 2, None], dtype="Float32"),
        "string": pd.Index(["a", "b", "c", None], dtype="string"),
    }
    if importlib.util.find_spec("pyarrow"):
        import pyarrow as pa

        for name in ("large", "text", "zone", "date", "timedeltas", "decimal", "Int64"):
            array = pa.array(kinds[name].tolist(), pa.uint64() if name == "large" else None, from_pandas=True)
            kinds[f"arrow-{name}"] = pd.Index(pd.arrays.ArrowExtensionArray(array))
    return {name: index if index.nlevels > 1 else index.rename(name) for name, index in kinds.items()}


def visits():
    data = fdastats.simulate.paper_design().draw(20, rng=0).data
    data = data.assign(age=30 + data["subject"] % 7, sex=np.where(data["subject"] % 2, "f", "m"))
    return data.assign(day=(400 * data["time"]).round()).drop(columns="signal")


def with_dates(data):
    date = START + pd.to_timedelta(data["day"], unit="D")
    zoned = date.dt.tz_localize("Europe/Paris")
    return data.assign(date=date, zoned=zoned, name="s" + data["subject"].astype(str))


def brownian():
    """A wide table of rough curves, which the likelihood method fits with a serial term."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(40, 16)).cumsum(axis=1) + 0.3 * rng.normal(size=(40, 16)))


def results(data):
    """Results by name. The names end in 'limits' if those were computed, and 'removed' without the visits."""
    models = {
        "numbers": FPCA.from_formula("value ~ fpc(time, subject)", data),
        "dates": FPCA.from_formula("value ~ fpc(date, subject) + center(np.log(age)) + C(sex)", data),
        "zone": FPCA.from_formula("value ~ fpc(zoned, name) + bs(age, df=3) + C(sex, Sum)", data),
        "function": FPCA.from_formula("value ~ fpc(time, name) + decades(age - OFFSET) + sex", data),
        "wide": FPCA.from_wide(brownian()),
    }
    states = {"numbers": ["fresh", "limits", "removed"], "dates": ["limits"], "function": ["removed"]}
    for name, model in models.items():
        for method in ("local-linear", "likelihood"):
            for state in states.get(name, ["fresh", "removed"]):
                res = model.fit(method, grid=16 if name == "wide" else 11)
                if state == "limits":
                    res.summary()
                elif state == "removed":
                    res.remove_data()
                yield f"fpca-{name}-{method}-{state}", res
    varying = FPCA.from_formula("value ~ fpc(date, name) + varying(sex) + age", data).fit(grid=11)
    varying.remove_data()
    yield "fpca-varying-likelihood-removed", varying
    nested = FPCA.from_formula("value ~ fpc(date, age/name, period='300D')", data).fit(grid=11)
    yield "fpca-nested-likelihood-limits", nested
    counts = data.assign(value=np.exp(data["value"] / 2).round())
    options = {"family": sm.families.NegativeBinomial(alpha=1), "exposure": "age", "sampling_weights": "age"}
    yield (
        "fpca-counts-likelihood-limits",
        FPCA.from_formula("value ~ fpc(date, name) + sex", counts, **options).fit(grid=11),
    )
    both = data.assign(other=(data["value"] + np.sin(1000 * data["time"])).where(data["subject"] != 1))
    joint = FPCA.from_formula("value + other ~ fpc(date, name) + age", both).fit(grid=11)
    yield "fpca-joint-likelihood-limits", joint
    yield "classes-joint", joint.cluster(2)
    (other := joint.response("other")).remove_data()
    yield "fpca-response-likelihood-removed", other
    model = Smooth.from_formula("value ~ curve(zoned, name)", data, basis.BSpline(6), weights="age")
    yield "smooth-zone", (smooth := model.fit())
    yield "curves-zone", smooth.curves.derivative()
    yield "pca-zone", smooth.curves.pca(2)
    (smooth := model.fit(per_curve=True)).remove_data()
    yield "smooth-zone-removed", smooth
    formula = "value ~ curve(time, subject)"
    for name, error_cov in {"function": decaying, "ar1": fdastats.ar1(0.3)}.items():
        yield (
            f"smooth-{name}",
            Smooth.from_formula(formula, data, basis.Fourier(3), error_cov=error_cov).fit(),
        )
    table = pd.DataFrame({"level": 1.0, "bend": np.linspace(0, 1, 5) ** 2}, np.linspace(0, 1, 5))
    yield "smooth-empirical", Smooth.from_formula(formula, data, basis.Empirical(table), 1).fit(1.0)
    yield "local-numbers", Smooth.from_formula(formula, data).fit_local()


def answers(name, result, rows):
    """What the result called `name` says of itself and of `rows`, as tables by name."""
    if name.startswith("curves"):
        return {"values": result().iloc[:, ::40], "integral": result.integral()}
    if name.startswith("pca"):
        scores = result.transform(2 * result.mean)
        return {"eigenvalues": result.eigenvalues, "scores": result.scores, "transform": scores}
    if "wide" in name:
        rows = rows.assign(time=15 * rows["time"])
    if "counts" in name:
        rows = rows.assign(value=np.exp(rows["value"] / 2).round())
    if "joint" in name or "response" in name:
        rows = rows.assign(other=rows["value"].where(rows["subject"] == 0))
    if name.startswith("classes"):
        return {"means": result.means, "criteria": result.criteria, "new": result.predict_proba(rows)}
    found = {"predict": result.predict(rows)}
    if name.startswith("local"):
        return found | {"df": result.df, "sse": result.sse}
    if name.startswith("smooth"):
        found |= {"params": result.params, "sigma2": result.sigma2}
        if "zone" not in name:
            found["transform"] = result.transform(rows).coefficients
        if "removed" not in name:
            found["standard_errors"] = result.standard_errors().iloc[:, ::40]
        return found
    found |= {key: getattr(result, key) for key in ("params", "mean", "eigenfunctions", "scores")}
    found |= {"transform": result.transform(rows), "population": result.predict(rows, which="mean")}
    if "fresh" not in name:
        found |= {"bse": result.bse, "conf_int": result.conf_int()}
        found |= {"mean_band": result.bands(), "PC1_band": result.bands("PC1")}
        own = result.response("other") if "joint" in name else result
        found["prediction_limits"] = own.get_prediction(rows).summary_frame()
    if "joint" in name or "counts" in name:
        found["centiles"] = result.centiles()
    if "nested" in name:
        found |= {"icc": result.icc_limits(over_time=True), "scores of ages": result.level("age").scores}
    if "varying" in name:
        found |= {"effect_band": result.bands("sex[T.m]"), "tests": result.effect_tests}
        found |= {"groups": result.group_curves(), "curves": result.curves()}
    return found


def read_visits(folder):
    return with_dates(pd.read_csv(folder / "visits.csv"))


def write(folder):
    folder.mkdir()
    data = visits()
    data[data["subject"] < 2].to_csv(folder / "visits.csv", index=False)
    rows, found = read_visits(folder), {}
    for name, result in results(with_dates(data)):
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(result))
        found[name] = {key: table.to_numpy().tolist() for key, table in answers(name, result, rows).items()}
    (folder / "answers.json").write_text(json.dumps(found))


if __name__ == "__main__":
    write(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / f"format-{FORMAT_VERSION}")
