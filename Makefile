# The version in .python-version has wheels for every dependency. Another one needs Rust and a C compiler.
PREFERRED_PYTHON := python$(shell cat .python-version)
PYTHON ?= $(shell $(PREFERRED_PYTHON) -c '' 2>/dev/null && echo $(PREFERRED_PYTHON) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin
# Tests start thousands of processes, each of which would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-clients test-install lint docs bench fuzz

# The virtual environment is set up on first use, with only what the target needs.
$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

demo: $(VENV)/.base
	@PATH="$(abspath $(BIN)):$$PATH" sh scripts/demo.sh

test: $(VENV)/.with-dev
	$(BIN)/python -m pytest -q -n auto

test-clients: $(VENV)/.with-dev
	bash tests/real_clients/install.sh
	bash tests/real_clients/install_kimi.sh
	$(BIN)/python -m pytest -q -m clients tests/real_clients

test-install: $(VENV)/.with-dev
	sh scripts/test-install.sh $(abspath $(BIN))/python

lint: $(VENV)/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.base
	$(BIN)/python -m scripts.generate_docs

bench: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks.run $(ARGS)

fuzz: $(VENV)/.with-dev $(VENV)/.with-fuzz
	$(BIN)/python -m tests.fuzz.run $(ARGS)
