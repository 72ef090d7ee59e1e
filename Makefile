# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
# Options for `make bench`, such as ARGS="mlp --json results.json".
ARGS ?=

MAKEFLAGS += --no-print-directory
.PHONY: demo test test-slow test-mpi test-exhaustive test-parity lint bench bench-scaling
# Two installs into one environment must not overlap.
.NOTPARALLEL:

demo: .venv/.has-examples
	.venv/bin/python examples/digits_mlp.py

test: .venv/.has-test
	.venv/bin/pytest -n auto

test-slow: .venv/.has-test
	.venv/bin/pytest -m slow

# Starts ranks on this machine, with the mpiexec of the mpich wheel.
test-mpi: .venv/.has-test .venv/.has-mpi
	.venv/bin/pytest tests/mpi

# Tries each transcendental function on every float32; about ten minutes.
test-exhaustive: .venv/.has-test
	.venv/bin/pytest -n auto -m exhaustive -rP

lint: .venv/.has-lint
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

# The peers are large, so they have an environment of their own.
bench: .venv-bench/.has-bench
	.venv-bench/bin/python benchmarks/run.py $(ARGS)

bench-scaling: .venv-bench/.has-bench
	.venv-bench/bin/python benchmarks/scaling.py $(ARGS)

test-parity: .venv-bench/.has-bench
	.venv-bench/bin/pytest tests/parity

.venv/bin/pip .venv-bench/bin/pip:
	$(PYTHON) -m venv $(@:/bin/pip=)

# A stamp file records that the extra of its name is installed.
.venv/.has-%: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --editable '.[$*]'
	@touch $@

.venv-bench/.has-%: pyproject.toml | .venv-bench/bin/pip
	.venv-bench/bin/pip install --quiet --editable '.[$*]'
	@touch $@
