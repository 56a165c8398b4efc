"""Saved results open whole, in a fresh process and in later releases."""

import copy
import enum
import io
import json
import os
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import patsy
import pytest
from scipy.special import expit

import fdastats
from fdastats import basis, storage
from fdastats.storage import format1
from saved import make
from support import FORMULA, ROOT, close, fit, paper, study

SAVED = ROOT / "tests/saved"
ANSWERS = {file.parent.name: json.loads(file.read_text()) for file in sorted(SAVED.glob("*/answers.json"))}
load = fdastats.FPCAResults.load
needs_python_311 = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="the stored functions are 3.11's"
)

LOAD = """
import pickle, sys
def decades(age):
    return age / 10
res, rows = pickle.load(sys.stdin.buffer)
pickle.dump((res.get_prediction(rows).summary_frame(), res.transform(rows), str(res.summary())), sys.stdout.buffer)
"""


class Arm(enum.Enum):
    CONTROL = 0
    TREATED = 1


def reloaded(result, **options):
    return load(io.BytesIO(pickle.dumps(result)), **options)


def stored(contents):
    """The plain values in a file, which may name nothing but NumPy's arrays and `restore`."""

    class Plain(pickle.Unpickler):
        def find_class(self, module, name):
            if (module, name) == ("fdastats.storage", "restore"):
                return lambda version, values: values
            assert module.partition(".")[0] == "numpy"
            return super().find_class(module, name)

    return Plain(io.BytesIO(contents)).load()


@pytest.mark.parametrize("remove_data", [False, True])
def test_a_fresh_process_predicts_identically(data, method, remove_data):
    def decades(age):
        return age / 10

    table = data.copy()
    formula = FORMULA + " + bs(decades(age), df=3) + C(sex, Sum) + standardize(np.sqrt(age) % 1)"
    res, rows = fdastats.FPCA.from_formula(formula, table).fit(method), data.tail(30)
    expected = res.get_prediction(rows).summary_frame(), res.transform(rows), str(res.summary())
    table["age"] = 0
    if remove_data:
        res.remove_data()
    done = subprocess.run(
        [sys.executable, "-c", LOAD], input=pickle.dumps((res, rows)), capture_output=True, check=True
    )
    limits, scores, summary = pickle.loads(done.stdout)
    assert limits.equals(expected[0]) and scores.equals(expected[1]) and summary == expected[2]


def test_remove_data_leaves_no_rows(method, tmp_path):
    data = paper(20, visits=lambda rng: rng.uniform(size=2000))
    model = fdastats.FPCA.from_formula(FORMULA, data)
    res = model.fit(method)
    assert len(res.resid) == len(data)
    res.save(tmp_path / "fit.pickle", remove_data=True)
    saved = (tmp_path / "fit.pickle").read_bytes()
    assert not any(value.tobytes() in saved for value in data["value"].to_numpy()[::500])
    assert len(saved) < 8 * len(data) and res.resid is None and len(res.model.endog) == 0
    loaded = fdastats.FPCAResults.load(tmp_path / "fit.pickle")
    close(loaded.curves(), model.fit(method).curves(), 0)
    assert loaded.nobs == len(data) and loaded.bands("PC1").equals(res.bands("PC1"))
    with pytest.raises(ValueError, match="remove_data"):
        loaded.bootstrap(5)


@pytest.mark.filterwarnings("ignore:.*gross errors")
@pytest.mark.parametrize("remove_data", [False, True])
def test_gross_errors_and_changing_noise_are_saved(remove_data):
    data = study(noise=lambda rng, t, x: rng.normal(0, 0.1 + 0.7 * t))
    data.loc[20, "value"] *= 10
    res, rows = fit(data, "likelihood"), data.head(60)
    assert res.outliers.index.tolist() == [20] and res.noise_sd.max() > 2 * res.noise_sd.min()
    outliers, noise_sd, summary = res.outliers, res.noise_sd, str(res.summary())
    limits, scores = res.get_prediction(rows).summary_frame(), res.transform(rows)
    res.save(file := io.BytesIO(), remove_data=remove_data)
    loaded = load(io.BytesIO(saved := file.getvalue()))
    assert str(loaded.summary()) == summary and loaded.transform(rows).equals(scores)
    assert loaded.get_prediction(rows).summary_frame().equals(limits)
    found = [v.tobytes() in saved or v.tobytes()[::-1] in saved for v in data["value"].to_numpy()]
    if remove_data:
        assert not any(found) and f"{data.loc[20, 'value']:.4f}"[:-1].encode() not in saved
    else:
        assert all(found) and loaded.outliers.equals(outliers) and loaded.noise_sd.equals(noise_sd)


