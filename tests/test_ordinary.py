"""Ordinary studies, on which a fit with default options must be right. Each test is one kind."""

import numpy as np
import pandas as pd
import pytest

import fdastats
from support import FORMULA, close, covered, fit, rms, study, trapezoid_weights

SIX = tuple(np.linspace(0, 1, 6))


def variances(res):
    return np.r_[res.eigenvalues, res.sigma2]


def spoiled(data, rows, wrong):
    return data.assign(value=data["value"].mask(data.index.isin(rows), wrong(data["value"])))


def held_out(data):
    """The fit to most rows, and whether its limits hold each of the others, by their predicted level."""
    held = data.iloc[1:-1].sample(frac=0.25, random_state=0)
    res = fit(kept := data.drop(held.index))
    held = held[held["subject"].isin(kept["subject"])]
    frame = res.get_prediction(held).summary_frame()
    inside = held["value"].between(frame["obs_ci_lower"], frame["obs_ci_upper"])
    return res, inside.groupby(frame["mean"] > frame["mean"].median()).mean()


# ---- Designs


@pytest.mark.parametrize("times", [(0, 0.5, 1), (0, 1 / 12, 0.25, 1), (0, 1 / 3, 2 / 3, 1)], ids=str)
def test_a_short_schedule_gives_neither_false_components_nor_false_noise(times):
    for seed in range(3):
        res = fit(study(seed, 1000, times))
        np.testing.assert_allclose(variances(res), [2, 0.5, 0.25], rtol=0.2)
        assert res.noise_sd.std() < 1e-12


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_two_waves_cannot_tell_noise_from_slopes_and_the_limits_say_so(jitter):
    data = study(0, 600, (0, 1), eigenvalues=(1, 0.1))
    res = fit(data.assign(time=data["time"] + np.random.default_rng(0).normal(0, jitter, len(data))))
    assert res.conf_int().loc["Noise Var", 0] < 0.25 < res.sigma2
    assert "cannot tell the noise" in " ".join(res.summary().notes)
    assert fit(study()).conf_int().loc["Noise Var", 0] > 0.2


@pytest.mark.parametrize("subjects", [300, 3000])
def test_a_huge_first_component_does_not_hide_the_second(subjects):
    np.testing.assert_allclose(
        variances(fit(study(0, subjects, 5, eigenvalues=(225, 1)))), [225, 1, 0.25], rtol=0.2
    )


def test_informative_dropout_leaves_the_mean_unbiased_and_is_pointed_out():
    data = study(0, 1500, SIX, mean=lambda t: 10 - t)
    leaves = np.random.default_rng(0).logistic(size=len(data)) > 2 + 1.5 * (data["value"] - 10)
    res = fit(data[leaves.groupby(data["subject"]).cumsum() - leaves == 0])
    assert res.mean.iloc[-1] == pytest.approx(data.loc[data["time"] == 1, "true"].mean(), abs=0.15)
    assert "informative dropout" in " ".join(res.summary().notes)
    for seed in range(8):
        assert "dropout" not in " ".join(
            fit(study(seed, 60, SIX).sample(frac=0.7, random_state=0)).summary().notes
        )


def test_exact_copies_of_rows_change_nothing():
    data = study(0, 80)
    close(
        fit(pd.concat([data, data.sample(frac=0.3, random_state=0)], ignore_index=True)).params,
        fit(data).params,
    )


def test_a_subtracted_baseline_is_not_taken_for_a_study_without_noise():
    data = study(visits=SIX)
    res = fit(data.assign(value=data["value"] - data.groupby("subject")["value"].transform("first")))
    sd = res.noise_sd.groupby(data["time"]).mean()
    assert res.n_components <= 3 and sd.iloc[0] < 0.05 and 0.25 < sd.iloc[-1] < 0.7


@pytest.mark.parametrize(("fewer", "visits"), [(1000, 4), (666, 60)])
def test_more_subjects_across_a_size_threshold_change_results_as_sampling_does(fewer, visits):
    data = study(0, fewer + 1, visits)
    close(fit(data[data["subject"] > 0]).params / fit(data).params, np.ones(3), 0.01)


# ---- The mean


@pytest.mark.parametrize(
    "mean",
    [
        lambda t: np.sin(2 * np.pi * 24 * t),
        lambda t: 3 * t + np.sin(2 * np.pi * 11.3 * t),
        lambda t: 30 * np.exp(-(((t - 0.4) / 0.006) ** 2)),
        lambda t: 5.0 * (t > 0.5),
        lambda t: 100 * np.exp(-60 * t),
        lambda t: 1e4 * t**2,
    ],
    ids=["cycle", "cycle and trend", "peak", "step", "fast decay", "huge trend"],
)
def test_the_mean_resolves_what_the_data_show_and_takes_none_of_it_for_errors(mean):
    res = fit(data := study(0, 300, mean=mean))
    assert rms(res.fittedvalues - data["true"]) < 0.4 and len(res.outliers) <= 2
    np.testing.assert_allclose(variances(res), [2, 0.5, 0.25], rtol=0.2)


