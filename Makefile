PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := local,ray,dev
INSTALLED := $(VENV)/.installed
INSTALLED_FOR_DEMO := $(VENV)/.installed-for-demo
PIP_INSTALL := $(BIN)/pip install --disable-pip-version-check --no-compile --constraint constraints.txt
# torchvision fails to import beside another build of torch, so the two always come from one command.
TORCH_PAIR := $(shell grep -E '^torch(vision)?==' constraints.txt)
# On Linux, pip's usual torch brings gigabytes of CUDA.
CPU_TORCH ?= $(shell [ "$$(uname)" = Linux ] && ! nvidia-smi > /dev/null 2>&1 && echo yes)

.PHONY: demo test test-quick test-real lint install

demo: $(INSTALLED_FOR_DEMO)
	$(BIN)/pytest suites --model=smolvlm --safety-config=fixtures/demo.toml --safety-checkpoint=demo
	$(BIN)/safety-asserts verdict demo --config=fixtures/demo.toml --html=reports/demo/release.html
	@echo "Open the release page in a browser: reports/demo/release.html"

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal

test-quick: $(INSTALLED)
	$(BIN)/pytest --quick -n 2 --dist worksteal

# The models are fetched first, since the programs then run with only loopback.
test-real: $(INSTALLED)
	$(BIN)/python -m tests.real.models
	unshare --net --map-root-user sh -c 'ip link set lo up && $(BIN)/pytest tests/real --tb=short'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(call install,--quiet --editable ".[$(EXTRAS)]")
	touch $@ $(INSTALLED_FOR_DEMO)

$(INSTALLED_FOR_DEMO): pyproject.toml constraints.txt
	$(call install,--editable ".[local]")
	touch $@

# pip would compile on one core, and the packages' own tests too. A file that does not compile is never imported.
define install
	$(PYTHON) -m venv $(VENV)
	$(if $(filter yes,$(CPU_TORCH)),$(install_cpu_pair))
	$(PIP_INSTALL) $1
	@$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests/' $(VENV)/lib || true
endef

# uv knows PyTorch's own index. It is not asked where pip is set to other sources, such as a company's mirror.
define install_cpu_pair
	@echo "No NVIDIA GPU was found, so torch's CPU build is looked for. To take the usual one, add CPU_TORCH=no"
	@$(PIP_INSTALL) --no-deps $(TORCH_PAIR:=+cpu) > /dev/null 2>&1 || \
		{ ! $(BIN)/pip config list | grep -E 'index|find-links' > /dev/null && $(PIP_INSTALL) uv && \
		$(BIN)/uv pip install --python $(BIN)/python --no-deps --torch-backend cpu $(TORCH_PAIR); } || \
		echo "No CPU build of $(TORCH_PAIR) was found, so the usual one is installed."
endef
