"""The likelihood estimator against brute force, and what its results hold."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from fdastats.basis import BSpline
from fdastats.basis.splines import CyclicSpline
from fdastats.components import family
from fdastats.components.family import Gaussian
from fdastats.components.functions import Spline
from fdastats.data.sample import Sample
from fdastats.likelihood import scoring
from fdastats.likelihood.covariance import Covariance, Loadings, Noise, Serial
from fdastats.likelihood.design import Design
from fdastats.likelihood.priors import serial_kernels
from fdastats.likelihood.restricted import Marginal, Restricted
from fdastats.likelihood.sums import RowSums
from support import FORMULA, close, fit, on_times, paper, study, subject_model


@pytest.mark.parametrize(
    "subjects", [[0, 1, 2, 3], [0, 1, 1, 2, 3, 3, 3], [1, 1, 1]], ids=["own", "some shared", "common"]
)
@pytest.mark.parametrize("kinds", [(), (0, 2)], ids=["loadings", "serial"])
def test_the_restricted_likelihood_and_its_derivatives_match_their_definitions(subjects, kinds):
    rng = np.random.default_rng(0)
    basis = BSpline(breaks=[0, 0.3, 0.6, 1])
    fine = BSpline(breaks=[0, 0.1, 0.3, 0.6, 1])
    codes = np.repeat(np.arange(4), [2, 12, 5, 1])
    visits = Sample.from_rows(rng.uniform(size=20), np.zeros(20), np.zeros((20, 0)), codes, 4)[0].take(
        np.array(subjects)
    )
    n = visits.n_rows
    sample = Sample(visits.time, rng.normal(size=n), rng.normal(size=(n, 1)), visits.starts)
    design = Design(sample, fine, basis, Gaussian(1.0, Spline(basis, rng.normal(size=6))), np.ones(n))
    serial = Serial(np.array([0.2, 0.3])[: len(kinds)], kinds, serial_kernels(basis, kinds))
    at = Covariance(Loadings(rng.normal(size=(2, 6))), serial, Noise(np.array([0.5]), 0))
    root = np.tril(rng.normal(size=(7, 7)))
    own, same = basis(sample.time), np.equal.outer(*[sample.per_row(np.arange(len(subjects)))] * 2)
    mean, x = fine(sample.time) @ root, sample.covariates

    def covariance(vector):
        return own @ at.at(vector).matrix @ own.T * same + np.diag(vector[-1] / design.weights)

    def restricted(vector):
        inverse = np.linalg.inv(covariance(vector) + mean @ mean.T)
        projected = inverse - inverse @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse)
        return (
            np.linalg.slogdet(inverse)[1]
            - np.log(x.T @ inverse @ x).item()
            - sample.value @ projected @ sample.value
        ) / 2

    found, steps = Restricted(Marginal(design, at), root), 1e-5 * np.eye(len(at.vector))
    close(found.value, restricted(at.vector))
    close(
        found.derivatives.gradient,
        [(restricted(at.vector + s) - restricted(at.vector - s)) / 2e-5 for s in steps],
        1e-5,
    )
    slopes = [
        np.linalg.solve(covariance(at.vector), covariance(at.vector + s) - covariance(at.vector - s)) / 2e-5
        for s in steps
    ]
    close(found.derivatives.information, [[np.trace(a @ b) / 2 for a in slopes] for b in slopes], 1e-6)


@pytest.mark.parametrize("kind", [BSpline, CyclicSpline])
def test_sums_that_are_left_as_rows_give_what_their_matrices_do(kind):
    rng, basis = np.random.default_rng(0), kind(breaks=np.linspace(0, 1, 7).tolist())
    codes, size = rng.integers(20, size=60), len(basis)
    weights = rng.uniform(0.5, 2, 20)[codes]
    codes = np.unique(codes, return_inverse=True)[1]
    columns = rng.uniform(size=60), rng.normal(size=60), rng.normal(size=(60, 2))
    sample = Sample.from_rows(*columns, codes, codes.max() + 1, sampling=weights)[0]
    nothing = Serial(np.empty(0), (), np.empty((0, size, size)))
    at, found = Covariance(Loadings(rng.normal(size=(2, size))), nothing, Noise(np.array([0.5]), 0)), []
    for as_rows in (True, False):
        design = Design(sample, basis, basis, Gaussian(1.0), np.ones(60), varying=(1,))
        (piece,) = design.pieces
        assert isinstance(piece.kept, RowSums)
        piece.is_sparse = as_rows
        likelihood = Restricted(Marginal(design, at), np.eye(2 * size))
        slopes = likelihood.derivatives
        found.append(np.r_[likelihood.value, likelihood.fixed, slopes.gradient, slopes.information.ravel()])
    close(*found)


def test_a_random_level_agrees_with_the_mixed_model_by_reml():
    data = study(0, 40, eigenvalues=(2, 0), mean=lambda t: 3 * t).assign(x=lambda d: d["subject"] % 3)
    res = fit(data, formula=FORMULA + " + x")
    mixed = smf.mixedlm("value ~ time + x", data, groups="subject").fit()
    np.testing.assert_allclose(
        res.params, [mixed.params["x"], mixed.cov_re.iloc[0, 0], mixed.scale], rtol=0.02
    )


def test_the_sandwich_of_two_groups_is_welchs_test():
    data = study(0, 30, tuple(np.linspace(0, 1, 8)), eigenvalues=(2, 0), mean=np.zeros_like)
    res = fit(data.assign(x=1.0 * (data["subject"] < 6)), formula=FORMULA + " + x")
    levels = data.groupby("subject")["value"].mean()
    assert res.tvalues["x"] == pytest.approx(
        stats.ttest_ind(levels[:6], levels[6:], equal_var=False).statistic, rel=0.02
    )
    assert res.df_effects["x"] == pytest.approx(
        (1 / 6 + 1 / 24) ** 2 / (1 / (36 * 5) + 1 / (576 * 23)), rel=0.1
    )


def test_a_truncated_fit_has_the_likelihood_of_a_model_of_that_rank(method):
    data = study(0, 60)
    res = fit(data, method, n_components=1, grid=1001)
    models = [subject_model(res, rows) for _, rows in data.groupby("subject")]

    def log_likelihood(extra):
        return sum(stats.multivariate_normal.logpdf(r, cov=v + extra * np.eye(len(r))) for r, _, v in models)

    best = max(map(log_likelihood, np.linspace(0, 1, 41)))
    assert res.llf == pytest.approx(best, abs=0.1) and best > log_likelihood(0) + 20
    assert fit(data, method, n_components=0).aic > res.aic > fit(data, method).aic


def test_studentized_residuals_and_distances_match_brute_force():
    data = study(0, 40).sample(frac=1, random_state=0)
    res = fit(data, grid=2001)
    influence, rows = res.get_influence(), data[data["subject"] == 3]
    residuals, _, covariance = subject_model(res, rows)
    precision = np.linalg.inv(covariance)
    close(influence.resid_studentized[rows.index], precision @ residuals / np.sqrt(np.diag(precision)), 0.03)
    distance = residuals @ precision @ residuals
    close(influence.subject_distance.loc[3], [distance, 6, stats.chi2.sf(distance, 6)], 0.02)


def test_curves_and_velocities_come_from_the_fitted_splines():
    data = study(0, 80, (0, 0.1, 0.2, 0.45, 0.7, 1), mean=lambda t: 20 * np.sqrt(t + 0.3)).eval(
        "time = 5 + 10 * time"
    )
    res, times = fit(data, grid=6), np.linspace(5.001, 14.999, 200)
    velocities = res.curves(times, derivative=1)
    close(velocities, (res.curves(times + 1e-4).to_numpy() - res.curves(times - 1e-4)) / 2e-4, 1e-6)
    close(velocities.mean(), 1 / np.sqrt((times - 5) / 10 + 0.3), 0.08)
    close(res.to_curves()(times), res.curves(times))
    assert np.abs(res.curves(times) - on_times(res.curves().T, times).T).max(axis=None) > 0.05


def test_short_stretches_are_fitted_and_the_summary_says_what_is_missing():
    data = paper(400, visits=lambda rng: rng.uniform(0, 0.8) + rng.uniform(0, 0.2, 6))
    res = fit(data)
    assert (
        res.sigma2 == pytest.approx(0.2, rel=0.15)
        and np.mean((res.fittedvalues - data["signal"]) ** 2) < 0.06
    )
    assert res.local_linear is res.rates is res.bandwidths is res.cv_curves is res.variance is None
    notes = " ".join(res.summary().notes)
    assert (
        list(res.sigma2_estimates.index) == ["likelihood"]
        and "is extrapolated" in notes
        and "not given" in notes
    )


def test_a_fit_that_stops_early_says_so(monkeypatch):
    step = scoring.State.step.func
    monkeypatch.setattr(scoring.State, "step", property(lambda state: (0 * step(state)[0], 5.0)))
    with pytest.warns(ConvergenceWarning):
        res = fit(paper())
    assert not res.converged and "did not converge" in res.summary().as_text()


def test_the_default_fit_holds_the_papers_estimator():
    data = paper()
    res, local = fit(data), fit(data, "local-linear")
    assert res.method == "likelihood" and local.local_linear is local
    res.remove_data()
    for name in ("rates", "bandwidths"):
        pd.testing.assert_index_equal(getattr(res, name).index, getattr(local, name).index)
        close(getattr(res, name), getattr(local, name), 0)
    close(res.local_linear.scores, local.scores, 0)
    frames = res.summary().frames
    close(frames["Components"]["local-linear"], local.eigenvalues)
    close(frames["Noise variance"]["sigma2"], [res.sigma2, *local.sigma2_estimates[["moment", "trimmed"]]])
    close(frames["Rate bounds of the local-linear estimator"]["best"], local.rates["best"])


@pytest.mark.parametrize(
    "option", [{"weighting": "obs"}, {"bandwidth": "cv"}, {"kernel": "biweight"}, {"center": True}], ids=str
)
def test_a_smoothers_option_selects_the_local_linear_method(data, option):
    assert fit(data, **option).method == "local-linear"
    with pytest.raises(ValueError, match=next(iter(option))):
        fit(data, "likelihood", **option)
    with pytest.raises(ValueError, match="robust: only method='likelihood'"):
        fit(data, robust=False, **option)


def test_subjects_who_share_a_design_get_the_residuals_of_their_own_solves(monkeypatch):
    rng, time = np.random.default_rng(0), np.tile(np.linspace(0, 1, 60), 80)
    rows = Sample(time, rng.normal(size=4800), np.empty((4800, 0)), np.arange(0, 4801, 60))
    trust, loadings = 1.0 * (rng.uniform(size=4800) > 0.002), np.cos(np.outer(time, np.arange(45)))
    readings = family.Readings(rows, rows.value, loadings, 0 * time, 1e-3 * (1 + time), trust)
    assert readings._by_design() is not None
    shared = readings.left_out
    monkeypatch.setattr(family, "_SHARED_RANK", 100)
    close(shared, replace(readings).left_out, 1e-7)
