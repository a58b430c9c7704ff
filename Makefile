BIN := .venv/bin
# The first Python on PATH that is new enough; override with `make PYTHON=...`.
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: install demo test test-slow lint bench

install: .venv/installed

demo: .venv/installed
	$(BIN)/onerater demo

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(or $(PYTHON),$(error Python 3.11 or later is not on PATH)) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing onerater into .venv"
	$(INSTALL) -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing onerater and its development tools into .venv"
	$(INSTALL) -e '.[dev]'
	@touch .venv/installed $@
