"""Smooth's defaults against known truth: the basis's size, the criterion, tied times and own dates."""

import numpy as np
import pandas as pd
import pytest

from fdastats import Smooth, ar1, basis
from support import close


def noise(size, sd, seed=0):
    return np.random.default_rng(seed).normal(0, sd, size)


def rms(difference):
    return np.sqrt(np.mean(np.asarray(difference) ** 2))


@pytest.mark.parametrize(
    ("points", "period", "options"),
    [
        (365, 7, {}),
        (2000, 12, {}),
        (200, 7, {"penalty": 3}),
        (200, 7, {"error_cov": ar1(0.1)}),
        (365, 7, {"basis": basis.BSpline(order=5)}),
        (365, 7, {"basis": basis.Fourier(period=364)}),
    ],
)
def test_the_basis_grows_to_hold_a_cycle(points, period, options):
    time = np.arange(points)
    true = np.sin(2 * np.pi * time / period)
    fit = Smooth(true + noise(points, 0.1), time, **options).fit()
    assert rms(fit.fittedvalues - true) < 0.095
    assert np.mean(np.abs(fit.fittedvalues - true) < 2 * fit.standard_errors(time).to_numpy()[0]) > 0.9


def test_the_basis_grows_only_if_it_must_and_may():
    time = np.arange(1000)
    slow, fast = (np.sin(time / scale) + noise(1000, 0.1) for scale in (100, 1))
    model = Smooth(slow, time)
    assert model.fit().basis == model.basis
    close(model.fit(df=400).df, [400], 1e-6)
    assert len(Smooth(fast, time, basis=basis.BSpline(30)).fit().basis) == 30
    fit = Smooth(fast, time).fit()
    close(Smooth(fast, time).fit(fit.lam).fittedvalues, fit.fittedvalues)


def test_one_curve_among_many_can_enlarge_the_basis():
    time = np.arange(300)
    true = np.vstack([np.sin(time), np.tile(time / 100, (40, 1))])
    fit = Smooth.from_wide(pd.DataFrame(true + noise(true.shape, 0.1))).fit(per_curve=True)
    assert rms(fit.curves(time).iloc[0] - true[0]) < 0.1


def test_long_records_on_their_own_dates_are_fitted_as_if_alone():
    time = (np.array([[0], [17.3], [90.1], [91]]) + np.arange(600) / 288).ravel()
    subject = np.arange(2400) // 600
    value = np.sin(60 * time) + noise(2400, 0.1)
    fit = Smooth(value, time, subject).fit()
    assert rms(fit.fittedvalues - np.sin(60 * time)) < 0.05
    alone = Smooth(value[600:1200], time[600:1200]).fit(fit.lam)
    close(fit.df[1], alone.df.iloc[0], 0.02)
    close(fit.sse, (fit.resid**2).groupby(subject).sum(), 1e-8)


@pytest.mark.parametrize("penalty", [2, 3, 4])
def test_a_smooth_curve_on_thousands_of_knots_keeps_its_digits(penalty):
    time = np.linspace(0, 1, 3000)
    value = np.sin(6 * time) + noise(3000, 0.2)
    fine, coarse = (
        Smooth(value, time, basis=basis.BSpline(size, order=penalty + 2), penalty=penalty).fit()
        for size in (3000, 40)
    )
    close(fine.df, coarse.df, 0.01)


@pytest.mark.parametrize("points", [7, 10, 14])
def test_short_series_are_not_interpolated_and_their_limits_cover(points):
    time = np.linspace(0, 1, points)
    true, covered, inside, spare = np.sin(6 * time), [], [], []
    for seed in range(60):
        fit = Smooth(true + noise(points, 0.3, seed), time).fit()
        covered.append(np.abs(fit.fittedvalues - true) < 1.96 * fit.standard_errors(time).to_numpy()[0])
        limits = fit.bands(times=time)
        inside.append((limits["lower"] < true) & (true < limits["upper"]))
        spare.append(points - fit.df.iloc[0])
    assert 0.88 < np.mean(covered) < 0.99
    assert 0.9 < np.mean(inside) < 0.995
    assert min(spare) > 0.2


