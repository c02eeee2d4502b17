"""Collecting while learning"""

import statistics
import time
from typing import Any

import mindspore as ms
from mindspore import Tensor

from benchmarks.rollout import STEPS, WORKERS, mlp
from benchmarks.timing import Contender, Row, compare
from mindspore_envs import Actor, Rollout, make


class Trainer:
    """Its learner sleeps, as a host does while a device works."""

    def __init__(self, *source: Any, **options: Any) -> None:
        env = make(*source, **options)
        rollout = Rollout(env, Actor(mlp(env), env.action_space, seed=0), STEPS, inference="host")

        def collect(observation: Tensor) -> Any:
            return rollout(observation)

        def send(observation: Tensor) -> Tensor:
            rollout.send(observation)
            return observation

        def recv() -> Any:
            return rollout.recv()

        self._collect, self._send, self._recv = map(ms.jit, (collect, send, recv))
        self._observation, self._steps = env.reset(), STEPS * env.num_envs
        self.learning_seconds = 0.0

    def in_turn(self) -> int:
        self._observation, trajectory = self._collect(self._observation)
        trajectory["reward"].asnumpy()
        time.sleep(self.learning_seconds)
        return self._steps

    def overlapped(self) -> int:
        self._send(self._observation).asnumpy()
        time.sleep(self.learning_seconds)
        self._observation, trajectory = self._recv()
        trajectory["reward"].asnumpy()
        return self._steps


def _seconds(contender: Contender) -> float:
    started = time.perf_counter()
    contender()
    return time.perf_counter() - started


def _compare(work: str, trainer: Trainer) -> list[Row]:
    trainer.learning_seconds = statistics.median(_seconds(trainer.in_turn) for _ in range(15))
    return compare(work, trainer.overlapped, {"ours, taking turns": trainer.in_turn})


def halfcheetah() -> list[Row]:
    return _compare("16 HalfCheetah, process", Trainer("HalfCheetah-v5", 16, **WORKERS))


def serial() -> list[Row]:
    return _compare("64 CartPole, serial", Trainer("CartPole-v1", 64, seed=0))


def compiled() -> list[Row]:
    return _compare("4,096 CartPole, compiled", Trainer("CartPole-v1", 4096, backend="compiled"))


CASES = [halfcheetah, serial, compiled]
