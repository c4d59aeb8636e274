PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NEWEST_PYTHON ?= python3.12
PART ?= 1/1

.PHONY: demo test test-all test-newest lint docs bench results generate

demo: $(VENV)/.examples
	$(BIN)/python -m examples.gpt $(ARGS)

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

# PART=2/4 runs the second of four equal parts.
test-all: $(VENV)/.test $(VENV)/.test-all
	$(MAKE) test ARGS="--exhaustive --optimised --part $(PART) $(ARGS)"

test-newest: $(VENV)/.test
	tests/newest/run $(abspath $(BIN))/python $(NEWEST_PYTHON)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.test
	$(BIN)/python -m mkdocs build --strict

bench: $(VENV)/.test
	$(BIN)/python -m benchmarks $(ARGS)

# Every row of the benchmarks, for the manual. It needs a C++ compiler, and an otherwise idle machine.
results: $(VENV)/.test
	$(BIN)/python -m benchmarks.models --compile > docs/results/models.md
	$(BIN)/python -m benchmarks --chart docs/speed.svg > docs/results/operators.md
	$(BIN)/python -m benchmarks --scale 0.1 10 --rounds 3 > docs/results/scales.md
	$(BIN)/python -m benchmarks.sweep > docs/results/sweep.md

generate: $(VENV)/.test
	$(BIN)/python -m tools.generate

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.examples $(VENV)/.test $(VENV)/.test-all: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
