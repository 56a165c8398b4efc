"""Classes of trajectory, and reference centiles.

python benchmarks/uses.py classes [draws]   beside the true model, with the time of the search
python benchmarks/uses.py centiles          on held-out subjects of real studies
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import real_data
from fdastats import FPCA
from harness import FORMULA, in_processes, seconds, show

SHAPES = {
    "turns": [lambda t: 0 * t, lambda t: 3.2 * (t - 0.5), lambda t: 3 * (np.sin(np.pi * t) - 0.64)],
    "episodes": [lambda t, at=at: 2.6 * np.exp(-(((t - at) / 0.2) ** 2)) for at in (0.2, 0.5, 0.8)],
    "two": [lambda t: 0 * t, lambda t: -3 * t**2],
    "one": [np.sin],
}
# The classes' shapes and shares, the subjects, and the standard deviations of their levels and slopes.
DESIGNS = {
    "turns, 300": ("turns", [0.4, 0.3, 0.3], 300, 2.0, 0.0),
    "turns, 600": ("turns", [0.5, 0.3, 0.2], 600, 2.0, 0.5),
    "episodes, 300": ("episodes", [1 / 3] * 3, 300, 2.0, 0.3),
    "two, 200": ("two", [0.75, 0.25], 200, 1.5, 0.3),
    "one, 50": ("one", [1], 50, 2.0, 1.5),
    "one, 600": ("one", [1], 600, 2.0, 1.5),
}
NOISE, VISITS, SHARES = 0.5, 5, [0.05, 0.5, 0.95]
CHARTED = ["pbcseq", "Milk", "ChickWeight", "gapminder", "Sitka", "dietox", "Blackmore", "EmplUK", "Males"]


def cohort(seed, shapes, shares, subjects, of_level, of_slope):
    """Visits, each subject's class, and its probabilities under the true model."""
    rng = np.random.default_rng(seed)
    time, member = rng.uniform(size=(subjects, VISITS)), rng.choice(len(shares), subjects, p=shares)
    means = np.array([shape(time) for shape in SHAPES[shapes]])
    own = np.stack([of_level + 0 * time, of_slope * (time - 0.5)], 2)
    value = (
        means[member, np.arange(subjects)]
        + (own @ rng.normal(size=(subjects, 2, 1)))[:, :, 0]
        + rng.normal(0, NOISE, time.shape)
    )
    precision = np.linalg.inv(own @ own.swapaxes(1, 2) + NOISE**2 * np.eye(VISITS))
    logs = np.log(shares) - np.einsum("cia,iab,cib->ic", value - means, precision, value - means) / 2
    data = pd.DataFrame(
        {"subject": np.arange(subjects).repeat(VISITS), "time": time.ravel(), "value": value.ravel()}
    )
    return data, member, special.softmax(logs, axis=1)


def matched(found, member):
    """The probabilities with their columns in the order of the true classes."""
    table = pd.crosstab(member, found.labels.to_numpy()).reindex(
        columns=found.probabilities.columns, fill_value=0
    )
    return found.probabilities.to_numpy()[:, optimize.linear_sum_assignment(-table.to_numpy())[1]]


def one_draw(task):
    name, seed = task
    data, member, ideal = cohort(seed, *DESIGNS[name])
    res = FPCA.from_formula(FORMULA, data).fit(n_jobs=1)
    chosen = res.cluster()
    found = matched(chosen if chosen.n_clusters == ideal.shape[1] else res.cluster(ideal.shape[1]), member)
    misplaced = {
        "misplaced": found.argmax(axis=1) != member,
        "by the true model": ideal.argmax(axis=1) != member,
    }
    misplaced["expected from the probabilities"] = 1 - found.max(axis=1)
    return {"design": name, "right number": chosen.n_clusters == ideal.shape[1]} | {
        k: x.mean() for k, x in misplaced.items()
    }


def classes(draws=100):
    found = pd.DataFrame(
        in_processes(one_draw, [(name, seed) for seed in range(int(draws)) for name in DESIGNS])
    )
    table = 100 * found.groupby("design", sort=False).mean()
    for name, design in DESIGNS.items():
        model = FPCA.from_formula(FORMULA, cohort(0, *design)[0])
        table.loc[name, "time, in fits"] = seconds(model.fit().cluster, 2) / seconds(model.fit, 2)
    show(f"In percent, over {draws} draws", table, ".1f")


def one_study(study):
    """For each third of the domain and each centile, the share below it and that share's error in standard errors."""
    data = real_data.load(*study)
    ends, below = (data["time"].min(), data["time"].max()), []
    fold = pd.Series(
        np.random.default_rng(0).permutation(data["subject"].nunique()) % 5, data["subject"].unique()
    )
    for _, new in data.groupby(data["subject"].map(fold)):
        res = FPCA.from_formula(FORMULA, data.drop(new.index), domain=ends).fit(n_jobs=1)
        below.append(res.centiles(SHARES, new).gt(new["value"], axis=0))
    errors = pd.concat(below).sort_index() - SHARES
    third = pd.cut(data["time"], 3, labels=False)
    totals, counts = errors.groupby([third, data["subject"]]).sum(), third.value_counts().sort_index()
    least = np.outer(
        counts, np.multiply(SHARES, np.subtract(1, SHARES))
    )  # as if the readings were independent
    z = totals.groupby(level=0).sum() / np.sqrt(np.maximum((totals**2).groupby(level=0).sum(), least))
    shares = 100 * (errors.groupby(third).mean() + SHARES)
    ranges = {f"below the {100 * q:g}th": f"{shares[q].min():.1f} to {shares[q].max():.1f}" for q in SHARES}
    return ranges | {
        "largest error, in SEs": z.abs().max(axis=None),
        "least p": 2 * stats.norm.sf(z.abs().max(axis=None)),
    }


def centiles():
    studies = [study for study in real_data.STUDIES if study[1] in CHARTED]
    show(
        "Percent over the three thirds",
        pd.DataFrame(in_processes(one_study, studies), [x[1] for x in studies]),
        ".2f",
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*gross errors")
    {"classes": classes, "centiles": centiles}[sys.argv[1]](*sys.argv[2:])