@pytest.mark.parametrize(
    "functions",
    [
        basis.BSpline(8),
        basis.Fourier(5),
        basis.Constant(),
        basis.Monomial(3),
        basis.Power([0, 0.5]),
        basis.Exponential([0, 1]),
        basis.Wavelet(4),
        basis.Empirical(pd.DataFrame({"a": np.linspace(1, 2, 5)}, np.linspace(0, 1, 5))),
    ],
    ids=lambda functions: type(functions).__name__,
)
def test_smooths_and_curves_are_saved_on_every_basis(functions):
    data = paper(6, visits=np.linspace(0, 1, 25))
    model = fdastats.Smooth.from_formula(
        "value ~ curve(time, subject)", data, functions, error_cov=lambda t: np.diag(1 + t)
    )
    fit = model.fit()
    loaded, pca = pickle.loads(pickle.dumps((fit, fit.curves.pca(1))))
    assert loaded.basis == fit.basis and str(loaded.summary()) == str(fit.summary())
    assert loaded.standard_errors().equals(fit.standard_errors())
    close(pca.transform(loaded.curves), pca.scores)
    loaded.remove_data()
    close(pickle.loads(pickle.dumps(loaded)).predict(data), fit.fittedvalues)


@pytest.mark.parametrize(
    "term",
    [
        "I(age - table.age.mean())",
        "I(age / table['age'].std() / len(table))",
        "bs(age, knots=table.age.quantile([0.3, 0.6]))",
        "centred(age)",
        "shifted(age, table)",
        "I(age - columns['age'].mean())",
        "subject.map(table.groupby('subject').value.first())",
    ],
)
def test_a_table_that_the_formula_mentions_stays_out_of_the_file(data, term):
    rng = np.random.default_rng(0)
    table = data.assign(value=data["value"] + rng.normal(size=len(data)), name="Ada Lovelace")
    names = {
        "table": table,
        "columns": {name: column.to_numpy() for name, column in table.items()},
        "centred": lambda age: age - table.age.mean(),
        "shifted": lambda age, table: age - table.age.mean(),
    }
    res = fdastats.FPCA.from_formula(f"{FORMULA} + {term}", table, eval_env=names).fit("local-linear")
    res.save(file := io.BytesIO(), remove_data=True)
    saved = file.getvalue()
    assert b"Lovelace" not in saved and stored(saved)["model"]["study"] is None
    assert not any(v.tobytes() in saved or v.tobytes()[::-1] in saved for v in table["value"].to_numpy())
    needs_names = term.startswith(("centred", "shifted", "subject"))
    loaded = load(io.BytesIO(saved), eval_env=names if needs_names else {"table": table.assign(age=0)})
    assert loaded.predict(data.head(9)).equals(res.predict(data.head(9)))


def test_a_missing_function_is_named_only_when_rows_are_read(data, tmp_path):
    def decades(age):
        return age / 10

    res = fdastats.FPCA.from_formula(FORMULA + " + decades(age)", data).fit("local-linear")
    res.save(file := tmp_path / "fit.pickle")
    lacking = load(file, eval_env={})
    assert str(lacking.summary()) == str(res.summary()) and lacking.predict().equals(res.predict())
    with pytest.raises(ValueError, match=r"'decades'.*eval_env=\{'decades'"):
        lacking.predict(data)
    for loaded in (load(file), pickle.loads(file.read_bytes()), pd.read_pickle(file)):
        assert loaded.predict(data).equals(res.predict(data))
    assert reloaded(lacking, eval_env={"decades": decades}).predict(data).equals(res.predict(data))


def test_modules_library_functions_and_constants_need_no_namespace(data):
    names = {
        "numpy": np,
        "log": np.log,
        "expit": expit,
        "bs": patsy.bs,
        "knots": [45, 55],
        "old": Decimal(50),
    }
    terms = " + bs(numpy.abs(age), knots=knots) + expit(log(age) % 0.1) + I(age > old)"
    terms += " + cr(age % 7, df=3, constraints='center')"
    res = fdastats.FPCA.from_formula(FORMULA + terms, data, eval_env=names).fit("local-linear")
    assert stored(pickle.dumps(res))["__record__"] == "fpca"
    log = "the caller's own log"  # noqa: F841
    assert pickle.loads(pickle.dumps(res)).predict(data).equals(res.predict(data))


