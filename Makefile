# Every target sets up what it needs in .venv. All it takes is Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
# Test processes, each with a PostgreSQL of its own. Tests wait a lot, so three suit two cores.
JOBS ?= 3
BIN := $(VENV)/bin

.PHONY: help demo test oldest lint bench soak faults

help:
	@echo "make demo    watch the queue work, on a throwaway PostgreSQL"
	@echo "make test    run the tests; ARGS go to pytest"
	@echo "make oldest  run a short tour on the oldest versions that pyproject.toml allows"
	@echo "make lint    check style and types"
	@echo "make bench   measure Trunkline beside its peers; ARGS go to the benchmarks"
	@echo "make soak    run Trunkline and PGMQ for 30 minutes, with a snapshot held for 15"
	@echo "make faults  check the contract under faults; ARGS=--help lists them"

demo: $(VENV)/installed-local
	@$(BIN)/trunkline demo $(ARGS)

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses=$(JOBS) --dist=loadfile $(ARGS)

oldest: $(VENV)-oldest/installed
	$(VENV)-oldest/bin/pytest tests/test_tour.py tests/test_codec.py tests/local/test_binaries.py $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks.soak $(ARGS)

faults: $(VENV)/installed-local
	$(BIN)/python -m faults $(ARGS)

# One stamp for each extra, so that the demo does not wait for the test tools.
$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[local,$*]"
	@touch $@

$(VENV)-oldest/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m tools.oldest > $(@D)/constraints.txt
	$(@D)/bin/pip install --quiet --disable-pip-version-check --constraint $(@D)/constraints.txt \
		--editable ".[all]" django hypothesis pydantic pytest pytest-timeout
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Trunkline needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
