# Every target sets up what it needs in .venv. It takes Python 3.11 or later, make and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
KERNELS := $(shell find fdastats -name '*.pyx' -o -name '*.pxd')

.PHONY: example test test-checked lint docs paper dist

example: $(READY)
	$(BIN)/python examples/quickstart.py

test: $(READY)
	$(BIN)/pytest -q -n auto

# The same tests on kernels that check every index, and on the oldest statsmodels that is supported.
test-checked: $(READY)
	FDASTATS_BOUNDSCHECK=1 $(BIN)/python setup.py -q build -j 4 --build-base build/checked --build-lib build/checked/lib
	$(BIN)/pip install -q --no-deps --upgrade --target build/checked/lib statsmodels==0.14.6
	PYTHONPATH=$(CURDIR)/build/checked/lib $(BIN)/python -P -c \
	  "import fdastats._kernels as k, statsmodels as s; assert 'checked' in k.__file__ and s.__version__ == '0.14.6'"
	PYTHONPATH=$(CURDIR)/build/checked/lib $(BIN)/pytest -q -n auto

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/sphinx-build -q -W -b html docs docs/_build

paper: $(READY)
	$(BIN)/python benchmarks/paper_study.py

dist: $(READY)
	$(BIN)/python -m build

$(READY): pyproject.toml setup.py $(KERNELS)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
