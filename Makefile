PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SEED ?= 1
EXTRAS := $(VENV)/.extras
PYTEST := PATH="$(abspath $(BIN)):$(abspath .tools/bin):$$PATH" $(BIN)/pytest -n 3 --dist loadgroup
BIOME := npx --yes @biomejs/biome@2.6.12

# Many images set this. Each of the thousand processes that the tests start would compile us anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-slow test-standby lint format soak simulate kill-steps bench surface dbt floors

demo: $(VENV)/.base
	$(BIN)/python examples/demo/demo.py

test: $(EXTRAS)
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: $(EXTRAS)
	.ci/airflow
	$(PYTEST) -m slow $(ARGS)

test-standby: $(EXTRAS)
	BROWSER_SITE=standby $(PYTEST) tests/runtime/web/browser -k 'not served and not mounted'

lint: $(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) check --error-on-warnings

format: $(EXTRAS)
	$(BIN)/ruff format .
	$(BIOME) check --error-on-warnings --write

docs: $(VENV)/.base
	$(BIN)/python docs/generate.py
	$(BIN)/python docs/stub.py

soak: $(EXTRAS)
	SOAK_SECONDS=1200 SOAK_SEED=$(SEED) $(BIN)/pytest -n 3 -rP tests/soak

kill-steps: $(EXTRAS)
	STRIDE=1 SEED=$(SEED) $(BIN)/python -m pytest -m '' --timeout 0 tests/runtime/steps/test_kills.py

simulate: $(EXTRAS)
	$(BIN)/python -m tests.simulation --first $(SEED) --seeds 10000

surface: $(EXTRAS)
	$(BIN)/python -m tests.surface.providers

dbt: $(EXTRAS)
	.ci/airflow
	$(BIN)/pytest tests/surface/add_ons.py

floors: $(EXTRAS)
	PATH="$(abspath $(BIN)):$(abspath .tools/bin):$$PATH" .ci/floors $(ARGS)

bench: $(EXTRAS)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python benchmarks/compare.py $(ARGS)

$(VENV)/.base: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(EXTRAS): $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable ".[test,lint,bench]"
	touch $@
