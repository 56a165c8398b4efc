"""Effects that vary over time: against known truth, classical tests, and recodings of the same study."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fdastats import FPCA
from support import FORMULA, close, fit, rms, study

VARYING = FORMULA + " + varying(arm) + age"
MONTHS = (0, 0.25, 0.5, 0.75, 1)


def levelling_off(t):
    return 1 - np.exp(-4 * t)


def trial(seed=0, subjects=120, visits=6, effect=levelling_off, **options):
    data, rng = study(seed, subjects, visits, **options), np.random.default_rng(seed + 1000)
    subject = data["subject"]
    data = data.assign(
        arm=subject % 2, age=rng.normal(50, 10, subjects)[subject], dose=rng.normal(size=len(data))
    )
    data = data.assign(
        group=rng.choice(list("abc"), subjects)[subject], sex=rng.choice(["f", "m"], subjects)[subject]
    )
    return data.assign(value=data["value"] + data["arm"] * effect(data["time"]) + 0.05 * data["age"])


@pytest.fixture(scope="module")
def res():
    return fit(trial(), formula=VARYING)


def test_each_term_finds_its_own_smoothness():
    def peak(t):
        return 2 * np.exp(-(((t - 0.6) / 0.02) ** 2))

    data = trial(subjects=500, visits=10, effect=peak, eigenvalues=(0.3, 0.1))
    data["value"] += data["dose"] * (0.5 + data["time"])
    res = fit(data, formula=VARYING + " + varying(dose)")
    grid, curves = res.grid.to_numpy(), res.effect_curves
    assert rms(curves["arm"] - peak(grid)) < 0.12 and curves["arm"].max() > 1.4
    assert rms(curves["dose"] - 0.5 - grid) < 0.02 and abs(res.params["age"] - 0.05) < 0.006
    assert res.effect_tests.loc["dose", "edf"] < 5 < 10 < res.effect_tests.loc["arm", "edf"]
    assert (res.effect_tests[["p_zero", "p_constant"]] < 1e-4).all(axis=None) and res.n_components == 2
    assert res.effect("arm").stretches().query("start < 0.6 < stop < start + 0.1 and sign == 1").size


def test_dropout_of_low_readings_does_not_bias_the_effect():
    errors = []
    for seed in range(6):
        data = trial(seed, 400, MONTHS, lambda t: 2 * t, mean=lambda t: 0 * t)
        leaves = data["value"] < 2
        seen = data[leaves.groupby(data["subject"]).cumsum() == leaves]
        last = data.query("time == 1").groupby("arm")["value"].mean()
        plain = seen.query("time == 1").groupby("arm")["value"].mean()
        errors.append(
            np.r_[fit(seen, formula=VARYING).effect_curves["arm"].iloc[-1], np.ptp(plain)] - np.ptp(last)
        )
    fitted, naive = np.abs(np.mean(errors, axis=0))
    assert fitted < 0.15 and naive > 0.4


def test_on_complete_data_the_effect_is_welchs_difference_of_means():
    data = trial(subjects=300, visits=MONTHS, noise=lambda rng, t, x: rng.normal(0, 0.2, len(t)))
    data["arm"] = 1 * (data["subject"] < 60)
    data["value"] += data["arm"] * (2 * data["level"] + 5 * np.sin(6 * data["time"]))
    effect = fit(data, formula=FORMULA + " + varying(arm)").effect()
    for time, rows in data.groupby("time"):
        welch = stats.ttest_ind(*(rows.query(f"arm == {arm}")["value"] for arm in (1, 0)), equal_var=False)
        found, limits = effect.average(time, time), welch.confidence_interval()
        np.testing.assert_allclose(found[["lower", "upper"]], limits, atol=0.03 * np.ptp(limits))


def test_tests_hold_their_level_with_few_subjects():
    def bends(t):
        return np.column_stack(
            [np.ones_like(t), np.sqrt(3) * (2 * t - 1), np.sqrt(2) * np.cos(2 * np.pi * t)]
        )

    draws = (
        trial(seed, 14, 5, np.zeros_like, eigenvalues=(1, 0.25, 0.06), functions=bends) for seed in range(120)
    )
    pvalues = np.array([fit(data, formula=VARYING).effect_tests.iloc[0, 1:] for data in draws])
    assert (pvalues < 0.05).mean() < 0.08 and 0.42 < pvalues.mean() < 0.58


def test_bands_allow_for_what_happens_between_scheduled_visits():
    def bump(t):
        return 2 * np.exp(-(((t - 0.4) / 0.18) ** 2))

    band = fit(trial(0, 2000, MONTHS, bump, eigenvalues=(0.2, 0.1)), formula=VARYING).bands(
        "arm", simultaneous=True
    )
    true, width = bump(band.index.to_numpy()), band["upper"] - band["lower"]
    assert ((band["lower"] < true) & (true < band["upper"])).all() and width[0.38] > 2 * width[0.5]


def test_a_constant_effect_changes_only_the_test_of_no_effect():
    null, shifted = (fit(trial(effect=lambda t, c=c: c + 0 * t), formula=VARYING) for c in (0, 3))
    assert shifted.effect_tests.loc["arm", "p_zero"] < 1e-6 < 0.01 < null.effect_tests.loc["arm", "p_zero"]
    close(shifted.effect_tests["p_constant"], null.effect_tests["p_constant"], 0.02)
    close(shifted.effect_curves, null.effect_curves + 3, 0.005)


def test_an_arm_that_ends_early_is_still_compared():
    data = trial(effect=lambda t: 6 * t).query("arm == 0 or time < 0.5")
    res = fit(data, formula=VARYING)
    width = res.bands("arm").eval("upper - lower")
    assert res.effect_tests.loc["arm", "p_constant"] < 1e-6 and width.iloc[-1] > 2 * width.iloc[25]


@pytest.mark.parametrize("terms", ["varying(G) + A", "varying(G * sex) + A", "varying(A) + varying(G) + G:A"])
def test_nothing_depends_on_the_coding(terms):
    data = trial()
    data["value"] += (data["group"] == "b") * np.sin(4 * data["time"])
    first, *others = (
        fit(data.assign(sex=sex), formula=f"{FORMULA} + {terms.replace('G', group).replace('A', age)}")
        for group, age, sex in [
            ("group", "age", data["sex"]),
            ("C(group, Treatment('c'))", "I(age - 70)", pd.Categorical(data["sex"], ["m", "f"])),
            ("C(group, Helmert)", "I(-age / 10)", data["sex"]),
        ]
    )
    a, b = {"group": "b", "sex": "m", "age": 60}, {"group": "c", "sex": "m", "age": 40}
    for other in others:
        close(other.effect_tests, first.effect_tests, 1e-5)
        close(other.fittedvalues, first.fittedvalues, 1e-6)
        close(other.mean, first.mean, 1e-6)
        settings = [{k: v for k, v in s.items() if k != "sex" or "sex" in terms} for s in (a, b)]
        ours, theirs = first.contrast(*settings), other.contrast(*settings)
        close(theirs.bands(simultaneous=True), ours.bands(simultaneous=True), 1e-4)
        close(np.log(theirs.pvalue), np.log(ours.pvalue), 1e-4)


@pytest.mark.parametrize(
    "term", ["arm:C(time)", "C(arm):C(visit)", "arm + arm:time", "C(arm) + C(arm):I(time**2)"]
)
def test_plain_interactions_with_time_do_not_depend_on_the_reference(term, method):
    data = trial(visits=MONTHS).sample(frac=0.8, random_state=0)
    data["visit"] = data["time"].map("week {}".format)
    one, other = (
        fit(d, method, formula=f"{FORMULA} + {term}") for d in (data, data.assign(arm=1 - data["arm"]))
    )
    close(other.wald_test_terms().table, one.wald_test_terms().table, 1e-6)
    close(other.fittedvalues, one.fittedvalues, 1e-6)
    close(one.predict(data.iloc[:3]), one.fittedvalues.iloc[:3])


def test_contrasts_agree_with_predictions_and_with_the_tests(res):
    def population(**setting):
        return res.predict(pd.DataFrame({"time": res.grid} | setting), which="mean").to_numpy()

    both = res.contrast({"arm": 1, "age": 60}, {"arm": 0, "age": 45})
    close(both.estimate, population(arm=1, age=60) - population(arm=0, age=45))
    close(res.group_curves().loc[1, "estimate"], population(arm=1, age=res.model.exog[:, 0].mean()))
    close(both.average(0.2, 0.7)["estimate"], np.trapezoid(both.estimate[0.2:0.7], dx=0.01) / 0.5, 1e-4)
    plain = res.contrast({"arm": 1}, {"arm": 0})
    change = res.contrast({"arm": 1}, {"arm": 0}, change_from=0.3)
    close(change.estimate, plain.estimate - plain.estimate[0.3])
    close([plain.pvalue, change.pvalue], res.effect_tests.loc["arm", ["p_zero", "p_constant"]])
    close(plain.bands(0.1, True), res.bands("arm", 0.1, True))
    assert np.ptp(change.bands(simultaneous=True).loc[0.3]) < 1e-12
    steep = fit(trial(effect=lambda t: 4 * t), formula=VARYING).effect(change_from=0.3)
    band, signs = steep.bands(simultaneous=True), pd.Series(0, res.grid)
    for start, stop, sign in steep.stretches().itertuples(index=False):
        signs.loc[start:stop] = sign
    assert signs.tolist() == (1 * (band["lower"] > 1e-9) - 1 * (band["upper"] < -1e-9)).tolist()
    assert signs[:0.29].min() == -1 and signs[0.3] == 0 and signs[0.8] == 1


def test_a_contrast_of_constant_effects_is_their_t_test(res, method):
    for found in (res, fit(trial(), method, formula=FORMULA + " + age")):
        contrast = found.contrast({"age": 60}, {"age": 50})
        close(contrast.pvalue, found.pvalues["age"], 1e-6)
        close(contrast.average()[["lower", "upper"]], 10 * found.conf_int().loc["age"], 1e-6)


def test_population_limits_hold_the_effect_curves_error(res):
    for arm in (0, 1):
        rows = pd.DataFrame({"time": res.grid, "arm": arm, "age": res.model.exog[:, 0].mean()})
        frame, band = res.get_prediction(rows, which="mean").summary_frame(), res.group_curves().loc[arm]
        ratio = (frame["mean_ci_upper"] - frame["mean_ci_lower"]).to_numpy() / (band["upper"] - band["lower"])
        assert ratio.between(0.8, 1.25).all()


def test_curves_scores_the_bootstrap_and_saving_use_the_effect_curves(res):
    data = trial()
    own = data[data["subject"] == 7]
    close(res.curves(own["time"]).loc[7], res.fittedvalues[own.index])
    close(res.to_curves()(own["time"]).loc[7], res.fittedvalues[own.index])
    close(res.transform(data), res.scores)
    spread = res.bootstrap(40, rng=0).effect_curves["arm"].std()
    assert (spread / res.bands("arm").eval("(upper - lower) / 4")).between(0.6, 1.3).all()
    copy = pickle.loads(pickle.dumps(res))
    copy.remove_data()
    copy = pickle.loads(pickle.dumps(copy))
    assert str(copy.summary()) == str(res.summary()) and "p_constant" in copy.summary().as_html()
    close(copy.curves(), res.curves())
    close(copy.contrast({"arm": 0}, {"arm": 1}).estimate, -res.effect_curves["arm"])
    assert (
        res.local_linear is None
        and res.rates is not None
        and list(res.params.index[:2]) == ["age", "PC1 Var"]
    )


def test_arrays_and_wide_tables_give_the_formulas_fit():
    data = trial(visits=MONTHS)
    expected = fit(data, formula=VARYING + " + arm").effect_curves
    by_subject = data.groupby("subject").first()[::-1]
    arrays = FPCA(data["value"], data["time"], data["subject"], data[["age"]], varying=data["arm"])
    table = data.pivot(index="subject", columns="time", values="value")
    for model in (arrays, FPCA.from_wide(table, exog=by_subject[["age"]], varying=by_subject["arm"])):
        pd.testing.assert_frame_equal(model.fit().effect_curves, expected)


def test_plots_draw_the_curves_under_the_users_names():
    data = trial().assign(time=lambda d: pd.Timestamp("2020") + pd.to_timedelta(300 * d["time"], "D"))
    res = fit(data.assign(group=data["group"] + "$"), formula=VARYING + " + varying(group)")
    panels = res.plot_effects().axes
    for panel, name in zip(panels, res.effect_curves):
        assert panel.get_title("left") == name.replace("$", r"\$")
        close(panel.lines[-1].get_ydata(), res.effect_curves[name])
    (ax,) = res.plot_groups(by="group").axes
    assert len(panels) == 3 and [text.get_text() for text in ax.get_legend().get_texts()] == [
        r"a\$",
        r"b\$",
        r"c\$",
    ]
    assert res.effect("arm", change_from="2020-02-01").average("2020-06-01", "2020-09-01")["lower"] > 0
    assert "arm is above zero for time 2020-" in " ".join(str(res.summary()).split())
    plt.close("all")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("value ~ fpc(time, subject) * arm", r"varying\(arm\)"),
        ("value ~ fpc(time, subject, by=arm)", r"varying\(arm\)"),
        (FORMULA + " + arm * time", r"varying\(arm\)"),
        (FORMULA + " + varying(arm):age", "inside it"),
        (FORMULA + " + varying(arm, k=5)", "cannot be parsed"),
        (FORMULA + " + varying()", "term of its own"),
        (FORMULA + " + varying(arm) + arm:time", "already makes"),
        (FORMULA + " + varying(time)", "function of 'time'"),
        (FORMULA + " + varying(C(subject))", "limit of 20"),
    ],
)
def test_bad_formulas_name_their_cure(formula, message):
    with pytest.raises(ValueError, match=message):
        FPCA.from_formula(formula, trial())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.model.fit("local-linear"), "default fit"),
        (lambda res: res.model.fit(by="arm"), r"varying\(arm\)"),
        (lambda res: res.contrast({"arms": 1}, {"arm": 0}), "'arm'"),
        (lambda res: res.contrast({"arm": 1}, {"arm": 1}), "same setting"),
        (lambda res: res.contrast({"arm": [0, 1]}, {"arm": 1}), "one value"),
        (lambda res: res.contrast({"age": 1}, {"age": 0}, change_from=0), "cannot change"),
        (lambda res: res.effect(change_from=2), "must be a time from 0 to 1"),
        (lambda res: res.effect().average(1, 0), "Swap"),
        (lambda res: fit(trial()).effect(), "No effect varies"),
    ],
)
def test_bad_calls_name_their_cure(res, call, message):
    with pytest.raises(ValueError, match=message):
        call(res)
