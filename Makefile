PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Without bytecode on disk, each worker would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-quick lint bench

demo: $(VENV)/with-examples
	$(BIN)/python examples/ppo.py

test: $(VENV)/with-test
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m "not extended"

test-all: $(VENV)/with-test
	$(BIN)/python -m pytest -n 2 --dist loadgroup

test-quick: $(VENV)/with-test
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m "not slow and not extended"

lint: $(VENV)/with-test $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/with-bench $(patsubst %,.venv-%/ready,gymnax pgx jaxmarl xminigrid tianshou)
	$(BIN)/python -m benchmarks

.venv-%/ready: | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-$*
	$(BIN)/uv pip install --quiet --python .venv-$*/bin/python $* "gymnasium[mujoco]"
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

.PRECIOUS: $(VENV)/with-%
$(VENV)/with-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[$*]"
	touch $@
