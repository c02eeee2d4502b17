"""Compiled MuJoCo"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from benchmarks.contenders import compiled_loop, python_loop
from benchmarks.rollout import by_hand, envpool_by_hand, in_numpy, mlp, ours
from benchmarks.timing import CORES, SLOW_BATCH, Row, compare
from mindspore_envs import Environment, make

SIZE, FRAME_SKIP, TIME_LIMIT = SLOW_BATCH, 5, 1000


class Rules(NamedTuple):
    """What differs between Gymnasium's tasks. `observed` has the first column of each field."""

    observed: dict[str, int]
    heights: tuple[float, float]
    noise: float
    control_cost: float


TASKS = {
    "HalfCheetah": Rules({"qpos": 1, "qvel": 0}, (-np.inf, np.inf), 0.1, 0.1),
    "Ant": Rules({"qpos": 2, "qvel": 0, "cfrc_ext": 6}, (0.2, 1.0), 0.1, 0.5),
    "Humanoid": Rules(
        {"qpos": 2, "qvel": 0, "cinert": 10, "cvel": 6, "qfrc_actuator": 6, "cfrc_ext": 6},
        (1.0, 2.0),
        0.01,
        0.1,
    ),
}


class MujocoBatch:
    """A task in NumPy round `mujoco.batch`, with the methods of a Gymnasium vector.

    It does less than we do: it has no info, its reward is only speed less effort, and the library
    leaves `cfrc_ext` at zero, where Gymnasium's tasks work it out after each step.
    """

    def __init__(self, task: str, persistent: bool) -> None:
        from mujoco.batch import Batch

        source = gymnasium.make(f"{task}-v5").unwrapped
        self.num_envs, self.single_action_space, self._dt = SIZE, source.action_space, source.dt
        self._rules, self._rng = TASKS[task], np.random.default_rng(0)
        self._batch = batch = Batch(source.model, SIZE, CORES, persistent)
        self._qpos, self._qvel, self._ctrl = batch.qpos, batch.qvel, batch.ctrl
        self._observed = [
            batch.bind(name).reshape(SIZE, -1)[:, first:]
            for name, first in self._rules.observed.items()
        ]
        self._lengths = np.zeros(SIZE, int)

    def _begin(self, ids: np.ndarray) -> None:
        self._batch.reset(ids, stage=0)
        for field in (self._qpos, self._qvel):
            field[ids] += self._rules.noise * self._rng.uniform(-1, 1, field[ids].shape)
        self._batch.forward(ids)
        self._lengths[ids] = 0

    def reset(self) -> tuple[np.ndarray, dict]:
        self._begin(np.arange(SIZE))
        return np.concatenate(self._observed, 1), {}

    def step(self, action: np.ndarray) -> tuple:
        before, self._ctrl[:] = self._qpos[:, 0].copy(), action
        self._batch.step(nstep=FRAME_SKIP)
        self._lengths += 1
        effort = self._rules.control_cost * np.einsum("ij,ij->i", action, action)
        reward = (self._qpos[:, 0] - before) / self._dt - effort
        height, (low, high) = self._qpos[:, 2], self._rules.heights
        terminated, truncated = (height < low) | (height > high), self._lengths == TIME_LIMIT
        if len(ended := (terminated | truncated).nonzero()[0]):
            self._begin(ended)
        return np.concatenate(self._observed, 1), reward, terminated, truncated, {}


def _env(task: str) -> Environment:
    return make(f"{task}-v5", SIZE, backend="compiled", seed=0)


def _pools(task: str) -> dict[str, Any]:
    """Either may be the quicker. A pool spends a step on each reset, and is credited with it."""
    import envpool

    return {
        name: envpool.make_gymnasium(f"{task}-v5", num_envs=SIZE, thread_affinity_offset=offset)
        for name, offset in [("default", -1), ("pinned", 0)]
    }


def _batches(task: str) -> dict[str, MujocoBatch]:
    return {"default": MujocoBatch(task, False), "persistent": MujocoBatch(task, True)}


def stepping() -> Iterator[Row]:
    for task in TASKS:
        peers = {f"EnvPool ({name})": python_loop(pool) for name, pool in _pools(task).items()}
        peers |= {f"mujoco.batch ({name})": python_loop(x) for name, x in _batches(task).items()}
        yield from compare(f"{SIZE} {task}, compiled", compiled_loop(_env(task), turns=16), peers)


def rollouts() -> Iterator[Row]:
    for task in TASKS:
        env = _env(task)
        network = mlp(env)
        peers = envpool_by_hand(_pools(task), network)
        for name, batch in _batches(task).items():
            peers[f"mujoco.batch and a NumPy policy ({name})"] = by_hand(batch, in_numpy(network))
        yield from compare(f"Rollout, {SIZE} {task}, compiled", ours(env, network), peers)


CASES = [stepping, rollouts]
