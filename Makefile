# Every target sets up what it needs in .venv. It takes Python 3.11 or later, make and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
KERNELS := $(shell find fdastats -name '*.pyx' -o -name '*.pxd')

.PHONY: example test build-checked test-checked test-lowest lint docs paper dist

example: $(READY)
	$(BIN)/python examples/quickstart.py

test: $(READY)
	$(BIN)/pytest -q -n auto --dist worksteal

# Those that reach furthest into the kernels and into statsmodels, again: on kernels that check every index,
# and on the oldest statsmodels that is supported.
CHECKED := basis contract counts kernels likelihood periodic regression reports smooth smooth_outliers weights
build-checked: $(READY)
	FDASTATS_BOUNDSCHECK=1 $(BIN)/python setup.py -q build -j 4 --build-base build/checked --build-lib build/checked/lib
	$(BIN)/pip install -q --no-deps --upgrade --target build/checked/lib statsmodels==0.14.6

test-checked: build-checked
	PYTHONPATH=$(CURDIR)/build/checked/lib $(BIN)/python -P -c \
	  "import fdastats._kernels as k, statsmodels as s; assert 'checked' in k.__file__ and s.__version__ == '0.14.6'"
	PYTHONPATH=$(CURDIR)/build/checked/lib $(BIN)/pytest -q -n auto --dist worksteal --disable-warnings $(CHECKED:%=tests/test_%.py)

# The examples, built and run on the lowest version of everything that pyproject.toml gives a floor.
LOWEST ?= build/lowest
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) -c "import tomllib; t = tomllib.load(open('pyproject.toml', 'rb')); p = t['project']; \
	  extra = p['optional-dependencies']; floors = t['build-system']['requires'] + p['dependencies']; \
	  print(*floors, *extra['plot'], *extra['wavelet'], sep='\n')" | sed 's/>=/==/' > $(LOWEST)/floors.txt
	$(LOWEST)/bin/pip install -q -r $(LOWEST)/floors.txt
	$(LOWEST)/bin/pip install -q --no-build-isolation -c $(LOWEST)/floors.txt ".[examples]"
	cd $(LOWEST) && for example in $(CURDIR)/examples/*.py; do MPLBACKEND=agg bin/python $$example || exit 1; done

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
	$(BIN)/pip install -q --no-compile -e ".[dev]"
	touch $@
