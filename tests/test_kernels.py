"""Each Cython loop against a plain NumPy version."""

import numpy as np
import pytest
from fdastats.decomposition import _subjects
from fdastats.decomposition.likelihood import _loops
from fdastats.decomposition.likelihood.splines import Splines

from fdastats import _kernels
from fdastats.basis import _banded
from fdastats.basis.kernels import Kernel
from fdastats.data.sample import Sample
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


@pytest.mark.parametrize("rank", [0, 1, 3])
def test_score_systems(sample, rank):
    functions = np.cos(np.outer(sample.time, [0.5, 2, 5]))
    gram, cross, squares = _subjects.score_sums(functions, sample.value, sample.starts)
    z, inverse, totals = _subjects.solve_scores(gram, cross, rank, 0.3, True)
    expected = np.zeros(6)
    for i, own in enumerate(subjects(sample)):
        f = functions[sample.rows(slice(i, i + 1)), :rank]
        a = np.linalg.inv(f.T @ f + 0.3 * np.eye(rank))
        solution = a @ f.T @ own.value
        close(inverse[i], a), close(z[i], solution), close(squares[i], own.value @ own.value)
        expected += [
            -np.linalg.slogdet(0.3 * a)[1],
            own.value @ f @ solution,
            solution @ solution,
            solution @ a @ solution,
            np.trace(a),
            (a**2).sum(),
        ]
    close(totals, expected)


def test_spline_precisions_survive_compression(sample):
    splines, rng = Splines(np.linspace(0, 1, 5)), np.random.default_rng(3)
    sample = sample.take(np.array([0, 1, 2, 2, 3, 4, 5]))
    root, columns = rng.normal(size=(7, 3)), np.column_stack([sample.value, sample.covariates])
    first, values, reduced, starts, left = _loops.compress(
        *splines.rows(sample.time), columns, sample.starts, 7
    )
    differs = _loops.new_designs(first, values, starts)
    assert np.diff(starts).max() == 7 and differs.tolist() == [1, 1, 1, 0, 1, 1, 1]
    solved, projected, _, inner, deviance, _ = _loops.precisions(
        first, values, reduced, starts, differs, root @ root.T, 0.4
    )
    crossed, total = np.zeros((3, 3)), 0
    for i, own in enumerate(subjects(sample)):
        design, block = splines.at(own.time), columns[sample.rows(slice(i, i + 1))]
        precision = np.linalg.inv(design @ root @ root.T @ design.T + 0.4 * np.eye(own.n_rows))
        close(inner[differs[: i + 1].sum() - 1], design.T @ precision @ design)
        close(projected[i], block.T @ precision @ design)
        crossed += block.T @ precision @ block
        total += own.value @ precision @ own.value - np.linalg.slogdet(precision)[1]
    close(reduced.T @ solved + left / 0.4, crossed)
    close(deviance.sum() + (sample.n_rows - len(first)) * np.log(0.4) + left[0, 0] / 0.4, total)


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