# ---- Noise


@pytest.mark.parametrize("visits", [SIX, 6], ids=["schedule", "random times"])
@pytest.mark.parametrize(
    ("sd", "half"),
    [(lambda t, x: 0.1 + 0.7 * t, "time"), (lambda t, x: 0.1 * np.exp((x - 8) / 3), "true")],
    ids=["with time", "with level"],
)
def test_changing_noise_gives_no_false_component_and_limits_that_hold_in_each_half(sd, half, visits):
    shares = []
    for seed in range(4):
        res = fit(data := study(seed, visits=visits, noise=lambda rng, t, x: rng.normal(0, sd(t, x))))
        assert res.n_components == 2 and np.corrcoef(res.noise_sd, sd(data["time"], data["true"]))[0, 1] > 0.7
        shares.append(covered(res, data).groupby(data[half] > data[half].median()).mean())
    assert 0.92 < np.mean(shares, axis=0).min() < 0.98


def test_constant_noise_stays_constant_and_can_be_asked_for():
    assert all(fit(study(seed)).noise_sd.std() < 1e-12 for seed in range(6))
    data = study(noise=lambda rng, t, x: rng.normal(0, 0.1 + 0.7 * t))
    assert fit(data, noise="constant").noise_sd.std() < 1e-12


# ---- Gross errors


@pytest.mark.parametrize("count", [1, 24])
@pytest.mark.parametrize("wrong", [lambda v: 10 * v, lambda v: 0 * v, lambda v: -v, lambda v: 0 * v + 1e9])
def test_gross_errors_are_listed_and_leave_the_fit_as_it_was(wrong, count):
    data, rows = study(), np.random.default_rng(count).choice(1200, count, replace=False)
    res = fit(bad := spoiled(data, rows, wrong))
    close(variances(res) / variances(fit(data)), np.ones(3), 0.03)
    assert set(res.outliers.index) == set(rows) and rms(res.outliers["expected"] - data["true"][rows]) < 0.7
    with pytest.warns(UserWarning, match="gross errors"):
        close(res.transform(bad), res.scores)
    assert f"{count} reading(s) were taken for gross errors" in " ".join(res.summary().notes)


@pytest.mark.parametrize(
    ("design", "rows"),
    [
        ({"visits": SIX}, [3, 9, 15]),
        ({}, [6, 7]),
        ({"subjects": 600, "visits": 2}, [100]),
        ({"subjects": 40, "visits": tuple(np.linspace(0, 1, 100))}, range(250, 256)),
        ({"eigenvalues": (225, 1), "mean": lambda t: 80 + t}, [8]),
    ],
    ids=["at one visit", "in one subject", "with two visits", "a stuck sensor", "within the range of levels"],
)
def test_gross_errors_are_found_wherever_they_fall(design, rows):
    data = study(**design)
    res = fit(spoiled(data, rows, lambda v: v - 12))
    assert set(res.outliers.index) == set(rows)
    close(variances(res) / variances(fit(data)), np.ones(3), 0.05)


def test_the_plain_gaussian_model_keeps_every_reading():
    res = fit(spoiled(study(), [5], lambda v: 10 * v), robust=False, noise="constant")
    assert res.outliers.empty and res.get_influence().resid_studentized.idxmax() == 5


@pytest.mark.parametrize(
    "unusual", [lambda t: 15 + 0 * t, lambda t: 6 * np.sin(40 * t)], ids=["in level", "in shape"]
)
def test_an_unusual_subject_is_no_gross_error_and_gets_no_component(unusual):
    data = study(visits=30)
    res = fit(data.assign(value=data["value"] + unusual(data["time"]) * (data["subject"] == 0)))
    distances = res.get_influence().subject_distance
    assert res.outliers.empty and res.n_components == 2
    assert distances["pvalue"].idxmin() == 0 and distances["pvalue"].min() < 1e-6


def test_a_single_visit_far_from_the_population_is_no_gross_error():
    data = study(subjects=300, visits=np.r_[1, np.full(299, 6)])
    assert fit(spoiled(data, [0], lambda v: 26)).outliers.empty


def test_a_rare_class_of_subjects_gets_its_component():
    data = study(subjects=300)
    bump = 6 * (data["subject"] < 12) * np.exp(-(((data["time"] - 0.5) / 0.15) ** 2))
    res = fit(data.assign(value=data["value"] + bump))
    assert res.n_components == 3 and res.outliers.empty and res.sigma2 == pytest.approx(0.25, rel=0.1)


