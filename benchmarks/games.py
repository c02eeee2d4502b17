"""Compiled games"""

import functools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import mindspore as ms
import numpy as np
import pettingzoo
from mindspore import Tensor

from benchmarks.contenders import foreign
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


def _beside(
    env_id: str, title: str, peer: str, package: str, original: Callable[[np.ndarray], Contender]
) -> Iterator[Row]:
    for size in (8192, 1024):
        env = make(env_id, size, backend="compiled", seed=0)
        actions = _legal_actions(env)
        stacked = np.array([action.asnumpy() for action in actions])
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            np.save(file.name, stacked)
            peers = {peer: foreign(package, env_id, file.name, module="games")}
            if size == 8192:
                peers["the Python original"] = original(stacked[:, 0])
            yield from compare(f"{size:,} {title}, compiled", _ours(env, actions), peers)


def _replaying(game: Any, step: Callable[[Any], bool], actions: np.ndarray) -> Contender:
    def run() -> int:
        game.reset()
        for action in actions.tolist():
            if step(action):
                game.reset()
        return STEPS

    return run


def connect_four() -> Iterator[Row]:
    game = pettingzoo.make("aec", "classic/connect_four_v3").unwrapped

    def step(action: int) -> bool:
        game.step(action)
        return game.last()[2]

    original = functools.partial(_replaying, game, step)
    return _beside("ConnectFour-v0", "Connect Four", "Pgx", "pgx", original)


def spread() -> Iterator[Row]:
    from mpe2 import simple_spread_v4

    game = simple_spread_v4.parallel_env()

    def step(action: list[int]) -> bool:
        game.step(dict(zip(game.agents, action, strict=True)))
        return not game.agents

    original = functools.partial(_replaying, game, step)
    return _beside("SimpleSpread-v0", "simple spread", "JaxMARL", "jaxmarl", original)


def door_key() -> Iterator[Row]:
    for size in ("5x5", "8x8"):
        env_id = f"MiniGrid-DoorKey-{size}-v0"
        game = gymnasium.make(f"minigrid:{env_id}").unwrapped
        original = functools.partial(_replaying, game, lambda x, game=game: any(game.step(x)[2:4]))
        yield from _beside(env_id, f"DoorKey {size}", "XLand-MiniGrid", "xminigrid", original)


CASES = [connect_four, spread, door_key]
