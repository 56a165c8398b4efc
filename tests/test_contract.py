"""statsmodels' contract: whatever is inherited works or is absent, and the tests of terms are OLS's."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from fdastats import FPCA, Smooth
from support import close

METHODS = ["likelihood", "local-linear"]


@cache
def trial():
    """Balanced arms on one schedule, where the effects and their tests are those of OLS on subjects' means."""
    rng = np.random.default_rng(0)
    subject = np.arange(150).repeat(6)
    time = np.tile(np.linspace(0, 1, 6), 150)
    value = np.sin(3 * time) + 0.25 * (subject % 3) + rng.normal(size=150)[subject] + rng.normal(0, 0.4, 900)
    return pd.DataFrame(
        {"subject": subject, "time": time, "value": value, "arm": np.array([*"abc"])[subject % 3]}
    )


@cache
def fitted(method, term="arm"):
    return FPCA.from_formula(f"value ~ fpc(time, subject) + {term}", trial()).fit(method)


def smooth():
    return Smooth.from_formula("value ~ curve(time, subject)", trial())


def reloaded(results):
    results.save(file := io.BytesIO())
    return results.load(io.BytesIO(file.getvalue()))


MAKERS = {
    "FPCA": lambda: fitted("likelihood").model,
    "Smooth": smooth,
    "SmoothResults": lambda: smooth().fit(),
    "LocalSmoothResults": lambda: smooth().fit_local(),
    **{method: lambda method=method: reloaded(fitted(method)) for method in METHODS},
}
CALLS = {
    "from_formula": lambda x: x.from_formula(x.formula, trial()),
    "initialize": lambda x: x.initialize(x.model, getattr(x, "params", None)) or x.predict(),
    "save": reloaded,
    "load": reloaded,
    "remove_data": lambda x: (copy := reloaded(x)).remove_data() or copy.summary(),
    "summary": lambda x: x.summary(title="Mine").as_text().index("Mine"),
    "t_test_pairwise": lambda x: x.t_test_pairwise("arm").result_frame,
    **dict.fromkeys(["t_test", "f_test", "wald_test"]),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_everything_inherited_works_or_is_absent(kind):
    thing = MAKERS[kind]()
    bases = [base for base in type(thing).__mro__ if base.__module__.startswith("statsmodels")]
    names = {name for owner in (*bases, thing) for name in vars(owner) if not name.startswith("_")}
    absent = {name for name in names if not hasattr(thing, name)}
    assert absent == ({"predict"} if kind in ("FPCA", "Smooth") else set())
    assert not absent & set(dir(thing))
    for name in sorted(names - absent):
        found = getattr(thing, name)
        if name in CALLS:
            found = CALLS[name](thing) if CALLS[name] else str(found("arm[T.b] = 0"))
        elif callable(found):
            found = found()
        assert found is not None or (name, kind) == ("exog", "Smooth"), name


@pytest.mark.parametrize("method", METHODS)
def test_tests_of_a_factor_agree_with_ols_on_subjects_means(method):
    res = fitted(method)
    means = smf.ols("value ~ arm", trial().groupby(["subject", "arm"], as_index=False).mean())
    ols, slack = means.fit(cov_type="HC2", use_t=True), 0.02
    # The likelihood fit's F divides by the sandwich's average size, as the classical F does by the pooled variance.
    joint = means.fit() if method == "likelihood" else ols
    ours, theirs = res.wald_test_terms().table.loc["arm"], joint.wald_test_terms(scalar=True).table.loc["arm"]
    for column in ("statistic", "df_constraint", "df_denom"):
        close(ours[column], theirs[column], slack)
    ours, theirs = (fit.t_test_pairwise("arm").result_frame for fit in (res, ols))
    assert ours.index.equals(theirs.index)
    assert ours.columns.equals(theirs.columns)
    close(ours["pvalue-hs"], theirs["pvalue-hs"], 0.1)  # the degrees of freedom differ
    for column in ("coef", "std err"):
        close(ours[column], theirs[column], slack)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("term", ["C(arm, Treatment('c'))", "C(arm, Sum)"])
def test_tests_of_a_factor_ignore_its_coding(method, term):
    res, other = fitted(method), fitted(method, term)
    # A local-linear fit puts a floor under each coefficient's variance, which depends on the coding.
    slack = 1e-3 if method == "likelihood" else 0.12
    close(other.wald_test_terms().table["statistic"], res.wald_test_terms().table["statistic"], slack)
    ours, theirs = other.t_test_pairwise(term).result_frame, res.t_test_pairwise("arm").result_frame
    assert ours.index.equals(theirs.index)
    close(ours["coef"], theirs["coef"], 1e-3)
    close(ours["std err"], theirs["std err"], slack)


@pytest.mark.parametrize("method", METHODS)
def test_use_t_is_obeyed(method):
    res = reloaded(fitted(method))
    pvalues, limits = res.pvalues.dropna(), res.conf_int()
    res.use_t = False
    assert (res.pvalues.dropna() < pvalues).all()
    assert (res.conf_int()[1] < limits[1]).all()
    close(res.t_test("arm[T.b] = 0").pvalue, res.pvalues["arm[T.b]"])
    assert res.wald_test_terms().distribution == "chi2"
    close(res.wald_test_terms().table.loc["arm", "df_constraint"], 2)
    assert "P>|z|" in res.t_test_pairwise("arm").result_frame
