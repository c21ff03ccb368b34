# Every target does its own set-up, in .venv/ and build/. The peers of `conformance` and `bench`
# are large, so they live in the user's cache and serve every checkout.
PYTHON ?= python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/sculler
WERROR ?= OFF
# The versions of Python that `gpu-bundle` builds for: this machine's, and Ubuntu 24.04's.
GPU_PYTHONS ?= $(sort 3.12 $(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_python_version())"))

BIN := .venv/bin
BUILD := build/native
PEERS := $(CACHE)/peers
# Peer environments whose pins conflict with the others'. Each holds the group of its name.
APART := $(CACHE)/environments
PHOTOGRAPHS := /usr/share/backgrounds/mate/nature
FASHION_MNIST := /usr/share/datasets/fashion-mnist
SPEECH := /usr/bin/espeak-ng /usr/share/pocketsphinx/test/data
SOURCES := $(shell find CMakeLists.txt cmake include src python -name __pycache__ -prune -o -print)
CXX_FILES := $(shell find include src engines tests examples bench -name '*.h' -o -name '*.c' -o -name '*.cc')
GO_FOLDERS := go examples/inference/go
# The system's Go, or else conda-forge's.
GO := $(or $(shell command -v go),$(CACHE)/go/bin/go)
# An Arm machine tests its own build, and has no x86-64 package to imitate older CPUs for.
CROSS_TOOLS := $(if $(filter x86_64,$(shell uname -m)),/usr/bin/aarch64-linux-gnu-g++ /usr/bin/qemu-aarch64)
BIOME := $(CACHE)/biome/bin/biome
BIOME_FOLDERS := src web tests/conformance/web
# It has its own Python, Clang and node, so only the recipe that uses it sees it.
EMSCRIPTEN := $(CACHE)/emscripten/bin
TSC := $(CACHE)/typescript/lib/node_modules/typescript/bin/tsc
NODE := $(or $(shell command -v node),$(CACHE)/node/bin/node)
USERS_PATH := $(PATH)
export PATH := $(CURDIR)/$(BIN):$(PATH):$(CACHE)/go/bin
export SCULLER_PEER_PYTHON := $(PEERS)/bin/python
export SCULLER_PADDLE2_PYTHON := $(APART)/paddle2/bin/python
export SCULLER_RUNTIMES_PYTHON := $(APART)/runtimes/bin/python
export SCULLER_PADDLEOCR2_PYTHON := $(APART)/paddleocr2/bin/python
export SCULLER_PADDLEOCR3_PYTHON := $(APART)/paddleocr3/bin/python
export SCULLER_PADDLECLAS_PYTHON := $(APART)/paddleclas/bin/python
export SCULLER_PADDLESEG_PYTHON := $(APART)/paddleseg/bin/python
export SCULLER_PADDLEDET_PYTHON := $(APART)/paddledet/bin/python
export SCULLER_PADDLENLP_PYTHON := $(APART)/paddlenlp/bin/python
export SCULLER_FRONTENDS_PYTHON := $(APART)/frontends/bin/python
export SCULLER_VIEWERS_PYTHON := $(APART)/viewers/bin/python
export SCULLER_PADDLEVIT_PYTHON := $(APART)/paddlevit/bin/python
export SCULLER_PADDLEVIT ?= $(CACHE)/PaddleViT
export SCULLER_BENCH_MODELS := $(CACHE)/bench_models
export SCULLER_ONNX_MODELS := $(CACHE)/onnx_models

.PHONY: demo test install conformance bench bench-quick lint format stubs wheel inference-library clean opencv-libraries
.PHONY: web gpu-bundle test-gpu bench-gpu
.DELETE_ON_ERROR:

demo: install
	$(BIN)/sculler demo

test: install .venv/.group-test $(GO)
	$(BIN)/cmake --build $(BUILD) --target sculler_tests
	PYTHONPATH=tests $(BIN)/python -m gpu_double $(BUILD)/sculler_tests --gtest_brief=1
	$(BIN)/pytest $(ARGS)

install: .venv/.installed

conformance bench: $(APART)/paddleocr2/.installed $(APART)/paddleocr3/.installed opencv-libraries
conformance bench: $(APART)/frontends/.installed
conformance bench: web .venv/.group-browser /usr/bin/chromium

conformance: $(APART)/paddle2/.installed $(APART)/viewers/.installed
conformance: $(APART)/paddlevit/.installed $(SCULLER_PADDLEVIT)
conformance: $(CROSS_TOOLS) /usr/bin/mpiexec.openmpi
conformance: $(patsubst %,$(APART)/%/.unpinned,paddleclas paddleseg paddledet paddlenlp)
conformance: .venv/.group-examples $(SPEECH)
conformance: $(PHOTOGRAPHS)
conformance: $(PEERS)/.group-torch
conformance: install .venv/.group-test $(PEERS)/.group-paddle $(FASHION_MNIST)
	$(BIN)/pytest tests/conformance $(ARGS)

bench: $(APART)/runtimes/.installed
bench: install inference-library $(PEERS)/.group-paddle $(PEERS)/.group-torch
	$(BIN)/python bench/run.py $(ARGS)

bench-quick: install $(APART)/runtimes/.installed $(PEERS)/.group-torch
	$(BIN)/python bench/run.py --quick $(ARGS)

gpu-bundle: .venv/.group-build
	$(BIN)/python tools/gpu_bundle.py stage --pythons $(GPU_PYTHONS) -DSCULLER_WERROR=$(WERROR)

# These fetch and build nothing. They use the machine's own Python, with its NumPy and PyTorch.
test-gpu bench-gpu: PATH := $(USERS_PATH)
test-gpu bench-gpu: %-gpu:
	$(PYTHON) tools/gpu_bundle.py $* $(ARGS)

lint: install .venv/.group-lint $(GO) $(BIOME) $(TSC) $(NODE)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIOME) check --error-on-warnings $(BIOME_FOLDERS)
	for project in web web/demo; do $(NODE) $(TSC) --noEmit -p $$project || exit; done
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	@unformatted=$$(gofmt -d $(GO_FOLDERS)) && echo -n "$$unformatted" && test -z "$$unformatted"
	for folder in $(GO_FOLDERS); do \
		(cd $$folder && CC=$(CC) CGO_ENABLED=1 CGO_LDFLAGS="'-L$(CURDIR)/$(BUILD)'" go vet) || exit; \
	done
	$(BIN)/python tools/tidy.py $(BUILD) $(CACHE)/tidy

