"""Compiled environments"""

from collections.abc import Iterator

import gymnasium

from benchmarks.contenders import compiled_loop, foreign, python_loop
from benchmarks.timing import Contender, Row, compare
from mindspore_envs import make


def _ours(env_id: str, size: int) -> Contender:
    turns = max(2, min(64, 2**20 // size))
    return compiled_loop(make(env_id, size, backend="compiled", seed=0), turns)


def _against_all(env_id: str) -> Iterator[Row]:
    import envpool

    for size in (4096, 65536):
        peers = {
            "gymnax": foreign("gymnax", "stepping", env_id, size, "threefry2x32"),
            "gymnax rbg": foreign("gymnax", "stepping", env_id, size, "unsafe_rbg"),
            "EnvPool": python_loop(envpool.make_gymnasium(env_id, num_envs=size), steps=1),
        }
        if env_id == "CartPole-v1":
            peers["Gymnasium's NumPy vector"] = python_loop(gymnasium.make_vec(env_id, size), 8)
        yield from compare(f"{size:,} {env_id[:-3]}, compiled", _ours(env_id, size), peers)


def cartpole() -> Iterator[Row]:
    return _against_all("CartPole-v1")


def pendulum() -> Iterator[Row]:
    return _against_all("Pendulum-v1")


def acrobot() -> Iterator[Row]:
    return _against_all("Acrobot-v1")


def scaling() -> list[Row]:
    peers = {"ours at 100,000": _ours("CartPole-v1", 100_000)}
    return compare("1,000,000 CartPole, compiled", _ours("CartPole-v1", 1_000_000), peers)


CASES = [cartpole, pendulum, acrobot, scaling]
