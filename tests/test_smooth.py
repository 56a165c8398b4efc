"""Smoothing against R's fda, SciPy and the textbook formulas."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import make_smoothing_spline

from fdastats import Smooth, ar1, basis, simulate
from support import KERNELS, ROOT, close, fit, paper

R = json.loads((ROOT / "tests/reference/fda_smoothing.json").read_text())
FORMULA = "value ~ curve(time, subject)"
COMMON, IRREGULAR = paper(5, visits=np.linspace(0, 1, 30)), paper(5, visits=simulate.uniform_visits(15, 40))


def like_r(case):
    r = R[case]
    functions, penalty = (
        (basis.BSpline(breaks=r["t"], order=6), 4)
        if case == "bspline"
        else (basis.Fourier(21, 365, domain=(0, 365)), "harmonic")
    )
    return (
        r,
        penalty,
        Smooth.from_wide(pd.DataFrame(r["y"], columns=r["t"]), functions, penalty).fit(lam=r["lambda"]),
    )


@pytest.mark.parametrize("case", ["bspline", "fourier_exact"])
def test_agreement_with_fda(case):
    r, _, smooth = like_r(case)
    close(smooth.params, r["coefficients"], 1e-6)
    close(smooth.df, [r["df"]] * 6, 1e-6)
    close(smooth.gcv, r["gcv"], 1e-6)
    close(smooth.curves(r["at"], derivative=2), r["second"], 1e-6)
    close(smooth.curves.var(r["at"]), r["variance"], 1e-6)
    close(smooth.curves.pca(3).eigenvalues * 5 / 6, r["eigenvalues"], 1e-5)  # pca.fd divides by N


def test_fdas_own_harmonic_penalty_is_the_looser_side():
    r, penalty, smooth = like_r("fourier")
    frequency = 2 * np.pi / 365 * np.r_[0, np.arange(1, 11).repeat(2)]
    exact = np.diag((frequency * (frequency[1] ** 2 - frequency**2)) ** 2)
    close(smooth.basis.penalty(penalty), exact, 1e-12)
    assert 1e-5 < np.abs(r["penalty"] - exact).max() / exact.max() < 1e-3
    close(smooth.params, r["coefficients"], 1e-6)


@pytest.mark.parametrize("n", [40, 2500])
def test_the_smoothing_spline_agrees_with_scipy(n):
    rng = np.random.default_rng(0)
    time, weights = (np.arange(n) + rng.uniform(0, 0.6, n)) * 10 / n, rng.uniform(0.5, 2, n)
    value = np.sin(time) + rng.normal(0, 0.3, n)
    smooth = Smooth(value, time, basis=basis.BSpline(breaks="data"), weights=weights).fit(lam=0.05)
    expected, between = make_smoothing_spline(time, value, weights, 0.05), np.linspace(1, 9, 17)
    close(smooth.curves(between).iloc[0], expected(between), 1e-6)
    close(smooth.curves(between, 2).iloc[0], expected(between, 2), 1e-6)


def textbook(smooth, rows, lam, penalty, precision):
    """The coefficients' linear map and the smoother matrix."""
    design = smooth.basis(rows["time"])
    to_coefficients = np.linalg.solve(
        design.T @ precision @ design + lam * smooth.basis.penalty(penalty), design.T @ precision
    )
    return to_coefficients, design @ to_coefficients


