PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest -q
# A process for each core. Stealing keeps a file's tests together, so they share compiled code.
PARALLEL := -n auto --maxprocesses 8 --dist worksteal
SEEDS ?= 0:100000
DEVICE ?= cpu

# pip cannot mix -e with the folder URIs that a setup.py names, so those come without their
# dependencies, and those that nothing else brings are named here.
STATIC := core libs/array libs/kernel libs/graph libs/gpu libs/simulator
DYNAMIC := plugins/cpu plugins/cuda plugins/rocm .
DYNAMIC_NEEDS := "cuda-pathfinder>=1.7" "llvmlite>=0.50"

# Real CuPy, NVRTC and cuDNN get a venv of their own, which also sees the packages of $(VENV).
TOOLCHAINS ?= .toolchains
TOOLCHAIN_PYTHON := $(TOOLCHAINS)/venv/bin/python
CONDA ?= micromamba
# On the emulated card, EVERY=8 takes an eighth of ONNX's suite and of the operators to check.
EVERY ?= 1
EMULATED := OPDOCK_TEST_EVERY=$(EVERY) $(TOOLCHAIN_PYTHON) -m pytest -q -p emulator.plugin

# So do the libraries that use ONNX Runtime, which need older releases of some of those packages.
LIBRARIES ?= .libraries
LIBRARY_PIP := $(LIBRARIES)/bin/python -m pip --quiet --disable-pip-version-check

define venv_over_dev
	$(BIN)/python -m venv --without-pip $(1)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$($(1)/bin/python -c 'import site; print(site.getsitepackages()[0])')/development.pth"
endef

define from_conda_forge
	@command -v $(CONDA) > /dev/null || { echo "$(2) comes from conda-forge, and $(CONDA) is missing." \
		"Install micromamba, or name another client, as in: make $(MAKECMDGOALS) CONDA=conda"; exit 1; }
	$(CONDA) create --quiet --yes --prefix $(abspath $(TOOLCHAINS)/$(1)) -c conda-forge $(2)
endef

# qemu, and a Python for aarch64 that sees this checkout.
ARM ?= .arm

export HF_HUB_DISABLE_TELEMETRY := 1
export ORT_DISABLE_TELEMETRY := 1
# Hundreds of tests start Python, and each would compile opdock again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo dev test test-slow test-installs test-downloads test-libraries test-gpu-toolchains test-arm mutate lint format generate docs clean

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "%-21s%s\n", $$1, $$2}'

demo: $(VENV)/.installed ## Call an operator, add one, and classify a digit
	@$(BIN)/python examples/demo.py

dev: $(VENV)/.dev ## Set up the venv, with everything editable and the tools

test: dev ## Run the tests; ARGS="-k conv" passes options to pytest
	$(PYTEST) $(PARALLEL) $(ARGS)

test-slow: dev ## Run the tests that are too slow for `make test`
	$(PYTEST) $(PARALLEL) -m "slow and not (installs or downloads or toolchains or gpu)" $(ARGS)

test-installs: dev $(TOOLCHAINS)/.opencl ## Install into new venvs, in each way that the docs give
	OCL_ICD_VENDORS=$(abspath $(TOOLCHAINS)/pocl)/etc/OpenCL/vendors $(PYTEST) -m installs $(ARGS)

test-downloads: dev ## Run real models from the Hugging Face hub
	$(PYTEST) -m "downloads and not (installs or gpu)" $(ARGS)

test-libraries: dev $(LIBRARIES)/.installed ## Run opdock.torch; and unmodified libraries on opdock.ort and ONNX Runtime
	$(LIBRARIES)/bin/python -m pytest -q --disable-plugin-autoload -m libraries tests/ort tests/torch_ops $(ARGS)

test-gpu-toolchains: dev $(TOOLCHAINS)/.nvidia $(TOOLCHAINS)/.amd ## Check the GPU code against the vendors' compilers and libraries
	ROCM_PATH=$(abspath $(TOOLCHAINS)/rocm) $(TOOLCHAIN_PYTHON) -m pytest -q -m "toolchains and not gpu" tests/gpu $(ARGS)
	$(EMULATED) -m gpu tests/gpu $(ARGS)
	$(EMULATED) tests/array $(ARGS)

test-arm: dev $(ARM)/.installed ## Run a cut of the JIT's tests on aarch64, under qemu
	$(ARM)/python -m pytest -q -p arm.cut tests/jit $(ARGS)

mutate: dev ## Run damaged models, to find crashes, hangs and wrong answers; SEEDS=START:STOP DEVICE=cuda
	PYTHONPATH=tests $(BIN)/python -m mutation.campaign $(SEEDS) $(DEVICE)

lint: dev ## Check style, types and the rules for imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: dev ## Sort imports and format the code
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

generate: dev ## Write the tables of schemas, kernels, function bodies and operators, and the API reference
	$(BIN)/python scripts/generate_schemas.py
	$(BIN)/python scripts/generate_kernel_index.py
	$(BIN)/python scripts/generate_function_table.py
	$(BIN)/python scripts/generate_operator_table.py
	$(BIN)/python scripts/generate_api_reference.py

docs: dev ## Build the documentation's site in build/site
	$(BIN)/python -m mkdocs build --strict

clean: ## Remove what builds and tools leave behind, but not the venv
	rm -rf $(foreach folder,$(STATIC) $(DYNAMIC),$(folder)/build $(folder)/dist)
	rm -rf .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

# Debian's Python has no ensurepip until python3-venv is installed, so pip can install itself.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("opdock needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV) || \
		{ $(PYTHON) -m venv --without-pip $(VENV) && $(PYTHON) -m pip --python $(BIN)/python install pip; }

$(VENV)/.installed: $(addsuffix /pyproject.toml,$(STATIC) $(DYNAMIC)) $(addsuffix /setup.py,$(DYNAMIC)) | $(BIN)/pip
	$(PIP) install $(addprefix -e ./,$(STATIC)) $(DYNAMIC_NEEDS)
	$(PIP) install --no-deps $(addprefix -e ./,$(DYNAMIC))
	@touch $@

$(VENV)/.dev: requirements-dev.txt $(VENV)/.installed
	$(PIP) install -r requirements-dev.txt
	$(BIN)/python -m pip check
	@touch $@

$(ARM)/.installed: scripts/make_arm_python.py $(VENV)/.dev
	$(BIN)/python scripts/make_arm_python.py $(ARM)
	@touch $@

$(LIBRARIES)/.installed: requirements-libraries.txt | $(VENV)/.dev
	$(call venv_over_dev,$(LIBRARIES))
	$(LIBRARY_PIP) install --no-compile torch==2.13.0
	$(LIBRARY_PIP) install --no-compile --no-deps -r requirements-libraries.txt
	@touch $@

$(TOOLCHAINS)/.nvidia: requirements-gpu-toolchains.txt | $(VENV)/.dev
	$(call venv_over_dev,$(TOOLCHAINS)/venv)
	$(TOOLCHAIN_PYTHON) -m pip --quiet --disable-pip-version-check install -r requirements-gpu-toolchains.txt
	@touch $@

$(TOOLCHAINS)/.amd:
	$(call from_conda_forge,rocm,hip-runtime-amd=6.3.3)
	@touch $@

# The PoCL that pip installs cannot compile for processors newer than its LLVM 14.
$(TOOLCHAINS)/.opencl:
	$(call from_conda_forge,pocl,pocl-cpu=7.1)
	@touch $@
