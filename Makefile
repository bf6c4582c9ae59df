# Needs Python 3.11+, make and git. Each target sets up what else it needs, in .venv/ and .tools/.

PYTHON ?= python3
INSTALLER ?= pip
WORKERS ?= 4
BIN := .venv/bin

# Modules are compiled when first used, which is far fewer than pip would compile, and then kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo lab test test-fast lint format bench openapi conda-tools debian-tools lab-tools

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## /{printf "make %-9s %s\n", $$1, $$2}' Makefile

demo: .venv/.has-demo ## Join three real clusters and place a workload; PODS=1 adds real pods; KEEP=1 leaves all running
	@exec $(BIN)/python -m testbed.demo $(if $(filter-out 0,$(KEEP)),--keep) $(if $(filter-out 0,$(PODS)),--pods)

lab: .venv/.has-demo ## Run two clusters with real pods and the product on them, until Ctrl-C; needs root
	@exec $(BIN)/python -m testbed.lab

test: lab-tools conda-tools debian-tools ## Run every test; ARGS goes to pytest
	$(BIN)/pytest --numprocesses $(WORKERS) $(ARGS)

test-fast: .venv/.has-dev ## Run the tests that need no outside server
	$(BIN)/pytest --fast --numprocesses $(WORKERS) $(ARGS)

lint: .venv/.has-dev ## Check style, types and layers; changes nothing
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.has-dev ## Fix what ruff can
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: .venv/.has-dev ## Run the benchmarks; ARGS chooses among them
	$(BIN)/python -m benchmarks $(ARGS)

openapi: .venv/.has-dev ## Regenerate the spec in openapi/
	$(BIN)/python -m registry.web.write_spec

conda-tools: .venv/.has-dev
	$(BIN)/python -m testbed.tools

lab-tools: .venv/.has-dev
	$(BIN)/python -m testbed.lab --prepare

debian-tools:
	@testbed/install-debian-tools

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11+ is needed; name it with PYTHON=")'
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/pip
	$(INSTALL.pip) uv

# uv is much faster; pip is the default because it follows the user's pip.conf.
INSTALL.pip := $(BIN)/pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt
INSTALL.uv := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt

# The project with one of its extras.
.venv/.has-%: pyproject.toml constraints.txt | $(BIN)/$(INSTALLER)
	$(INSTALL.$(INSTALLER)) --editable '.[$*]'
	@touch $@
