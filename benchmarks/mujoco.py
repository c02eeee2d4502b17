"""Compiled MuJoCo"""

from collections.abc import Iterator
from typing import Any

from benchmarks.contenders import compiled_loop, python_loop
from benchmarks.rollout import envpool_by_hand, mlp, ours
from benchmarks.timing import SLOW_BATCH, Row, compare
from mindspore_envs import Environment, make

TASKS, SIZE = ("HalfCheetah", "Ant", "Humanoid"), SLOW_BATCH


def _env(task: str) -> Environment:
    return make(f"{task}-v5", SIZE, backend="compiled", seed=0)


def _pools(task: str) -> dict[str, Any]:
    """Either may be the quicker. A pool spends a step on each reset, and is credited with it."""
    import envpool

    return {
        name: envpool.make_gymnasium(f"{task}-v5", num_envs=SIZE, thread_affinity_offset=offset)
        for name, offset in [("default", -1), ("pinned", 0)]
    }


def stepping() -> Iterator[Row]:
    for task in TASKS:
        peers = {f"EnvPool ({name})": python_loop(pool) for name, pool in _pools(task).items()}
        yield from compare(f"{SIZE} {task}, compiled", compiled_loop(_env(task), turns=16), peers)


def rollouts() -> Iterator[Row]:
    for task in TASKS:
        env = _env(task)
        network = mlp(env)
        peers = envpool_by_hand(_pools(task), network)
        yield from compare(f"Rollout, {SIZE} {task}, compiled", ours(env, network), peers)


CASES = [stepping, rollouts]
