PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
DEVICE ?= cpu
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: bytecode demo test test-slow test-long lint schemas picture bench bench-write bench-step bench-scale bench-viewer

demo: $(VENV)/.demo
	$(BIN)/provtrack demo

test: $(VENV)/.dev .venv-crate/.tools
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-slow: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

test-long: $(VENV)/.dev
	$(BIN)/pytest -m long

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: $(VENV)/.dev
	$(BIN)/python -m provtrack._format.publish schemas

picture: $(VENV)/.dev
	$(BIN)/python docs/prov_model.py > docs/prov-model.svg

bench:
	$(MAKE) --keep-going --jobs 1 bench-write bench-step bench-scale bench-viewer

bench-write: $(VENV)/.demo $(PEERS)/.peers
	$(BIN)/python -m benchmarks --peers $(PEERS)

bench-step: $(VENV)/.demo
	$(BIN)/python -m benchmarks.step --device $(DEVICE); status=$$?; \
	$(BIN)/python -m benchmarks.autolog && exit $$status

bench-scale: $(VENV)/.demo
	$(BIN)/python -m benchmarks.scale

bench-viewer: $(VENV)/.dev
	$(BIN)/python -m benchmarks.viewer

# Where PYTHONDONTWRITEBYTECODE is set, each of a thousand child processes would compile the package.
test test-slow test-long bench-write bench-step bench-scale bench-viewer: bytecode
bytecode: | $(BIN)/python
	$(BIN)/python -m compileall -q provtrack

$(PEERS)/.peers: benchmarks/peers.txt constraints.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --constraint constraints.txt --requirement $<
	touch $@

.venv-crate/.tools: tests/exporters/crate_tools.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo $(VENV)/.dev: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	touch $@
