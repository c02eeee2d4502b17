"""A `VecEnv` of Stable-Baselines3, stepped from Python: one of its own, or one of our backends."""

import functools
import sys
from typing import Any

import gymnasium
import numpy as np

from benchmarks.foreign import serve

STEPS = 32


def build(kind: str, env_id: str, size: int) -> Any:
    """Theirs has no `Monitor`, although ours does that work too. Both give float64."""
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    factories = [functools.partial(gymnasium.make, env_id, disable_env_checker=True)] * size
    if kind == "DummyVecEnv":
        return DummyVecEnv(factories)
    if kind == "SubprocVecEnv":
        return SubprocVecEnv(factories, "fork")
    from mindspore_envs import make

    return make(env_id, size, backend=kind, narrow=False).to_sb3()


def main() -> None:
    kind, env_id, size = sys.argv[1:]
    env = build(kind, env_id, int(size))
    env.seed(0)
    env.action_space.seed(0)
    actions = np.array(
        [[env.action_space.sample() for _ in range(int(size))] for _ in range(STEPS)]
    )
    env.reset()

    def run() -> int:
        for action in actions:
            env.step(action)
        return STEPS * env.num_envs

    serve(run)
    env.close()


if __name__ == "__main__":
    main()
