"""Compiled MuJoCo"""

from collections.abc import Iterator
from typing import Any

from benchmarks.contenders import compiled_loop, python_loop
from benchmarks.rollout import by_hand, mlp, ours
from benchmarks.timing import Row, compare
from mindspore_envs import Environment, make

TASKS, SIZE = ("HalfCheetah", "Ant", "Humanoid"), 16


def _env(task: str) -> Environment:
    return make(f"{task}-v5", SIZE, backend="compiled", seed=0)


def _pools(task: str) -> dict[str, Any]:
    """Either may be the quicker. A pool spends a step on each reset, and is credited with it."""
    import envpool

    return {
        name: envpool.make_gymnasium(f"{task}-v5", num_envs=SIZE, thread_affinity_offset=offset)
        for name, offset in [("EnvPool", -1), ("EnvPool pinned", 0)]
    }


def stepping() -> Iterator[Row]:
    for task in TASKS:
        peers = {name: python_loop(pool) for name, pool in _pools(task).items()}
        yield from compare(f"{SIZE} {task}, compiled", compiled_loop(_env(task), turns=16), peers)


def rollouts() -> Iterator[Row]:
    for task in TASKS:
        env = _env(task)
        network = mlp(env)
        peers = {f"{name} by hand": by_hand(pool, network) for name, pool in _pools(task).items()}
        yield from compare(f"Rollout, {SIZE} {task}, compiled", ours(env, network), peers)


CASES = [stepping, rollouts]
