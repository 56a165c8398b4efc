"""What the benchmarks share: timing, and Markdown tables."""

import io
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

FORMULA = "value ~ fpc(time, subject)"
METHODS = ("local-linear", "likelihood")


def seconds(work, repeats=3):
    """The least wall time of `work()` over the repeats."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def in_processes(work, tasks):
    """`work` on each task, on every core. For counting and accuracy, never for timing."""
    with ProcessPoolExecutor() as pool:
        return list(pool.map(work, tasks, chunksize=max(1, len(tasks) // 200)))


def in_r(rscript, data, code):
    """The numbers that R code prints, given the table as `d`."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder, "data.csv"))
        done = subprocess.run(
            [rscript, "-e", f'd <- read.csv("{path}"); {code}'], capture_output=True, text=True, check=True
        )
    return np.loadtxt(io.StringIO(done.stdout))


def geometric_mean(values):
    return float(np.exp(np.nanmean(np.log(np.asarray(values, dtype=float)))))


def show(title, table, spec=".3g"):
    """Print a table as Markdown."""
    table = pd.DataFrame(table).reset_index()
    rows = [[("" if name == "index" else name) for name in table.columns], ["---"] * table.shape[1]]
    rows += [
        [format(x, spec) if isinstance(x, float) else x for x in row] for row in table.itertuples(index=False)
    ]
    print(f"\n{title}\n", *("| " + " | ".join(map(str, row)) + " |" for row in rows), sep="\n", flush=True)
