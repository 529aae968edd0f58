# Each target sets up what it needs, in $(VENV), with $(PYTHON): version 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint fuzz calibrate bench race clean

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/installed

demo: $(VENV)/installed
	$(BIN)/python -m ppl_logp demo

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest --numprocesses auto $(ARGS)

# mypy cannot follow the mapping of distributions/ and samplers/, so it reads a copy laid out as installed.
lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/mypy/ppl_logp && mkdir -p build/mypy
	cp -R ppl_logp build/mypy/ && cp -R distributions samplers build/mypy/ppl_logp/
	cd build/mypy && $(BIN)/mypy --config-file ../../pyproject.toml --package ppl_logp

fuzz: $(VENV)/installed-dev
	PPL_LOGP_FUZZ_GRAPHS=$(or $(GRAPHS),20000) $(BIN)/python -m pytest tests/fuzz $(ARGS)

calibrate: $(VENV)/installed
	$(BIN)/python tools/calibrate.py $(ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info
