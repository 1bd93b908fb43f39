PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Twice quiet: pip prints only its errors.
PIP := $(BIN)/python -m pip install --disable-pip-version-check --quiet --quiet -c constraints.txt
# Stamps: the program alone, and the program with the tools that test and check it.
RUNNABLE := .venv/.runnable
INSTALLED := .venv/.installed
DBT_VENV := examples/dbt/.venv

.PHONY: demo dev test test-dbt bench lint pictures install constraints

demo: $(RUNNABLE)
	@$(BIN)/kds-cdc demo
	@echo "Put it on PATH:  . $(BIN)/activate"

dev: $(RUNNABLE)
	$(BIN)/kds-cdc dev

# Three workers keep two cores busy, since many tests wait for a server.
test: $(INSTALLED)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -n 3 --dist worksteal $(ARGS)

# The dbt example, on PostgreSQL. It takes a few minutes.
test-dbt: $(INSTALLED) $(DBT_VENV)/.installed
	KDS_CDC_TEST_DBT_VENV="$(CURDIR)/$(DBT_VENV)" $(BIN)/pytest kds_cdc_tests/test_dbt.py $(ARGS)

# All of them take several hours, and 40 GB of disk. Name some with ARGS="ingest small".
bench: $(INSTALLED)
	$(PIP) -e '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Redraws the README's pictures. It needs Chromium.
pictures: $(INSTALLED)
	$(BIN)/python docs/pictures/make.py

install: $(INSTALLED)

# Pins what is installed now. Run it after changing or upgrading a dependency.
constraints:
	$(BIN)/python -m pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools --exclude uv > constraints.txt

$(BIN)/pip:
	@command -v $(PYTHON) >/dev/null || { echo "kds-cdc needs $(PYTHON). If it has another name: make PYTHON=/path/to/python"; exit 1; }
	@$(PYTHON) -m venv .venv

$(RUNNABLE): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing kds-cdc into .venv. The first time takes a minute or two."
	@$(PIP) -e .
	@touch $@

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing kds-cdc and its test tools into .venv."
	@$(PIP) -e '.[dev]'
	@touch $@ $(RUNNABLE)

# dbt needs an older pathspec than mypy does, and dagster-dbt a sqlglot that has a compiled build. The other pins hold.
# dagster-dbt declares no support for Python 3.14.
$(DBT_VENV)/.installed: pyproject.toml constraints.txt examples/dbt/requirements.txt
	@echo "Installing kds-cdc and dbt into $(DBT_VENV)."
	@$(PYTHON) -m venv $(DBT_VENV)
	@grep -Ev '^(pathspec|sqlglot)==' constraints.txt > $(DBT_VENV)/constraints.txt
	@$(DBT_VENV)/bin/pip install --disable-pip-version-check --quiet --quiet -c $(DBT_VENV)/constraints.txt --ignore-requires-python -e . -r examples/dbt/requirements.txt
	@touch $@
