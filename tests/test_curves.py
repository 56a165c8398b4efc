"""Curves against closed forms and against statistics of their values."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

from fdastats import Curves, Smooth, basis
from support import close, fit, paper, trapezoid_weights

TIMES = np.linspace(0, 2, 9)
POLYNOMIALS = Curves(
    basis.Monomial(3, domain=(0, 2)), pd.DataFrame([[1, 1, 0], [2, 0, 1]], ["line", "square"])
)


def random_curves(functions, labels, seed=0):
    return Curves(
        functions,
        pd.DataFrame(np.random.default_rng(seed).normal(size=(len(labels), len(functions))), labels),
    )


SPLINES = random_curves(basis.BSpline(7, domain=(0, 2)), range(12))
WAVES = random_curves(basis.Fourier(5, domain=(0, 2)), range(14, -1, -1), 1)


def test_calculus():
    close(POLYNOMIALS(TIMES), [1 + TIMES, 2 + TIMES**2])
    close(POLYNOMIALS.derivative()(TIMES, 1), POLYNOMIALS.curvature(TIMES))
    close(POLYNOMIALS.derivative().integral(0.5, 1), [0.5, 0.75])
    close(POLYNOMIALS.integral(), [4, 20 / 3])
    close(POLYNOMIALS.inner(), [[26 / 3, 44 / 3], [44 / 3, 376 / 15]])
    close(POLYNOMIALS.norm() ** 2, [26 / 3, 376 / 15])
    fine = np.linspace(0, 2, 20001)
    close(SPLINES.inner(WAVES), SPLINES(fine) * trapezoid_weights(fine[:3]).max() @ WAVES(fine).T, 1e-3)


def test_arithmetic_matches_subjects_by_label():
    x, y = SPLINES(TIMES), WAVES(TIMES).loc[range(12)]
    shares = pd.Series(np.arange(12.0), range(11, -1, -1))
    close((2 * SPLINES - SPLINES.mean() + 1)(TIMES), 2 * x - x.mean() + 1)
    close((3 - SPLINES / 4)(TIMES), 3 - x / 4)
    close((shares * SPLINES)(TIMES), x.mul(shares, axis=0))
    close((SPLINES + WAVES)(TIMES), x + y, 1e-6)
    close((SPLINES * WAVES)(TIMES), x * y, 1e-6)
    close((1 / POLYNOMIALS**2)(TIMES), POLYNOMIALS(TIMES) ** -2, 1e-6)
    with pytest.raises(ValueError, match="Subject 14"):
        WAVES + SPLINES
    with pytest.raises(ValueError, match="not finite"):
        SPLINES**0.5


def test_composition_with_a_warp():
    close(SPLINES.compose(lambda t: t**2 / 2)(TIMES), SPLINES(TIMES**2 / 2), 1e-6)
    warps = Curves(
        basis.Monomial(3, domain=(0, 2)), pd.DataFrame([[0, 0, 0.5], [0, 1, 0]], ["square", "line"])
    )
    close(POLYNOMIALS.compose(warps)(TIMES), [1 + TIMES, 2 + TIMES**4 / 4], 1e-6)
    with pytest.raises(ValueError, match="inside the domain"):
        SPLINES.compose(lambda t: t + 1)


def test_descriptive_statistics():
    x, y = SPLINES(TIMES), WAVES(TIMES).loc[range(12)]
    close(SPLINES.mean()(TIMES).iloc[0], x.mean())
    close(SPLINES.std(TIMES), x.std())
    close(SPLINES.cov(TIMES), x.cov())
    close(SPLINES.corr(TIMES, TIMES[:2]), x.corr().iloc[:, :2])
    close(SPLINES.cross_cov(WAVES, TIMES), np.cov(x.T, y.T)[:9, 9:])
    close(SPLINES.cross_corr(WAVES, TIMES), np.corrcoef(x.T, y.T)[:9, 9:])


@pytest.mark.parametrize("lam", [0, 0.01])
def test_pca_solves_the_generalised_eigenproblem(lam):
    pca, gram = SPLINES.pca(3, lam=lam), SPLINES.basis.gram()
    covariance = gram @ SPLINES.coefficients.cov().to_numpy() @ gram
    expected = linalg.eigh(covariance, gram + lam * SPLINES.basis.penalty(2))[1][:, :-4:-1]
    expected /= np.sqrt(np.diag(expected.T @ gram @ expected))
    close(np.abs(pca.eigenfunctions.coefficients), np.abs(expected.T))
    close(pca.eigenvalues, np.diag(expected.T @ covariance @ expected))
    close(pca.scores.var(), pca.eigenvalues)
    close(pca.explained_variance_ratio, pca.eigenvalues / ((SPLINES - SPLINES.mean()).norm() ** 2).sum() * 11)
    close(pca.transform(SPLINES[[5, 2]] ** 1), pca.scores.loc[[5, 2]], 1e-6)
    with pytest.raises(ValueError, match="the limit is 7"):
        SPLINES.pca(8)


def test_an_fpca_gives_derivatives_of_sparse_curves():
    data = paper(200)
    res = fit(data, "likelihood")
    curves, inner = res.to_curves(), np.linspace(0.2, 0.8, 7)
    close(curves(res.grid), res.curves())
    close(
        curves(inner, 1),
        (res.curves(inner + 0.02).to_numpy() - res.curves(inner - 0.02).to_numpy()) / 0.04,
        0.01,
    )


def test_curves_with_different_first_dates_line_up():
    dates = pd.date_range("2020-01-01", periods=40)
    whole, late = (Smooth(np.arange(40.0)[k:], dates[k:]).fit().curves for k in (0, 10))
    assert (late - whole).norm().iloc[0] < 1e-6
    with pytest.raises(ValueError, match="does not cover"):
        whole - late


def test_a_mask_chooses_curves():
    mask = WAVES.norm() > WAVES.norm().median()
    for given in (mask, mask.sort_index(), mask.to_numpy(), mask.tolist()):
        pd.testing.assert_frame_equal(WAVES[given].coefficients, WAVES.coefficients[mask])
    with pytest.raises(ValueError, match="2 entries"):
        WAVES[[True, False]]


def test_a_table_in_place_of_curves_is_refused():
    with pytest.raises(ValueError, match="not a DataFrame.*Smooth"):
        WAVES.pca().transform(WAVES())


def test_fourier_curves_repeat():
    hours = np.arange(24.0)
    fit = Smooth(np.sin(hours / 4), hours, basis=basis.Fourier(5, 24)).fit()
    outside, inside = [25, -23, 47.5], [1, 1, 23.5]
    close(fit.curves([23.5]), fit.params @ basis.Fourier(5, domain=(0, 24))([23.5]).T)
    for at in (
        fit.curves,
        fit.curves.derivative(),
        fit.standard_errors,
        fit.basis,
        lambda t: fit.bands(times=t),
    ):
        close(at(outside), at(inside))
    close(fit.predict({"time": outside}), fit.curves(inside).iloc[0])
