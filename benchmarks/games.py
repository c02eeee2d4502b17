"""Compiled games"""

import functools
import tempfile
from collections.abc import Iterator

import mindspore as ms
import numpy as np
from mindspore import Tensor

from benchmarks.contenders import GENERATORS, foreign
from benchmarks.timing import Contender, Row, compare
from mindspore_envs import Environment, make
from mindspore_envs.checking import random_policy

STEPS = 64


def _legal_actions(env: Environment) -> list[Tensor]:
    """Connect Four has no chance, so they are legal again after each reset."""
    policy, observation, actions = random_policy(env), env.reset(), []
    for _ in range(STEPS):
        actions.append(policy(observation))
        observation = env.step(actions[-1])[0]
    return actions


def _ours(env: Environment, actions: list[Tensor]) -> Contender:
    @ms.jit
    def play(*actions: Tensor) -> Tensor:
        env.reset()
        for action in actions[:-1]:
            env.step(action)
        return env.step(actions[-1])[1]

    def run() -> int:
        play(*actions).asnumpy()
        return STEPS * env.num_envs

    return run


def _beside(env_id: str, title: str, peer: str, package: str) -> Iterator[Row]:
    for size in (8192, 1024):
        env = make(env_id, size, backend="compiled", seed=0)
        actions = _legal_actions(env)
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            np.save(file.name, np.array([action.asnumpy() for action in actions]))
            start = functools.partial(foreign, package, env_id, file.name, module="games")
            peers = {f"{peer} ({name})": start(key, "resets") for name, key in GENERATORS.items()}
            if size == 8192:
                peers[f"{peer} without resets"] = start(GENERATORS["default"], "never")
            yield from compare(f"{size:,} {title}", _ours(env, actions), peers)


def connect_four() -> Iterator[Row]:
    return _beside("ConnectFour-v0", "Connect Four", "Pgx", "pgx")


def spread() -> Iterator[Row]:
    return _beside("SimpleSpread-v0", "simple spread", "JaxMARL", "jaxmarl")


def door_key() -> Iterator[Row]:
    return _beside("MiniGrid-DoorKey-8x8-v0", "DoorKey 8x8", "XLand-MiniGrid", "xminigrid")


CASES = [connect_four, spread, door_key]
