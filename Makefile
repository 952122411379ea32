PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadscope --no-loadscope-reorder
INSTALLED := .venv/installed
# The pins were resolved for Python 3.11; another release takes what pyproject.toml allows.
CONSTRAINTS = $(if $(findstring 3.11.,$(shell $(BIN)/python --version)),-c constraints.txt)
REAL := .venv/real
REAL_INSTALL := $(REAL)/bin/python -m pip install --quiet -c tests/real/constraints.txt

.PHONY: demo test test-all test-fast test-parsers test-real lint docker lab examples bench picture

demo: $(INSTALLED)
	$(BIN)/clusterctl submit ppo-gsm8k --local $(if $(SEED),data.seed=$(SEED))

test: $(INSTALLED)
	$(PYTEST) -m "not thorough"

test-all: $(INSTALLED)
	$(PYTEST)

# The generated sysfs trees come to 350 MB, which is slow to delete once it has reached the disk.
test-fast: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 -m "not slow" -o tmp_path_retention_policy=failed

test-parsers: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target .venv/parsers -r tests/parsers/requirements.txt
	TRAINER_PARSERS=$(if $(CHECKOUTS),$(CHECKOUTS):)$(CURDIR)/.venv/parsers $(BIN)/pytest tests/parsers

test-real: $(INSTALLED) docker $(REAL)/installed
	REQUIRE_LAB=1 $(BIN)/pytest tests/real

# The default image's trainer, in an environment of its own: the demo has another verl and Ray.
# vLLM imports xgrammar, whose dependencies would bring Triton, a GPU compiler.
$(REAL)/installed: $(addprefix tests/real/,requirements.txt constraints.txt build_vllm.sh) | $(INSTALLED)
	$(BIN)/python -m venv --clear $(REAL)
	$(REAL)/bin/python -m pip install --quiet --upgrade pip
	$(REAL_INSTALL) -r tests/real/requirements.txt
	$(REAL_INSTALL) --no-deps xgrammar
	sh tests/real/build_vllm.sh $(REAL)/bin/python tests/real/constraints.txt
	touch $@

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# Unpacked and not installed, which would start an engine on this machine.
docker: .venv/docker
.venv/docker: | $(INSTALLED)
	rm -rf $@.part && mkdir $@.part
	cd $@.part && apt-get download -qq containerd docker-registry docker.io runc
	for each in $@.part/*.deb; do dpkg --extract $$each $@.part && rm $$each || exit; done
	mv $@.part $@

HOSTS ?= 2
GPUS ?= 1
lab: $(INSTALLED) docker
	$(BIN)/python -m tests.lab --hosts $(HOSTS) --gpus $(GPUS)

bench: $(INSTALLED)
	status=0; for each in start_up planning scheduling inspection first_step team; do \
		$(BIN)/python -m benchmarks.$$each || status=1; done; exit $$status

picture: $(INSTALLED)
	$(BIN)/python -m tests.picture

examples: $(INSTALLED)
	$(BIN)/python -m tests.examples

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(MAKE) --no-print-directory install
	touch $@

# A step of its own, because CONSTRAINTS can be read only once the environment exists.
.PHONY: install
install:
	$(BIN)/python -m pip install --quiet $(CONSTRAINTS) --editable '.[local,dev]'
	$(BIN)/python -m pip install --quiet $(CONSTRAINTS) --no-deps --group no-deps
