PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
DEVICE ?= cpu
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
environments = $(patsubst tests/oracles/%.txt,.venv-oracles/%/.ready,$(wildcard $(1)/*.txt))
ORACLES := $(call environments,tests/oracles)
LONG_ORACLES := $(call environments,tests/oracles/long)
PYTEST := pytest --numprocesses 2 --dist worksteal

.PHONY: bytecode demo test test-slow test-floors test-newest test-long lint docs reference schemas
.PHONY: picture gpu bench bench-write bench-step bench-scale bench-viewer bench-diagnosis
.PHONY: bench-files bench-spark

demo: $(VENV)/.demo
	$(BIN)/provtrack demo

test: $(VENV)/.dev
	$(BIN)/$(PYTEST)

test-slow: $(VENV)/.dev .venv-crate/.tools $(ORACLES)
	$(BIN)/$(PYTEST) -m 'slow and not long'

# These environments have no torch, so the tests that need it skip. Of the slow tests, each runs
# those that its versions bear on most. `make test-floors SLOW=tests` runs them all.
test-floors: SLOW = tests/storage/s3 tests/api tests/viewer/test_server.py
test-newest: SLOW = tests/recorder/test_endings.py tests/recorder/test_hooks.py tests/verify
test-floors test-newest: test-%: .venv-%/.test
	.venv-$*/bin/python -m compileall -q provtrack
	.venv-$*/bin/$(PYTEST) -rfE
	.venv-$*/bin/$(PYTEST) -rfE -m 'slow and not long' $(SLOW)

test-long: $(VENV)/.dev $(ORACLES) $(LONG_ORACLES)
	$(BIN)/pytest -m long

lint: $(VENV)/.dev node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

reference: $(VENV)/.dev
	$(BIN)/python tools/reference.py

schemas: $(VENV)/.dev
	$(BIN)/python -m provtrack._format.publish schemas

picture: $(VENV)/.dev
	$(BIN)/python tools/prov_model.py > docs/reference/prov-model.svg

bench:
	$(MAKE) --keep-going --jobs 1 bench-write bench-step bench-files bench-scale bench-viewer

bench-write: $(VENV)/.demo $(PEERS)/.peers
	$(BIN)/python -m benchmarks --peers $(PEERS) $(if $(ONLY),--only $(ONLY))

bench-step: $(VENV)/.demo
	$(BIN)/python -m benchmarks.step --device $(DEVICE); status=$$?; \
	$(BIN)/python -m benchmarks.tensors || status=1; \
	$(BIN)/python -m benchmarks.autolog && exit $$status

# It installs nothing, since a GPU machine has its own build of torch, and often no network.
gpu:
	$(or $(if $(filter file,$(origin PYTHON)),$(wildcard $(BIN)/python)),$(PYTHON)) -m benchmarks.gpu

bench-files: $(VENV)/.demo
	$(BIN)/python -m benchmarks.large_files

bench-scale: $(VENV)/.demo
	$(BIN)/python -m benchmarks.scale

bench-spark: $(VENV)/.dev
	$(BIN)/python -m benchmarks.scale.spark

bench-viewer: $(VENV)/.dev
	$(BIN)/python -m benchmarks.viewer $(KEEP)

bench-diagnosis: $(VENV)/.dev
	$(BIN)/python -m benchmarks.diagnosis.cost; status=$$?; \
	$(BIN)/python -m benchmarks.diagnosis && exit $$status

# Where PYTHONDONTWRITEBYTECODE is set, each of a thousand child processes would compile the package.
test test-slow test-long: bytecode
bench-write bench-step bench-files bench-scale bench-spark bench-viewer bench-diagnosis: bytecode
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

.venv-oracles/%/.ready: tests/oracles/%.txt | $(VENV)/.dev
	tools/oracle_environment.sh $< $(@D) $(VENV)

.venv-floors/.test: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(PYTHON) tools/floors.py > $(@D)/floors.txt
	$(@D)/bin/python -m pip install --quiet --constraint $(@D)/floors.txt --editable '.[test]'
	touch $@

.venv-newest/.test: pyproject.toml
	tools/newest_python.sh $(@D)
	touch $@

node_modules/.installed: package-lock.json
	npm ci --silent
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo $(VENV)/.dev: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	touch $@
