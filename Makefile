BIN := .venv/bin

# Each is a pytest marker with a target of its own, as in `make test-faults`.
SLOW := services faults browser cluster download manual install
SPACE := $() $()

NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name $(NEW_ENOUGH) >/dev/null 2>&1 && echo $$name && exit; done; echo python3)

# `venv` writes `activate` last, so an environment without it was never finished.
UNUSABLE := $(shell test -f $(BIN)/activate && $(BIN)/python $(NEW_ENOUGH) 2>/dev/null || echo yes)

.PHONY: demo test lint install new-venv $(SLOW:%=test-%)
.NOTPARALLEL:

demo: .venv/.installed
	$(BIN)/python orchestrator/main.py

test: lint
	$(BIN)/pytest -m "not ($(subst $(SPACE), or ,$(SLOW)))" $(PYTEST_ARGS)

$(SLOW:%=test-%): test-%: .venv/.installed-dev
	$(BIN)/pytest -m $* $(PYTEST_ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

new-venv:
	@$(PYTHON) $(NEW_ENOUGH) 2>/dev/null || { \
		found=$$($(PYTHON) --version 2>&1) || found="not installed"; \
		echo "error: dsgd needs Python 3.11 or newer, and $(PYTHON) is $$found." \
			"Install one, or name it: make $(or $(MAKECMDGOALS),demo) PYTHON=/path/to/python3.11" >&2; \
		exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/.installed: PROJECT := .
.venv/.installed-dev: PROJECT := ".[dev]"
.venv/.installed .venv/.installed-dev: pyproject.toml requirements.txt $(if $(UNUSABLE),new-venv)
	@$(BIN)/python -m pip --version >/dev/null 2>&1 || $(BIN)/python -m ensurepip
	$(BIN)/python -m pip install --editable $(PROJECT)
	@touch .venv/.installed $@
