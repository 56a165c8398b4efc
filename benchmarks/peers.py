"""Speed beside the peers that pip can install, all timed in one run.

    python benchmarks/peers.py fpca        # needs: pip install fdatools pflm
    python benchmarks/peers.py smooth      # needs: pip install fdatools
    python benchmarks/peers.py likelihood  # needs: pip install scikit-fda "multimethod<2" "scikit-learn<1.8"

fdastats is timed from the formula to the scores, with its tuning. Peers get their input ready made
and the true number of components, and the faster of one BLAS thread and their default.
"""

import sys
import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import fdastats
from designs import DESIGNS, draw
from harness import FORMULA, METHODS, geometric_mean, seconds, show


def ours(data, method):
    return fdastats.FPCA.from_formula(FORMULA, data).fit(method).scores


def our_seconds(data, methods, repeats):
    return {f"{method} (s)": seconds(partial(ours, data, method), repeats) for method in methods}


def peer_seconds(work, repeats=2):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with threadpool_limits(1):
            single = seconds(work, repeats)
        return min(single, seconds(work, repeats))


def as_lists(data):
    rows = [part for _, part in data.groupby("subject")]
    return [part["time"].to_numpy() for part in rows], [part["value"].to_numpy() for part in rows]


def with_ratios(times):
    """The seconds, and each peer's over each of our methods'."""
    table = pd.DataFrame(times).T
    methods = [method for method in METHODS if f"{method} (s)" in table]
    for peer, method in product(table.columns[len(methods) :], methods):
        table[f"{peer} / {method}"] = table[peer] / table[f"{method} (s)"]
    return table


def report(title, times):
    table = with_ratios(times)
    table.loc["geometric mean"] = table.apply(geometric_mean)
    show(title, table)


def fpca():
    import fdatools
    from pflm.fpca import FunctionalPCA

    times = {}
    for name, design in DESIGNS.items():
        data = draw(design, 100)[0]
        t, y = as_lists(data)
        pace = fdatools.PACE(n=min(6, len(design.eigenvalues)))
        times[name] = our_seconds(data, METHODS, 7) | {"fdatools": peer_seconds(partial(pace.fit, y, t=t))}
        if name != "dense":  # pflm does not finish it; on the others it needs a grid and two visits each
            rounded = (
                data.assign(time=(data["time"] * 50).round() / 50)
                .groupby(["subject", "time"], as_index=False)
                .mean()
            )
            t, y = as_lists(rounded[rounded.duplicated("subject", keep=False)])
            times[name]["pflm"] = peer_seconds(partial(FunctionalPCA().fit, t, y), 1)
    report("FPCA", times)

    data = fdastats.simulate.paper_design(fdastats.simulate.uniform_visits(8, 8)).draw(20_000, rng=0).data
    t, y = as_lists(data)
    theirs = peer_seconds(partial(fdatools.PACE(n=2).fit, y, t=t), 1)
    show("Many subjects", with_ratios({"20,000 x 8": our_seconds(data, METHODS, 3) | {"fdatools": theirs}}))


def likelihood():
    from skfda.preprocessing.dim_reduction import FPCA
    from skfda.representation import FDataIrregular
    from skfda.representation.basis import BSplineBasis
    from skfda.representation.conversion import EMMixedEffectsConverter

    def em(curves, count):
        converter = EMMixedEffectsConverter(BSplineBasis((0, 1), n_basis=8))
        return FPCA(count).fit_transform(
            converter.fit(curves, convergence_criterion="loglikelihood").transform(curves)
        )

    times = {}
    for name, design in DESIGNS.items():
        data = draw(design, 100)[0]
        scaled = ((data["value"] - data["value"].mean()) / data["value"].std()).to_numpy()
        curves = FDataIrregular(
            np.flatnonzero(~data["subject"].duplicated()),
            data["time"].to_numpy(),
            scaled,
            domain_range=(0, 1),
        )
        theirs = peer_seconds(partial(em, curves, min(6, len(design.eigenvalues))), 1)
        times[name] = our_seconds(data, ["likelihood"], 5) | {"scikit-fda": theirs}
    report("Likelihood FPCA", times)


def smooth():
    import fdatools

    rng, rows = np.random.default_rng(0), {}
    for label, n, m, size in (
        ("10,000 x 500 common, 50 splines", 10_000, 500, 50),
        ("500 x 40 irregular, 20 splines", 500, 40, 20),
    ):
        common = "common" in label
        t = np.tile(np.linspace(0, 1, m), (n, 1)) if common else np.sort(rng.uniform(size=(n, m)))
        y = rng.normal(1, 0.3, (n, 1)) * np.sin(7 * t) + rng.normal(0, 0.2, (n, m))
        subject, basis = np.repeat(np.arange(n), m), fdastats.basis.BSpline(size, domain=(0, 1))
        data = pd.DataFrame({"y": y.ravel(), "t": t.ravel(), "id": subject})
        models = {
            "arrays": partial(fdastats.Smooth, y.ravel(), t.ravel(), subject),
            "formula": partial(fdastats.Smooth.from_formula, "y ~ curve(t, id)", data),
        }
        if common:
            models["wide"] = partial(fdastats.Smooth.from_wide, pd.DataFrame(y, columns=t[0]))
        inputs = (y.T, t[0]) if common else (list(y), list(t))
        theirs = peer_seconds(
            partial(fdatools.smooth, *inputs, basis=fdatools.BSpline((0, 1), size), penalty=2, lam="gcv")
        )
        for route, model in models.items():
            mine = seconds(lambda model=model, basis=basis: model(basis=basis).fit(lam="gcv").curves, 5)
            rows[f"{label}, {route}"] = {
                "ours (s)": mine,
                "fdatools (s)": theirs,
                "fdatools / ours": theirs / mine,
            }
    show("Basis smoothing with GCV", pd.DataFrame(rows).T)

    rows = {}
    for n, m in ((2000, 50), (300, 1000)):
        t = rng.uniform(size=n * m)
        model = fdastats.Smooth(np.sin(7 * t) + rng.normal(0, 0.2, n * m), t, np.arange(n * m) // m)
        one, two = (seconds(partial(model.fit, n_jobs=jobs)) for jobs in (1, 2))
        rows[f"{n:,} x {m:,}"] = {"one thread (s)": one, "two (s)": two, "one / two": one / two}
    show("The default fit of curves with their own times", pd.DataFrame(rows).T)


if __name__ == "__main__":
    {"fpca": fpca, "likelihood": likelihood, "smooth": smooth}[sys.argv[1]]()