def test_a_transform_of_the_users_keeps_its_state(data):
    class Above:
        def memorize_chunk(self, x):
            self.least = x.min()

        def memorize_finish(self):
            pass

        def transform(self, x):
            return x - self.least

    names = {"above": patsy.stateful_transform(Above)}
    res = fdastats.FPCA.from_formula(FORMULA + " + above(age)", data, eval_env=names).fit("local-linear")
    close(reloaded(res, eval_env=names).predict(data.head(2)), res.fittedvalues.head(2))


def test_copies_keep_functions_and_are_independent(data):
    names = {"f": lambda age: age / 10, "np": np}
    model = fdastats.FPCA.from_formula(FORMULA + " + np.log(f(age))", data, eval_env=names)
    res = model.fit("local-linear")
    for clone in (copy.copy(res), copy.deepcopy(res), pickle.loads(pickle.dumps(model)).fit("local-linear")):
        assert clone.params.equals(res.params)
        clone.remove_data()
    assert len(res.resid) == len(data) and copy.deepcopy(res).predict(data).equals(res.predict(data))


def test_an_error_covariance_function_is_needed_only_for_new_times():
    data, new = paper(6), paper(3, seed=1).query("0.1 < time < 0.9")
    model = fdastats.Smooth.from_formula(
        "value ~ curve(time, subject)", data, error_cov=lambda t: np.diag(1 + t)
    )
    res = model.fit()
    assert reloaded(res).standard_errors().equals(res.standard_errors())
    with pytest.raises(ValueError, match="'error_cov'.*eval_env"):
        reloaded(res).transform(new)
    res.remove_data()
    assert not any(
        t.tobytes()[::-1] in pickle.dumps(res)
        for t in np.sort(data["time"])[1:-1:2]
        if t not in res.basis.breaks
    )
    loaded = reloaded(res, eval_env={"error_cov": lambda t: np.diag(1 + t)})
    assert loaded.transform(new).coefficients.equals(res.transform(new).coefficients)


@pytest.mark.parametrize("cause", ["disk", "label"])
def test_a_failed_save_changes_nothing(data, cause, tmp_path, monkeypatch):
    class Local(int):
        pass

    def full(descriptor):
        raise OSError("No space left on device")

    labels = pd.Series(map(Local, data["subject"]), dtype=object) if cause == "label" else data["subject"]
    res, file = fit(data.assign(subject=labels), "local-linear"), tmp_path / "fit.pickle"
    file.write_bytes(b"older")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(
        (OSError, AttributeError, pickle.PicklingError), match="space" if cause == "disk" else "Local"
    ):
        res.save(file, remove_data=True)
    assert (
        file.read_bytes() == b"older" and list(tmp_path.iterdir()) == [file] and len(res.resid) == len(data)
    )


def test_saving_keeps_a_files_permissions_and_links(res, tmp_path):
    file, link = tmp_path / "fit.pickle", tmp_path / "link.pickle"
    file.touch(0o600)
    link.symlink_to(file)
    res.save(str(link))
    assert link.is_symlink() and file.stat().st_mode & 0o777 == 0o600 and load(file).params.equals(res.params)


def test_limits_are_in_the_file(data, method):
    res = fit(data, method)
    computed = stored(pickle.dumps(res))["computed"]
    assert set(computed) > {"reference", "design", "uncertainty", "levels", "llf", "local", "n_outliers"}
    assert computed["uncertainty"] and (computed["local"] is None) == (method == "local-linear")
    assert reloaded(res).bands("PC1").equals(res.bands("PC1"))


@pytest.mark.parametrize("kind", make.labels())
def test_labels_of_every_kind_come_back(kind):
    labels = make.labels()[kind]
    curves = fdastats.Curves(basis.Constant(domain=(0, 1)), pd.DataFrame(np.ones(len(labels)), labels))
    assert stored(pickle.dumps(curves))["__record__"] == "curves"
    loaded = reloaded(curves).labels
    pd.testing.assert_index_equal(loaded, labels, exact=True)
    assert list(map(type, loaded)) == list(map(type, labels))
    assert getattr(loaded, "freq", None) == getattr(labels, "freq", None)


