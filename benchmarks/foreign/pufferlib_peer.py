"""PufferLib's vectoriser, stepping the whole batch at once as ours does."""

import os
import signal
import sys

import gymnasium
import numpy as np
from pufferlib import emulation, vector

from benchmarks.foreign import serve

env_id, size, workers = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
# A worker that has been idle naps for 10 ms, which a long turn makes negligible.
REPEATS = 32


def build() -> object:
    return emulation.GymnasiumPufferEnv(gymnasium.make(env_id, disable_env_checker=True))


where = {"backend": vector.Multiprocessing, "num_workers": workers, "overwork": True}
batch = vector.make(build, num_envs=size, **where if workers else {"backend": vector.Serial})
actions = np.array([batch.action_space.sample() for _ in range(8)])
batch.reset()


def signal_workers(number: int) -> None:
    for process in getattr(batch, "processes", ()):
        os.kill(process.pid, number)


def run() -> int:
    signal_workers(signal.SIGCONT)
    for action in [*actions] * REPEATS:
        batch.step(action)
    # They would spin for half a second, through the next contender's turn.
    signal_workers(signal.SIGSTOP)
    return REPEATS * len(actions) * size


serve(run)
signal_workers(signal.SIGKILL)
