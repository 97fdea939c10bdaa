PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-browser test-faults test-cluster test-download install

demo: .venv/.installed
	$(BIN)/python orchestrator/main.py

test: lint
	$(BIN)/pytest -m "not browser and not faults and not cluster and not download"

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-browser: .venv/.installed-dev
	$(BIN)/pytest -m browser

test-faults: .venv/.installed-dev
	$(BIN)/pytest -m faults

test-cluster: .venv/.installed-dev
	$(BIN)/pytest -m cluster

test-download: .venv/.installed-dev
	$(BIN)/pytest -m download

install: .venv/.installed

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "dsgd needs Python 3.11 or newer. Try: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/pip install --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/pip install --editable ".[dev]"
	@touch $@ .venv/.installed
