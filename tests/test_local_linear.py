"""The local-linear estimator against R's fdapace, brute force and known truth."""

import itertools
import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import fdastats
from fdastats import simulate
from fdastats.local_linear import smoothers
from fdastats.local_linear.rates import rates_for
from fdastats.local_linear.weights import Weighting
from support import (
    KERNELS,
    ROOT,
    brute_curve,
    brute_plane,
    close,
    fit,
    on_times,
    pairs_of,
    paper,
    subject_model,
    trapezoid_weights,
)

SHARED = ROOT.parent / "shared"
local = partial(fit, method="local-linear")
WAVES = [lambda t, k=k: 2**0.5 * np.sin(2 * np.pi * (k // 2 + 1) * t + np.pi / 2 * (k % 2)) for k in range(3)]
SPARSE = simulate.Design(
    lambda t: 5 * np.sin(2 * np.pi * t), [1, 0.5, 0.25], WAVES, 0.35, simulate.uniform_visits(2, 6)
)


def mixed_rows():
    """The rows behind reference/mixed_seed0_smoothers.json."""
    rng = np.random.RandomState(0)  # this stream is frozen across NumPy releases
    times = [
        np.sort(rng.uniform(size=rng.randint(*((80, 121) if rng.uniform() < 0.1 else (2, 6)))))
        for _ in range(200)
    ]
    subject, time = np.repeat(np.arange(200), list(map(len, times))), np.concatenate(times)
    scores = rng.standard_normal((200, 3)) * np.sqrt([1, 0.4, 0.15])
    value = 1.5 * np.sin(3 * np.pi * (time + 0.5)) + 2 * time**3 + 0.5 * rng.standard_normal(len(time))
    value += (SPARSE.components(time) * scores[subject]).sum(axis=1)
    return pd.DataFrame({"subject": subject, "time": time, "value": value})


@pytest.mark.parametrize("weighting", ["obs", "subj"])
@pytest.mark.parametrize("source", ["mixed", "cd4"])
def test_literal_estimators_match_fdapace(source, weighting):
    if source == "mixed":
        data, file = mixed_rows(), ROOT / "tests/reference/mixed_seed0_smoothers.json"
    elif (file := SHARED / "reference/cd4_smoothers.json").exists():
        data = pd.read_csv(SHARED / "data/cd4.csv").set_axis(["subject", "time", "value"], axis=1)
    else:
        pytest.skip("the CD4 data are not distributed with the package")
    reference = json.loads(file.read_text())
    res = local(
        data, weighting=weighting, bandwidth=reference["bandwidths"], center=False, grid=reference["grid"]
    )
    close(res.mean, reference[weighting]["mean"], 1e-10)
    close(res.variance, reference[weighting]["V"], 1e-10)
    close(
        res.covariance + np.outer(res.mean, res.mean),
        np.reshape(reference[weighting]["G"], res.covariance.shape),
        1e-10,
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("weighting", ["obs", "subj", "optimal", "given"])
def test_literal_estimators_match_brute_force(kernel, weighting):
    data, grid = paper(120, visits=simulate.uniform_visits(1, 9)), np.array([0.02, 0.2, 0.55, 0.97])
    scale = np.sqrt(5) if kernel == "gaussian" else 1
    h1, h2, h3 = np.array([0.2, 0.3, 0.25]) / scale
    m, (a, b) = data.groupby("subject").size(), np.array([0.2, 0.3]) / np.ptp(data["time"])
    omega, nu = {
        "obs": (m**0, m**0),
        "subj": (1 / m, 1 / (m * (m - 1))),
        "optimal": (1 / (1 / a + m - 1), 1 / (1 / b**2 + (m - 2) / b + (m - 2) * (m - 3))),
        "given": (1.0 + m.index.to_series() % 3, 5.0 + m.index.to_series() % 4),
    }[weighting]
    scheme = (omega[::-1], nu[::-1]) if weighting == "given" else weighting
    res = local(data, weighting=scheme, bandwidth=(h1, h2, h3), kernel=kernel, center=False, grid=grid)
    time, value, weight, pairs = (
        *data[["time", "value"]].to_numpy().T,
        omega[data["subject"]].to_numpy(),
        pairs_of(data),
    )
    close(res.mean, brute_curve(time, value, weight, grid, h1, kernel), 1e-10)
    close(res.variance, brute_curve(time, value**2, weight, grid, h3, kernel), 1e-10)
    surface = [
        [brute_plane(pairs, nu[pairs["subject"]].to_numpy(), s, t, h2, kernel) for t in grid] for s in grid
    ]
    close(res.covariance + np.outer(res.mean, res.mean), surface, 1e-10)
    close(
        res.sigma2_estimates["moment"],
        np.average(res.variance - np.diag(surface), weights=trapezoid_weights(grid)),
    )


@pytest.mark.parametrize("h", [0.25, 30])
def test_centred_covariance_smooths_products_of_residuals(h):
    data = paper(60)
    res = local(data, weighting="obs", bandwidth=h)
    pairs = pairs_of(data.assign(value=data["value"] - on_times(res.mean, data["time"])[:, 0]))
    for row, column in [(0, 0), (10, 35), (50, 2)]:
        close(res.covariance.iloc[row, column], brute_plane(pairs, 1, res.grid[row], res.grid[column], h))


@pytest.mark.parametrize("visits", [None, simulate.uniform_visits(12, 20)], ids=["thin corners", "uniform"])
def test_binned_sums_stand_in_for_a_large_sample(monkeypatch, visits):
    data = paper(7000, visits=visits)
    binned = local(data, bandwidth=(0.05, 0.08, 0.1))
    monkeypatch.setattr(smoothers, "EXACT_ROWS", 10**7)
    exact = local(data, bandwidth=(0.05, 0.08, 0.1))
    assert not binned.covariance.equals(exact.covariance)
    for name in ("mean", "covariance", "variance", "eigenvalues", "sigma2", "scores"):
        close(getattr(binned, name), getattr(exact, name), 1e-3)


def test_leaving_out_each_subject_matches_brute_force():
    data = paper(25, visits=np.linspace(0, 1, 17)).sample(
        frac=0.8, random_state=0
    )  # times on the search's nodes
    res = local(data, bandwidth="loo", weighting="obs", center=False)

    def error(role, h):
        total = 0
        for label, own in data.groupby("subject"):
            rest = data[data["subject"] != label]
            if role == "mean":
                fitted = brute_curve(*rest[["time", "value"]].to_numpy().T, 1, own["time"], h)
                total += ((own["value"] - fitted) ** 2).sum() / len(data)
            else:
                others, held = pairs_of(rest), pairs_of(own).query("time_x < time_y")
                fitted = [brute_plane(others, 1, s, t, h) for s, t in held[["time_x", "time_y"]].to_numpy()]
                total += 2 * ((held["value_x"] * held["value_y"] - fitted) ** 2).sum() / len(pairs_of(data))
        return total

    for role in ("mean", "covariance"):
        curve = res.cv_curves[role]["squared_error"]
        wide, narrow = curve.index[[-1, -3]]
        close(curve[wide] - curve[narrow], error(role, wide) - error(role, narrow), 1e-6)
        assert 2**-0.25 <= res.bandwidths[role] / curve.idxmin() <= 2**0.25


def test_only_missing_bandwidths_are_selected_and_the_choice_can_be_given_back():
    data = paper()
    res = local(data, bandwidth=(0.2, None, 0.3))
    assert list(res.cv_curves) == ["covariance"]
    close(res.bandwidths[["mean", "variance"]], [0.2, 0.3])
    close(local(data, bandwidth=res.bandwidths).scores, res.scores)


def test_a_choice_at_the_edge_is_reported():
    data = paper(40, visits=np.linspace(0, 1, 30))
    data["value"] += np.sin(50 * data["time"]) * 5
    assert "mean bandwidth is at the edge of the search: the narrowest" in " ".join(
        local(data).summary().notes
    )


def test_sigma2_is_the_likelihood_maximum_with_a_small_correction():
    data = paper()
    res = local(data)
    models = [subject_model(res, rows) for _, rows in data.groupby("subject")]

    def deviance(sigma2):
        return -sum(
            stats.multivariate_normal.logpdf(r, cov=v + (sigma2 - res.sigma2) * np.eye(len(r)))
            for r, _, v in models
        )

    best = optimize.minimize_scalar(deviance, bounds=(0.1, 0.4)).x
    assert best < res.sigma2 < 1.01 * best and res.sigma2 == res.sigma2_estimates["likelihood"]


def test_two_components_are_kept_on_the_papers_design():
    assert sum(local(paper(seed=seed)).n_components == 2 for seed in range(20)) >= 18


def test_rates_are_the_theorems_expressions():
    n, m, (h1, h2, h3) = 200, 6, (0.1, 0.2, 0.3)
    log = np.log(n) / n
    b = log * (1 / h2**2 + (m - 2) / h2 + (m - 2) * (m - 3)) / (m * (m - 1))
    a1, a2, a3 = (log * (1 / h + m - 1) / m for h in (h1, h2, h3))
    rates = fdastats.convergence_rates([m] * n, (h1, h2, h3), "obs")
    assert list(rates.index) == ["eigenvalue", "eigenfunction", "sigma2", "covariance"]
    close(rates["variance"], [log**0.5 + a1 + b, a1**0.5 + a2**0.5 + b, a2**0.5 + b + a3, a1**0.5 + b**0.5])
    close(rates["bias"], [0.05, 0.05, 0.13, 0.05])
    close(rates["total"], rates["bias"] + rates["variance"])


def test_optimal_weights_have_the_lowest_rates_and_a_fit_reports_its_own():
    data = mixed_rows()
    visits = data.groupby("subject").size()
    totals = {w: fdastats.convergence_rates(visits, 0.1, w)["total"] for w in ("optimal", "obs", "subj")}
    assert (totals["optimal"] < np.minimum(totals["obs"], totals["subj"])).all()
    res = local(data, kernel="gaussian")
    close(res.rates, fdastats.convergence_rates(visits, res.bandwidths * np.sqrt(5) / np.ptp(data["time"])))


@pytest.mark.parametrize("weighting", ["optimal", "obs", "subj", "given"])
def test_the_best_rate_is_the_least_total_over_bandwidths(weighting):
    visits = np.random.default_rng(0).choice([1, 2, 5, 40], 150)
    scheme = (1.0 + np.arange(150) % 3, 2.0 + np.arange(150) % 5) if weighting == "given" else weighting
    best = fdastats.convergence_rates(visits, 0.9, scheme)["best"]
    weights = Weighting("given", *scheme) if weighting == "given" else Weighting(weighting)
    steps = np.geomspace(0.03, 1, 13)
    tried = [rates_for(visits, weights, *h) for h in itertools.product(steps, repeat=3)]
    for row, value in best.items():
        assert value <= min(rates.total(row) for rates in tried) < 1.03 * value


def test_rates_of_given_weights_are_the_theorems_sums():
    m, (omega, nu), h = np.arange(60) % 7 + 1, np.random.default_rng(0).uniform(1, 9, (2, 60)), 0.2
    rates = fdastats.convergence_rates(m, h, (omega, nu))
    omega, nu = omega / (m @ omega), nu / (m * (m - 1) @ nu)
    a = np.log(60) * m * (1 / h + m - 1) @ omega**2
    b = np.log(60) * m * (m - 1) * (1 / h**2 + (m - 2) / h + (m - 2) * (m - 3)) @ nu**2
    close(rates.loc["covariance", "variance"], a**0.5 + b**0.5)


@pytest.mark.parametrize(
    ("visits", "advice"),
    [
        ([1] * 280 + [2] * 20, "More visits would help most"),
        ([2] * 300, "about equally"),
        ([60] * 30, "More subjects would help most"),
    ],
)
def test_the_summary_says_what_would_lower_the_rates(visits, advice):
    counts = iter(visits)
    notes = " ".join(
        local(paper(len(visits), visits=lambda rng: rng.uniform(size=next(counts)))).summary().notes
    )
    subjects, denser = (
        fdastats.convergence_rates(design, 0.1).loc["eigenfunction", "best"]
        for design in (visits * 2, 2 * np.array(visits))
    )
    assert advice in notes
    assert f"{subjects:.3g} with twice the subjects, and {denser:.3g} with twice the visits" in notes


@pytest.mark.parametrize(
    ("visits", "options", "unmet"),
    [
        (None, {}, None),
        (None, {"center": True}, "uncentred values (center=False)"),
        (np.linspace(0, 1, 30), {}, "random visit times"),
        (None, {"kernel": "gaussian"}, "a kernel of limited reach"),
        (None, {"formula": "value ~ fpc(time, subject) + I(subject % 2)"}, "no covariates"),
        (None, {"bandwidth": (0.9, 0.2, 0.2)}, "bandwidths small beside the time range"),
    ],
)
def test_the_summary_names_the_assumptions_that_fail(visits, options, unmet):
    notes = local(paper(visits=visits), **{"center": False, "bandwidth": 0.2} | options).summary().notes
    named = [note.partition("the theorems assume: ")[2] for note in notes if "theorems" in note]
    assert named == ([f"{unmet}."] if unmet else [])
