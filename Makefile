# Each target sets up what it needs, in $(VENV), with $(PYTHON): version 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
ASV := PATH="$(BIN):$$PATH" asv
# PyMC 6 and nutpie need Python 3.12 or later.
PEER_PYTHON ?= $(PYTHON)
# The lowest versions of the dependencies have wheels only for the oldest Python.
LOWEST_PYTHON ?= python3.11
LOWEST_VENV ?= .venv-lowest
# PyMC needs Python 3.12 or later too. Bambi and pymc-marketing choose their own version of it.
PYMC_VENV ?= .venv-pymc
PYMC_oldest := 'pymc==6.0.0'
PYMC_newest := jax
PYMC_libraries := bambi 'pymc-marketing>=1' nutpie
PYMC_peers := $(PYMC_libraries) jax numpyro blackjax stanli
override POSTERIORDB := $(abspath $(POSTERIORDB))
export POSTERIORDB

.PHONY: demo test quick lowest pymc-venvs test-pymc test-jax lint docs plots fuzz platforms calibrate stress
.PHONY: bench try-bench race race-pymc race-fit race-smc race-jax race-odes clean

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

quick: $(VENV)/installed-dev
	$(BIN)/python -m pytest --numprocesses auto --quick $(ARGS)

# The tests' own tools come second, so that they are the newest and lift nothing.
$(LOWEST_VENV)/installed: pyproject.toml
	$(LOWEST_PYTHON) -m venv --clear $(LOWEST_VENV)
	$(LOWEST_VENV)/bin/python -m pip install --quiet --disable-pip-version-check uv
	$(LOWEST_VENV)/bin/python -m uv pip install --quiet --resolution lowest-direct --editable '.[zarr,dask,graphviz]'
	$(LOWEST_VENV)/bin/python -m uv pip install --quiet --editable '.[test]'
	touch $@

lowest: $(LOWEST_VENV)/installed
	$(LOWEST_VENV)/bin/python -m pytest --numprocesses auto $(ARGS)

$(PYMC_VENV)-%/installed: pyproject.toml
	$(PEER_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check uv
	$(@D)/bin/python -m uv pip install --quiet --editable '.[test,pymc]' ipython $(PYMC_$*)
	touch $@

pymc-venvs: $(foreach kind,oldest newest libraries,$(PYMC_VENV)-$(kind)/installed)

test-pymc: pymc-venvs
	$(PYMC_VENV)-oldest/bin/python -m pytest --numprocesses auto tests/pymc $(OLDEST_ARGS) $(ARGS)
	$(PYMC_VENV)-newest/bin/python -m pytest --numprocesses auto tests/pymc $(ARGS)
	$(PYMC_VENV)-libraries/bin/python -m pytest --numprocesses auto tests/pymc/test_libraries.py $(ARGS)

# With the newest JAX, and PyMC beside it. PPL_LOGP_TEST_EVERYTHING=1 takes every benchmark model.
test-jax: $(PYMC_VENV)-newest/installed
	$(<D)/bin/python -m pytest --numprocesses auto tests/devices $(ARGS)

# mypy and import-linter cannot follow the mapping of distributions/ and samplers/, so they read a copy laid out as installed.
lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/mypy/ppl_logp && mkdir -p build/mypy
	cp -R ppl_logp build/mypy/ && cp -R distributions samplers build/mypy/ppl_logp/
	cd build/mypy && $(BIN)/mypy --config-file ../../pyproject.toml --package ppl_logp
	cd build/mypy && $(BIN)/lint-imports --no-cache ../../pyproject.toml

# It fails on a broken link.
docs: $(VENV)/installed-dev
	$(BIN)/python -m mkdocs build

plots: $(VENV)/installed
	$(BIN)/python tools/manual.py

# It continues from its log in build/fuzz/. ARGS=--help shows shards and ranges of seeds.
fuzz: $(VENV)/installed-dev
	$(BIN)/python -m tests.fuzz.campaign --graphs $(or $(GRAPHS),20000) $(ARGS)

# Needs wine, qemu-user and micromamba. MACHINES names some of: windows arm apple sse avx2.
platforms:
	tools/platforms/run $(MACHINES)

calibrate: $(VENV)/installed
	$(BIN)/python tools/calibrate.py $(ARGS)

# With PyMC and JAX. Linux only.
stress: $(PYMC_VENV)-newest/installed
	$(<D)/bin/python -m tools.stress $(ARGS)

# Set POSTERIORDB to a posteriordb folder for real data.
bench: $(VENV)/installed-dev
	@echo "Benchmarks run on $(if $(POSTERIORDB),posteriordb's data,simulated data: POSTERIORDB is not set)."
	cd asv_bench && $(ASV) machine --yes >/dev/null
	cd asv_bench && $(ASV) run --python=same --show-stderr --set-commit-hash $$(git rev-parse HEAD) $(ARGS)

# Each benchmark once, at its smallest, and in forks of one process. It keeps no figures.
try-bench:
	PPL_LOGP_BENCH_TRIAL=1 $(MAKE) bench ARGS="--quick --dry-run --launch-method forkserver $(ARGS)"

# CMDSTAN, if set, is the folder of a CmdStan that can build programs. ARGS=--help lists the options.
race: $(PYMC_VENV)-peers/installed
	cd asv_bench && $(abspath $(<D))/bin/python -m race $(if $(CMDSTAN),--cmdstan=$(abspath $(CMDSTAN))) $(ARGS)

race-pymc: $(PYMC_VENV)-libraries/installed
	cd asv_bench && $(abspath $(<D))/bin/python -m race.from_pymc $(ARGS)

race-fit: $(PYMC_VENV)-libraries/installed
	cd asv_bench && for method in advi pathfinder; do $(abspath $(<D))/bin/python -m race.approximations $$method $(ARGS) || exit; done

race-smc: $(PYMC_VENV)-newest/installed
	cd asv_bench && $(abspath $(<D))/bin/python -m race.smc $(ARGS)

race-odes: $(PYMC_VENV)-newest/installed
	cd asv_bench && $(abspath $(<D))/bin/python -m race.odes --cmdstan $(abspath $(CMDSTAN)) --pymc 100 $(ARGS)

race-jax: $(PYMC_VENV)-peers/installed
	cd asv_bench && $(abspath $(<D))/bin/python -m race.devices $(or $(ARGS),fit)

clean:
	rm -rf $(VENV) $(LOWEST_VENV) $(PYMC_VENV)-* build dist *.egg-info
