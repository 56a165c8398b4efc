"""Every example, and all the code in the README, the manual and the docstrings, runs."""

import doctest
import inspect
import re
import runpy

import matplotlib.pyplot as plt
import pytest

import fdastats
from support import ROOT

CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if CODE.search(page.read_text())
]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.stem)
def test_example(script, capsys):
    runpy.run_path(script)
    assert "No. Observations" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page):
    names = {}
    for block in CODE.findall(page.read_text()):
        exec(block, names)
    assert "fdastats" in names


@pytest.mark.parametrize(
    "documented",
    [fdastats.FPCA, fdastats.Smooth, fdastats.Curves, fdastats.convergence_rates, fdastats.simulate.Design],
)
def test_docstring(documented):
    test = doctest.DocTestParser().get_doctest(documented.__doc__, {}, documented.__name__, None, 0)
    outcome = doctest.DocTestRunner().run(test)
    assert outcome.attempted and not outcome.failed


def test_public_methods_document_their_parameters():
    classes = [own for own in map(vars(fdastats).get, fdastats.__all__) if inspect.isclass(own)]
    methods = [pair for own in classes for pair in inspect.getmembers(own, inspect.isroutine)]
    for name, method in methods:
        if name[0] != "_" and getattr(method, "__module__", "").startswith("fdastats"):
            listed = inspect.getdoc(method).partition("Parameters")[2]
            assert all(
                x in listed for x in inspect.signature(method).parameters if x not in ("self", "unknown")
            ), name
