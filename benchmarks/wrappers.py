"""Wrappers"""

import gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from benchmarks.contenders import compiled_loop, gymnasium_vectors, python_loop
from benchmarks.timing import Row, compare
from mindspore_envs import ObsNormEnv, RewardNormEnv, make, make_atari


def _preprocessed_pong() -> gymnasium.Env:
    game = gymnasium.make(
        "ale_py:ALE/Pong-v5", frameskip=1, obs_type="grayscale", disable_env_checker=True
    )
    return FrameStackObservation(AtariPreprocessing(game), 4)


def pong() -> list[Row]:
    from ale_py import AtariVectorEnv

    peers = gymnasium_vectors(_preprocessed_pong, 16)
    native = AtariVectorEnv("pong", 16, repeat_action_probability=0.25, autoreset_mode="SameStep")
    peers["ALE's native vector"] = python_loop(native, 8)
    env = make_atari("ALE/Pong-v5", 16, backend="process", num_workers=2, seed=0)
    return compare("16 Pong, make_atari, process", compiled_loop(env, turns=2), peers)


def normalizers() -> list[Row]:
    plain, inner = (make("HalfCheetah-v5", 16, backend="process", num_workers=2) for _ in range(2))
    ours = compiled_loop(RewardNormEnv(ObsNormEnv(inner)), turns=12)
    peers = {"ours without them": compiled_loop(plain, turns=12)}
    return compare("16 HalfCheetah, both normalisers", ours, peers)


CASES = [pong, normalizers]