format: .venv/.group-lint $(GO) $(BIOME)
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(CXX_FILES)
	gofmt -w $(GO_FOLDERS)
	$(BIOME) check --write $(BIOME_FOLDERS)

stubs: install
	$(BIN)/python tools/generate_stubs.py
	$(BIN)/python tools/list_operators.py

web: .venv/.group-build $(EMSCRIPTEN)/emcc $(TSC) $(NODE)
	@echo "Building the browser's runtime; the first time takes a while."
	PATH="$$PATH:$(EMSCRIPTEN)" $(EMSCRIPTEN)/emcmake $(BIN)/cmake -S . -B build/web -G Ninja \
		-DSCULLER_WERROR=$(WERROR) -DSCULLER_WEB_QUICK=OFF -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"
	PATH="$$PATH:$(EMSCRIPTEN)" $(BIN)/cmake --build build/web
	PATH="$(dir $(TSC)):$$PATH:$(dir $(NODE))" $(BIN)/python tools/assemble_web.py

wheel: .venv/.group-build web
	$(BIN)/pip wheel --no-deps --no-build-isolation --wheel-dir dist .

inference-library: .venv/.group-build
	$(BIN)/cmake -S . -B build/inference -G Ninja -DSCULLER_INFERENCE_ONLY=ON -DSCULLER_WERROR=$(WERROR)
	$(BIN)/cmake --build build/inference
	$(BIN)/cmake --install build/inference --strip --prefix dist/inference

clean:
	rm -rf .venv build dist web/dist

.venv/.installed: .venv/.group-build .venv/.werror-$(WERROR) pyproject.toml $(SOURCES)
	@echo "Building Sculler; the first time takes a few minutes."
	$(BIN)/pip install --quiet --no-build-isolation -C build-dir=$(BUILD) \
		-C cmake.define.SCULLER_TESTS=ON -C cmake.define.SCULLER_WERROR=$(WERROR) .
	@touch $@

# A change of WERROR builds again.
.venv/.werror-%: .venv/.created
	@rm -f .venv/.werror-*
	@touch $@

$(CACHE)/go/bin/go: | .venv/.group-build
	$(BIN)/python cmake/provision.py $(CACHE)/go current "go 1.*"

$(BIOME): | .venv/.group-build
	$(BIN)/python cmake/provision.py $(CACHE)/biome current "biome 2.*"

# Later versions come with a Binaryen that is too old to optimise what they compile.
$(EMSCRIPTEN)/emcc: | .venv/.group-build
	$(BIN)/python cmake/provision.py --dependencies $(CACHE)/emscripten current "emscripten 3.1.58.*"

# It is JavaScript, so the platform that mirrors cover best serves every machine.
$(TSC): | .venv/.group-build
	$(BIN)/python cmake/provision.py $(CACHE)/typescript linux-64 "typescript 5.9.*"

$(CACHE)/node/bin/node: | .venv/.group-build
	$(BIN)/python cmake/provision.py --dependencies $(CACHE)/node current nodejs

# Without the right to install these, the tests that need them fail and say so.
/usr/bin/aarch64-linux-gnu-g++:
	-apt-get update -qq && apt-get install -y -qq g++-aarch64-linux-gnu
/usr/bin/qemu-aarch64:
	-apt-get update -qq && apt-get install -y -qq qemu-user
/usr/bin/mpiexec.openmpi:
	-apt-get update -qq && apt-get install -y -qq openmpi-bin
/usr/bin/chromium:
	-apt-get update -qq && apt-get install -y -qq chromium
$(SPEECH):
	-apt-get update -qq && apt-get install -y -qq espeak-ng pocketsphinx-testdata
$(PHOTOGRAPHS):
	-apt-get update -qq && apt-get install -y -qq --no-install-recommends \
		fonts-dejavu-core fortunes mate-backgrounds opencv-doc
$(FASHION_MNIST):
	-apt-get update -qq && apt-get install -y -qq dataset-fashion-mnist

# Without it, its tests skip and say so. A clone that breaks off leaves nothing under this name.
$(SCULLER_PADDLEVIT):
	-rm -rf $@.part && git clone --quiet --filter=blob:none --no-checkout \
		https://github.com/BR-IDL/PaddleViT $@.part \
		&& git -C $@.part checkout --quiet 5ac7d89d4fd0e3235d055ff15d5b1b1315499d70 \
		&& mv $@.part $@

# PaddleOCR's OpenCV links to these.
opencv-libraries:
	-@$(PYTHON) -c "from ctypes import CDLL; CDLL('libGL.so.1'); CDLL('libglib-2.0.so.0')" 2>/dev/null \
		|| { apt-get update -qq && apt-get install -y -qq libgl1 libglib2.0-0; }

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

# A package whose own pins no longer install, on top of the versions that its group chooses.
.PRECIOUS: $(APART)/%/.installed
$(APART)/%/.unpinned: $(APART)/%/.installed
	$(@D)/bin/pip install --quiet --no-deps --group $*-itself
	@touch $@

include tests/fuzz/fuzz.mk
