"""Gymnasium's instances in a plain loop, with no policy and no record: the most a worker can do."""

import itertools
import math
import sys

import gymnasium
import numpy as np

from benchmarks.foreign import serve

env_id, log_std = sys.argv[1], float(sys.argv[2])
first_seed, size, steps = map(int, sys.argv[3:])
envs = [gymnasium.make(env_id, disable_env_checker=True) for _ in range(size)]
for seed, env in enumerate(envs, first_seed):
    env.reset(seed=seed)
space = envs[0].action_space
# As an untrained Gaussian policy draws them. The cost of a step depends on the contacts.
noise = np.random.default_rng(first_seed).normal(0, math.exp(log_std), (4096, size, *space.shape))
actions = itertools.cycle((space.high * noise.clip(-1, 1)).astype(space.dtype))


def run() -> int:
    for batch in itertools.islice(actions, steps):
        for env, action in zip(envs, batch, strict=True):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
    return steps * size


serve(run)
