PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCH ?=
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal
# What differs on Windows: the process, the caches, files, the command line and large stack frames.
WINDOWS_TESTS ?= tests/runtime tests/end_to_end/test_cli.py tests/end_to_end/test_jit.py \
	tests/end_to_end/test_program.py tests/end_to_end/test_effects.py tests/kernels/test_linalg_kernels.py
# The tests start many processes, and each would otherwise compile the sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-oldest test-windows lint bench

demo: $(VENV)/has-base
	$(BIN)/python samples/demo.py

test: $(VENV)/has-test
	$(PYTEST)

# Give this a VENV of its own, and the oldest PYTHON.
test-oldest: | $(BIN)/python
	$(BIN)/python tools/requirements.py --oldest >$(VENV)/oldest.txt
	$(BIN)/python -m pip install --quiet --constraint $(VENV)/oldest.txt --editable '.[test,heavy-peers]'
	$(PYTEST)

test-windows:
	tools/test_under_wine.sh build/wine $(WINDOWS_TESTS)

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
