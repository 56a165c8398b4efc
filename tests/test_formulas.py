"""Expressions in a formula mean what they do to patsy, on the training rows and on new ones."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
from scipy.stats import zscore

import fdastats
from support import FORMULA, close, fit


def assert_as_patsy(terms, frame, **names):
    environment = patsy.EvalEnvironment([names | {"np": np, "frame": frame}])
    model = fdastats.FPCA.from_formula(f"{FORMULA} + {terms}", frame, eval_env=environment)
    expected = patsy.dmatrix(terms, frame, environment, return_type="dataframe").iloc[:, 1:]
    close(model.exog, expected[frame["value"].notna().to_numpy()])
    return model


@pytest.mark.parametrize("terms", ["I(age * frame.w)", "frame['w']", "C(frame.sex)", "center(frame.w * age)"])
@pytest.mark.parametrize("incomplete", [False, True])
def test_another_tables_column_is_paired_by_label(data, terms, incomplete):
    frame = data.assign(w=np.cos(data.index)).sort_values("time")
    frame.loc[frame.index[20 : 20 + 3 * (incomplete and "center" not in terms)], "value"] = np.nan
    res = assert_as_patsy(terms, frame).fit()
    close(res.predict(frame)[res.fittedvalues.index], res.fittedvalues)
    with pytest.raises(ValueError, match="another table.*as a column"):
        res.predict(frame.head(2).reset_index(drop=True))


@pytest.mark.parametrize(
    "formula",
    [
        FORMULA + " + I(age - age.mean())",
        FORMULA + " + I((age - np.mean(age)) / Q('age').std()) + I(age > age.median())",
        FORMULA + " + I(age * np.ones(len(age)))",
        "I((value - value.mean()) / value.std()) ~ fpc(time - time.min(), subject)",
    ],
)
def test_statistics_keep_their_training_values(data, formula):
    res, rows = pickle.loads(pickle.dumps(fit(data, formula=formula))), data.query("subject == 7")
    close(res.predict(rows), res.fittedvalues[rows.index])
    close(res.transform(rows), res.scores.loc[[7]])


@pytest.mark.parametrize(
    "term", ["zscore(age)", "age.rank()", "pd.qcut(age, 3)", "pd.cut(age, 3, labels=False)"]
)
def test_other_functions_of_all_rows_are_refused_on_new_ones(data, term):
    res = fdastats.FPCA.from_formula(f"{FORMULA} + {term}", data, eval_env={"zscore": zscore, "pd": pd}).fit()
    with pytest.raises(ValueError, match=r"other rows of its table.*center\(\)"):
        res.predict(data.head(20))


def test_a_function_of_each_subjects_rows_serves_for_visits_only(data):
    res = fit(data, formula="value ~ fpc(time - time.groupby(subject).transform('min'), subject)")
    close(res.transform(data.query("subject == 7")), res.scores.loc[[7]])
    with pytest.raises(ValueError, match="other rows of its subject"):
        res.predict(data.tail(1))


@pytest.mark.parametrize(
    "terms",
    [
        "age.fillna(50) + age.isna()",
        "C(sex.fillna('unknown'))",
        "center(age.fillna(age.mean()))",
        "np.where(np.isnan(age), 0, age)",
    ],
)
def test_rows_that_the_formula_fills_are_kept(data, terms):
    gap = data["subject"] % 5 == 0
    frame = data.assign(age=data["age"].mask(gap), sex=data["sex"].mask(gap))
    model = assert_as_patsy(terms, frame)
    close(fdastats.FPCA.from_formula(f"{FORMULA} + {terms}", frame.convert_dtypes()).exog, model.exog)
    res = model.fit()
    close(res.predict(frame[gap].assign(age=np.nan, sex=None)), res.fittedvalues[gap])


def test_a_reference_level_is_counted_among_unused_levels_too(data):
    frame = data.assign(g=pd.Categorical.from_codes(1 + data["subject"] % 3, list("abcd")))
    for contrast, left in {"Treatment(2)": "bd", "Treatment(-1)": "bc", "Sum(1)": "cd"}.items():
        names = fdastats.FPCA.from_formula(f"{FORMULA} + C(g, {contrast})", frame).exog_names
        assert "".join(name[-2] for name in names) == left
    with pytest.raises(ValueError, match="reference level 'a'"):
        fdastats.FPCA.from_formula(f"{FORMULA} + C(g, Treatment(0))", frame)


@pytest.mark.parametrize("order", ["subject", "value"])
def test_a_table_in_another_order_is_paired_by_label_but_a_fresh_series_by_position(data, order):
    names = {"data": data.sort_values(order, kind="stable"), "fresh": lambda x: pd.Series(x.to_numpy())}
    frame = data.sort_values("time")
    formula = FORMULA + " + I(age * data.age) + fresh(age)"
    model = fdastats.FPCA.from_formula(formula, frame, eval_env=names)
    close(model.exog, np.column_stack([frame["age"] ** 2, frame["age"]]))
