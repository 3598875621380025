# Each target installs what it needs into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: reproduce test test-slow lint benchmarks

reproduce: $(VENV)/has-jaxeu
	$(BIN)/jaxeu reproduce $(ARGS)

test: $(VENV)/has-test
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow' $(ARGS)

test-slow: $(VENV)/has-test
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

benchmarks: $(VENV)/has-jaxeu
	$(BIN)/python benchmarks/figure1.py
	$(BIN)/python benchmarks/figure3.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/sweeps.py
	$(BIN)/python benchmarks/value.py
	$(BIN)/python benchmarks/diagnose.py

$(VENV)/has-jaxeu: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jaxeu needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/has-%: $(VENV)/has-jaxeu
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
