"""Size limits under a memory cap, Ctrl-C, progress bars and random small designs."""

import signal
import subprocess
import sys
import time

import pytest

from fdastats import _runtime
from random_studies import STRUCTURES, outcome
from support import METHODS

posix_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits and signals")

TOO_LARGE = """
import resource, numpy as np, fdastats
from fdastats import basis
data = fdastats.simulate.paper_design().draw(3000, rng=0).data
model = fdastats.FPCA.from_formula("value ~ fpc(time, subject)", data)
res, times = model.fit(n_jobs=1), np.linspace(0.1, 0.9, 10**6)
curves = res.to_curves()
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**29,) * 2)
smooth = lambda **options: fdastats.Smooth(data["value"], data["time"], data["subject"], **options).fit(n_jobs=1)
for ask in (
    lambda: model.fit(grid=10**6), lambda: model.fit(grid=times), lambda: model.fit(n_components=10**6),
    lambda: res.curves(times), lambda: res.bootstrap(10**8), lambda: curves(times), lambda: curves[[1, 2]].cov(times),
    lambda: smooth(basis=basis.BSpline(10**7)), lambda: smooth(basis=basis.BSpline(150_000)),
    lambda: smooth(basis=basis.Fourier(100_001)), lambda: basis.BSpline(10**5, domain=(0, 1)).gram(),
    lambda: fdastats.Smooth(data["value"], data["time"], error_cov=fdastats.ar1(0.5)).fit(n_jobs=1),
):
    try:
        ask()
    except ValueError as error:
        print("limit" in str(error))
"""

# One fit, which left alone lasts many times the seconds that an interrupt is allowed.
LONG_FIT = """
import numpy as np, fdastats
rng, subject = np.random.default_rng(0), np.repeat(np.arange(400_000), 8)
time = rng.uniform(size=len(subject))
value = sum(rng.normal(size=400_000)[subject] * np.cos(3 * k * time) for k in range(4))
model = fdastats.FPCA(value + rng.normal(size=len(time)), time, subject)
print("fitting", flush=True)
model.fit({options})
print("finished", flush=True)
"""
INTERRUPT_SECONDS = 3


@posix_only
def test_requests_past_a_limit_are_refused_before_allocating():
    done = subprocess.run([sys.executable, "-c", TOO_LARGE], capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["True"] * 12, done.stderr


@posix_only
@pytest.mark.parametrize(
    "options", ["'local-linear', bandwidth='loo', grid=1001", "'likelihood'"], ids=METHODS
)
def test_ctrl_c_stops_a_long_fit(options):
    command = [sys.executable, "-c", LONG_FIT.format(options=options)]
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=default
    ) as child:
        try:
            assert child.stdout.readline() == "fitting\n"
            time.sleep(1)
            child.send_signal(signal.SIGINT)
            printed, error = child.communicate(timeout=INTERRUPT_SECONDS)
            assert printed == "" and "in fit" in error and error.endswith("KeyboardInterrupt\n")
        finally:
            child.kill()


def test_progress_shows_on_long_runs_only(res, capsys, monkeypatch):
    res.bootstrap(2)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(_runtime, "QUIET_SECONDS", 0)
    res.bootstrap(2)
    assert "Bootstrap" in capsys.readouterr().err


@pytest.mark.parametrize("path", [*METHODS, "Smooth", "Smooth, local", *STRUCTURES])
def test_random_small_designs_are_finite_or_refused(path):
    seeds = range(18, 32) if path in STRUCTURES else range(24)
    outcomes = [outcome((path, seed))["outcome"] for seed in seeds]
    assert not any("FAILED" in result for result in outcomes) and outcomes.count("finite") > len(seeds) / 2


@pytest.mark.parametrize(
    "task",
    [("periodic", 697), ("nested", 729), ("varying", 825), ("nested", 1594), ("varying", 953)],
    ids=[
        "sums that lose their digits",
        "days with no noise",
        "effects that explain every value",
        "an empty level",
        "more cosines than visits",
    ],
)
def test_degenerate_designs_have_finite_results(task):
    assert outcome(task)["outcome"].startswith("finite")
