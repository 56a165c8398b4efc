"""Data for the tests, and brute-force versions of the estimators, written from their definitions."""

from pathlib import Path

import numpy as np
import pandas as pd

import fdastats
from fdastats import simulate

ROOT = Path(__file__).parent.parent
FORMULA = "value ~ fpc(time, subject)"
WITH_COVARIATES = FORMULA + " + age + C(sex)"
METHODS = ["local-linear", "likelihood"]
KERNELS = {
    "epanechnikov": lambda u: np.maximum(1 - u**2, 0),
    "biweight": lambda u: np.maximum(1 - u**2, 0) ** 2,
    "triangular": lambda u: np.maximum(1 - np.abs(u), 0),
    "gaussian": lambda u: np.exp(-(u**2) / 2),
}


def fit(data, *args, formula=FORMULA, **options):
    return fdastats.FPCA.from_formula(formula, data).fit(*args, **options)


def paper(n=100, seed=0, visits=None):
    return simulate.paper_design(visits).draw(n, rng=seed).data


def clinic(n=90, seed=1):
    """Whole days from 0 to 400, values that float32 holds exactly, and effects of 0.05 and 0.5."""
    data, rng = paper(n, seed, simulate.uniform_visits(1, 10)), np.random.default_rng(seed)
    data["age"] = rng.integers(30, 70, n)[data["subject"]]
    data["sex"] = rng.choice(["f", "m"], n)[data["subject"]]
    data["time"] = (data["time"] * 400).round()
    data["value"] = ((data["value"] + 0.05 * data["age"] + 0.5 * (data["sex"] == "m")) * 1024).round() / 1024
    return data.drop(columns="signal")


def trapezoid_weights(grid):
    return np.trapezoid(np.eye(len(grid)), np.asarray(grid, dtype=float))


def intercept(distances, target, weights):
    """The weighted least squares intercept of `target` on the columns of `distances`."""
    root = np.sqrt(weights)
    return np.linalg.lstsq(np.column_stack([root, root[:, None] * distances]), root * target, rcond=None)[0][
        0
    ]


def brute_curve(time, value, weight, grid, h, kernel="epanechnikov"):
    return np.array(
        [intercept((time - t)[:, None], value, weight * KERNELS[kernel]((time - t) / h)) for t in grid]
    )


def pairs_of(data):
    """Every ordered pair of distinct visits of a subject."""
    rows = data[["subject", "time", "value"]].assign(row=range(len(data)))
    return rows.merge(rows, on="subject").query("row_x != row_y")


def brute_plane(pairs, weight, s, t, h, kernel="epanechnikov"):
    distances = pairs[["time_x", "time_y"]].to_numpy() - [s, t]
    products = (pairs["value_x"] * pairs["value_y"]).to_numpy()
    return intercept(distances, products, weight * KERNELS[kernel](distances / h).prod(axis=1))


def on_times(table, times):
    """A result's curves, which are linear between grid points, at other times."""
    table = pd.DataFrame(table)
    return np.column_stack([np.interp(times, table.index, table[name]) for name in table])


def subject_model(res, rows):
    """One subject's residuals, eigenfunctions and covariance matrix under a fit without covariates."""
    functions = on_times(res.eigenfunctions, rows["time"])
    covariance = functions * res.eigenvalues.to_numpy() @ functions.T + res.sigma2 * np.eye(len(rows))
    return rows["value"].to_numpy() - on_times(res.mean, rows["time"])[:, 0], functions, covariance


def close(actual, expected, tolerance=1e-8):
    """Assert agreement, relative to the largest expected value."""
    expected = np.asarray(expected, dtype=float)
    scale = np.nanmax(np.abs(expected), initial=1e-300)
    np.testing.assert_allclose(np.asarray(actual, dtype=float), expected, rtol=0, atol=tolerance * scale)


def lines(t):
    """An orthonormal level and slope."""
    return np.column_stack([np.ones_like(t), np.sqrt(3) * (2 * t - 1)])


def study(
    seed=0,
    subjects=200,
    visits=6,
    mean=lambda t: 10 + 2 * np.sin(3 * t),
    eigenvalues=(2, 0.5),
    functions=lines,
    noise=lambda rng, t, x: rng.normal(0, 0.5, len(t)),
    scores=lambda rng, shape: rng.standard_normal(shape),
):
    """Rows with their `true` curve. `visits` is a count of random times, counts by subject, or a tuple of times."""
    rng, fixed = np.random.default_rng(seed), isinstance(visits, tuple)
    subject = np.repeat(np.arange(subjects), len(visits) if fixed else visits)
    time = np.tile(visits, subjects) if fixed else np.r_[0, rng.uniform(size=len(subject) - 2), 1]
    own = (scores(rng, (subjects, len(eigenvalues))) * np.sqrt(eigenvalues))[subject]
    true = mean(time) + (functions(time) * own).sum(axis=1)
    value = true + noise(rng, time, true)
    return pd.DataFrame({"subject": subject, "time": time, "value": value, "true": true, "level": own[:, 0]})


def rms(difference):
    return float(np.sqrt(np.mean(np.asarray(difference) ** 2)))


def covered(res, data):
    """Whether each row's true curve lies within its limits."""
    frame = res.get_prediction(data).summary_frame()
    return data["true"].between(frame["mean_ci_lower"], frame["mean_ci_upper"])
