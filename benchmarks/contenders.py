"""Our environments and the peers', each set up at its best and given the same actions."""

import functools
import itertools
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import mindspore as ms
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.vector.utils import batch_space
from mindspore import Tensor

from benchmarks.timing import SLOW_BATCH, Contender
from mindspore_envs import Environment

ACTIONS_A_TURN = 8
# Which of JAX's random generators is faster depends on the work.
GENERATORS = {"default": "threefry2x32", "rbg": "unsafe_rbg"}
# A peer with a process for each instance is set up badly beyond this.
MOST_PROCESSES = SLOW_BATCH


def random_actions(space: gymnasium.Space) -> list[np.ndarray]:
    """Drawn beforehand and used in rotation, so that nobody is timed on drawing them."""
    space.seed(0)
    return [space.sample() for _ in range(ACTIONS_A_TURN)]


def compiled_loop(
    env: Environment, turns: int = 32, with_info: bool = True, drawn: list[np.ndarray] | None = None
) -> Contender:
    """A `while` loop with several steps to a turn. Leave info out only if the peer builds none."""
    space = batch_space(env.action_space.gymnasium, env.num_envs)
    actions = tuple(Tensor(x, env.action_space.ms_dtype) for x in drawn or random_actions(space))
    step = env.step_with_info if with_info else env.step
    env.reset()

    def loop(left: Tensor, *actions: Tensor) -> Tensor:
        while left > 0:
            for action in actions:
                step(action)
            left = left - 1
        return left

    compiled = ms.jit(loop)

    def run() -> int:
        compiled(Tensor(turns), *actions).asnumpy()
        return turns * len(actions) * env.num_envs

    return run


def python_loop(vector: Any, steps: int = 32) -> Contender:
    size = len(vector) if hasattr(vector, "all_env_ids") else vector.num_envs
    actions = itertools.cycle(random_actions(batch_space(vector.single_action_space, size)))
    vector.reset()

    def run() -> int:
        for action in itertools.islice(actions, steps):
            vector.step(action)
        return steps * size

    return run


def lean_factory(env_id: str, **kwargs: Any) -> Callable[[], gymnasium.Env]:
    return functools.partial(gymnasium.make, env_id, disable_env_checker=True, **kwargs)


def sync_vector(factory: Callable[[], gymnasium.Env], size: int) -> SyncVectorEnv:
    # In the default autoreset mode a reset takes a step's place, and would count as one.
    return SyncVectorEnv([factory] * size, copy=False, autoreset_mode="SameStep")


def async_vector(factory: Callable[[], gymnasium.Env], size: int) -> AsyncVectorEnv:
    return AsyncVectorEnv([factory] * size, copy=False, autoreset_mode="SameStep")


def gymnasium_vectors(factory: Callable[[], gymnasium.Env], size: int) -> dict[str, Contender]:
    peers = {"Gymnasium (SyncVectorEnv)": python_loop(sync_vector(factory, size), 8)}
    if size <= MOST_PROCESSES:
        peers["Gymnasium (AsyncVectorEnv)"] = python_loop(async_vector(factory, size), 8)
    return peers


def foreign(
    name: str, *arguments: object, module: str = "", python: Path | None = None
) -> Contender:
    """A peer that works only when it is asked to, by default in its own virtual environment."""
    root = Path(__file__).parent.parent
    python = python or root / f".venv-{name}" / "bin" / "python"
    command = [python, "-m", f"benchmarks.foreign.{module or name}_peer"]
    peer = subprocess.Popen(
        [*command, *map(str, arguments)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=root
    )

    def run() -> int:
        peer.stdin.write(b"\n")
        peer.stdin.flush()
        while not (line := peer.stdout.readline()).startswith(b"steps"):
            if not line:
                raise RuntimeError(f"The {name} peer ended.")
        return int(line.split()[1])

    return run
