"""Ordinary tables give the result of a clean one, on every path."""

import datetime as dt

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pytest

import fdastats
from fdastats.data.labels import observed_positions
from support import FORMULA, METHODS, WITH_COVARIATES, clinic, close, fit

START = pd.Timestamp("2021-03-01")
CLEAN = clinic()


def with_incomplete_rows(data):
    extra = pd.concat([data.head(1).assign(**{name: np.nan}) for name in ("value", "time", "subject")])
    return pd.concat([extra, data, data.head(0).reindex([0, 1])], ignore_index=True)


def days(data, unit="ns"):
    return pd.to_timedelta(data["time"], unit="D").astype(f"timedelta64[{unit}]")


VARIANTS = {
    "shuffled": lambda d: d.sample(frac=1, random_state=0),
    "reversed ids": lambda d: d.assign(subject=-d["subject"]),
    "string ids": lambda d: d.assign(subject="p" + d["subject"].astype(str)),
    "mixed ids": lambda d: d.assign(subject=[i if i % 2 else f"p{i}" for i in d["subject"]]),
    "tuple ids": lambda d: d.assign(subject=[("site", i) for i in d["subject"]]),
    "huge ids": lambda d: d.assign(subject=d["subject"] + 2**60),
    "unused categories": lambda d: d.assign(
        subject=pd.Categorical(d["subject"], range(200, -1, -1)),
        sex=pd.Categorical(d["sex"], ["x", "f", "m"]),
    ),
    "duplicated index": lambda d: d.set_axis(["a", "b"] * (len(d) // 2) + ["c"] * (len(d) % 2)),
    "subject in the index": lambda d: d.set_index("subject"),
    "nullable": lambda d: with_incomplete_rows(d).convert_dtypes(),
    "arrow": lambda d: with_incomplete_rows(d).convert_dtypes(dtype_backend="pyarrow"),
    "arrow dictionaries": lambda d: pa.table(d.astype({"sex": "category", "subject": "category"})).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "narrow numbers": lambda d: d.astype({"value": "float32", "time": "int16", "age": "uint8"}),
    "objects": lambda d: with_incomplete_rows(d).astype(object),
    "incomplete rows": with_incomplete_rows,
    "years": lambda d: d.assign(time=d["time"] / 365.25),
    "julian": lambda d: d.assign(time=d["time"] + 2452450),
    "datetimes": lambda d: d.assign(time=START + days(d)),
    "seconds": lambda d: d.assign(time=(START + days(d)).astype("datetime64[s]")),
    "zone": lambda d: d.assign(time=(START.tz_localize("UTC") + days(d)).dt.tz_convert("Europe/Paris")),
    "dates": lambda d: d.assign(time=(START + days(d)).dt.date),
    "arrow dates": lambda d: d.assign(time=(START + days(d)).astype("timestamp[us][pyarrow]")),
    "periods": lambda d: d.assign(time=(START + days(d)).dt.to_period("D")),
    "durations": lambda d: d.assign(time=days(d, "ms")),
}


def fitted(path, data):
    if path in METHODS:
        return fit(data, path, formula=WITH_COVARIATES)
    model = fdastats.Smooth.from_formula("value ~ curve(time, subject)", data)
    return model.fit() if path == "smooth" else model.fit_local()


@pytest.fixture(scope="module", params=[*METHODS, "smooth", "local"])
def reference(request):
    return request.param, fitted(request.param, CLEAN)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_result(reference, name):
    (path, clean), data = reference, VARIANTS[name](CLEAN)
    untouched = data.copy(deep=True)
    res = fitted(path, data)
    pd.testing.assert_frame_equal(data, untouched)
    values, predictions = res.fittedvalues, res.predict(data)
    assert predictions.index.equals(data.index) and values.index.equals(data.dropna().index)
    close(values.sort_index() if name == "shuffled" else values, clean.fittedvalues, 1e-6)
    close(predictions[data["value"].notna().to_numpy()].dropna(), values)
    assert res.summary().frames["Design"].loc["Rows dropped (missing)", "value"] == len(data) - len(CLEAN)
    if path in METHODS:
        close(res.explained_variance_ratio, clean.explained_variance_ratio, 1e-6)
        close(res.bse.iloc[:2], clean.bse.iloc[:2], 1e-5)
        close(
            res.conf_int().loc["PC1 Var"] / res.eigenvalues["PC1"],
            clean.conf_int().loc["PC1 Var"] / clean.eigenvalues["PC1"],
            1e-5,
        )
        close(res.transform(data), res.scores)
        close(res.curves(res.grid), res.curves(), 1e-7)


@pytest.mark.parametrize("name", ["reversed ids", "string ids", "huge ids", "unused categories"])
def test_scores_follow_their_labels(res, method, name):
    data = VARIANTS[name](CLEAN)
    labels = data["subject"].drop_duplicates().tolist()
    scores = fitted(method, data).scores
    assert len(scores) == len(labels)
    close(scores.loc[labels], res.scores, 1e-6)


@pytest.mark.parametrize(("shift", "factor"), [(1e6, 1), (0, 1e-8), (0, -1)])
def test_shifts_and_scales_of_the_values_carry_through(reference, shift, factor):
    path, clean = reference
    res = fitted(path, CLEAN.assign(value=shift + factor * CLEAN["value"]))
    close((res.fittedvalues - shift) / factor, clean.fittedvalues, 1e-6)
    if path in METHODS:
        close(res.eigenfunctions, clean.eigenfunctions, 1e-5)
        close(res.eigenvalues / factor**2, clean.eigenvalues, 1e-5)


def test_dates_come_back_as_dates(method):
    data = VARIANTS["zone"](CLEAN)
    domain = (data["time"].min() + pd.Timedelta(days=10), data["time"].max())
    res = fdastats.FPCA.from_formula(FORMULA, data, domain=domain).fit(method)
    assert res.domain == domain == tuple(res.grid[[0, -1]]) and res.grid.tz == data["time"].dt.tz
    assert (
        res.summary().frames["Design"].loc["Rows outside domain", "value"]
        == (data["time"] < domain[0]).sum()
        > 0
    )
    close(res.curves(["2021-06-01"]), res.curves([pd.Timestamp("2021-06-01", tz="Europe/Paris")]))
    with pytest.raises(ValueError, match="time zone"):
        res.curves([START])


def test_quoted_names_and_transforms(data, method):
    renamed = data.rename(columns={"value": "créat. (mg)", "time": "day no"}).eval("age = age * 1.0")
    renamed["créat. (mg)"] = np.exp(data["value"])
    res = fit(renamed, method, formula="np.log(Q('créat. (mg)')) ~ fpc(Q('day no') / 7, subject=subject)")
    close(res.fittedvalues, fit(data, method).fittedvalues, 1e-6)


def test_arrays_and_wide_tables_match_the_formula(data, res, method):
    exog = pd.DataFrame({"const": 1, "male": data["sex"] == "m", "age": data["age"]})
    close(
        fdastats.FPCA(data["value"], data["time"], data["subject"], exog).fit(method).params, res.params, 1e-6
    )
    long = data.drop_duplicates(["subject", "time"])
    expected, wide = fit(long, method), long.pivot(index="subject", columns="time", values="value")
    plain = fdastats.FPCA(*long[["value", "time", "subject"]].to_numpy().T.tolist()).fit(method)
    close(plain.transform(long), expected.scores)
    for frame in (
        wide,
        wide.rename(columns=str).iloc[::-1, ::-1],
        wide.astype("Float64").reindex([*wide.index, 999]),
    ):
        from_wide = fdastats.FPCA.from_wide(frame).fit(method)
        close(from_wide.scores, expected.scores)
        close(from_wide.transform(frame), expected.scores)
        close(from_wide.fittedvalues.sort_index(), expected.fittedvalues)


@pytest.mark.parametrize(
    "terms", ["center(age) * C(sex, Sum)", "bs(age, df=4):sex", "C(age // 10) - 1 + I(age > 45)"]
)
def test_covariates_are_coded_as_patsy_codes_them(data, terms):
    table = pd.concat([data, data.head(1).assign(age=np.nan)], ignore_index=True).convert_dtypes()
    model = fdastats.FPCA.from_formula(f"{FORMULA} + {terms}", table)
    expected = patsy.dmatrix(terms.replace("- 1", ""), data, return_type="dataframe").iloc[:, 1:]
    assert model.exog_names == list(expected.columns)
    close(model.exog, expected)


def test_subset_missing_and_the_callers_names(data):
    def halved(x):
        return x / 2

    dose = np.cos(np.arange(len(data)))  # noqa: F841
    res = fdastats.FPCA.from_formula(
        "halved(value) ~ fpc(time, subject) + dose", data, subset=data["age"] > 40
    ).fit()
    kept = data.assign(value=halved(data["value"]), dose=np.cos(np.arange(len(data)))).query("age > 40")
    close(res.params, fit(kept, formula=FORMULA + " + dose").params)
    with pytest.raises(ValueError, match="missing entry, in .*'time'"):
        fdastats.FPCA.from_formula(FORMULA, with_incomplete_rows(data), missing="raise")


def test_later_changes_to_the_table_do_not_reach_the_fit(data):
    arrays = [data[name].to_numpy(copy=True) for name in ("value", "time", "subject", "age")]
    model = fdastats.FPCA(*arrays)
    before = model.fit().params
    for array in arrays:
        array[:] = 0
    close(model.fit().params, before, 0)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_polars_and_arrow_tables_match_pandas(reference, convert):
    (path, clean), table = reference, convert(CLEAN)
    res = fitted(path, table)
    close(res.fittedvalues, clean.fittedvalues)
    close(res.predict(table), clean.fittedvalues)
    close(
        fdastats.FPCA(table["value"], table["time"], table["subject"], table.select(["age"])).exog,
        CLEAN[["age"]],
    )


def test_a_polars_wide_table_keeps_its_times():
    months = [0, 1, 2, 3, 6, 12, 24]
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 7)).cumsum(axis=1), columns=months)
    table = pl.from_pandas(wide.rename(columns=str))
    res = fdastats.Smooth.from_wide(table).fit()
    assert res.domain == (0, 24)
    close(res.fittedvalues, fdastats.Smooth.from_wide(wide).fit().fittedvalues)
    with pytest.raises(ValueError, match="headers.*'id'"):
        fdastats.FPCA.from_wide(table.with_row_index("id"))


