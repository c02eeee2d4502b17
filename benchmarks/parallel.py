"""Workers and EnvPool"""

import time
from typing import Any

import gymnasium
import mindspore as ms
import numpy as np
from gymnasium import spaces
from mindspore import Tensor, ops

from benchmarks.contenders import (
    MOST_PROCESSES,
    compiled_loop,
    foreign,
    gymnasium_vectors,
    lean_factory,
    python_loop,
)
from benchmarks.timing import CORES, SLOW_BATCH, Contender, Row, compare
from mindspore_envs import make


def _against_peers(work: str, env_id: str, size: int, others: dict[str, Contender]) -> list[Row]:
    peers = gymnasium_vectors(lean_factory(env_id), size) | others
    for kind in ("Dummy", "Subproc", "Shmem") if size <= MOST_PROCESSES else ("Dummy",):
        peers[f"Tianshou ({kind})"] = foreign("tianshou", env_id, size, kind)
    for name, workers in [("serial", 0), ("workers", CORES)]:
        peers[f"PufferLib ({name})"] = foreign("pufferlib", env_id, size, workers)
    ours = compiled_loop(make(env_id, size, backend="process", seed=0))
    return compare(work, ours, peers)


def halfcheetah() -> list[Row]:
    import envpool

    pool = python_loop(envpool.make_gymnasium("HalfCheetah-v5", num_envs=SLOW_BATCH))
    work = f"{SLOW_BATCH} HalfCheetah, process"
    return _against_peers(work, "HalfCheetah-v5", SLOW_BATCH, {"EnvPool": pool})


def cartpole() -> list[Row]:
    return _against_peers(f"{32 * CORES} CartPole, process", "CartPole-v1", 32 * CORES, {})


def uneven() -> list[Row]:
    class Uneven(gymnasium.Env):
        observation_space = spaces.Box(0, 255, (84, 84, 4), np.uint8)
        action_space = spaces.Discrete(2)
        frame = np.zeros((84, 84, 4), np.uint8)

        def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, ...]:
            super().reset(seed=seed)
            return self.frame, {}

        def step(self, action: Any) -> tuple[Any, ...]:
            time.sleep(0.02 if self.np_random.random() < 0.05 else 0.001)
            return self.frame, 0.0, False, False, {}

    options = {"backend": "process", "num_workers": 16, "seed": 0}
    env = make(Uneven, 16, wait_num=8, **options)
    env.reset()
    env.send([0] * 16)
    action = ops.zeros(8, ms.int32)

    @ms.jit
    def exchange(left: Tensor) -> Tensor:
        while left > 0:
            for _ in range(8):
                env.send(action, env.recv()[3]["env_id"])
            left = left - 1
        return left

    def asynchronous() -> int:
        exchange(Tensor(16)).asnumpy()
        return 16 * 8 * 8

    peers = {"ours, synchronous": compiled_loop(make(Uneven, 16, **options), turns=2)}
    return compare("16 uneven instances, asynchronous", asynchronous, peers)


def envpool_pong() -> list[Row]:
    import envpool

    pool = python_loop(envpool.make_gymnasium("Pong-v5", num_envs=SLOW_BATCH))
    ours = compiled_loop(make("Pong-v5", SLOW_BATCH, backend="envpool", seed=0), turns=4)
    return compare(f"{SLOW_BATCH} Pong, envpool", ours, {"EnvPool directly": pool})


CASES = [halfcheetah, cartpole, uneven, envpool_pong]
