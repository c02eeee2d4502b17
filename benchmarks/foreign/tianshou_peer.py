"""One of Tianshou's vector environments, reset as its collector resets it."""

import functools
import sys

import gymnasium
import numpy as np
import tianshou

from benchmarks.foreign import serve

env_id, size, kind = sys.argv[1], int(sys.argv[2]), sys.argv[3]
factory = functools.partial(gymnasium.make, env_id, disable_env_checker=True)
vector = getattr(tianshou.env, f"{kind}VectorEnv")([factory] * size)
space = factory().action_space
actions = np.array([[space.sample() for _ in range(size)] for _ in range(8)])
vector.reset()


def run() -> int:
    for action in actions:
        _, _, terminated, truncated, _ = vector.step(action)
        if (done := terminated | truncated).any():
            vector.reset(np.flatnonzero(done))
    return len(actions) * size


serve(run)
vector.close()
