# Each target installs what it needs into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# INSTALLER may name a faster installer, which is given the Python and then the packages.
PIP := $(if $(INSTALLER),$(INSTALLER) $(BIN)/python,$(BIN)/pip install --quiet)

.PHONY: reproduce test test-slow lint docs benchmarks peers h100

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

docs: $(VENV)/has-jaxeu
	$(BIN)/python docs/make_reference.py

peers: $(VENV)/has-peers
	$(BIN)/python benchmarks/peers.py $(ARGS)

# Its compiler pins jax, so it has an environment of its own. It needs Python 3.12.
h100:
	$(MAKE) VENV=.venv-h100 .venv-h100/has-h100
	.venv-h100/bin/python benchmarks/h100.py $(ARGS)

benchmarks: $(VENV)/has-jaxeu
	for each in device startup first_calls memory sweeps value loops batch diagnose curiosity; do \
	  $(BIN)/python benchmarks/$$each.py || exit; done

$(VENV)/has-jaxeu: pyproject.toml $(wildcard jaxeu/core/base/native/*.h jaxeu/core/base/native/*.cc)
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jaxeu needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	@touch $@

$(VENV)/has-%: $(VENV)/has-jaxeu
	$(PIP) --editable '.[$*]'
	@touch $@