@pytest.mark.parametrize(
    "response",
    [
        lambda d, rng: np.exp(0.6 * d["value"]),
        lambda d, rng: d["true"] + rng.standard_t(3, len(d)),
        lambda d, rng: d["true"] + rng.lognormal(0, 1, len(d)),
        lambda d, rng: rng.poisson(np.exp(d["true"] - 12)),
        lambda d, rng: (d["value"] > 14) * rng.exponential(50, len(d)),
        lambda d, rng: d["value"].clip(11),
    ],
    ids=["lognormal", "t noise", "skewed noise", "counts", "mostly zero", "detection limit"],
)
def test_a_skewed_or_heavy_tailed_response_keeps_its_mean_and_its_limits(response):
    data = study(1, 500)
    data["value"] = response(data, np.random.default_rng(1))
    res, shares = held_out(data)
    assert len(res.outliers) <= 3 and shares.min() > 0.9 and shares.max() < 1
    assert abs((data["value"] - res.predict(data, which="mean")).mean()) < 0.05 * data["value"].std()


def test_a_rare_binary_response_is_not_fitted_exactly():
    data = study(3, 400)
    res = fit(data.assign(value=1.0 * (data["value"] > 14.5)))
    assert res.outliers.empty and res.sigma2 > 0.005


# ---- Covariates


def test_eigenvalues_allow_for_the_covariates_degrees_of_freedom():
    ratios = []
    for seed in range(6):
        data = study(seed, 60).assign(site=lambda d: d["subject"] % 20)
        level = data.groupby("subject").first()
        ideal = ((level["level"] - level.groupby("site")["level"].transform("mean")) ** 2).sum() / 40
        ratios.append(fit(data, formula=FORMULA + " + C(site)").eigenvalues.iloc[0] / ideal)
    assert np.mean(ratios) == pytest.approx(1, abs=0.06)


def dominant(seed, rng):
    data = study(seed, 30, np.r_[306, np.full(29, 6)]).assign(x=lambda d: rng.standard_normal(len(d)))
    return data.assign(value=data["value"] + data["x"] * rng.normal(0, 0.3, 30)[data["subject"]])


def small_and_variable_arm(seed, rng):
    data = study(seed, 30).assign(x=lambda d: 1.0 * (d["subject"] < 4))
    return data.assign(value=data["value"] + 2 * data["x"] * data["level"])


def many_levels(seed, rng):
    return study(seed, 36).assign(x=lambda d: (d["subject"] % 12).astype("category"))


@pytest.mark.parametrize("design", [dominant, small_and_variable_arm, many_levels])
@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
def test_effects_tests_hold_their_level(design):
    fits = (
        fit(design(seed, np.random.default_rng(1000 + seed)), formula=FORMULA + " + x") for seed in range(60)
    )
    pvalues = np.array([res.wald_test_terms().table.loc["x", "pvalue"] for res in fits])
    assert np.mean(pvalues < 0.05) <= 0.12 and np.mean(pvalues < 0.5) > 0.3


# ---- Complete, precise curves


def spectra(rng, time):
    pure = np.exp(-(((time - rng.uniform(0.1, 0.9, (3, 3, 1))) / 0.04) ** 2)).sum(axis=1)
    return rng.uniform(2, 3, (30, 3)) @ pure + 0.003 * rng.normal(size=(30, len(time)))


def rough(rng, time):
    return rng.normal(size=(40, len(time))).cumsum(axis=1)


def test_a_jump_of_varying_height_is_resolved_and_not_taken_for_noise():
    rng, time = np.random.default_rng(1), np.linspace(0, 1, 100)
    values = (
        10 * rng.normal(size=(40, 1)) * (time > 0.5)
        + rng.normal(size=(40, 1))
        + 0.3 * rng.normal(size=(40, 100))
    )
    res = fdastats.FPCA.from_wide(pd.DataFrame(values, columns=time)).fit()
    assert rms(res.resid) < 0.4 and res.outliers.empty


def test_there_are_fewer_components_than_subjects():
    res = fdastats.FPCA.from_wide(pd.DataFrame(rough(np.random.default_rng(1), range(200))[:5])).fit()
    assert res.n_components == 4 and res.explained_variance_ratio.sum() == pytest.approx(1)


@pytest.mark.parametrize(("curves", "points"), [(spectra, 80), (rough, 40)])
def test_complete_precise_curves_give_plain_pca(curves, points):
    time = np.linspace(0, 1, points)
    values = curves(np.random.default_rng(1), time)
    res = fdastats.FPCA.from_wide(pd.DataFrame(values, columns=time)).fit()
    scores, singular, _ = np.linalg.svd(
        (values - values.mean(axis=0)) * np.sqrt(trapezoid_weights(time)), False
    )
    np.testing.assert_allclose(res.eigenvalues[:3], singular[:3] ** 2 / (len(values) - 1), rtol=0.08)
    assert all(abs(np.corrcoef(res.scores.iloc[:, k], scores[:, k])[0, 1]) > 0.99 for k in range(3))
    assert rms(res.curves().mean() - res.mean) < 0.01 * np.sqrt(res.eigenvalues.sum())
    assert res.n_components <= min(len(values) - 1, points) and len(res.summary().frames["Components"]) <= 9