@pytest.mark.parametrize("data", [COMMON, IRREGULAR], ids=["common", "irregular"])
@pytest.mark.parametrize(
    ("functions", "penalty", "lam", "errors"),
    [
        (basis.BSpline(6), 2, 0, None),
        (basis.BSpline(12), 2, 1e-3, "weights"),
        (basis.BSpline(12, order=5), 3, 1e-6, "ar1"),
        (basis.BSpline(70), 2, 1e-3, "weights"),
        (basis.BSpline(320), 2, 1e-3, None),
        (basis.Fourier(9, 1.5), (4, 0, 1), 1e-3, "both"),
        (basis.Monomial(4), 1, 0.1, None),
    ],
)
def test_fits_are_the_textbook_formulas(data, functions, penalty, lam, errors):
    data = data.assign(w=1 + np.arange(len(data)) % 3 if errors in ("weights", "both") else 1)
    rho = 0.5 if errors in ("ar1", "both") else 0
    shuffled = data.sample(frac=1, random_state=0)
    smooth = Smooth.from_formula(
        FORMULA, shuffled, functions, penalty, weights="w", error_cov=ar1(rho) if rho else None
    ).fit(lam)
    for label, rows in data.groupby("subject"):
        m, root = len(rows), np.sqrt(rows["w"].to_numpy())
        precision = np.outer(root, root) * np.linalg.inv(rho ** np.abs(np.subtract.outer(range(m), range(m))))
        linear, hat = textbook(smooth, rows, lam, penalty, precision)
        residuals = rows["value"].to_numpy() - hat @ rows["value"]
        sse, df = residuals @ precision @ residuals, np.trace(hat)
        close(smooth.params.loc[label], linear @ rows["value"], 1e-6)
        close(smooth.resid[rows.index], residuals, 1e-6)
        close(
            [smooth.df[label], smooth.sse[label], smooth.gcv[label]], [df, sse, m * sse / (m - df) ** 2], 1e-6
        )
    close(smooth.smoother_matrix(label), hat, 1e-6)
    slope = smooth.basis([0.3, 0.6], 1) @ linear
    variance = sse / (m - df) * np.diag(slope @ np.linalg.inv(precision) @ slope.T)
    close(smooth.standard_errors([0.3, 0.6], 1).loc[label], np.sqrt(variance), 1e-5)
    close(smooth.predict(rows, derivative=1), smooth.curves(rows["time"], 1).loc[label])


@pytest.mark.parametrize("data", [COMMON, IRREGULAR], ids=["common", "irregular"])
@pytest.mark.parametrize("size", [12, 70])
@pytest.mark.parametrize("rule", ["gcv", "cv"])
def test_the_choice_of_lambda_minimises_its_criterion(data, size, rule):
    data = data.assign(value=data["value"] + np.sin(7 * data["time"]))
    model = Smooth.from_formula(FORMULA, data, basis.BSpline(size))
    shared, own = model.fit(rule), model.fit(rule, per_curve=True)

    def criterion(rows, lam):
        hat = textbook(shared, rows, lam, 2, np.eye(len(rows)))[1]
        leverage = np.diag(hat) if rule == "cv" else np.trace(hat) / len(rows)
        return np.mean(((rows["value"] - hat @ rows["value"]) / (1 - leverage)) ** 2)

    curves, factors = [rows for _, rows in data.groupby("subject")], [0.1, 0.98, 1, 1.02, 10]
    assert np.argmin([sum(criterion(rows, shared.lam * f) for rows in curves) for f in factors]) == 2
    assert np.argmin([criterion(curves[1], own.lam[1] * f) for f in factors]) == 2
    lam = shared.path[rule].idxmin()
    close(shared.path.loc[lam, rule], np.mean([criterion(rows, lam) for rows in curves]), 1e-6)
    close(model.fit(own.lam[::-1]).params, own.params)
    close(own.transform(data).coefficients, own.params)
    close(shared.transform(curves[2]).coefficients, shared.params.loc[[2]])


def test_target_degrees_of_freedom():
    model = Smooth.from_formula(FORMULA, IRREGULAR)
    close(model.fit(df=6).df.mean(), 6, 1e-7)
    close(model.fit(df=6, per_curve=True).df, [6] * 5, 1e-7)
    with pytest.raises(ValueError, match="between 2 and"):
        model.fit(df=1)


def test_defaults_follow_the_signal():
    time, noise = np.linspace(0, 1, 1440), np.random.default_rng(0).normal(0, 0.1, 1440)
    for signal in (3 * time, np.sin(9 * time), 4 * np.exp(-(((time - 0.3) / 0.01) ** 2))):
        assert np.mean((Smooth(signal + noise, time).fit().fittedvalues - signal) ** 2) < 0.002


def test_curves_too_short_to_smooth_are_interpolated():
    short = pd.DataFrame({"subject": [8, 9, 9], "time": [0.5, 0.2, 0.4], "value": [3.0, 1, 2]})
    smooth = Smooth.from_formula(FORMULA, pd.concat([COMMON, short]), penalty=3).fit()
    close(smooth.curves([0, 1]).loc[[8, 9]], [[3, 3], [0, 5]], 1e-6)


