PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := -m pytest --numprocesses 2 --dist loadfile
FLOOR := $(shell sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)

# Stops with the advice $(2) if the Python $(1) is too old, where pip would blame a dependency.
require = @$(1) -c 'import sys; sys.version_info >= tuple(map(int, "$(FLOOR)".split("."))) or \
	sys.exit("skreservoir needs Python $(FLOOR) or newer, but $(1) is %d.%d. $(2)" % sys.version_info[:2])'

# Builds the environment $(1), or leaves none.
define new_venv
$(call require,$(PYTHON),Name another one: make $(MAKECMDGOALS) PYTHON=python$(FLOOR))
$(PYTHON) -m venv --clear $(1) || { rm -rf $(1); exit 1; }
endef

.PHONY: demo test lint docs test-oldest test-newest

# ORDERS=path/to/orders.csv runs the demo on the real daily demand orders.
demo: .venv/.demo
	$(BIN)/python examples/daily_demand.py $(if $(ORDERS),"$(ORDERS)")

test: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs docs/_build

# PYTHON chooses the interpreter, as in `make test-newest PYTHON=python3.15`.
test-oldest: PINS := --constraint constraints-oldest.txt
test-oldest test-newest: test-%:
	$(call new_venv,.venv-$*)
	.venv-$*/bin/python -m pip install --quiet $(PINS) --editable ".[plot,test]"
	OMP_NUM_THREADS=1 .venv-$*/bin/python $(PYTEST)

$(BIN)/python:
	$(call new_venv,.venv)

.venv/.demo: EXTRAS := plot
.venv/.test: EXTRAS := plot,test
.venv/.docs: EXTRAS := plot,docs
.venv/.demo .venv/.test .venv/.docs: pyproject.toml constraints.txt | $(BIN)/python
	$(call require,$(BIN)/python,Remove .venv and run make again.)
	$(INSTALL) ".[$(EXTRAS)]"
	touch $@
