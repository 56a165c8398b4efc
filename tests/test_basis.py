"""The bases against their definitions and against adaptive quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, interpolate

from fdastats import basis
from support import close

DOMAIN = (1.0, 4.0)
GRID = np.linspace(*DOMAIN, 40)
SMOOTH = {
    "splines": basis.BSpline(8, domain=DOMAIN),
    "repeated knots": basis.BSpline(breaks=[1, 2, 2, 3.5, 4], order=6),
    "fourier": basis.Fourier(7, period=2.2, domain=DOMAIN),
    "constant": basis.Constant(domain=DOMAIN),
    "monomial": basis.Monomial(5, domain=DOMAIN),
    "power": basis.Power([-1, 0, 0.5, 2], domain=DOMAIN),
    "exponential": basis.Exponential([0, -2, 1.5], domain=DOMAIN),
    "empirical": basis.Empirical(pd.DataFrame({"a": np.sin(GRID), "b": GRID**2}, GRID)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives_are_slopes(name):
    functions, times = SMOOTH[name], np.array([1.3, 2.71, 3.9])
    for order in (0, 1):
        slope = (functions(times + 1e-6, order) - functions(times - 1e-6, order)) / 2e-6
        np.testing.assert_allclose(functions(times, order + 1), slope, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("operator", [(1,), (0, 0, 1), (0.5, -1, 2)])
def test_penalties_are_integrals(name, operator):
    functions = SMOOTH[name]

    def product(t):
        applied = sum(weight * functions([t], order)[0] for order, weight in enumerate(operator))
        return np.outer(applied, applied)

    edges = (
        np.unique(functions.panels()[0].round(9))
        if "spl" in name or "knots" in name or "emp" in name
        else DOMAIN
    )
    close(functions.penalty(operator), integrate.quad_vec(product, *DOMAIN, points=edges[1:-1])[0])


def test_values():
    knots = np.r_[[1] * 6, 2, 2, 3.5, [4] * 6]
    close(SMOOTH["repeated knots"](GRID, 3), interpolate.BSpline(knots, np.eye(9), 5)(GRID, nu=3))
    close(SMOOTH["fourier"](GRID)[:, 3], np.sin(4 * np.pi * GRID / 2.2) * np.sqrt(2 / 2.2))
    close(SMOOTH["power"](GRID), GRID[:, None] ** [-1, 0, 0.5, 2])
    close(SMOOTH["exponential"](GRID)[:, 2], np.exp(1.5 * GRID))
    close(SMOOTH["empirical"]([1.234])[0], [np.sin(1.234), 1.234**2], 1e-6)
    close(basis.BSpline(3, order=1, domain=(0, 0.9))([0, 0.3, 0.6, 0.9]), np.eye(3)[[0, 1, 2, 2]])
    close(basis.Power([0.5], domain=(0, 2)).gram(), [[2]])


def test_harmonic_acceleration_is_diagonal_on_whole_periods():
    omega = 2 * np.pi / 365
    frequency = omega * np.array([0, 1, 1, 2, 2, 3, 3])
    close(
        basis.Fourier(7, domain=(0, 365)).penalty("harmonic"),
        np.diag((frequency * (omega**2 - frequency**2)) ** 2),
        1e-12,
    )


@pytest.mark.parametrize("name", ["haar", "db4"])
def test_wavelets_are_orthonormal(name):
    wavelets = basis.Wavelet(8, name, domain=DOMAIN)
    close(wavelets.gram(), np.eye(8))
    if name == "haar":
        close(wavelets([1.2, 3.9])[:, :2] * np.sqrt(3), [[1, 1], [1, -1]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: basis.BSpline(10**8), "limit of 200,000"),
        (lambda: basis.Fourier(10**6 + 1), "limit of 2,001"),
        (lambda: basis.Fourier(10), "Use 11"),
        (lambda: basis.BSpline(3), "at least 4"),
        (lambda: basis.BSpline(9, breaks=[0, 1]), "give 4 functions"),
        (lambda: basis.BSpline(8)([0.5]), "domain="),
        (lambda: basis.BSpline(breaks=[0, 1, 1, 1, 2], order=2).gram(), "more than order=2"),
        (lambda: SMOOTH["splines"].penalty(4), "order 6"),
        (lambda: SMOOTH["splines"].penalty([0, 1, 0]), "written out"),
        (lambda: basis.Wavelet(12), "power of two"),
        (lambda: basis.Wavelet(4, domain=DOMAIN)([2], 1), "no derivatives"),
        (lambda: basis.Power([0.5], domain=(0, 1)).penalty(2), "square-integrable"),
        (lambda: basis.Exponential([1], domain=(1990, 2020)).gram(), "from its start"),
    ],
)
def test_bad_bases_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
