"""Sampling weights and known precisions: against repeated subjects, replicates and known truth."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

from fdastats import FPCA
from fdastats.likelihood.restricted import Marginal, Restricted
from support import close, rms, study

FORMULA = "value ~ fpc(time, subject)"


def survey(seed, visits=6):
    """A sample that favours high levels, and the population's own."""
    data, rng = study(seed, 3000, visits, eigenvalues=(1, 0.3)), np.random.default_rng(seed)
    chance = 0.05 + 0.5 * expit(2 * data["level"] - 1)
    data = data.assign(
        weight=1 / chance,
        other=data["level"] + rng.normal(size=len(data)),
        ill=rng.binomial(1, expit(data["level"])),
    )
    return data[rng.uniform(size=3000)[data["subject"]] < chance]


@pytest.mark.parametrize("formula", [FORMULA + " + x", "value ~ fpc(time, (subject // 3) / subject) + x"])
@pytest.mark.parametrize("visits", [5, (0, 0.3, 0.5, 0.8, 1)])
def test_a_weight_counts_as_repeats_in_the_likelihood(formula, visits):
    data = study(0, 45, visits).assign(x=lambda d: np.sin(d.index * 1.0))
    fit = FPCA.from_formula(formula, data).fit(robust=False, noise="constant")._fit
    state = fit.estimate.state(fit.sample)
    sample = state.design.sample
    repeats = 1 + np.arange(sample.level_sizes[-1]) % 3
    weighted = replace(sample, extra={"sampling": 1.0 * repeats.repeat(sample.per_cluster(sample.visits))})
    repeated = sample.take_units(np.arange(len(repeats)).repeat(repeats))
    one, other = (
        Restricted(
            Marginal(replace(state.design, sample=x, trust=np.ones(x.n_rows)), state.covariance),
            state.mean_prior.root,
        )
        for x in (weighted, repeated)
    )
    assert one.value == pytest.approx(other.value)
    for name in ("gradient", "information", "precision"):
        close(getattr(one.derivatives, name), getattr(other.derivatives, name), 1e-7)


def test_equal_weights_change_no_estimate_and_their_unit_does_not_matter():
    data = survey(1)
    close(
        FPCA.from_formula(FORMULA, data.assign(w=7), sampling_weights="w").fit().params,
        FPCA.from_formula(FORMULA, data).fit().params,
        1e-6,
    )
    one, other = (
        FPCA.from_formula(FORMULA, data, sampling_weights=k * data["weight"]).fit() for k in (1, 1e6)
    )
    close(one.conf_int(), other.conf_int(), 1e-6)


def test_weights_undo_informative_sampling():
    data = survey(4)
    plain, res = (FPCA.from_formula(FORMULA, data, sampling_weights=w).fit() for w in (None, "weight"))
    true, band = 10 + 2 * np.sin(3 * res.grid.to_series()), res.bands(simultaneous=True)
    assert rms(plain.mean - true) > 0.4 and true.between(band["lower"], band["upper"]).all()
    assert res.conf_int().loc["PC1 Var", 0] < 1 < res.conf_int().loc["PC1 Var", 1]
    # The level's standard error is that of a weighted average of the subjects.
    subjects = data.assign(r=data["value"] - res.predict(data, which="mean")).groupby("subject").mean()
    design_based = np.linalg.norm(subjects["weight"] * subjects["r"]) / subjects["weight"].sum()
    assert np.diff(res.bands().iloc[50, 1:]).item() / 3.92 == pytest.approx(design_based, rel=0.15)
    assert "Effective subjects" in res.summary().as_text()


def test_weights_serve_joint_fits_and_families():
    data = survey(3)
    res = FPCA.from_formula(
        "other + ill ~ fpc(time, subject)",
        data,
        family={"ill": sm.families.Binomial()},
        sampling_weights="weight",
    ).fit()
    assert data["other"].mean() > 0.4 and res.mean.abs().max() < 0.2
    assert res.cross_covariance("other", "ill").mean(axis=None) == pytest.approx(1, abs=0.25)
    assert np.isfinite(res.conf_int()).all(axis=None)


def test_known_precisions_are_used():
    data, rng = study(4, 200, 6), np.random.default_rng(4)
    precision = rng.choice([1, 4, 100], len(data))
    data = data.assign(p=precision, value=data["true"] + rng.normal(0, 2 / np.sqrt(precision)))
    res, plain = (FPCA.from_formula(FORMULA, data, var_weights=p).fit() for p in ("p", None))
    assert rms(res.fittedvalues - data["true"]) < 0.6 * rms(plain.fittedvalues - data["true"])
    np.testing.assert_allclose(res.noise_sd, 2 / np.sqrt(precision), rtol=0.1)
    assert res.sigma2 == pytest.approx((res.noise_sd**2).mean()) and res.outliers.empty
    np.testing.assert_allclose(res.get_prediction(data).var_resid, res.noise_sd**2)
    close(FPCA.from_formula(FORMULA, data, var_weights=precision / 1e5).fit().params, res.params, 1e-6)


def test_a_weight_of_zero_leaves_a_row_out():
    data = study(5, 60).assign(w=lambda d: 1.0 * (d["subject"] % 10 != 5))
    kept = FPCA.from_formula(FORMULA, data[data["w"] > 0]).fit()
    for option in ("sampling_weights", "var_weights"):
        close(FPCA.from_formula(FORMULA, data, **{option: "w"}).fit().scores, kept.scores, 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampling_weights": "value"}, "differ between the rows of subject 0"),
        ({"sampling_weights": "level"}, "not be negative"),
        ({"var_weights": "level"}, "not be negative"),
        ({"var_weights": "value", "family": sm.families.Poisson()}, "needs the family Gaussian"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        FPCA.from_formula(FORMULA, study(0, 30), **options)
