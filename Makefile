# Every target does its own set-up, in .venv/ and build/. The peers of `conformance` and `bench`
# are large, so they live in the user's cache and serve every checkout.
PYTHON ?= python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/sculler
WERROR ?= OFF

BIN := .venv/bin
BUILD := build/native
PEERS := $(CACHE)/peers
# Peer environments whose pins conflict with the others'. Each holds the group of its name.
APART := $(CACHE)/environments
FASHION_MNIST := /usr/share/datasets/fashion-mnist
SOURCES := $(shell find CMakeLists.txt cmake include src python -name __pycache__ -prune -o -print)
CXX_FILES := $(shell find include src tests examples -name '*.h' -o -name '*.cc')
export PATH := $(CURDIR)/$(BIN):$(PATH)
export SCULLER_PEER_PYTHON := $(PEERS)/bin/python
export SCULLER_PADDLE2_PYTHON := $(APART)/paddle2/bin/python
export SCULLER_RUNTIMES_PYTHON := $(APART)/runtimes/bin/python
export SCULLER_BENCH_MODELS := $(CACHE)/bench_models

.PHONY: demo test install conformance bench lint format stubs wheel clean
.DELETE_ON_ERROR:

demo: install
	$(BIN)/sculler demo

test: install .venv/.group-test
	$(BIN)/cmake --build $(BUILD) --target sculler_tests
	$(BUILD)/sculler_tests --gtest_brief=1
	$(BIN)/pytest $(ARGS)

install: .venv/.installed

conformance: $(APART)/paddle2/.installed
conformance: install .venv/.group-test $(PEERS)/.group-paddle $(FASHION_MNIST)
	$(BIN)/pytest tests/conformance $(ARGS)

bench: $(APART)/runtimes/.installed
bench: install $(PEERS)/.group-paddle $(PEERS)/.group-torch
	$(BIN)/python bench/run.py $(ARGS)

lint: install .venv/.group-lint
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/python tools/tidy.py $(BUILD) $(CACHE)/tidy

format: .venv/.group-lint
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(CXX_FILES)

stubs: install
	$(BIN)/python tools/generate_stubs.py

wheel: .venv/.group-build
	$(BIN)/pip wheel --no-deps --no-build-isolation --wheel-dir dist .

clean:
	rm -rf .venv build dist

.venv/.installed: .venv/.group-build .venv/.werror-$(WERROR) pyproject.toml $(SOURCES)
	@echo "Building Sculler; the first time takes a few minutes."
	$(BIN)/pip install --quiet --no-build-isolation -C build-dir=$(BUILD) \
		-C cmake.define.SCULLER_TESTS=ON -C cmake.define.SCULLER_WERROR=$(WERROR) .
	@touch $@

# A change of WERROR builds again.
.venv/.werror-%: .venv/.created
	@rm -f .venv/.werror-*
	@touch $@

# Without the right to install it, the test that needs it fails and says so.
$(FASHION_MNIST):
	-apt-get update -qq && apt-get install -y -qq dataset-fashion-mnist

# pip reads dependency groups from version 25.1 on.
.venv/.created $(PEERS)/.created:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "pip>=25.1"
	@touch $@

.venv/.group-%: .venv/.created pyproject.toml
	$(BIN)/pip install --quiet --group $*
	@touch $@

$(PEERS)/.group-%: $(PEERS)/.created pyproject.toml
	$(PEERS)/bin/pip install --quiet --group $*
	@touch $@

$(APART)/%/.installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "pip>=25.1"
	$(@D)/bin/pip install --quiet --group $*
	@touch $@

include tests/fuzz/fuzz.mk
