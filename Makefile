PYTHON_VERSION := $(shell cat .python-version)
SPEECH ?= $(or $(STREAMVERIFY_SPEECH),../shared/speech)
BIN := .venv/bin
VENV := .venv/python-$(PYTHON_VERSION)
MODELS := streamverify/models
RESEMBLYZER := build/resemblyzer
AUGMENTATION := --rooms $(SPEECH)/rooms --noise $(SPEECH)/noise --music $(SPEECH)/music \
	--hold-out benchmarks/held-out.txt
TRAIN := $(BIN)/streamverify train $(SPEECH)/manifest.tsv --split train $(AUGMENTATION) --detector
CALIBRATE := $(BIN)/python -m benchmarks.folds

# The first of these that runs and has the required version. A pyenv shim may exist and not run.
PYTHON_CANDIDATES = python$(PYTHON_VERSION) python3 $(shell uv python find $(PYTHON_VERSION) 2>/dev/null)
PYTHON ?= $(firstword $(foreach python,$(PYTHON_CANDIDATES),$(if \
	$(filter $(PYTHON_VERSION).%,$(shell $(python) --version 2>/dev/null)),$(python))))
CREATE_VENV = $(or $(PYTHON),$(error Python $(PYTHON_VERSION) is required: run `uv python install \
	$(PYTHON_VERSION)` or `pyenv install $(PYTHON_VERSION)`)) -m venv --clear

.PHONY: demo test test-home-assistant lint default-model paper-model accuracy speed
.SECONDARY:

demo: .venv/installed
	$(BIN)/streamverify demo

test: .venv/installed-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-home-assistant: .venv/installed-test build/home-assistant/installed
	tests/homeassistant/run $(BIN)/python build/home-assistant

build/campplus-test.onnx: tests/pretrained_encoder.py | .venv/installed-dev
	$(BIN)/python -m tests.pretrained_encoder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

default-model: .venv/installed-train
	mkdir -p build
	$(TRAIN) --encoder-steps 30000 --work build/networks --out build/default.svm
	$(CALIBRATE) build/default.svm --out $(MODELS)/default.svm

paper-model: .venv/installed-train
	mkdir -p build
	$(TRAIN) --recipe paper --work build/networks --out build/paper.svm
	$(CALIBRATE) build/paper.svm --out $(MODELS)/paper.svm

accuracy speed: .venv/installed-benchmarks $(RESEMBLYZER)/installed
	$(BIN)/python -m benchmarks.$@

$(VENV):
	$(CREATE_VENV) .venv
	touch $@

.venv/installed: pyproject.toml $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml $(VENV)
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

build/home-assistant/installed: tests/homeassistant/install | .venv/installed-test
	tests/homeassistant/install $(BIN)/python build/home-assistant
	touch $@

$(RESEMBLYZER)/installed:
	$(CREATE_VENV) $(RESEMBLYZER)
	$(RESEMBLYZER)/bin/pip install --quiet 'setuptools<80' resemblyzer==0.1.4
	touch $@
