"""Covariate effects, limits, predictions and regressions on the scores."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.base.model import LikelihoodModelResults, Model
from statsmodels.iolib.summary2 import summary_col

from fdastats import simulate
from support import FORMULA, WITH_COVARIATES, close, fit, on_times, paper


def test_the_statsmodels_vocabulary(res):
    assert isinstance(res, LikelihoodModelResults) and isinstance(res.model, Model)
    assert list(res.params.index) == ["C(sex)[T.m]", "age", "PC1 Var", "PC2 Var", "Noise Var"]
    assert res.pvalues.isna().tolist() == [False, False, True, True, True]
    close(res.bse**2, np.diag(res.cov_params()))
    test = res.t_test("age = 0")
    close([test.pvalue, *test.conf_int()[0]], [res.pvalues["age"], *res.conf_int().loc["age"]])
    close(res.f_test("C(sex)[T.m] = 0").pvalue, res.pvalues.iloc[0])
    limits = res.conf_int()
    assert ((limits[0] < res.params) & (res.params < limits[1])).all()
    assert (np.abs(res.params.iloc[:2] - [0.5, 0.05]) < 3 * res.bse.iloc[:2]).all()


@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
def test_either_formula_engine_of_statsmodels_will_do(data, res, engine, monkeypatch):
    import statsmodels.formula

    if hasattr(statsmodels.formula, "options"):
        monkeypatch.setattr(statsmodels.formula.options, "formula_engine", engine)
    again = fit(data, res.method, formula=WITH_COVARIATES)
    close(again.t_test("age = 0").effect, [res.params["age"]])


def test_summary_col_sets_fits_side_by_side(res):
    table = summary_col([res, res.model.fit(res.method, n_components=1)]).tables[0]
    assert (
        table.loc["age"].iloc[0].startswith(f"{res.params['age']:.4f}") and table.loc["PC2 Var"].iloc[1] == ""
    )


def test_effects_agree_with_a_mixed_model_where_that_is_right(method):
    design = simulate.Design(lambda t: 2 * t, [1.0], [np.ones_like], 0.3, simulate.uniform_visits(2, 8))
    data, rng = design.draw(300, rng=0).data, np.random.default_rng(0)
    data = data.assign(fixed=rng.normal(size=300)[data["subject"]], changing=rng.normal(size=len(data)))
    res = fit(data, method, formula=FORMULA + " + fixed + changing")
    mixed = smf.mixedlm("value ~ time + fixed + changing", data, groups="subject").fit()
    for name in ("fixed", "changing"):
        assert res.params[name] == pytest.approx(mixed.params[name], abs=0.5 * mixed.bse[name])
        assert res.bse[name] == pytest.approx(mixed.bse[name], rel=0.15)


def test_a_covariate_that_goes_with_visit_times_takes_nothing_from_the_mean(method):
    data = paper(1500, visits=lambda rng: rng.beta(*rng.permutation([1.2, 3]), size=5))
    data["late"] = 1.0 * (data.groupby("subject")["time"].transform("mean") > 0.5)
    data["value"] += 6 * np.sin(3 * data["time"]) + 8 * data["time"] + data["late"]
    res = fit(data, method, formula=FORMULA + " + late")
    assert res.params["late"] == pytest.approx(1, abs=0.12) and res.bse["late"] < 0.06


def test_a_level_held_by_one_subject_gets_an_honest_error(data, method):
    res = fit(data.assign(rare=1.0 * (data["subject"] == 3)), method, formula=FORMULA + " + rare")
    assert res.bse["rare"] > 0.4


def test_limits_cover_the_truth(method):
    design, hits = simulate.paper_design(), []
    for seed in range(30):
        draw = design.draw(100, rng=seed).data
        held = draw.sample(frac=0.1, random_state=seed)
        res = fit(draw.drop(held.index), method)
        held = held[held["time"].between(*res.domain)]
        limits, band = res.conf_int(), res.bands("mean", simultaneous=True)
        own, anyone = (res.get_prediction(held, which=which).summary_frame() for which in ("subject", "mean"))
        hits.append(
            [
                held["value"].between(own["obs_ci_lower"], own["obs_ci_upper"]).mean(),
                held["signal"].between(own["mean_ci_lower"], own["mean_ci_upper"]).mean(),
                held["value"].between(anyone["obs_ci_lower"], anyone["obs_ci_upper"]).mean(),
                pd.Series([0.6, 0.3, 0.2], limits.index[[0, 1, -1]])
                .between(*limits.iloc[[0, 1, -1]].T.to_numpy())
                .mean(),
                design.mean(res.grid.to_series()).between(band["lower"], band["upper"]).all(),
            ]
        )
    rates = np.mean(hits, axis=0)
    assert ((rates[:3] > 0.93) & (rates[:3] < 0.975)).all() and (rates[3:] > 0.83).all()


def test_bands_nest(res):
    for what in ("mean", "PC2"):
        inner, outer = res.bands(what), res.bands(what, simultaneous=True)
        assert list(inner) == ["estimate", "lower", "upper"] and inner.index.equals(res.grid)
        assert (
            np.diff(
                [outer["lower"], inner["lower"], inner["estimate"], inner["upper"], outer["upper"]], axis=0
            )
            >= 0
        ).all()
    with pytest.raises(ValueError, match="'mean', 'PC1', 'PC2'"):
        res.bands("PC3")


def test_the_bootstrap_is_seeded_aligned_and_near_the_standard_errors(res):
    boot = res.bootstrap(60, rng=0)
    assert boot.params.head(3).equals(res.bootstrap(3, rng=0).params)
    assert (boot.eigenfunctions["PC2"] @ res.eigenfunctions["PC2"] > 0).all()
    assert (boot.bse / res.bse).between(0.55, 1.6).all()
    assert (boot.bands("PC1").eval("lower <= estimate <= upper")).all() and boot.eigenvalues.shape == (60, 2)


def test_prediction_for_known_new_and_average_subjects(res, data):
    visits = data[data["subject"] == 8]
    later = visits.head(1).loc[[visits.index[0]] * 2].assign(time=[100, 300])
    close(res.predict(later), res.curves([100, 300]).loc[8])
    close(res.predict(later.assign(subject="new"), observed=visits.assign(subject="new")), res.predict(later))
    replaced = res.get_prediction(later, observed=visits.head(1)).summary_frame()
    assert (replaced["mean_se"] > res.get_prediction(later).summary_frame()["mean_se"]).all()
    assert list(replaced) == list(sm.OLS([1, 2, 4], [1, 1, 1]).fit().get_prediction().summary_frame())
    offset = (res.model.exog[visits.index[0]] - res.model.exog.mean(axis=0)) @ res.params.iloc[:2]
    # A likelihood fit's mean is a spline that does not depend on the grid, so a daily grid gives it exactly.
    days = np.arange(res.domain[0], res.domain[1] + 1)
    mean = res.model.fit("likelihood", grid=days).mean if res.method == "likelihood" else res.mean
    close(
        res.predict(later.drop(columns="subject"), which="mean"),
        on_times(mean, [100, 300])[:, 0] + offset,
    )
    close(res.predict(), res.fittedvalues)
    assert res.predict(later.assign(age=[np.nan, 50])).isna().tolist() == [True, False]
    assert res.predict(later.head(0)).empty and res.transform(data.head(0)).shape == (0, 2)


def test_prediction_refuses_what_it_does_not_know(res, data):
    with pytest.raises(ValueError, match="""'7'.*observed=.*which="mean\""""):
        res.predict(data.head(1).assign(subject="7"))
    with pytest.raises(ValueError, match="level 'x'"):
        res.predict(data.head(1).assign(sex="x"))
    with pytest.raises(ValueError, match="lacks the column 'age'"):
        res.predict(data.drop(columns="age"))
    with pytest.raises(ValueError, match="predict"):
        fit(data.assign(x=np.arange(len(data)) % 3), formula=FORMULA + " + x").curves()


