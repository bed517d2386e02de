PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCH ?=

.PHONY: demo test lint bench

demo: $(VENV)/has-base
	$(BIN)/python samples/demo.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n 2 --dist worksteal

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy --strict

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(BENCH)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
