"""Each Cython loop against a plain NumPy version."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import stats

from fdastats import _kernels
from fdastats.basis import _banded
from fdastats.basis.kernels import Kernel
from fdastats.basis.splines import BSpline, CyclicSpline
from fdastats.components import _subjects, posterior
from fdastats.components.family import Readings
from fdastats.components.functions import Spline
from fdastats.data.sample import Sample
from fdastats.likelihood import _loops
from fdastats.likelihood.sparse_rows import SparseRows
from fdastats.local_linear import binning
from support import KERNELS, close

GRID = np.array([0, 0.1, 0.15, 0.5, 0.8, 1])


@pytest.fixture
def sample():
    """Subjects of 1 to 40 visits, with tied times and both ends of the domain."""
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(6), [1, 2, 40, 5, 17, 3])
    time = np.r_[0, 1, 1, rng.uniform(size=len(codes) - 3).round(2)]
    return Sample.from_rows(time, rng.normal(size=len(codes)), rng.normal(size=(len(codes), 2)), codes, 6)[0]


def subjects(sample):
    return [sample.part(slice(i, i + 1)) for i in range(sample.n_subjects)]


def hats(time, size):
    return np.maximum(1 - np.abs(time[:, None] * (size - 1) - np.arange(size)), 0)


def test_rows_are_sorted_stably_by_subject_and_time():
    rng = np.random.default_rng(1)
    codes, time = rng.integers(0, 7, 900), rng.integers(0, 30, 900) / 29
    sample, order = Sample.from_rows(time, np.arange(900.0), np.empty((900, 0)), codes, 7)
    assert (order == np.lexsort((time, codes))).all() and (sample.value == order).all()
    assert Sample.from_rows(sample.time, sample.value, sample.covariates, codes[order], 7)[1] is None


@pytest.mark.parametrize("grid", [GRID, np.linspace(0, 1, 11), np.array([0.0, 1])])
def test_interpolation(sample, grid):
    close(
        _kernels.interpolate(sample.time, grid, np.exp(grid)[:, None])[:, 0],
        np.interp(sample.time, grid, np.exp(grid)),
    )
    assert np.isnan(_kernels.interpolate(np.array([np.nan]), grid, grid[:, None])).all()


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_sums(sample, name):
    kernel, h = Kernel.named(name), 0.2
    sums = kernel.subject_sums(sample, GRID, h * kernel.half_width, degree=2)
    for i, own in enumerate(subjects(sample)):
        u = (own.time - GRID[:, None]) / h
        terms = np.array([KERNELS[name](u) * u**p for p in range(5)])
        close(sums[:, i], np.vstack([terms.sum(axis=2), terms[:3] @ own.value]), 1e-11)
        close(kernel.terms(own.time, GRID, h * kernel.half_width), terms[:3], 1e-12)


def test_local_solvers_give_the_first_row_of_the_inverse():
    rng, ramps = np.random.default_rng(2), np.array([0, 1, 1e-4, 1e-3, 100, 50.0])
    u, v = rng.uniform(-1, 1, (2, 30))
    design = np.column_stack([np.ones(30), u, v])
    s = design.T @ design
    line = _kernels.solve_lines(*(np.full((1, 1), x) for x in (30.0, s[0, 0], s[0, 1], s[1, 1])), ramps)
    close(line[:, 0, 0], [*np.linalg.inv(s[:2, :2])[0], 1])
    sums = [(30.0, 30.0), (s[0, 0],) * 2, (s[0, 1], s[0, 2]), (s[1, 1], s[2, 2]), (s[1, 2],) * 2]
    plane = _kernels.solve_planes(*(np.array([[[0, upper], [lower, 0]]]) for upper, lower in sums), ramps)[
        :, 0
    ]
    close([plane[0, 0, 1], plane[1, 0, 1], plane[1, 1, 0]], np.linalg.inv(s)[0])


@pytest.mark.parametrize("size", [2, 9, 65])
def test_binning(sample, size):
    weight, group = np.arange(1.0, 7), np.array([0, 1, 0, 1, 1, 0])
    points, pairs = np.zeros((3, 2, size)), np.zeros((3, 2, size, size))
    for own, w, g in zip(subjects(sample), weight, group):
        shares, others = hats(own.time, size), 1 - np.eye(own.n_rows)
        points[:, g] += [shares.sum(axis=0), w * shares.sum(axis=0), w * own.value @ shares]
        pairs[:, g] += [
            shares.T @ x @ shares for x in (others, w * others, w * others * np.outer(own.value, own.value))
        ]
    close(binning.bin_points(sample, weight, size, group), points, 1e-12)
    close(binning.bin_pairs(sample, weight, size, group), pairs, 1e-12)
    close(binning.coarsened(binning.bin_pairs(sample, weight, 129, group), size), pairs, 1e-12)


def test_keys_are_even_and_odd_in_the_values(sample):
    keys = _kernels.subject_keys(sample.time, sample.value, sample.starts, 0.0, 1.0)
    close(
        _kernels.subject_keys(sample.time, 5 - 3 * sample.value, sample.starts, 5.0, 3.0), keys * [[1], [-1]]
    )


@pytest.mark.parametrize("size", [0, 1, 5])
def test_subject_loops(sample, size):
    rng, starts = np.random.default_rng(3), np.r_[0, sample.starts]  # the first subject has no rows
    left, right = rng.normal(size=(sample.n_rows, size)), rng.normal(size=(sample.n_rows, 2))
    runs = [slice(*ends) for ends in pairwise(starts)]
    close(_subjects.cross_products(left, right, starts), [left[run].T @ right[run] for run in runs], 1e-12)
    gram = np.array([left[run].T @ left[run] for run in runs])
    root = np.linalg.inv(np.linalg.cholesky(np.eye(size) + gram))
    close(_subjects.inverse_factors(gram), root, 1e-12)
    which, weights = rng.integers(len(root), size=len(root)), rng.uniform(size=sample.n_rows)
    for width in (1, 3):
        columns = rng.normal(size=(len(root), size, width))
        close(
            _subjects.products(root.swapaxes(1, 2), which, columns),
            root.swapaxes(1, 2)[which] @ columns,
            1e-12,
        )
    both = np.column_stack([left, right[:, 0]])
    squares = [both[run].T * weights[run] @ both[run] for run in runs]
    close(_subjects.weighted_squares(left, right[:, 0], weights, starts), squares, 1e-12)
    variances = [np.diag(left[run] @ r.T @ r @ left[run].T) for run, r in zip(runs, root)]
    close(_subjects.row_variances(left, root, starts), np.concatenate(variances), 1e-12)


@pytest.mark.parametrize("size", [3, 39, 40, 64])
@pytest.mark.parametrize("counts", [[1, 2, 7], [1, 150, 30]], ids=["few rows", "many rows"])
def test_the_posterior_is_the_same_by_loops_and_by_lapack(size, counts):
    rng, starts = np.random.default_rng(4), np.r_[0, np.cumsum(counts)]
    loadings, residuals = rng.normal(size=(starts[-1], size)), rng.normal(size=(starts[-1], 1))
    assert posterior._is_heavy(loadings, loadings, starts) == (size > 3 and max(counts) > 100)
    found = posterior.Posterior.of(
        *(posterior.cross_products(loadings, right, starts) for right in (loadings, residuals))
    )
    means, variances = found.at_rows(loadings, starts)
    for i, (first, stop) in enumerate(pairwise(starts)):
        f, r = loadings[first:stop], residuals[first:stop, 0]
        marginal = f @ f.T + np.eye(len(f))
        gain = np.linalg.solve(marginal, f).T
        covariance = np.eye(size) - gain @ f
        close(found.mean[i], gain @ r)
        close(found.covariance[i], covariance)
        close(means[first:stop], f @ gain @ r)
        close(variances[first:stop], np.diag(f @ covariance @ f.T))
        ratio = stats.multivariate_normal.logpdf(r, cov=marginal) - stats.norm.logpdf(r).sum()
        close(found.log_ratio[i], ratio)


@pytest.mark.parametrize("rank", [0, 1, 3, 40, None])
def test_scale_scores_are_the_derivatives_of_the_log_likelihood(sample, rank):
    rng, scale, step = np.random.default_rng(5), 0.3, 1e-3
    loadings, variances = rng.normal(0, 0.3, (sample.n_rows, 45)), rng.uniform(0.5, 2, sample.n_rows)
    sums = Readings(sample, sample.value, loadings, 0, variances, np.ones(sample.n_rows)).sums
    expected = []
    for first, stop in pairwise(sample.starts):
        f, noise = loadings[first:stop, :rank], scale * np.diag(variances[first:stop])
        below, at, above = (
            stats.multivariate_normal.logpdf(sample.value[first:stop], cov=f @ f.T + np.exp(shift) * noise)
            for shift in (-step, 0, step)
        )
        share = np.linalg.solve(f @ f.T + noise, noise)
        slope, curvature = (above - below) / (2 * step), (above - 2 * at + below) / step**2
        expected.append([at, slope, -curvature, np.trace(share @ share) / 2])
    values, slopes, observed, fisher = np.transpose(expected)
    found = sums.scale_scores(scale, rank)
    close([found[0], sums.log_likelihood(scale, rank)], [values.sum()] * 2)
    close(found[1], slopes, 1e-6)
    close(found[2], observed, 1e-6)
    close(found[3], fisher)


@pytest.mark.parametrize(("width", "size"), [(4, 9), (1, 5), (3, 3)])
def test_sparse_products(width, size):
    rng = np.random.default_rng(6)

    def sparse_rows(width, size):
        first, values = rng.integers(0, size - width + 1, 50, np.intc), rng.normal(size=(50, width))
        matrix = np.zeros((50, size))
        np.put_along_axis(matrix, first[:, None] + np.arange(width), values, axis=1)
        return matrix, (first, values, size)

    (left, sparse_left), (right, sparse_right) = sparse_rows(4, 7), sparse_rows(width, size)
    starts, stops = np.array([0, 1, 20, 5]), np.array([1, 1, 50, 30])  # runs may be empty or overlap
    close(
        _loops.sparse_products(*sparse_left, *sparse_right, starts, stops),
        [left[first:stop].T @ right[first:stop] for first, stop in zip(starts, stops)],
        1e-12,
    )


def test_banded_least_squares():
    rng, size, band = np.random.default_rng(4), 9, 3

    def banded_rows(count, sides):
        first, rows = np.sort(rng.integers(0, size - band + 1, count)), rng.normal(size=(count, band + sides))
        matrix = np.zeros((count, size))
        np.put_along_axis(matrix, first[:, None] + np.arange(band), rows[:, :band], axis=1)
        return matrix, rows[:, band:], _banded.reduce_rows(first, rows, size, band)

    (design, values, (data, left)), (rough, _, (penalty, _)) = banded_rows(60, 2), banded_rows(20, 0)
    _, solution, inverse = _banded.solve_penalised(data, penalty, np.array([2.0]))
    exact = np.linalg.inv(design.T @ design + 4 * rough.T @ rough)
    close(solution[0], exact @ design.T @ values)
    close(left, np.linalg.lstsq(design, values)[1])
    for offset in range(band):
        close(inverse[0, : size - offset, offset], np.diag(exact, offset))


@pytest.mark.parametrize("kind", [BSpline, CyclicSpline])
def test_cubic_splines_match_scipys(kind):
    rng = np.random.default_rng(0)
    basis = kind(breaks=np.r_[0, np.sort(rng.uniform(size=9)), 1].tolist())
    times, table = np.r_[basis.breaks, rng.uniform(size=50)], rng.normal(size=(len(basis), 3))
    np.testing.assert_allclose(
        SparseRows.of_splines(basis, times).matrix.toarray(), basis.design(times).toarray(), atol=1e-12
    )
    np.testing.assert_allclose(Spline(basis, table)(times), basis.design(times) @ table, atol=1e-12)
    assert np.isnan(Spline(basis, table)(np.array([np.nan]))).all()


def test_run_sums_and_row_products():
    rng, starts, chosen = np.random.default_rng(0), np.array([0, 2, 2, 5]), np.array([4, 0, 0, 3, 1])
    rows, vectors = rng.normal(size=(5, 3)), rng.normal(size=(3, 3))
    close(_loops.run_sums(rows, chosen, starts), [rows[[4, 0]].sum(0), np.zeros(3), rows[[0, 3, 1]].sum(0)])
    close(_subjects.row_products(rows, vectors, starts), (rows * vectors[[0, 0, 2, 2, 2]]).sum(axis=1))


def test_log_densities():
    rng, which, sizes = np.random.default_rng(0), np.array([1, 0, 1]), np.array([0.5, 2, -50])
    roots, values = rng.normal(size=(3, 4, 4)), rng.normal(size=(2, 4))
    shapes = roots @ roots.swapaxes(1, 2)
    found = _loops.log_densities(shapes, which, sizes, shapes[2], values)
    for k in range(2):
        expected = stats.multivariate_normal(cov=sizes[k] * shapes[which[k]] + shapes[2]).logpdf(values).sum()
        close(found[k], expected + 4 * np.log(2 * np.pi), 1e-8)
    assert found[2] == -np.inf
