"""Time on a circle."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate

from fdastats import FPCA
from fdastats.basis.splines import CyclicSpline
from support import close, fit, rms, study

CIRCLE = "value ~ fpc(hour, subject, period=24)"


def rhythm(t):
    return 10 + 3 * np.exp(2 * (np.cos(2 * np.pi * t) - 1))


def waves(t):
    return np.column_stack([np.ones_like(t), np.sqrt(2) * np.sin(2 * np.pi * t + 1)])


def days(seed=0, subjects=100, visits=6):
    data = study(seed, subjects, visits, rhythm, functions=waves)
    data["arm"] = data["subject"] % 2
    return data.assign(hour=(24 * data["time"]).round(3))


def test_cyclic_splines_are_scipys_periodic_interpolant():
    breaks, values = np.array([0.3, 0.35, 0.6, 0.9, 1.1, 1.3]), np.array([1.0, -2, 0.5, 3, 1, 1])
    basis, times = CyclicSpline(breaks=breaks.tolist()), np.linspace(-1, 2, 50)
    expected = interpolate.CubicSpline(breaks, values, bc_type="periodic")
    coefficients = basis.from_sites @ values[:-1]
    for derivative in range(3):
        close(basis.design(times, derivative) @ coefficients, expected(times, derivative))
    fine = np.linspace(0, 1, 20_000, endpoint=False)
    close(coefficients @ basis.gram() @ coefficients, np.mean(expected(fine) ** 2))


@pytest.mark.parametrize(
    "visits", [6, (0.1, 0.3, 0.5, 0.8), tuple(np.arange(48) / 48)], ids=["random", "4", "48"]
)
def test_curves_join_smoothly_and_do_not_depend_on_the_origin(visits):
    data = days(visits=visits)
    data["value"] += data["arm"] * np.cos(2 * np.pi * data["time"])
    res, moved = (
        fit(d, formula=CIRCLE + " + varying(arm)") for d in (data, data.assign(hour=data["hour"] + 6))
    )
    assert res.domain == (0, 24) and res.n_components == 2
    for table in (res.mean, res.eigenfunctions, res.effect_curves, res.covariance, res.bands("PC2")):
        close(table.iloc[-1], table.iloc[0])
    for derivative in (1, 2):
        close(res.curves([1e-9], derivative), res.curves([24 - 1e-9], derivative), 1e-5)
    close(moved.fittedvalues, res.fittedvalues, 1e-3)
    close(moved.eigenvalues, res.eigenvalues, 1e-3)
    close(moved.effect().average(4, 12), res.effect().average(22, 6), 0.02)
    close(res.curves([-2, 51]), res.curves([22, 3]))
    assert rms(res.fittedvalues - data["true"] - data["arm"] * np.cos(2 * np.pi * data["time"])) < 0.35


def test_the_circle_lends_strength_across_its_ends():
    def error(res):
        return (res.mean.iloc[[0, -1]] - res.mean.mean() - 13 + rhythm(res.grid / 24).to_numpy().mean()) ** 2

    draws = [days(seed, 60).query("1 < hour < 23") for seed in range(8)]
    models = CIRCLE, "value ~ fpc(hour, subject)"
    circle, line = (
        np.mean([error(FPCA.from_formula(f, d, domain=(0, 24)).fit()) for d in draws]) for f in models
    )
    assert circle < line / 2


def test_timestamps_are_read_by_their_own_clock():
    data, day = days(), pd.Timedelta(days=1)
    dates = pd.Timestamp("2021-04-01") + (np.arange(len(data)) % 6 * 50) * day
    stamps = (dates + pd.to_timedelta(data["hour"], "h")).dt.tz_localize("Europe/Paris")
    expected, stamped = fit(data, formula=CIRCLE), data.assign(at=stamps)
    for model in (
        FPCA.from_formula("value ~ fpc(at, subject, period='24h')", stamped),
        FPCA.from_formula("value ~ fpc(at, subject, period=day)", stamped),
        FPCA(data["value"], stamped["at"], data["subject"], period=day),
    ):
        res = pickle.loads(pickle.dumps(model.fit()))
        assert res.domain == (0 * day, day)
        close(res.fittedvalues, expected.fittedvalues, 1e-4)
        close(res.predict(stamped), res.fittedvalues)
        close(res.transform(stamped), res.scores)
        close(res.curves([pd.Timestamp("1999-01-05 06:00")]), expected.curves([6]), 1e-4)
    assert "0 to 24 hours" in str(res.summary())


def test_the_same_reading_at_the_same_hour_of_another_day_is_no_copy():
    data = days(visits=(0, 0.25, 0.5, 0.75))
    twice = pd.concat([data, data.assign(hour=data["hour"] + 24)])
    assert fit(twice, formula=CIRCLE).nobs == 800 and fit(pd.concat([data, data]), formula=CIRCLE).nobs == 400


def test_a_wide_table_and_a_domain_that_moves_the_cut():
    data = days(visits=tuple(np.arange(12) / 12))
    res = FPCA.from_wide(
        data.pivot(index="subject", columns="hour", values="value"), (6, 30), period=24
    ).fit()
    assert res.domain == (6, 30)
    close(res.curves([0, 7, 20]), fit(data, formula=CIRCLE).curves([0, 7, 20]), 1e-3)


@pytest.mark.parametrize(
    ("period", "options", "message"),
    [
        ("0", {}, "positive number"),
        ("'24h'", {}, "positive number"),
        ("24", {"domain": (8, 20)}, "subset="),
        ("hour", {}, "hour"),
    ],
)
def test_a_bad_period_is_refused(period, options, message):
    with pytest.raises(ValueError, match=message):
        FPCA.from_formula(f"value ~ fpc(hour, subject, period={period})", days(), **options)


def test_the_local_linear_method_has_no_circle():
    with pytest.raises(ValueError, match="no periodic time"):
        fit(days(), "local-linear", formula=CIRCLE)