def with_units(data):
    units = pd.DataFrame({"time": ["days"], "value": ["mg/dl"], "age": ["years"]})
    return pd.concat([units, data.astype(str)], ignore_index=True)


@pytest.mark.parametrize(
    ("spoil", "formula", "message"),
    [
        (with_units, FORMULA, "'time' holds text such as 'days'.*to_numeric.*coerce"),
        (with_units, "np.log(value) ~ fpc(time.astype(float), subject)", "such as 'mg/dl'"),
        (lambda d: d.rename(columns={"time": "Time"}), FORMULA, "Did you mean 'Time'"),
        (lambda d: d.rename(columns={"time": " time"}), FORMULA, "Did you mean ' time'"),
        (lambda d: d.rename(columns={"subject": "ID"}), "value ~ fpc(time, id)", "Did you mean 'ID'"),
        (lambda d: d.assign(value=np.where(d["value"] > 3, "y", "n")), FORMULA, r"map\({'n': 0, 'y': 1}\)"),
        (lambda d: d.assign(value=d["value"].astype(str) + " mg"), FORMULA, "str.extract"),
    ],
)
def test_messages_name_the_cell_or_column_at_fault(spoil, formula, message):
    with pytest.raises(ValueError, match=message):
        fit(spoil(CLEAN), formula=formula)


