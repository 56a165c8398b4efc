"""Gross errors are set aside and shown; real features and honest noise are kept."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from fdastats import FPCA, Smooth, ar1, basis
from support import close

FORMULA = "value ~ curve(time, subject)"


def curves(common=False, count=30, visits=40):
    rng = np.random.default_rng(0)
    time = (
        np.tile(np.linspace(0, 1, visits), count)
        if common
        else np.sort(rng.uniform(size=(count, visits))).ravel()
    )
    subject = np.arange(count).repeat(visits)
    value = np.sin(9 * time) + rng.normal(size=count)[subject] + rng.normal(0, 0.15, len(time))
    return pd.DataFrame({"subject": subject, "time": time, "value": value})


def spoiled(data, rows, wrong=999.0):
    return data.assign(value=data["value"].mask(data.index.isin(rows), wrong))


@pytest.mark.parametrize("common", [False, True])
@pytest.mark.parametrize(
    ("rows", "wrong"),
    [([7], 999), ([0, 79], -99), ([7], 9), ([50, 51], 999), (range(10, 15), 999), (range(3, 1200, 37), 1e9)],
)
def test_errors_leave_the_fit_of_the_other_readings(common, rows, wrong):
    data = curves(common)
    fit = Smooth.from_formula(FORMULA, spoiled(data, rows, wrong), basis.BSpline(30, domain=(0, 1))).fit()
    without = Smooth.from_formula(FORMULA, data.drop(index=rows), fit.basis).fit()
    assert list(fit.outliers.index) == list(rows)
    assert without.outliers.empty
    close(fit.lam, without.lam, 0.02)
    close(fit.params, without.params, 0.01)
    close(fit.standard_errors([0.5]), without.standard_errors([0.5]), 0.02)


@pytest.mark.parametrize(
    ("model", "method", "options"),
    [
        ({}, "fit", {"lam": "gcv", "per_curve": True}),
        ({}, "fit", {"df": 8}),
        ({"basis": basis.Monomial(4)}, "fit", {}),
        ({"error_cov": ar1(0.3)}, "fit", {}),
        ({"weights": np.arange(1200) % 3}, "fit", {}),
        ({}, "fit_local", {}),
    ],
)
def test_every_kind_of_fit_sets_errors_aside(model, method, options):
    def fitted(data, **more):
        return getattr(Smooth.from_formula(FORMULA, data, **model), method)(**options, **more)

    data = curves(common=True)
    clean, fit, plain = fitted(data), fitted(bad := spoiled(data, [47])), fitted(bad, robust=False)
    assert list(fit.outliers.index) == [47]
    assert np.abs(fit.fittedvalues - clean.fittedvalues).max() < 0.2
    assert np.abs(plain.fittedvalues - clean.fittedvalues).max() > 10
    assert plain.outliers.empty
    assert "not sought" in str(plain.summary())
    assert pickle.loads(pickle.dumps(fit)).outliers.equals(fit.outliers)


@pytest.mark.parametrize("points", [10, 300])
def test_an_error_in_a_single_series(points):
    time = np.linspace(0, 1, points)
    value = np.sin(6 * time) + np.random.default_rng(0).normal(0, 0.1, points)
    value[4] = 999
    assert np.abs(Smooth(value, time).fit().fittedvalues - np.sin(6 * time)).max() < 0.3


STEPS = np.arange(300)
HONEST = {
    "peak": lambda rng: rng.normal(size=300) + 100 * np.exp(-((STEPS - rng.uniform(99, 200)) ** 2) / 2),
    "decay": lambda rng: rng.normal(size=300) + 100 * (STEPS >= 99) * 0.5 ** np.abs(STEPS - 99),
    "step": lambda rng: rng.normal(size=300) + 100 * (STEPS > 99),
    "skewed": lambda rng: rng.lognormal(size=300),
    "heavy": lambda rng: rng.standard_t(3, 300),
    "growing": lambda rng: rng.normal(size=300) * np.exp(STEPS / 80),
    "counts": lambda rng: rng.poisson(0.3, 300),
    "kink": lambda rng: np.abs(STEPS - rng.uniform(99, 200)),
}


@pytest.mark.parametrize("kind", HONEST)
def test_real_features_and_honest_noise_are_kept(kind):
    fits = (Smooth(HONEST[kind](np.random.default_rng(seed)), STEPS).fit(df=4) for seed in range(10))
    assert sum(len(fit.outliers) for fit in fits) <= (kind in ("skewed", "heavy"))


def test_a_spike_that_the_curves_share_is_kept():
    data = curves(common=True)
    data.loc[(data.index % 40 == 20) & (data["subject"] % 2 == 0), "value"] += 20
    assert list(Smooth.from_formula(FORMULA, spoiled(data, [7])).fit().outliers.index) == [7]


def test_errors_are_listed_counted_drawn_and_met_alike_in_new_data():
    data = spoiled(curves(), [7, 500]).sample(frac=1, random_state=0).rename(index="r{}".format)
    fit = Smooth.from_formula(FORMULA, data).fit()
    rows = data[data["value"] == 999]
    assert list(fit.outliers.index) == list(rows.index)
    close(fit.outliers[list(rows)], rows)
    close(fit.outliers["expected"], fit.fittedvalues[rows.index], 0.3)
    other = FPCA.from_formula("value ~ fpc(time, subject)", curves(visits=5)).fit("local-linear")
    assert list(fit.outliers) == list(other.outliers)
    for draw in (fit.plot_residuals, lambda ax: fit.plot_curves(ax, subjects=[0, 1])):
        draw(ax := Figure().subplots())
        assert "gross error" in [text.get_text() for text in ax.get_legend().get_texts()]
        assert ax.get_ylim()[1] < 10
    with pytest.warns(UserWarning, match="1 reading.*subject 0's 999"):
        close(fit.transform(data[data["subject"] < 2]).coefficients, fit.params.loc[[0, 1]])
    fit.remove_data()
    assert fit.outliers is None
    assert "2 reading(s) were taken for gross errors" in str(fit.summary())
