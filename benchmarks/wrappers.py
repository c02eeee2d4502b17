"""Wrappers"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from benchmarks.contenders import compiled_loop, gymnasium_vectors, python_loop
from benchmarks.timing import CORES, SLOW_BATCH, Row, compare
from mindspore_envs import Environment, ObsNormEnv, RewardNormEnv, make, make_atari

PONGS = 4 * CORES


def _preprocessed_pong() -> gymnasium.Env:
    game = gymnasium.make(
        "ale_py:ALE/Pong-v5", frameskip=1, obs_type="grayscale", disable_env_checker=True
    )
    return FrameStackObservation(AtariPreprocessing(game), 4)


def native_pong(size: int) -> Any:
    """Its defaults are `make_atari`'s no-ops, fire, skip, maximum, size, stack and clipping."""
    from ale_py import AtariVectorEnv

    settings = {"repeat_action_probability": 0.25, "autoreset_mode": "SameStep"}
    return AtariVectorEnv("pong", size, num_threads=CORES, **settings)


def _check_same_work(env: Environment, native: Any) -> None:
    action, key = np.zeros(env.num_envs, np.int32), "episode_frame_number"
    env.reset()
    native.reset()
    ours = [env.step_with_info(action) for _ in range(2)]
    theirs = [native.step(action) for _ in range(2)]
    assert ours[0][0].shape == theirs[0][0].shape
    assert env.action_space.gymnasium == native.single_action_space
    frames = ours[1][3]["episode_length"] - ours[0][3]["episode_length"]
    assert (frames.asnumpy() == theirs[1][4][key] - theirs[0][4][key]).all()


def pong() -> list[Row]:
    env = make_atari("ALE/Pong-v5", PONGS, backend="process", num_workers=CORES, seed=0)
    native = native_pong(PONGS)
    _check_same_work(env, native)
    peers = gymnasium_vectors(_preprocessed_pong, PONGS)
    peers["ALE's native vector"] = python_loop(native, 16)
    return compare(f"{PONGS} Pong, make_atari, process", compiled_loop(env, turns=2), peers)


def normalizers() -> list[Row]:
    plain, inner = (
        make("HalfCheetah-v5", SLOW_BATCH, backend="process", num_workers=CORES) for _ in range(2)
    )
    ours = compiled_loop(RewardNormEnv(ObsNormEnv(inner)), turns=12)
    peers = {"ours without them": compiled_loop(plain, turns=12)}
    return compare(f"{SLOW_BATCH} HalfCheetah, both normalisers", ours, peers)


CASES = [pong, normalizers]