@pytest.mark.parametrize("kind", make.labels())
def test_a_fit_knows_its_subjects_and_levels_after_loading(data, kind):
    labels = make.labels()[kind].to_flat_index().dropna()
    rows = data.set_axis(labels[data.index % len(labels)])
    rows = rows.assign(subject=labels[data["subject"] % len(labels)], group=labels[data.index % 2])
    res = fit(rows, "local-linear", formula=FORMULA + " + C(group)", bandwidth=150)
    loaded = reloaded(res)
    pd.testing.assert_frame_equal(loaded.scores, res.scores)
    pd.testing.assert_series_equal(loaded.resid, res.resid)
    pd.testing.assert_series_equal(loaded.predict(rows), res.predict(rows))


def test_a_zone_from_dateutil_comes_back():
    dates = pd.date_range("2020-10-24", periods=3, tz="dateutil/Europe/Paris")
    assert reloaded(
        fdastats.Curves(basis.Constant(domain=(0, 1)), pd.DataFrame([1, 2, 3], dates))
    ).labels.equals(dates)


def test_labels_of_the_users_own_class_are_left_to_pickle():
    curves = fdastats.Curves(basis.Constant(domain=(0, 1)), pd.DataFrame([1, 2], [*Arm]))
    assert reloaded(curves).labels.tolist() == [Arm.CONTROL, Arm.TREATED]


@pytest.mark.parametrize("name", ["likelihood", "local-linear", "local", "smooth"])
def test_the_first_files_open(name):
    res = fdastats.FPCAResults.load(SAVED / f"format-1/{name}.pickle")
    rows = pd.read_csv(SAVED / "format-1/rows.csv", parse_dates=["date"])
    close(res.predict(rows), json.loads((SAVED / "format-1/predictions.json").read_text())[name], 1e-6)
    assert "No. Subjects" in res.summary().as_text()


@pytest.mark.parametrize(
    ("folder", "name"), [(folder, name) for folder in ANSWERS for name in ANSWERS[folder]]
)
@pytest.mark.filterwarnings("ignore:.*gross errors")
def test_files_of_every_format_answer_as_when_saved(folder, name):
    file, rows = SAVED / folder / f"{name}.pickle", make.read_visits(SAVED / folder)
    result = load(file, eval_env=make.FUNCTIONS)
    for each in (result, reloaded(result, eval_env=make.FUNCTIONS)):
        found = make.answers(name, each, rows)
        for key, expected in ANSWERS[folder][name].items():
            close(found[key], expected, 1e-6)
    assert "__record__" in stored(pickle.dumps(result))
    if hasattr(result, "summary"):
        assert "No. Subjects" in result.summary().as_text()


@needs_python_311
@pytest.mark.parametrize("name", ["fpca-function-likelihood-removed", "smooth-function"])
def test_format_1_uses_its_stored_functions_unless_given_others(name):
    file, rows = SAVED / f"format-1/{name}.pickle", make.read_visits(SAVED / "format-1")
    expected = ANSWERS["format-1"][name]["transform"]
    unrelated = {"OFFSET": 0, "decades": 3, "decaying": "text"}
    close(make.answers(name, load(file, eval_env=unrelated), rows)["transform"], expected, 1e-6)
    others = {"decades": lambda age: age, "decaying": lambda times: np.eye(len(times))}
    assert not np.allclose(make.answers(name, load(file, eval_env=others), rows)["transform"], expected)


def test_format_1_refuses_the_bytecode_of_another_python():
    compiled = {  # lambda x: np.log(x)
        (3, 11): "97007400" + "00" * 10 + "a001" + "00" * 20 + "7c00a6010000ab01" + "00" * 8 + "5300",
        (3, 12): "97007400" + "00" * 8 + "6a03" + "00" * 18 + "7c00ab01" + "00" * 6 + "5300",
        (3, 13): "95005b00" + "00" * 8 + "5203" + "00" * 18 + "55003501" + "00" * 6 + "2400",
    }
    compiled.pop(sys.version_info[:2], None)
    for code in compiled.values():
        with pytest.raises(pickle.UnpicklingError, match="another version"):
            format1._checked_code(1, 0, 0, 1, 3, 3, bytes.fromhex(code))


def test_the_current_format_has_saved_files_and_a_later_one_is_refused():
    assert f"format-{storage.FORMAT_VERSION}" in ANSWERS
    with pytest.raises(ValueError, match="Upgrade fdastats"):
        storage.restore(storage.FORMAT_VERSION + 1, {})
