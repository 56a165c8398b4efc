"""Each departure from the paper's literal estimator, against known truth. Each test fails without its subject."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from fdastats import simulate
from support import FORMULA, fit, paper

local = partial(fit, method="local-linear")
PAPER = simulate.paper_design()
LINES = [np.ones_like, lambda t: 3**0.5 * (2 * t - 1)]
WAVES = [lambda t, k=k: 2**0.5 * np.sin(2 * np.pi * (k // 2 + 1) * t + np.pi / 2 * (k % 2)) for k in range(3)]
SPARSE = simulate.Design(
    lambda t: 5 * np.sin(2 * np.pi * t), [1, 0.5, 0.25], WAVES, 0.35, simulate.uniform_visits(2, 6)
)
MONTHS = np.array([0, 1, 3, 12]) / 12


def draws(design, n, count):
    return [design.draw(n, rng=seed).data for seed in range(count)]


def curve_error(design, n, count):
    return np.mean(
        [np.mean((local(data).fittedvalues - data["signal"]) ** 2) for data in draws(design, n, count)]
    )


@pytest.fixture(scope="module")
def sparse_fits():
    return [local(data) for data in draws(SPARSE, 300, 40)]


# ---- Bandwidths


def test_held_out_likelihood_finds_a_small_component_beside_a_large_one():
    design = simulate.Design(np.exp, [4, 0.1], [np.ones_like, WAVES[0]], 0.05, simulate.uniform_visits(8, 16))
    assert curve_error(design, 100, 10) < 0.045


def test_held_out_likelihood_finds_a_detail_of_the_mean_beside_large_differences_between_subjects():
    design = simulate.Design(
        lambda t: 0.3 * np.sin(12 * t),
        [25],
        [np.ones_like],
        0.02,
        lambda rng: np.linspace(0, 1, 20)[rng.uniform(size=20) < 0.98],
    )
    assert curve_error(design, 20, 10) < 0.017


def test_subjects_outside_the_subsample_steady_the_bandwidths():
    widths = [local(data).bandwidths["mean"] for data in draws(replace(SPARSE, mean=np.exp), 15_000, 6)]
    assert max(widths) / min(widths) < 2.5


def test_a_fast_cycle_in_the_mean_is_found():
    data = paper(200)
    data["value"] += np.sin(2 * np.pi * 25 * data["time"])
    assert local(data).sigma2 < 0.25


def test_a_cycle_whose_size_differs_between_subjects_is_found():
    def cycle(t):
        return np.sin(2 * np.pi * 15 * t)

    design = simulate.Design(cycle, [1, 0.5], [np.ones_like, cycle], 0.1, simulate.uniform_visits(400, 600))
    assert curve_error(design, 40, 3) < 0.05


def test_the_narrowest_window_that_spans_a_schedule_is_tried():
    design = simulate.Design(lambda t: np.cos(9 * t), [1], [np.ones_like], 0.01, np.linspace(0, 1, 7))
    assert curve_error(design, 30, 3) < 0.0033


@pytest.mark.parametrize(
    ("n", "visits"),
    [(1000, 6), (500, 100), (200, 300), (5000, 10), (10_000, 10)],
    ids=["subsampled subjects", "subsampled rows", "subsampled long curves", "50,000 rows", "binned sums"],
)
def test_one_more_subject_changes_little_at_any_size(n, visits):
    data = (
        simulate.Design(np.exp, [20, 1], LINES, 0.25, simulate.uniform_visits(visits, visits))
        .draw(n + 1, rng=0)
        .data
    )
    fewer, more = local(data[data["subject"] < n]), local(data)
    assert more.sigma2 == pytest.approx(fewer.sigma2, rel=0.03) and more.sigma2 == pytest.approx(
        0.25, rel=0.15
    )
    np.testing.assert_allclose(more.eigenvalues[:2], fewer.eigenvalues[:2], rtol=0.05)


# ---- Rank and noise


def test_the_rank_stays_below_the_number_of_distinct_times():
    data = simulate.Design(np.exp, [1, 1, 1], WAVES, 0.01, np.array([0.1, 0.4, 0.6])).draw(300, rng=0).data
    assert local(data, bandwidth=0.2, n_components=0.999999).n_components == 2


def test_a_subsample_keeps_no_spurious_component():
    assert [local(data).n_components for data in draws(replace(PAPER, visits=SPARSE.visits), 20_000, 5)] == [
        2
    ] * 5


def test_sigma2_allows_for_the_fitted_curves_degrees_of_freedom():
    design = replace(SPARSE, sigma2=1, visits=np.linspace(0, 1, 40))
    ratios = [local(d).sigma2 / np.mean((d["value"] - d["signal"]) ** 2) for d in draws(design, 20, 20)]
    assert abs(np.mean(ratios) - 1) < 0.033


# ---- Limits


def test_twicing_makes_the_means_band_cover(sparse_fits):
    bands = pd.concat([res.bands() for res in sparse_fits])
    assert SPARSE.mean(bands.index.to_series()).between(bands["lower"], bands["upper"]).mean() > 0.93


def test_limits_of_sigma2_allow_for_errors_in_the_curves(sparse_fits):
    limits = np.array([res.conf_int().iloc[-1] for res in sparse_fits])
    assert np.mean((limits[:, 0] < 0.35) & (limits[:, 1] > 0.35)) > 0.8


# ---- Gaps


def test_the_mean_is_not_extrapolated_into_a_gap():
    design = simulate.Design(lambda t: 3 * np.exp(-8 * t), [1, 0.3], LINES, 0.2, MONTHS)
    res = local(design.draw(200, rng=0).data)
    assert np.abs(res.mean - design.mean(res.grid)).max() < 0.4


def test_limits_are_wide_where_nobody_is_seen_and_only_there():
    def hidden(t):
        return np.exp(-0.5 * ((t - 0.5) / 0.05) ** 2)

    design = replace(
        PAPER, mean=hidden, eigenfunctions=[lambda t: 1 + hidden(t), LINES[1]], visits=np.linspace(0, 1, 41)
    )
    whole = design.draw(200, rng=0).data
    in_gap = whole["time"].between(0.31, 0.69)
    res, complete = local(whole[~in_gap], bandwidth=0.1), local(whole, bandwidth=0.1)
    band = res.bands()
    assert design.mean(res.grid.to_series()).between(band["lower"], band["upper"]).all()
    width = res.bands("PC1").eval("upper - lower")
    assert width.loc[0.42:0.58].min() > 3 * width.loc[:0.3].max()
    limits, usual = (r.get_prediction(whole).summary_frame() for r in (res, complete))
    covered = whole["signal"].between(limits["mean_ci_lower"], limits["mean_ci_upper"])
    assert covered[in_gap].mean() > 0.9
    assert limits["mean_se"][~in_gap].mean() < 1.6 * usual["mean_se"][~in_gap].mean()


# ---- Covariates


def test_a_changing_covariate_is_judged_within_subjects():
    design, errors = simulate.Design(np.exp, [4], [np.ones_like], 0.1, simulate.uniform_visits(2, 8)), []
    for seed, data in enumerate(draws(design, 100, 10)):
        data["dose"] = np.random.default_rng(100 + seed).normal(size=len(data))
        errors.append(local(data, formula=FORMULA + " + dose").params["dose"])
    assert np.sqrt(np.mean(np.square(errors))) < 0.03  # the least possible is 0.016


def test_a_level_held_by_one_subject_gets_at_least_the_models_error():
    data = paper()
    res = local(data.assign(rare=1.0 * (data["subject"] == 3)), formula=FORMULA + " + rare")
    assert res.bse["rare"] > 0.4  # a subject's average has a standard deviation of 0.5
