# make train ARGS="--data.source reviews.jsonl"    set up, then train
# make test                                        set up, then check and test everything but the slow faults
# make faults                                      set up, then run those: clusters, crashes and installs
# make oldest                                      run the tests on the oldest versions that pyproject.toml allows
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)
OLDEST ?= .tools/oldest
WEED := .tools/seaweedfs/bin/weed

.PHONY: train test faults oldest gpu lint seaweedfs cluster-up cluster-down

train: $(VENV)/.installed
	@$(BIN)/python rayjobs/train.py $(ARGS)

test: lint seaweedfs
	benchmarks/offline $(BIN)/python -m pytest $(ARGS)

faults: $(VENV)/.installed-dev seaweedfs
	benchmarks/offline $(BIN)/python -m pytest -m slow $(ARGS)

oldest: $(OLDEST)/.installed seaweedfs
	benchmarks/offline $(OLDEST)/bin/python -m pytest $(ARGS)

gpu:
	$(PYTHON) -m benchmarks.gpu

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

cluster-up: $(VENV)/.installed seaweedfs
	@$(BIN)/python -m cluster.local up

cluster-down:
	@$(BIN)/python -m cluster.local down

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("TransNets needs Python 3.11 or later: try make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	@touch $@ $(VENV)/.installed

# Each "name[extras]>=version" of the dependencies and the extras becomes "name==version".
$(OLDEST)/.installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	sed -n '/^dependencies/,/^\[project.scripts\]/p' $< | grep -oE '"[A-Za-z0-9_-]+(\[[a-z,]+\])?>=[0-9.]+' \
		| sed -E 's/"//; s/(\[.*\])?>=/==/' > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/python -m pip install --quiet --constraint $(OLDEST)/constraints.txt --editable '.[dev]'
	@touch $@

# SeaweedFS is the S3 server of the tests and of the local cluster.
seaweedfs:
ifneq ($(wildcard $(WEED))$(shell command -v weed),)
	@:
else ifneq ($(CONDA),)
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/.tools/seaweedfs --override-channels --channel conda-forge seaweedfs=4.18
else
	@echo "No S3 server, so its tests will be skipped. Install micromamba, mamba or conda and run this again, or put SeaweedFS's weed on PATH."
endif
