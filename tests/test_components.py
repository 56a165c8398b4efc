"""Eigenpairs, scores, the likelihood and the number of components, for both methods."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import fdastats
from fdastats import simulate
from support import close, fit, paper, subject_model, trapezoid_weights

WAVES = [lambda t, k=k: 2**0.5 * np.sin(2 * np.pi * (k // 2 + 1) * t + np.pi / 2 * (k % 2)) for k in range(3)]
SPARSE = simulate.Design(
    lambda t: 5 * np.sin(2 * np.pi * t), [1, 0.5, 0.25], WAVES, 0.35, simulate.uniform_visits(2, 6)
)
MIXED_VISITS = simulate.mixed_visits(simulate.uniform_visits(2, 5), simulate.uniform_visits(80, 120))


def exact_at_visits(data, method, **options):
    """A fit whose tables interpolate exactly to the visits. Splines need those on the grid; lines do not."""
    return fit(data, method, grid=np.unique(data["time"]) if method == "likelihood" else None, **options)


def test_eigenpairs_solve_the_quadrature_equation(method):
    res = fit(paper().eval("time = 3 + 10 * time"), method)
    weights, functions = trapezoid_weights(res.grid), res.eigenfunctions.to_numpy()
    close(res.covariance.to_numpy() * weights @ functions, functions * res.eigenvalues.to_numpy())
    close(functions.T * weights @ functions, np.eye(2))
    spectrum = np.linalg.eigvals(res.covariance.to_numpy() * weights).real
    close(res.explained_variance_ratio, res.eigenvalues / spectrum[spectrum > 0].sum(), 1e-6)


def test_the_likelihood_matches_brute_force(method):
    data = paper(50, visits=simulate.uniform_visits(1, 12))
    res = exact_at_visits(data, method)
    models = [subject_model(res, rows) for _, rows in data.groupby("subject")]
    total = sum(stats.multivariate_normal.logpdf(residuals, cov=cov) for residuals, _, cov in models)
    close(res.llf, total)
    close([res.aic, res.bic], [-2 * total + 2 * res.df_model, -2 * total + np.log(50) * res.df_model])


def test_scores_are_conditional_on_the_reported_components(method):
    data = paper(50, visits=simulate.uniform_visits(1, 12))
    res = exact_at_visits(data, method)
    for label, rows in data.groupby("subject"):
        residuals, functions, covariance = subject_model(res, rows)
        gain = res.eigenvalues.to_numpy()[:, None] * functions.T @ np.linalg.inv(covariance)
        close(res.scores.loc[label], gain @ residuals)
        close(
            res.score_covariances().loc[label],
            np.diag(res.eigenvalues) - gain @ functions * res.eigenvalues.to_numpy(),
        )


def test_integral_scores_are_the_trapezoid_rule_and_agree_with_conditional_ones_when_dense(method):
    data = paper(30, visits=np.linspace(0, 1, 401))
    res = exact_at_visits(data, method, score_method="integral")
    residuals, functions, _ = subject_model(res, rows := data[data["subject"] == 4])
    close(res.scores.loc[4], np.trapezoid(residuals[:, None] * functions, rows["time"], axis=0))
    close(res.scores, fit(data, method).scores, 0.01)


def test_rules_for_the_number_of_components(method):
    model = fdastats.FPCA.from_formula("value ~ fpc(time, subject)", SPARSE.draw(300, rng=0).data)
    fits = [model.fit(method, n_components=k) for k in range(5)]
    assert [res.scores.shape for res in fits] == [(300, k) for k in range(5)]
    assert all(res.sigma2 == fits[0].sigma2 for res in fits)
    close(fits[1].scores, fits[3].scores[["PC1"]])
    candidates = fits if method == "local-linear" else fits[:4]  # the likelihood fit holds three components
    for rule in ("aic", "bic"):
        assert model.fit(method, n_components=rule).n_components == np.argmin(
            [getattr(res, rule) for res in candidates]
        )
    shares = model.fit(method, n_components=0.7).explained_variance_ratio.cumsum()
    assert shares.iloc[-2] < 0.7 <= shares.iloc[-1]


@pytest.mark.parametrize(
    "visits",
    [SPARSE.visits, MIXED_VISITS, simulate.jittered_visits(), np.linspace(0, 1, 60)],
    ids=["sparse", "mixed", "jittered", "dense"],
)
def test_doubling_the_grid_leaves_the_eigenvalues(visits, method):
    res = fit(data := replace(SPARSE, visits=visits).draw(200, rng=0).data, method, n_components=3)
    finer = fit(data, method, n_components=res.n_components, grid=2 * len(res.grid) - 1)
    np.testing.assert_allclose(finer.eigenvalues, res.eigenvalues, rtol=0.01)


def test_a_grid_short_of_the_domain_still_fits_every_visit(method):
    data = paper()
    res = fit(data, method, grid=np.linspace(0.2, 0.8, 31))
    assert len(res.grid) == 31 and np.mean((res.fittedvalues - data["signal"]) ** 2) < 0.05