def test_eigenfunctions_as_a_basis_give_least_squares_scores():
    data = paper(40, visits=np.linspace(0, 1, 101))
    res = fit(data)
    centred = data.assign(value=data["value"] - res.predict(data, which="mean"))
    close(Smooth.from_formula(FORMULA, centred, basis.Empirical(res)).fit().params, res.scores, 0.02)


def test_dates_in_the_basis():
    dates = pd.date_range("2020-01-01", periods=60, freq="7D")
    value, days = np.sin(np.arange(60) / 8), 7.0 * np.arange(60)
    for dated, plain in [
        (basis.BSpline(breaks=dates[[0, 20, 45, 59]]), basis.BSpline(breaks=days[[0, 20, 45, 59]])),
        (basis.Fourier(5, pd.Timedelta(days=365)), basis.Fourier(5, 365)),
    ]:
        close(
            Smooth(value, dates, basis=dated).fit(10).curves(dates, 1),
            Smooth(value, days, basis=plain).fit(10).curves(days, 1),
        )


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({"basis": basis.BSpline(50)}, {"lam": 0}, r"Subject \d has \d+ distinct time.*BSpline"),
        ({"basis": basis.Wavelet(64)}, {}, "Subject .* Wavelet"),
        ({"basis": basis.BSpline(8, domain=(0.2, 1))}, {}, r"domain=\(0.2, 1.0\)"),
        ({"basis": basis.BSpline(5000)}, {"lam": 0}, "limit of 2,001"),
        ({"basis": "bspline"}, {}, "fdastats.basis"),
        ({"weights": [1, 2]}, {}, "one per row"),
        ({"weights": -IRREGULAR["time"]}, {}, "negative"),
        ({"error_cov": np.eye(3)}, {}, "pass a function"),
        ({"error_cov": lambda t: np.ones((len(t), len(t)))}, {}, "positive definite"),
        ({}, {"lam": "GCV"}, "'gcv', 'cv'"),
        ({}, {"lam": 1, "df": 4}, "not both"),
        ({}, {"lamda": 1}, "no option 'lamda'"),
    ],
)
def test_bad_fits_are_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        Smooth.from_formula(FORMULA, IRREGULAR, **model).fit(**options)


@pytest.mark.parametrize("kernel", ["epanechnikov", "gaussian"])
@pytest.mark.parametrize(("degree", "derivative"), [(0, 0), (1, 1), (3, 2)])
def test_local_polynomials_match_weighted_polyfit(kernel, degree, derivative):
    data = IRREGULAR.assign(time=10 * IRREGULAR["time"], w=1 + np.arange(len(IRREGULAR)) % 2)
    local = Smooth.from_formula(FORMULA, data, weights="w").fit_local(3.5, degree, kernel)
    rows = data[data["subject"] == 2]
    weights = np.sqrt(rows["w"] * KERNELS[kernel]((rows["time"] - 4) / 3.5))
    polynomial = np.poly1d(np.polyfit(rows["time"] - 4, rows["value"], degree, w=weights))
    close(local.curves([7, 4], derivative).loc[2, 4], polynomial.deriv(derivative)(0))
    close(local.fittedvalues[rows.index], local.curves(rows["time"]).loc[2])
    if degree:  # a localised basis of monomials is a local polynomial
        localised = Smooth.from_formula(FORMULA, data, basis.Monomial(degree + 1), weights="w").fit_local(
            3.5, kernel=kernel
        )
        close(localised.curves([4], derivative), local.curves([4], derivative), 1e-6)


def test_the_local_bandwidth_is_chosen_by_leaving_out_visits():
    time = np.linspace(0, 1, 50)
    value = np.sin(8 * time) + np.random.default_rng(0).normal(0, 0.3, 50)
    path = Smooth(value, time).fit_local().path

    def error(h):
        fits = (
            Smooth(np.delete(value, j), np.delete(time, j), domain=(0, 1)).fit_local(h) for j in range(50)
        )
        return np.mean([(local.curves([t]).iloc[0, 0] - y) ** 2 for local, t, y in zip(fits, time, value)])

    close(path.iloc[-1] - path.iloc[-5], error(path.index[-1]) - error(path.index[-5]))
