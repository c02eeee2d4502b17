PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest -n 2 --dist loadgroup
# The core is all of tests/ but the folders that have a target of their own.
CORE = $(addprefix --ignore=tests/,simulators examples devices trainers pysc2 mjlab)
# Without bytecode on disk, each worker would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
# No extra asks for PyTorch, whose default build is several GB. With pip, unlike uv, a
# configured source of the CPU build is used.
TORCH = pip install --quiet --no-compile torch==2.13.0

.PHONY: demo test test-slow test-simulators test-examples test-extended test-devices test-trainers
.PHONY: test-pysc2 test-mjlab test-oldest test-versions test-windows test-arm lint docs bench
.PHONY: reference

demo: $(VENV)/with-examples
	$(BIN)/python examples/ppo.py --backend process --steps 100000

test: $(VENV)/with-test
	$(PYTEST) $(CORE) -m "not slow and not extended"

test-slow: $(VENV)/with-test-full
	$(PYTEST) $(CORE) -m "slow and not extended"

test-simulators: $(VENV)/with-test-full $(VENV)/torch
	$(PYTEST) tests/simulators -m "not extended"

test-examples: $(VENV)/with-test-full
	$(PYTEST) tests/examples -m "not extended"

test-extended: $(VENV)/with-test-full $(VENV)/torch
	$(PYTEST) $(addprefix --ignore=tests/,trainers pysc2 mjlab) -m extended

# These need g++ and binutils. tests/devices/support.py limits the time of each program.
test-devices: $(VENV)/with-test-full
	$(PYTEST) tests/devices -m "not extended"

test-pysc2: .venv-pysc2/ready
	PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python .venv-pysc2/bin/python -m pytest tests/pysc2 \
		-W "ignore:Call to deprecated create function" -W "ignore:scipy.misc is deprecated"

# Each of the two workers takes one trainer's file.
test-trainers: .venv-trainers/ready
	.venv-trainers/bin/python -m pytest -n 2 --dist loadfile tests/trainers

test-oldest: $(BIN)/uv
	PYTEST_ADDOPTS="-n 2" $(BIN)/python tools/versions.py oldest

test-versions: $(BIN)/uv
	PYTEST_ADDOPTS="-n 2" $(BIN)/python tools/versions.py

test-mjlab: .venv-mjlab/ready
	.venv-mjlab/bin/python -m pytest tests/mjlab --timeout 1200

# tools/other_system.sh lists what these need.
test-windows test-arm: test-%: | $(BIN)/uv
	PATH="$(abspath $(BIN)):$$PATH" tools/other_system.sh $*

lint: $(VENV)/with-test-full $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/with-docs
	$(BIN)/mkdocs build

# Writes docs/api.md and docs/reference/ from the docstrings.
reference: $(VENV)/with-test
	$(BIN)/python -m tools.reference

PEERS = gymnax pgx jaxmarl xminigrid tianshou pufferlib stable-baselines3
bench: $(VENV)/with-bench $(VENV)/torch $(PEERS:%=.venv-%/ready) .venv-trainers/ready
	$(BIN)/python -m benchmarks

# PySC2 needs protobuf's slow parser, so it stays apart. docs/starcraft.md explains each step.
.venv-pysc2/ready: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-pysc2
	$(BIN)/uv pip install --quiet --python .venv-pysc2/bin/python --editable . \
		absl-py portpicker pygame-ce s2clientprotocol sk-video websocket-client \
		hypothesis pytest pytest-timeout
	$(BIN)/uv pip install --quiet --python .venv-pysc2/bin/python --no-deps pysc2==4.0.0
	sed -i 's/random.shuffle(palette, lambda: 0.5)/random.Random(0).shuffle(palette)/' \
		.venv-pysc2/lib/python*/site-packages/pysc2/lib/colors.py
	touch $@

# XuanCe needs an older Gymnasium. It also asks for torchvision, which would replace PyTorch's CPU
# build, so the packages that it imports are named here.
.venv-trainers/ready: pyproject.toml | $(BIN)/uv
	$(PYTHON) -m venv .venv-trainers
	.venv-trainers/bin/$(TORCH)
	$(BIN)/uv pip install --quiet --python .venv-trainers/bin/python \
		--editable ".[sb3,compiled,multiagent,mujoco]" "mindspore==2.10.*" "gymnasium<1.3" \
		opencv-python-headless pyglet==1.5.15 pyyaml scipy tensorboard tqdm wandb \
		hypothesis pytest pytest-timeout pytest-xdist
	$(BIN)/uv pip install --quiet --python .venv-trainers/bin/python --no-deps xuance==1.4.4
	touch $@

.venv-mjlab/ready: pyproject.toml | $(BIN)/uv
	$(PYTHON) -m venv .venv-mjlab
	.venv-mjlab/bin/$(TORCH)
	$(BIN)/uv pip install --quiet --python .venv-mjlab/bin/python --editable ".[host]" \
		"mjlab>=1.6,<1.7" hypothesis psutil pytest pytest-timeout
	touch $@

.venv-stable-baselines3/ready .venv-tianshou/ready: .venv-%/ready: | $(BIN)/uv
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/$(TORCH)
	$(BIN)/uv pip install --quiet --python .venv-$*/bin/python $* "gymnasium[mujoco]"
	touch $@

# Later releases download files while they build. The Gymnasium that it pins lacks HalfCheetah-v5.
.venv-pufferlib/ready: | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-pufferlib
	$(BIN)/uv pip install --quiet --python .venv-pufferlib/bin/python pufferlib==2.0.2 setuptools
	$(BIN)/uv pip install --quiet --python .venv-pufferlib/bin/python "gymnasium[mujoco]>=1.4"
	touch $@

.venv-%/ready: | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-$*
	$(BIN)/uv pip install --quiet --python .venv-$*/bin/python $* "gymnasium[mujoco]"
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/torch: | $(VENV)/with-test-full
	$(BIN)/$(TORCH)
	touch $@

.PRECIOUS: $(VENV)/with-%
$(VENV)/with-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[$*]"
	touch $@
