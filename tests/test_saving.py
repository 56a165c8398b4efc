"""Saved results open whole, in a fresh process and in later releases."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fdastats
from fdastats import basis
from fdastats.models import saving
from saved import make
from support import FORMULA, ROOT, close, paper

SAVED = ROOT / "tests/saved"
ANSWERS = {file.parent.name: json.loads(file.read_text()) for file in sorted(SAVED.glob("*/answers.json"))}
LOAD = """
import pickle, sys
from fdastats.decomposition.methods import METHODS
from fdastats.decomposition.methods import Method
METHODS.update({name: Method(None, method.uncertainty, None) for name, method in METHODS.items()})  # no fits
res, rows = pickle.load(sys.stdin.buffer)
pickle.dump((res.get_prediction(rows).summary_frame(), res.transform(rows), str(res.summary())), sys.stdout.buffer)
"""


@pytest.mark.parametrize("remove_data", [False, True])
def test_a_fresh_process_predicts_identically_and_fits_nothing(data, method, remove_data):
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


@pytest.mark.parametrize("name", ["likelihood", "local-linear", "local", "smooth"])
def test_the_first_files_open(name):
    res = fdastats.FPCAResults.load(SAVED / f"format-1/{name}.pickle")
    rows = pd.read_csv(SAVED / "format-1/rows.csv", parse_dates=["date"])
    close(res.predict(rows), json.loads((SAVED / "format-1/predictions.json").read_text())[name], 1e-6)
    assert "No. Subjects" in res.summary().as_text()


@pytest.mark.parametrize(
    ("folder", "name"), [(folder, name) for folder in ANSWERS for name in ANSWERS[folder]]
)
def test_files_of_every_format_answer_as_when_saved(folder, name):
    result = pickle.loads((SAVED / folder / f"{name}.pickle").read_bytes())
    found = make.answers(name, result, make.read_visits(SAVED / folder))
    for key, expected in ANSWERS[folder][name].items():
        close(found[key], expected, 1e-6)
    if hasattr(result, "summary"):
        assert "No. Subjects" in result.summary().as_text()


def test_the_current_format_has_saved_files_and_a_later_one_is_refused():
    assert (ROOT / f"tests/saved/format-{saving.FORMAT_VERSION}").is_dir()
    with pytest.raises(ValueError, match="Upgrade fdastats"):
        saving.restore(saving.FORMAT_VERSION + 1, {})