@pytest.mark.parametrize("size", [12, 320])
def test_the_default_is_its_formulas(size):
    time, at = np.linspace(0, 1, 25), [0.13, 0.5]
    value = np.sin(6 * time) + noise(25, 0.3)
    fit = Smooth(value, time, basis=basis.BSpline(size)).fit()
    design, rows = fit.basis(time), fit.basis(at)

    def inverse(lam):
        return np.linalg.inv(design.T @ design + lam * fit.basis.penalty(2))

    def criterion(lam):
        left = np.eye(25) - design @ inverse(lam) @ design.T
        return np.sum((left @ value) ** 2) / 25 / (np.trace(left) / 25) ** (2 + 2 / 25)

    assert np.argmin([criterion(fit.lam * factor) for factor in (0.98, 1, 1.02)]) == 1
    close(fit.path["pgcv"].min(), criterion(fit.path["pgcv"].idxmin()), 1e-6)
    left, sse = np.eye(25) - fit.smoother_matrix().to_numpy(), fit.sse.iloc[0]
    spare, noise_df = np.trace(left), np.sum(left**2)
    close(fit.sigma2, [sse / noise_df], 1e-4)
    sampling = np.sum((rows @ inverse(fit.lam) @ design.T) ** 2, axis=1)
    bias = np.diag(rows @ inverse(fit.lam) @ rows.T) - sampling
    variance = (sampling * sse / noise_df + bias * sse / spare) * (1 + 2 * noise_df / spare**2)
    close(fit.standard_errors(at).iloc[0], np.sqrt(variance), 1e-4)


@pytest.mark.parametrize("points", [12, 60])
@pytest.mark.parametrize("digits", [(4,), (5,), (7,), (10,), (13,), (6, 8, 9, 10, 11)])
@pytest.mark.parametrize("breaks", ["data", "list", None])
def test_times_that_differ_by_rounding_give_the_same_fit(points, digits, breaks):
    grid, count = np.linspace(0, 1, points) / 0.7, 1 + len(digits)
    value = np.tile(np.sin(6 * grid), count) + noise(count * points, 0.2)
    subject = np.arange(count).repeat(points)
    same, rounded = (
        Smooth(value, t, subject, basis.BSpline(breaks=np.unique(t) if breaks == "list" else breaks)).fit()
        for t in (np.tile(grid, count), np.concatenate([grid, *map(grid.round, digits)]))
    )
    close(rounded.df, same.df, 0.005)
    close(rounded.fittedvalues, same.fittedvalues, 0.005)


def test_breaks_that_crowd_or_repeat_on_purpose_are_kept():
    time = np.geomspace(1e-4, 1e3, 40)
    assert len(Smooth(np.log(time), time, basis=basis.BSpline(breaks="data")).basis) == 42
    assert len(Smooth(np.log(time), time, basis=basis.BSpline(breaks=[0, 5, 5, 1e3])).basis) == 6


def test_the_local_bandwidth_ignores_each_series_origin():
    time, subject = np.tile(np.linspace(0, 2, 100), 8), np.arange(800) // 100
    value = np.sin(9 * time) + noise(800, 0.2)
    common, own = (Smooth(value, t, subject).fit_local() for t in (time, time + 431.7 * subject))
    close(own.bandwidth, common.bandwidth, 1e-6)
    close(own.fittedvalues, common.fittedvalues, 1e-6)


@pytest.mark.parametrize("size", [20, 80])
def test_threads_do_not_change_curves_with_their_own_times(size):
    time, subject = np.random.default_rng(0).uniform(size=12_000), np.arange(12_000) // 40
    value = np.where(np.arange(12_000) % 1000, np.sin(7 * time) + noise(12_000, 0.2), 99)
    one, two = (Smooth(value, time, subject, basis.BSpline(size)).fit(n_jobs=n) for n in (1, 2))
    assert one.params.equals(two.params)
    assert one.outliers.equals(two.outliers)