def test_messages_on_new_rows_name_it_too(res):
    with pytest.raises(ValueError, match="such as 'days'"):
        res.transform(with_units(CLEAN))
    with pytest.raises(ValueError, match="Did you mean 'Age'"):
        res.predict(CLEAN.rename(columns={"age": "Age"}))


@pytest.mark.parametrize(("observed", "wanted"), [("2", 2), (2, "2"), ("002", 2.0)])
def test_an_id_of_two_types_is_refused(observed, wanted):
    with pytest.raises(ValueError, match=f"{observed!r}.*{wanted!r}"):
        observed_positions(pd.Index([observed]), pd.Index([wanted]))
    assert observed_positions(pd.Index(["new", observed]), pd.Index([5, observed])).tolist() == [-1, 1]


def test_observed_visits_whose_id_has_another_type_are_refused(res):
    rows = CLEAN[CLEAN["subject"] == 2]
    for predict in (res.predict, res.get_prediction):
        with pytest.raises(ValueError, match="'2'.* 2"):
            predict(rows, observed=rows.assign(subject="2"))
    close(res.predict(rows, observed=rows), res.fittedvalues[rows.index])


def test_a_subject_without_its_covariates_gets_a_row_of_nan(res):
    data = CLEAN.assign(age=CLEAN["age"].mask(CLEAN["subject"] == 3))
    with pytest.warns(UserWarning, match="1 subject.*such as 3") as caught:
        scores = res.transform(data)
    assert len(caught) == 1 and scores.index.equals(res.scores.index) and scores.loc[3].isna().all()
    close(scores.drop(3), res.scores.drop(3))


@pytest.mark.parametrize("length", [pd.Timedelta(days=60), dt.timedelta(60), np.timedelta64(1440, "h")])
def test_any_duration_is_a_bandwidth_or_a_period(length):
    close(fit(VARIANTS["datetimes"](CLEAN), "local-linear", bandwidth=length).bandwidths, [60, 60, 60])
    assert fdastats.basis.Fourier(3, length).period == 60


def test_an_iso_domain_may_cross_a_clock_change():
    def domain(*ends):
        return fdastats.FPCA.from_formula(FORMULA, VARIANTS["zone"](CLEAN), domain=ends).domain

    expected = tuple(pd.DatetimeIndex(["2021-03-10", "2021-09-01"], tz="Europe/Paris"))
    assert domain("2021-03-10T00:00+01:00", "2021-09-01T00:00+02:00") == expected
    assert domain("2021-03-10", "2021-08-31T22:00Z") == domain(expected[0], "2021-09-01") == expected
    assert domain(*(dt.datetime.fromisoformat(end.isoformat()) for end in expected)) == expected
    with pytest.raises(ValueError, match="clock change.*offset"):
        domain("2021-03-10", "2021-10-31 02:30")


@pytest.mark.parametrize("respell", [lambda s: s + " ", str.upper, lambda s: s.replace("é", "e\u0301")])
@pytest.mark.parametrize("name", ["subject", "sex"])
def test_a_label_spelt_two_ways_is_pointed_out(name, respell):
    data = CLEAN.assign(**{name: "café" + CLEAN[name].astype(str)})
    row = data["subject"].duplicated().idxmax()
    data.loc[row, name] = respell(data.loc[row, name])
    with pytest.warns(UserWarning, match=f"{name}.* has both") as caught:
        fdastats.FPCA.from_formula(WITH_COVARIATES, data)
    assert len(caught) == 1 and caught[0].filename == __file__
