# Each target builds the virtual environment that it needs.
PYTHON ?= python3

.PHONY: test test-slurm demo-slurm bench-slurm lint format docs demo bench bench-quick bench-scale bytecode compiled clean
.PHONY: test-slurm-long test-long test-lowest test-systems test-on-sge test-on-htcondor test-on-mocks
.PHONY: test-extras test-newest test-spawned test-install bench-dashboard bench-collections
.PHONY: test-parity test-ecosystem test-ecosystem-light
.PHONY: bench-data bench-data-limits bench-data-slurm bench-campaign chaos-campaign bench-bill
.PHONY: soak chaos programs fuzz bench-recording bench-commands bench-parsl bench-scaling bench-policies bench-fidelity

test: compiled
	.venv/bin/pytest -m "not long" --numprocesses 3 --dist worksteal $(ARGS)

test-long: compiled
	.venv/bin/pytest -m long --numprocesses 3 --dist worksteal $(ARGS)

test-extras: compiled
	.venv/bin/pytest tests/extras --numprocesses 2 --dist worksteal $(ARGS)

test-parity: compiled
	.venv/bin/pytest tests/parity --numprocesses 2 --dist worksteal $(ARGS)
	.venv/bin/python -m tidemill.compat -m pytest tests/parity $(ARGS)

LIGHT_LIBRARIES = adaptive optuna optuna-integration streamz
HEAVY_LIBRARIES = 'dask[complete]' dask-ml lightgbm prefect-dask xgboost-cpu

test-ecosystem-light: .venv/.dev
	.venv/bin/pip install --quiet $(LIGHT_LIBRARIES)
	.venv/bin/pytest tests/ecosystem -m "not long" --numprocesses 2 $(ARGS)

test-ecosystem:
	$(PYTHON) -m venv .venv-ecosystem
	.venv-ecosystem/bin/pip install --quiet --editable '.[test]' $(LIGHT_LIBRARIES) $(HEAVY_LIBRARIES)
	.venv-ecosystem/bin/pytest tests/ecosystem $(ARGS)

TESTS_WITH_WORKERS = tests/adaptive tests/client tests/cluster tests/compat tests/worker/test_*.py

# With no extras, on another Python: make test-newest NEWEST=python3.15
test-newest:
	$(or $(NEWEST),$(error Set NEWEST to a Python)) -m venv --clear .venv-newest
	.venv-newest/bin/pip install --quiet --editable '.[test]'
	.venv-newest/bin/python -m compileall -q tidemill tests
	.venv-newest/bin/pytest $(TESTS_WITH_WORKERS) tests/protocol tests/runtime tests/scheduler/test_*.py -m "not long" --numprocesses 3 --dist worksteal $(ARGS)

test-spawned: compiled
	.venv/bin/pytest $(TESTS_WITH_WORKERS) --spawn -m "not long" --numprocesses 3 --dist worksteal $(ARGS)

test-install:
	PYTHON=$(PYTHON) tools/check-install

# What uses another library most.
TESTS_OF_LIBRARIES = tests/protocol tests/cli tests/config tests/dashboard tests/integrations \
	tests/worker/programs/test_devices.py tests/geo/test_study.py \
	tests/extras/test_dask_collections.py tests/extras/test_joblib.py tests/extras/test_parsl.py

test-lowest:
	PYTHON=$(PYTHON) tools/check-lowest $(TESTS_OF_LIBRARIES) -m "not long" $(ARGS)

TESTS_OF_SYSTEMS = tests/systems/test_batch.py tests/systems/test_doctor.py

# Needs root. The batch systems' tests mostly wait, so they run side by side.
test-systems: compiled
	tools/mini-ssh install
	.venv/bin/pytest tests/systems/test_ssh.py --fail-on-skip --numprocesses 2 $(ARGS)
	$(MAKE) --jobs 3 --output-sync test-on-sge test-on-htcondor test-on-mocks

test-on-sge test-on-htcondor: test-on-%:
	tools/with-batch $* .venv/bin/pytest $(TESTS_OF_SYSTEMS) \
		--fail-on-skip --numprocesses 3 -p no:cacheprovider $(ARGS)

test-on-mocks:
	.venv/bin/pytest $(TESTS_OF_SYSTEMS) --fail-on-skip --numprocesses 5 --dist worksteal $(ARGS)

# These need root: they install Slurm, and start it in network namespaces.
test-slurm: compiled
	tools/mini-slurm install --mpi
	tools/mini-slurm install --version 24.11
	.venv/bin/pytest tests/slurm -m "not long" --fail-on-skip --numprocesses 6 --maxschedchunk 1 $(ARGS)

