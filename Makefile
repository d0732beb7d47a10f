# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

# Without bytecode, each worker and each Python that a test starts compiles the sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo review check quick test lint bench eval

demo: .venv/.demo
	@$(BIN)/planner demo $(ARGS)

review: .venv/.review
	@$(BIN)/planner review --demo $(ARGS)

check: .venv/.dev
	@$(MAKE) --no-print-directory -j2 lint quick

quick: .venv/.dev
	$(PYTEST) --quick $(ARGS)

test: .venv/.dev
	$(PYTEST) $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

eval: .venv/.demo
	$(BIN)/python -m benchmarks.eval $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[local,openai,anthropic]'
	@touch $@

.venv/.review: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[review]'
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@
