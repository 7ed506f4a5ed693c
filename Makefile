PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
INSTALLED_FOR_DEMO := .venv/.installed-for-demo
PIP_INSTALL := $(BIN)/pip install --disable-pip-version-check --constraint constraints.txt
TORCH := $(shell grep '^torch==' constraints.txt)
# On Linux, pip's usual torch brings gigabytes of CUDA. Where pip's index has no CPU build, uv knows PyTorch's own.
CPU_TORCH ?= $(shell [ "$$(uname)" = Linux ] && ! nvidia-smi > /dev/null 2>&1 && echo yes)

.PHONY: demo test test-quick lint install

demo: $(INSTALLED_FOR_DEMO)
	$(BIN)/pytest suites/starter --model=smolvlm --safety-config=fixtures/demo.toml

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal

test-quick: $(INSTALLED)
	$(BIN)/pytest --quick -n 2 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --quiet --editable ".[local,ray,dev]"
	touch $@ $(INSTALLED_FOR_DEMO)

$(INSTALLED_FOR_DEMO): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
ifeq ($(CPU_TORCH),yes)
	@echo "No NVIDIA GPU was found, so torch's CPU build is installed. To take the usual one: make demo CPU_TORCH=no"
	$(PIP_INSTALL) --no-deps $(TORCH)+cpu 2> /dev/null || \
		{ $(PIP_INSTALL) uv && $(BIN)/uv pip install --python $(BIN)/python --no-deps --torch-backend cpu $(TORCH); }
endif
	$(PIP_INSTALL) --editable ".[local]"
	touch $@
