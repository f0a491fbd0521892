# make train ARGS="--data.source reviews.jsonl"    set up, then train
# make test                                        set up, then check and test everything but the slow faults
# make faults                                      set up, then run those: clusters, crashes and installs
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
IS_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")' 2>/dev/null
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)
WEED := .tools/seaweedfs/bin/weed

.PHONY: train test faults gpu lint environment seaweedfs cluster-up cluster-down

train: $(VENV)/.installed
	@$(BIN)/python rayjobs/train.py $(ARGS)

# Two files at a time, by name: xdist's own order would leave those with a few long tests until last.
# Ray's workers run at niceness 15, and would otherwise wait for the other file's tests.
test: lint seaweedfs
	nice -n 15 benchmarks/offline $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

faults: $(VENV)/.installed-dev seaweedfs
	benchmarks/offline $(BIN)/python -m pytest -m slow $(ARGS)

gpu: $(VENV)/.installed-dev
	benchmarks/offline $(BIN)/python -m benchmarks.gpu $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

cluster-up: $(VENV)/.installed seaweedfs
	@$(BIN)/python -m cluster.local up

cluster-down:
	@$(BIN)/python -m cluster.local down

environment:
ifeq ($(wildcard $(VENV)/pyvenv.cfg $(BIN)/python),)
	@$(PYTHON) $(IS_VERSION) || { echo "TransNets needs Python $(VERSION), and $(PYTHON) is missing or another version. Install it, or give make PYTHON=/path/to/python$(VERSION)" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
else
	@$(BIN)/python $(IS_VERSION) || { echo "$(VENV) has no working Python $(VERSION). Delete it with rm -r $(VENV), and run make again." >&2; exit 1; }
endif

$(VENV)/.installed: pyproject.toml constraints.txt | environment
	$(PIP) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | environment
	$(PIP) --editable '.[dev]'
	@touch $@ $(VENV)/.installed

# SeaweedFS is the S3 server of the tests and of the local cluster.
seaweedfs:
ifneq ($(wildcard $(WEED))$(shell command -v weed),)
	@:
else ifneq ($(CONDA),)
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/.tools/seaweedfs --override-channels --channel conda-forge seaweedfs=4.18
else
	@echo "No S3 server, so its tests will be skipped. Install micromamba, mamba or conda and run this again, or put SeaweedFS's weed on PATH."
endif
