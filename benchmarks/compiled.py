"""Compiled environments"""

from collections.abc import Iterator

import gymnasium

from benchmarks.contenders import GENERATORS, compiled_loop, foreign, python_loop
from benchmarks.timing import Contender, Row, compare
from mindspore_envs import make

SIZES = (4096, 65536)


def _ours(env_id: str, size: int, with_info: bool = False) -> Contender:
    turns = max(2, min(64, 2**20 // size))
    return compiled_loop(make(env_id, size, backend="compiled", seed=0), turns, with_info)


def _numpy_cartpole(size: int) -> dict[str, Contender]:
    return {"Gymnasium's NumPy vector": python_loop(gymnasium.make_vec("CartPole-v1", size), 8)}


def _without_info(env_id: str) -> Iterator[Row]:
    """JAX drops the info that nothing reads, and the NumPy CartPole's is empty."""
    for size in SIZES:
        peers = {
            f"gymnax ({name})": foreign("gymnax", "stepping", env_id, size, generator)
            for name, generator in GENERATORS.items()
        }
        if size == SIZES[-1]:
            peers["gymnax without resets"] = foreign("gymnax", "bare", env_id, size, "unsafe_rbg")
        if env_id == "CartPole-v1":
            peers |= _numpy_cartpole(size)
        yield from compare(f"{size:,} {env_id[:-3]}", _ours(env_id, size), peers)


def cartpole() -> Iterator[Row]:
    return _without_info("CartPole-v1")


def with_info() -> list[Row]:
    ours = _ours("CartPole-v1", SIZES[0], with_info=True)
    return compare(f"{SIZES[0]:,} CartPole, with info", ours, _numpy_cartpole(SIZES[0]))


def pendulum() -> Iterator[Row]:
    return _without_info("Pendulum-v1")


def acrobot() -> Iterator[Row]:
    return _without_info("Acrobot-v1")


def scaling() -> list[Row]:
    peers = {"ours at 100,000": _ours("CartPole-v1", 100_000)}
    return compare("1,000,000 CartPole", _ours("CartPole-v1", 1_000_000), peers)


CASES = [cartpole, with_info, pendulum, acrobot, scaling]
