"""The likelihood estimator: its derivatives, and the cases that it exists for."""

from dataclasses import replace

import numpy as np
import pytest
from fdastats.decomposition.likelihood import scoring
from fdastats.decomposition.likelihood.gaussian import Likelihood, Parameters
from fdastats.decomposition.likelihood.splines import Splines
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from designs import DESIGNS, draw
from errors import errors
from fdastats import simulate
from fdastats.data.sample import Sample
from more_designs import MORE_DESIGNS
from support import close, fit, paper


def test_derivatives_match_their_definitions():
    rng, splines = np.random.default_rng(0), Splines(np.linspace(0, 1, 4))
    codes = np.repeat(np.arange(4), [2, 12, 5, 1])
    sample = Sample.from_rows(rng.uniform(size=20), rng.normal(size=20), rng.normal(size=(20, 1)), codes, 4)[
        0
    ]
    sample = sample.take(np.array([0, 1, 1, 2, 3]))
    likelihood = Likelihood(sample, splines)
    at = Parameters(rng.normal(size=7), rng.normal(size=(2, 6)), np.array([0.2, 0.1, 0.3]), 0.5)
    design, same = splines.at(sample.time), np.equal.outer(*[sample.per_row(np.arange(5))] * 2)
    full = np.column_stack([design, sample.covariates])

    def covariance(random):
        parameters = at.with_vectors(at.fixed, random)
        return design @ likelihood.covariance(parameters) @ design.T * same + parameters.sigma2 * np.eye(
            len(design)
        )

    precision, residuals = np.linalg.inv(covariance(at.random)), sample.value - full @ at.fixed
    slopes = [
        (covariance(at.random + step) - covariance(at.random - step)) / 2 for step in np.eye(len(at.random))
    ]
    found, solved = likelihood(at), precision @ residuals
    close(found.value, (np.linalg.slogdet(precision)[1] - residuals @ solved) / 2)
    close(found.gradient, [(solved @ slope @ solved - np.vdot(precision, slope)) / 2 for slope in slopes])
    close(found.information, [[np.trace(precision @ a @ precision @ b) / 2 for a in slopes] for b in slopes])
    close(found.fixed_gradient, full.T @ solved)
    close(found.fixed_information, full.T @ precision @ full)


@pytest.mark.parametrize("name", ["sparse", "mixed", "skewed", "heavy", "peaks"])
def test_it_is_more_accurate_than_the_local_linear_fit(name):
    design = (DESIGNS | MORE_DESIGNS)[name]
    data, scores = draw(design, 0)

    def error(method):
        res = fit(data, method)
        parts = {key: getattr(res, key) for key in ("eigenvalues", "eigenfunctions", "sigma2")}
        return errors(design, data, scores, parts | {"grid": res.grid.to_numpy(), "curves": res.curves()})

    assert error("likelihood")["curves"] < 0.5 * error("local-linear")["curves"]


def test_a_long_tail_of_components_stays_out_of_sigma2():
    design = DESIGNS["brownian"]
    res = fit(draw(design, 0)[0], "likelihood")
    assert res.sigma2 == pytest.approx(0.05, rel=0.2)
    band, truth = res.bands("PC6"), design.eigenfunctions(res.grid)[:, 5]  # its shape is the serial term's
    truth *= np.sign(truth @ band["estimate"])
    assert ((band["lower"] < truth) & (truth < band["upper"])).mean() > 0.85


def test_dropout_after_a_low_reading_leaves_the_mean_unbiased():
    design = simulate.Design(
        lambda t: 2 - t, [1, 0.3], [np.ones_like, lambda t: 3**0.5 * (2 * t - 1)], 0.2, np.linspace(0, 1, 8)
    )
    data = design.draw(1500, rng=0).data
    data = data[
        ~(data["value"] < 0.8)
        .groupby(data["subject"])
        .transform(lambda low: low.shift(fill_value=False).cummax())
    ]
    bias = {
        m: np.abs((res := fit(data, m)).mean - design.mean(res.grid)).mean()
        for m in ("local-linear", "likelihood")
    }
    assert bias["likelihood"] < bias["local-linear"] / 4


def test_short_stretches_are_fitted_and_the_extrapolation_is_stated():
    data = paper(400, visits=lambda rng: rng.uniform(0, 0.8) + rng.uniform(0, 0.2, 6))
    res = fit(data, "likelihood")
    assert res.sigma2 == pytest.approx(0.2, rel=0.15)
    assert np.mean((res.fittedvalues - data["signal"]) ** 2) < 0.06
    assert "is extrapolated" in " ".join(res.summary().notes)


def test_a_fit_that_stops_early_says_so(monkeypatch):
    climbed = scoring.Point.climbed
    monkeypatch.setattr(scoring.Point, "climbed", lambda point, tolerance, steps=0: climbed(point, 1e-12, 1))
    with pytest.warns(ConvergenceWarning):
        res = fit(paper(), "likelihood")
    assert not res.converged and "did not converge" in res.summary().as_text()


def test_one_outlying_subject_gets_no_component_of_its_own():
    design = replace(simulate.paper_design(np.linspace(0, 1, 12)), eigenvalues=(0.6, 0))
    data = design.draw(30, rng=0).data
    data["value"] += 2.5 * (data["subject"] == 0) * np.cos(3 * np.pi * data["time"])
    assert fit(data, "likelihood")._estimate.details.parameters.rank == 1


def test_local_linear_parts_are_absent():
    res = fit(paper(), "likelihood")
    assert res.rates is None and res.bandwidths is None
    assert set(res.summary().frames) == {"Design", "Components", "Noise variance", "Smoothness"}
    for option in (
        {"weighting": "optimal"},
        {"bandwidth": "cv"},
        {"kernel": "epanechnikov"},
        {"center": True},
    ):
        with pytest.raises(ValueError, match=next(iter(option))):
            res.model.fit("likelihood", **option)
