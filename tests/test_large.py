"""Studies that are fitted through a subsample, against the search on every row."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm

from fdastats import FPCA
from fdastats.likelihood import large
from fdastats.likelihood.smoothness import tuned
from support import close, study

FORMULA = "value ~ fpc(time, subject)"


def shapes(t):
    return np.column_stack([np.exp(-t), np.sin(5 * t), np.cos(9 * t)])


@pytest.fixture(autouse=True)
def small_subsamples(monkeypatch):
    monkeypatch.setattr(large, "_SUBJECTS", 300)
    monkeypatch.setattr(large, "_TELLING", 600)


def population(eigenvalues=(2, 0.5, 0)):
    data = study(0, 4000, 6, eigenvalues=eigenvalues, functions=shapes)
    return data.assign(
        rare=1 * (data["subject"] % 1000 == 7), arm=data["subject"] % 2, weight=1 + data["subject"] % 3
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA + " + rare + varying(arm)", {}),
        (FORMULA, {"sampling_weights": "weight"}),
        ("value ~ fpc(time, (subject // 2) / subject)", {}),
        ("I(value > 11) ~ fpc(time, subject) + arm", {"family": sm.families.Binomial()}),
    ],
)
def test_the_estimates_are_those_of_every_row(formula, options, monkeypatch):
    model = FPCA.from_formula(formula, population(), **options)
    assert large.stages(model._study.sample)[0].n_subjects < 500
    res = model.fit()
    monkeypatch.setattr(large, "stages", lambda sample: [sample])
    whole = model.fit()
    shared = res.params.index.intersection(whole.params.index)
    most = 1.5 if "family" in options else 0.7  # binary readings leave more to the priors, which may differ
    assert ((res.params - whole.params)[shared].abs() < most * whole.bse[shared]).all()
    assert res.llf > whole.llf - 4


def test_a_component_that_only_the_whole_study_shows_is_found(monkeypatch):
    data = population((2, 0.5, 0.025))
    assert FPCA.from_formula(FORMULA, data[data["subject"] < 300]).fit().n_components == 2
    res = FPCA.from_formula(FORMULA, data).fit()
    monkeypatch.setattr(large, "stages", lambda sample: [sample])
    assert res.n_components == 3 and res.llf > FPCA.from_formula(FORMULA, data).fit().llf - 4


def test_two_visits_each_are_not_left_to_a_subsample_that_cannot_tell():
    for seed in range(3):
        res = FPCA.from_formula(FORMULA, study(seed, 12_000, 2)).fit()
        np.testing.assert_allclose([*res.eigenvalues[:2], res.sigma2], [2, 0.5, 0.25], rtol=0.12)


def test_dense_curves_gain_no_components_from_the_subsamples_luck():
    times = tuple(np.linspace(0, 1, 1440))
    data = study(
        0, 1000, times, eigenvalues=(1, 0.2, 0.07), functions=lambda t: np.cos(np.pi * np.outer(t, range(3)))
    )
    res = FPCA.from_formula(FORMULA, data).fit()
    assert res.converged and res.n_components == 3 and res.sigma2 == pytest.approx(0.25, rel=0.005)


def test_a_term_that_the_next_pass_does_not_bear_out_is_dropped(monkeypatch):
    def with_a_false_loading(state, may_grow):
        if not may_grow:
            return state
        loadings = state.covariance.loadings.plus(np.cos(np.arange(len(state.design.basis))), 0)
        return tuned(state.design, replace(state.covariance, loadings=loadings))

    monkeypatch.setattr(large, "_chosen_again", with_a_false_loading)
    assert FPCA.from_formula(FORMULA, population()).fit()._fit.estimate.covariance.rank == 2


def test_a_subsample_holds_enough_events():
    data = population()
    model = FPCA.from_formula("I(value > 13) ~ fpc(time, subject)", data, family=sm.families.Binomial())
    some, whole = large.stages(model._study.sample)
    assert 0.9 * large._TELLING < some.value.sum() < whole.value.sum() / 3


@pytest.mark.parametrize("seed", [1, 7, 12], ids=["for a serial term", "found", "missed"])
def test_a_second_binary_component_is_there_whatever_the_subsample_made_of_it(seed):
    data = study(seed, 4000, 4, lambda t: np.sin(3 * t) - 2, (4, 0.8))
    data["value"] = np.random.default_rng(99).logistic(size=len(data)) < data["true"]
    res = FPCA.from_formula(FORMULA, data, family=sm.families.Binomial()).fit()
    np.testing.assert_allclose(res.eigenvalues, [4, 0.8], rtol=0.3)


def test_gross_errors_are_sought_in_every_row_and_labels_do_not_matter():
    data = population()
    data.loc[5::997, "value"] = 999
    res = FPCA.from_formula(FORMULA, data).fit()
    assert set(data.index[5::997]) <= set(res.outliers.index) and res.sigma2 == pytest.approx(0.25, rel=0.04)
    other = FPCA.from_formula(FORMULA, data.assign(subject=-data["subject"]).iloc[::-1]).fit(n_jobs=1)
    close(other.params, res.params, 1e-5)


def test_a_part_of_the_study_leaves_one_pass_over_every_row(monkeypatch):
    model = FPCA.from_formula(FORMULA + " + rare + arm", population())
    direct, sizes, corrected = model.fit(), [], large._corrected
    monkeypatch.setattr(large, "_PART", 3)
    monkeypatch.setattr(large, "_corrected", lambda *a: sizes.append(a[1].n_subjects) or corrected(*a))
    res = model.fit()
    assert sizes.count(4000) == 1 and ((res.params - direct.params).abs() < 0.7 * direct.bse).all()


def test_changing_noise_is_described_from_every_row():
    def sd(time):
        return 0.4 * np.exp(np.sin(7 * time))

    data = study(0, 12_000, 5, noise=lambda rng, t, _: rng.normal(0, sd(t)))
    res = FPCA.from_formula(FORMULA, data).fit()
    assert res.n_components == 2 and np.log(res.noise_sd / sd(data["time"])).std() < 0.03
