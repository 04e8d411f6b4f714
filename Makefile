PYTHON ?= python3
# For `record` and `benchmarks`: landscaper supports no later Python, and Paddle none after 3.13.
# PYENV_VERSION lets pyenv find it, which .python-version would otherwise prevent
PEER_PYTHON ?= PYENV_VERSION=3.12 python3.12
# For `record`: osqp, which PEPit needs, has no build for 3.15
PEPIT_PYTHON ?= PYENV_VERSION=3.14 python3.14
PORT ?= 8000
PAGES ?=
BIN := .venv/bin
# Each worker takes one core; the pages and most tests are too small to gain from more
# Many processes import the package, so its bytecode is cached
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n auto --dist loadscope
QUICK := language compiler algorithms landscapes sweeps

PYTHON_MINIMUM := $(shell cat .python-version)
PEER_PYTHON_MINIMUM := $(shell sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
PEPIT_PYTHON_MINIMUM := $(PEER_PYTHON_MINIMUM)
NODE_MINIMUM := $(shell sed -n 's/.*"node": ">=\(.*\)".*/\1/p' package.json)

# $(call require_version,NAME,MINIMUM,COMMAND,ADVICE) stops make unless COMMAND is MINIMUM or later
get_version = $(shell $(1) --version 2>/dev/null | grep -Eo '[0-9]+(\.[0-9]+)+' | head -n 1)
require_version = $(if \
  $(shell printf '%s\n' $(2) $(or $(call get_version,$(3)),0) | sort -CV || echo older), \
  $(error $(1) $(2) or later is required, but $(3) is $(or $(call get_version,$(3)),missing): $(4)))
# $(call require_python,VENV,VARIABLE) checks VENV, or else the interpreter that will create it
require_python = $(if $(wildcard $(1)), \
  $(call require_version,Python,$($(2)_MINIMUM),$(1)/bin/python,delete $(1) and run make again), \
  $(call require_version,Python,$($(2)_MINIMUM),$($(2)),set $(2) to a supported interpreter))

.PHONY: serve book pdf student lab test quick pretrained portable lint refresh record benchmarks clean
.PHONY: check-node check-python check-python-record check-python-peers check-python-pepit

serve: book
	$(BIN)/python -m http.server $(PORT) --bind 127.0.0.1 --directory _build/html

book: check-node .venv/ready node_modules/.package-lock.json
	rm -rf _build
	$(BIN)/jupyter-book build . --warningiserror --nitpick --keep-going --quiet

pdf: book
	$(BIN)/python -m book.pdf

student: .venv/ready
	$(BIN)/python -m book.student

lab: .venv/ready
	$(BIN)/jupyter lab notebooks

test: book
	$(PYTEST) --nbval

quick: .venv/ready
	$(PYTEST) -m "not slow" $(QUICK:%=tests/%)

pretrained: .venv/ready
	$(BIN)/pytest -m pretrained tests/experiments

# The pages again, on the plainest arithmetic that torch and its BLAS have
portable: .venv/ready
	ATEN_CPU_CAPABILITY=default MKL_CBWR=COMPATIBLE $(PYTEST) --nbval $(or $(PAGES),notebooks)

lint: check-node .venv/ready node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	npx biome ci --error-on-warnings
	npx tsc

refresh: .venv/ready
	$(BIN)/python -m book.refresh $(PAGES)

record: .venv-record/ready .venv-pepit/ready
	.venv-pepit/bin/python -m tests.reference_implementations.record_pepit
	.venv-record/bin/python -m tests.reference_implementations.record

benchmarks: check-python-peers book .venv-peers/ready
	.venv-peers/bin/python -m benchmarks.landscapes --peers
	$(BIN)/python -m benchmarks.landscapes --held-out
	$(BIN)/python -m benchmarks.landscape_tolerance
	.venv-peers/bin/python -m benchmarks.sweeps
	$(BIN)/python -m benchmarks.steps
	$(BIN)/python -m benchmarks.live
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.trials
	$(BIN)/python -m benchmarks.bounds

clean:
	rm -rf _build .venv .venv-record .venv-pepit .venv-peers node_modules

check-node:
	@: $(call require_version,Node,$(NODE_MINIMUM),node,put a supported version on PATH)

check-python:
	@: $(call require_python,.venv,PYTHON)

check-python-record check-python-peers: check-python-%:
	@: $(call require_python,.venv-$*,PEER_PYTHON)

check-python-pepit:
	@: $(call require_python,.venv-pepit,PEPIT_PYTHON)

.venv/ready: requirements.txt pyproject.toml | check-python
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	touch $@

.venv-record/ready: tests/reference_implementations/requirements.txt | check-python-record
	test -d .venv-record || $(PEER_PYTHON) -m venv .venv-record
	.venv-record/bin/pip install --quiet --requirement $<
	touch $@

.venv-pepit/ready: tests/reference_implementations/pepit_requirements.txt | check-python-pepit
	test -d .venv-pepit || $(PEPIT_PYTHON) -m venv .venv-pepit
	.venv-pepit/bin/pip install --quiet --requirement $<
	touch $@

.venv-peers/ready: benchmarks/requirements.txt pyproject.toml | check-python-peers
	test -d .venv-peers || $(PEER_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	# This lifts NumPy past the pin of a dependency of landscaper, which the benchmark does not call
	.venv-peers/bin/pip install --quiet --no-warn-conflicts --editable . jax==0.12.2 optax==0.2.9
	touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci --no-audit --no-fund
