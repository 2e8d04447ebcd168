# Every target sets up what it needs in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests need the environment's CMake.
PYTEST := PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pytest
# Cross-compiling needs no framework, so it has a small environment that is ready sooner.
CROSS := $(VENV)-cross
ACTIONLINT := $(or $(shell command -v actionlint),build/actionlint/bin/actionlint)

# Without a driver the CUDA library could never run. tests/cuda compiles its own.
ifeq ($(shell command -v nvidia-smi),)
EDITABLE_ENV := LN_LAYERS_CUDA_ARCHS=$${LN_LAYERS_CUDA_ARCHS:-none}
endif

NATIVE := $(shell find ops cells -type f)
CPP = $(shell find ops cells tests benchmarks -name '*.h' -o -name '*.cc' -o -name '*.cu' -o -name '*.cuh')

.PHONY: setup demo test test-tensorflow test-jax test-torch test-slow test-platforms
.PHONY: test-platform-kernels lint format docs bench wheels gpu-check

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml setup.py CMakeLists.txt $(NATIVE)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(EDITABLE_ENV) $(BIN)/python -m pip install --quiet --editable '.[translate]'
	touch $@

# An extra's packages alone, so that the kernels are not built again for each.
$(VENV)/.extra-%: pyproject.toml | $(VENV)/.installed
	$(BIN)/python scripts/extra_requirements.py $* > $@.txt
	$(BIN)/python -m pip install --quiet --requirement $@.txt
	touch $@

$(CROSS)/.installed: pyproject.toml
	test -x $(CROSS)/bin/python || $(PYTHON) -m venv $(CROSS)
	$(CROSS)/bin/python scripts/extra_requirements.py wheel > $@.txt
	$(CROSS)/bin/python -m pip install --quiet --no-compile --requirement $@.txt uv
	touch $@

build/actionlint/bin/actionlint:
	@command -v micromamba > /dev/null || { echo "Install actionlint, or micromamba to fetch it"; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath build/actionlint) --override-channels --channel conda-forge actionlint

demo: setup
	$(BIN)/python -m examples.translate demo --out runs/demo

# Side by side, so that no core idles while TensorFlow's adapter compiles.
test: setup $(VENV)/.extra-test
	$(MAKE) --jobs 3 --output-sync test-tensorflow test-jax test-torch

test-tensorflow: setup $(VENV)/.extra-test
	LN_LAYERS_KERNELS=require $(BIN)/python -m ln_layers
	$(PYTEST) --numprocesses 2 --dist loadfile

test-jax test-torch: test-%: setup $(VENV)/.extra-test
	KERAS_BACKEND=$* $(PYTEST) -p no:cacheprovider tests/backends

test-slow: setup $(VENV)/.extra-test
	$(PYTEST) -m slow
	KERAS_BACKEND=jax $(PYTEST) -m slow tests/backends
	KERAS_BACKEND=torch $(PYTEST) -m slow tests/backends

test-platforms: $(CROSS)/.installed
	$(CROSS)/bin/python -m tests.platforms wheel windows arm

test-platform-kernels: $(CROSS)/.installed
	$(CROSS)/bin/python -m tests.platforms kernels windows arm

lint: setup $(VENV)/.extra-lint $(ACTIONLINT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(CPP)
	$(ACTIONLINT) .github/workflows/*.yml

format: setup $(VENV)/.extra-lint
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CPP)

bench: setup $(VENV)/.extra-bench
	$(BIN)/python -m benchmarks

docs: setup $(VENV)/.extra-docs
	$(BIN)/python scripts/build_reference.py

wheels: setup $(VENV)/.extra-wheel
	$(BIN)/python scripts/build_wheels.py

# Uses the Python that it finds, since a GPU machine may have no network.
gpu-check:
	$(PYTHON) -m tests.cuda.gpu_check
