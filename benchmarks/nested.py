"""Curves nested in subjects: how often 95% limits cover the truth, and the time of a fit.

python benchmarks/nested.py coverage [draws]
python benchmarks/nested.py speed [Rscript]
python benchmarks/nested.py largest
"""

import sys
import tracemalloc

import numpy as np
import pandas as pd

import fdastats
from harness import in_processes, in_r, seconds, show

FORMULA = "value ~ fpc(time, subject/day)"
BETWEEN, WITHIN, SIGMA2, EFFECTS = np.array([2, 0.5]), np.array([1, 0.3]), 0.25, {"arm": 0.5, "weekend": -0.3}
# Subjects; the fewest and the most days; the same for the visits of a day, out of so many times.
DESIGNS = {
    "sessions": (150, (1, 4), (3, 8), 51),
    "days": (60, (3, 7), (18, 24), 24),
    "few": (15, (4, 10), (6, 12), 51),
}
FACE = """curve <- match(d$curve, unique(d$curve)); times <- sort(unique(d$time))
Y <- matrix(NA, max(curve), length(times))
Y[cbind(curve, match(d$time, times))] <- d$value; id <- d$subject[!duplicated(curve)]; library(refund)
cat(system.time(mfpca.face(Y, id, twoway = FALSE, knots = min(35, length(times) - 8)))[3])"""


def diary(seed, subjects, days, visits, points):
    """Subjects differ in level and slope, and days in two waves."""
    rng = np.random.default_rng(seed)
    owner = np.repeat(np.arange(subjects), rng.integers(days[0], days[1] + 1, subjects))
    counts = rng.integers(visits[0], visits[1] + 1, len(owner))
    curve, slot = np.nonzero(rng.uniform(size=(len(owner), points)).argsort() < counts[:, None])
    time, subject, day = slot / (points - 1), owner[curve], curve - np.searchsorted(owner, owner[curve])
    upper = rng.normal(size=(2, subjects)) * np.sqrt(BETWEEN)[:, None]
    lower = rng.normal(size=(2, len(owner))) * np.sqrt(2 * WITHIN)[:, None]
    value = np.sin(3 * time) + upper[0, subject] + upper[1, subject] * np.sqrt(3) * (2 * time - 1)
    value += lower[0, curve] * np.sin(2 * np.pi * time) + lower[1, curve] * np.cos(2 * np.pi * time)
    data = pd.DataFrame(
        {"subject": subject, "day": day, "time": time, "arm": subject % 2, "weekend": 1 * (day % 3 == 1)}
    )
    return data.assign(
        value=value + data[list(EFFECTS)] @ pd.Series(EFFECTS) + rng.normal(0, SIGMA2**0.5, len(time))
    )


def one_draw(task):
    data, rng = diary(task[1], *DESIGNS[task[0]]), np.random.default_rng(task[1])
    is_new_day, is_hidden = data["day"] == 3, rng.uniform(size=len(data)) < 0.05
    model = fdastats.FPCA.from_formula(
        FORMULA + " + arm + weekend", data[~is_new_day & ~is_hidden], domain=(0, 1)
    )
    res = model.fit(n_jobs=1)
    truth = EFFECTS | {"Noise Var": SIGMA2}
    truth |= {
        f"{name} PC{k + 1} Var": own[k]
        for name, own in {"subject": BETWEEN, "day": WITHIN}.items()
        for k in range(2)
    }
    limits, icc = res.conf_int(), res.icc_limits()
    covered = {
        name: limits[0][name] <= x <= limits[1][name] if name in limits.index else np.nan
        for name, x in truth.items()
    }
    covered["icc"] = icc["lower"] <= BETWEEN.sum() / (BETWEEN.sum() + WITHIN.sum()) <= icc["upper"]
    for name, rows in {
        "readings of a seen day": is_hidden & ~is_new_day,
        "readings of a new day": is_new_day,
    }.items():
        rows = data[rows & data["subject"].isin(res.level("subject").scores.index)]
        frame = res.get_prediction(rows).summary_frame()
        covered[name] = rows["value"].between(frame["obs_ci_lower"], frame["obs_ci_upper"]).mean()
    return covered


def speed(rscript=None):
    rows = {}
    for design in [
        *DESIGNS.values(),
        (20, (36, 36), (20, 24), 24),
        (20, (365, 365), (20, 24), 24),
        (500, (7, 7), (288, 288), 288),
    ]:
        data = diary(0, *design).eval("curve = 1000 * subject + day")
        nested, plain = (
            seconds(lambda formula=formula, data=data: fdastats.FPCA.from_formula(formula, data).fit(), 2)
            for formula in (FORMULA, "value ~ fpc(time, curve)")
        )
        own = rows[f"{design[0]} x {design[1][1]} x {design[2][1]}"] = {
            "fit (s)": nested,
            "over days as subjects": nested / plain,
        }
        if rscript and design[2][0] > 15:  # it is made for dense curves
            own["mfpca.face / ours"] = in_r(rscript, data, FACE) / nested
    show("Subjects by most days by most visits", pd.DataFrame(rows).T.astype(float))


def largest():
    """5,000 people by 7 days by 1,440 minutes."""
    rng, time = np.random.default_rng(0), np.arange(1440) / 1440
    values = (
        rng.normal(0, 0.5, (5000, 7, 1440))
        + rng.normal(size=(5000, 1, 1))
        + rng.normal(size=(5000, 7, 1)) * np.sin(2 * np.pi * time)
    )
    subject, day = np.divmod(np.arange(35_000).repeat(1440), 7)
    data = pd.DataFrame(
        {"subject": subject, "day": day, "time": np.tile(time, 35_000), "value": values.ravel()}
    )
    tracemalloc.start()
    taken = seconds(lambda: print(fdastats.FPCA.from_formula(FORMULA, data).fit().params), 1)
    ratio = tracemalloc.get_traced_memory()[1] / data.memory_usage().sum()
    print(f"{taken:.0f} s, with extra memory of {ratio:.1f} times the table")


if __name__ == "__main__":
    if sys.argv[1] != "coverage":
        {"speed": speed, "largest": largest}[sys.argv[1]](*sys.argv[2:])
    else:
        seeds = range(int(sys.argv[2]) if sys.argv[2:] else 500)
        table = {
            name: pd.DataFrame(in_processes(one_draw, [(name, seed) for seed in seeds])).astype(float).mean()
            for name in DESIGNS
        }
        show("Coverage (%)", 100 * pd.DataFrame(table), ".1f")
