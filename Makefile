# The first of these that is 3.11 or newer makes .venv.
PYTHON ?= python3 python3.14 python3.13 python3.12 python3.11
BIN := .venv/bin
PYTEST := PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest -n 2 -q -rs

.PHONY: demo lint test quick venv system-packages

demo: .venv/.installed
	rm -rf lamina-demo
	$(BIN)/lamina demo --out lamina-demo

lint: .venv/.installed-dev node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	npm run --silent lint

test: lint
	$(PYTEST)

quick: lint
	$(PYTEST) -m "not slow and not real_data"

venv:
	@sh .ci/venv $(PYTHON)

system-packages:
	@sh .ci/system-packages

.venv/.installed: pyproject.toml | venv
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | venv
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@

node_modules/.installed: package.json package-lock.json | system-packages
	npm ci --no-audit --no-fund
	touch $@
