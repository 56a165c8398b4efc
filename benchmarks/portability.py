"""Check that saved files move between environments.

    python benchmarks/portability.py PYTHON PYTHON ...

Each PYTHON is an interpreter with fdastats installed. Each saves the results and the labels of
tests/saved/make.py, and then opens what every one of them saved.
"""

import json
import pickle
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import fdastats

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from saved import make
from support import close


def write(folder):
    make.write(folder)
    constant = fdastats.basis.Constant(domain=(0, 1))
    curves = {
        kind: fdastats.Curves(constant, pd.DataFrame(np.ones(len(labels)), labels))
        for kind, labels in make.labels().items()
    }
    (folder / "labels").write_bytes(pickle.dumps(curves))
    arrow = "with" if find_spec("pyarrow") else "without"
    print(f"{folder.name}: Python {sys.version.split()[0]}, pandas {pd.__version__}, {arrow} pyarrow")


def read(folder):
    answers, rows = json.loads((folder / "answers.json").read_text()), make.read_visits(folder)
    for name, expected in answers.items():
        result = fdastats.FPCAResults.load(folder / f"{name}.pickle", eval_env=make.FUNCTIONS)
        found = make.answers(name, result, rows)
        for key in expected:
            close(found[key], expected[key], 1e-9)
    curves, labels = pickle.loads((folder / "labels").read_bytes()), make.labels()
    for kind, loaded in curves.items():
        expected = labels.get(kind, labels[kind.removeprefix("arrow-")])
        assert loaded.labels.dropna().tolist() == expected.dropna().tolist(), kind
        assert len(loaded) == len(expected), kind
    print(
        f"opens {folder.name}: {len(answers)} results agree to 1e-9, {len(curves)} kinds of label are equal"
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] in ("--write", "--read"):
        (write if sys.argv[1] == "--write" else read)(Path(sys.argv[2]))
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(k + 1)) for k in range(len(sys.argv) - 1)]
        for python, folder in zip(sys.argv[1:], folders):
            subprocess.run([python, __file__, "--write", folder], check=True)
        for python, own in zip(sys.argv[1:], folders):
            for folder in folders:
                print(own.name, end=" ", flush=True)
                subprocess.run([python, __file__, "--read", folder], check=True)