def test_stateful_transforms_keep_the_training_state(data):
    res = fit(data, formula=FORMULA + " + center(age) + bs(age, df=3, degree=1):sex - center(age)")
    close(res.predict(data.tail(4)), res.fittedvalues.tail(4))


def test_limits_allow_for_components_left_out(method):
    data = paper()
    frame = fit(data, method, n_components=1).get_prediction().summary_frame()
    assert data["signal"].between(frame["mean_ci_lower"], frame["mean_ci_upper"]).mean() > 0.93


def test_coefficient_function(method):
    design, rng = simulate.paper_design(), np.random.default_rng(0)
    draw = design.draw(500, rng=1)
    res, effect = fit(draw.data, method), draw.scores @ [1.0, -0.5]
    table = res.scores.assign(y=effect + rng.normal(0, 0.3, 500), years=rng.exponential(np.exp(-effect)))
    table["event"] = rng.binomial(1, 1 / (1 + np.exp(-effect)))
    truth = design.components(res.grid) @ [1.0, -0.5]
    ols = smf.ols("y ~ PC2 + PC1", table).fit()
    for fitted in (
        ols,
        smf.logit("event ~ PC1 + PC2", table).fit(disp=0),
        smf.phreg("years ~ PC1 + PC2", table).fit(),
    ):
        assert np.abs(res.coefficient_function(fitted)["estimate"] - truth).max() < 0.45
    contrast = ols.t_test([0, *res.eigenfunctions.iloc[9, ::-1]])
    close(res.coefficient_function(ols).iloc[9], [*contrast.effect, *contrast.conf_int()[0]])
    with pytest.raises(ValueError, match="plain terms"):
        res.coefficient_function(smf.ols("y ~ PC1 + I(PC1 ** 2)", table).fit())