test-slurm-long:
	$(MAKE) test-slurm ARGS="-m long"

demo-slurm: .venv/.core
	tools/with-slurm .venv/bin/python examples/slurm_primes.py

bench-slurm: .venv-bench/.bench
	tools/with-slurm .venv-bench/bin/python -m benchmarks.adaptive.walltime

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

format: .venv/.dev
	.venv/bin/ruff check --fix-only .
	.venv/bin/ruff format .

# A broken link, or a docstring that cannot be read, is a warning, and a warning fails.
docs: .venv/.docs
	rm -rf site
	.venv/bin/sphinx-build --quiet --fail-on-warning docs site
	@echo "Open site/index.html"

demo: .venv/.core
	.venv/bin/python examples/stdlib_index.py

bench: .venv-bench/.bench bytecode
	.venv-bench/bin/python -m benchmarks $(ARGS)
	$(if $(ARGS),,$(MAKE) bench-scaling)

bench-scaling: .venv-bench/.bench bytecode
	.venv-bench/bin/python -m benchmarks.adaptive.scaling $(ARGS)

bench-data: .venv-bench/.bench bytecode
	.venv-bench/bin/python -m benchmarks.data $(ARGS)

bench-data-limits: .venv-bench/.bench bytecode
	.venv-bench/bin/python -m benchmarks.data.limits

bench-data-slurm: .venv-bench/.bench bytecode
	tools/with-slurm .venv-bench/bin/python -m benchmarks.data.slurm

bench-commands: .venv/.core
	.venv/bin/python -m benchmarks.features.commands

bench-campaign: .venv-bench/.bench bytecode
	.venv-bench/bin/python -m benchmarks.features.campaign

bench-dashboard: .venv/.dev
	.venv/bin/python -m benchmarks.features.dashboard $(ARGS)

bench-collections: .venv/.dev
	.venv/bin/python -m benchmarks.features.collections $(ARGS)

bench-recording: .venv/.core
	.venv/bin/python -m benchmarks.features.recording

soak: .venv/.core
	.venv/bin/python -m benchmarks.scale.soak $(ARGS)

chaos: .venv/.dev
	.venv/bin/python -m tests.simulation.chaos $(or $(ARGS),0 20000)

chaos-campaign: .venv/.dev
	.venv/bin/python -m tests.simulation.campaign_chaos $(or $(ARGS),0 5000)

programs: compiled
	.venv/bin/python -m tests.generated $(or $(ARGS),0 300)

fuzz: .venv/.core
	.venv/bin/pip install --quiet atheris
	for reader in frames config wfformat swf prices; do \
		.venv/bin/python tools/fuzz.py $$reader $(or $(ARGS),-max_total_time=120) || exit; \
	done

bench-parsl: .venv/.dev
	.venv/bin/python -m benchmarks.features.parsl_perf $(ARGS)

EVERY_TRACE = ../shared/data/workflows/*.json ../shared/data/workflows/more/*.json
QUEUE_LOG = ../shared/data/traces/KTH-SP2-1996-2.1-cln.first3000.swf

bench-policies: .venv/.core
	.venv/bin/python -m benchmarks.adaptive.policies $(or $(ARGS),$(EVERY_TRACE) --queue-log $(QUEUE_LOG))

bench-bill: .venv-bench/.bench bytecode
	tools/with-slurm .venv-bench/bin/python -m benchmarks.adaptive.bill \
		$(or $(ARGS),../shared/data/workflows/cutandrun*.json ../shared/data/workflows/more/rnaseq*.json)

bench-fidelity: .venv/.core
	tools/with-slurm .venv/bin/python -m benchmarks.adaptive.fidelity $(or $(ARGS),../shared/data/workflows/*.json)

bench-quick: .venv-bench/.bench bytecode
	.venv-bench/bin/python -m benchmarks --quick $(ARGS)

bench-scale: .venv/.core
	.venv/bin/python -m benchmarks.scale $(ARGS)

# pip compiles the peers as it installs them, but not a package that is installed for editing.
bytecode: .venv-bench/.bench
	.venv-bench/bin/python -m compileall -q tidemill

# The tests start thousands of processes, and Python may have been told to keep no bytecode.
compiled: .venv/.dev
	.venv/bin/python -m compileall -q tidemill tests

clean:
	rm -rf .venv .venv-bench .venv-ecosystem .venv-lowest .venv-newest site

.venv/.core: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv/.docs: .venv/.core
	.venv/bin/pip install --quiet --editable '.[docs]'
	touch $@

.venv/.dev: .venv/.core
	.venv/bin/pip install --quiet --editable '.[dev]'
	touch $@

.venv-bench/.bench: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --editable '.[bench]'
	touch $@
