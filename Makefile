PYTHON ?= python3
GOAL ?= How many lines are in README.md?
PYTEST_ARGS ?=

TEST_EXTRAS := test,semantic,local,mcp,server,otel,postgres,temporal
SMALL_MODEL := local:HuggingFaceTB/SmolLM2-135M-Instruct
MODEL := $(or $(REGNEXE_MODEL),$(SMALL_MODEL))

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# The goal travels in the environment, unexpanded, so that neither make nor the shell reads its quotes or its `$`.
unexport GOAL
export GOAL_TEXT := $(value GOAL)

.PHONY: run test lint

run: .venv/has-toolbox $(if $(filter local:%,$(MODEL)),.venv/has-local)
	@REGNEXE_SEARCH="$${REGNEXE_SEARCH:-semantic}" $(BIN)/regnexe run --model "$(MODEL)" -- "$$GOAL_TEXT"

test: .venv/has-test
	$(BIN)/python -m pytest $(PYTEST_ARGS)

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Regnexe needs Python 3.11 or later: try make PYTHON=python3.12")'
	@$(PYTHON) -m venv .venv

.venv/has-toolbox: pyproject.toml examples/toolbox/pyproject.toml | $(BIN)/pip
	@echo "Installing Regnexe and examples/toolbox into .venv" >&2
	@$(INSTALL) --editable ".[semantic]" --editable examples/toolbox
	@touch $@

.venv/has-test: pyproject.toml Makefile | $(BIN)/pip
	@echo "Installing the extras $(TEST_EXTRAS) into .venv" >&2
	@$(INSTALL) --editable ".[$(TEST_EXTRAS)]"
	@touch $@

.venv/has-local .venv/has-lint: .venv/has-%: pyproject.toml | $(BIN)/pip
	@echo "Installing the extra $* into .venv" >&2
	@$(INSTALL) --editable ".[$*]"
	@touch $@
