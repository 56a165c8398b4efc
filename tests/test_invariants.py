"""Properties that hold for any data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fdastats
from fdastats import simulate
from support import METHODS, close, fit, paper, trapezoid_weights

studies = st.builds(
    lambda n, seed, most: paper(n, seed, simulate.uniform_visits(2, most)),
    st.integers(15, 60),
    st.integers(0, 10**6),
    st.integers(5, 25),
)
scales = st.sampled_from([1e-9, 0.37, 12.0, 1e7])
methods = pytest.mark.parametrize("method", METHODS)


@methods
@given(data=studies, seed=st.integers(0, 99))
def test_row_order_and_labels_do_not_matter(method, data, seed):
    labels = np.random.default_rng(seed).permutation(100)
    mixed = data.assign(subject=labels[data["subject"]]).sample(frac=1, random_state=seed)
    res, other = fit(data, method), fit(mixed, method)
    close(other.scores.loc[labels[res.scores.index]], res.scores, 1e-5)
    close(other.bands("mean"), res.bands("mean"), 1e-5)


@methods
@given(
    data=studies, a=scales, b=scales, shift=st.sampled_from([-3.0, 0.0, 1e4]), sign=st.sampled_from([-1, 1])
)
def test_units_do_not_matter(method, data, a, b, shift, sign):
    res = fit(data, method)
    other = fit(
        data.assign(time=a * (data["time"] + shift), value=sign * b * (data["value"] + shift)), method
    )
    close(other.eigenvalues, res.eigenvalues * a * b**2, 1e-4)
    close(other.eigenfunctions, res.eigenfunctions / np.sqrt(a), 1e-4)
    close(other.scores, res.scores * sign * b * np.sqrt(a), 1e-4)
    close(other.bse / other.params, res.bse / res.params, 1e-3)


@methods
@given(data=studies)
def test_a_fit_is_consistent_with_itself(method, data):
    untouched = data.copy()
    res = fit(data, method)
    functions = res.eigenfunctions.to_numpy()
    close(functions.T * trapezoid_weights(res.grid) @ functions, np.eye(res.n_components))
    assert res.eigenvalues.is_monotonic_decreasing and (res.eigenvalues > 0).all()
    some = data[data["subject"] % 3 == 0]
    close(res.transform(some), res.scores.loc[::3])
    close(res.predict(some, observed=some), res.fittedvalues[some.index])
    close(res.fittedvalues + res.resid, data["value"])
    close(res.curves(), res.scores @ res.eigenfunctions.T + res.mean)
    assert data.equals(untouched)


@given(data=studies, a=scales, b=scales)
def test_smoothing_does_not_depend_on_units(data, a, b):
    fitted = fdastats.Smooth(data["value"], data["time"], data["subject"]).fit().fittedvalues
    close(
        fdastats.Smooth(b * data["value"], a * data["time"], data["subject"]).fit().fittedvalues,
        b * fitted,
        1e-5,
    )


def test_threads_never_change_a_result(method):
    model = fdastats.FPCA.from_formula(
        "value ~ fpc(time, subject)", paper(9000 if method == "local-linear" else 2000)
    )
    one, two = (model.fit(method, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert one.scores.equals(two.scores) and one.covariance.equals(two.covariance) and one.bse.equals(two.bse)


@pytest.mark.parametrize(
    "option",
    [
        {"n_components": 1},
        {"n_components": 0.5},
        {"weighting": "obs"},
        {"weighting": "subj"},
        {"bandwidth": "loo"},
        {"bandwidth": 90},
        {"kernel": "biweight"},
        {"kernel": "triangular"},
        {"kernel": "gaussian"},
        {"center": False},
        {"grid": 15},
        {"score_method": "integral"},
    ],
    ids=str,
)
def test_every_option_changes_a_local_linear_fit(data, option):
    changed, plain = fit(data, "local-linear", **option), fit(data, "local-linear")
    assert np.abs(changed.fittedvalues - plain.fittedvalues).max() > 1e-3


@pytest.mark.parametrize(
    "option", [{"n_components": 1}, {"n_components": 0.5}, {"score_method": "integral"}], ids=str
)
def test_the_shared_options_change_a_likelihood_fit(data, option):
    changed, plain = fit(data, "likelihood", **option), fit(data, "likelihood")
    assert np.abs(changed.fittedvalues - plain.fittedvalues).max() > 1e-3


def test_the_default_is_the_likelihood_fit_whose_curves_do_not_depend_on_the_grid(data):
    coarse = fit(data, grid=15)
    assert coarse.method == "likelihood" and len(coarse.grid) == 15
    close(coarse.fittedvalues, fit(data, "likelihood").fittedvalues)
