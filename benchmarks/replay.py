"""Replay and resuming"""

import functools
from collections.abc import Iterator
from typing import Any

import mindspore as ms
import numpy as np
from gymnasium.wrappers import FlattenObservation

from benchmarks.contenders import compiled_loop
from benchmarks.memory import peak_growth
from benchmarks.timing import Contender, Row, compare
from mindspore_envs import Environment, ReplayBuffer, Rollout, make, make_atari
from mindspore_envs.checking import random_policy
from mindspore_envs.core.nests import map_leaves

CAPACITY, BATCH, WIDTH, STEPS = 10**6, 256, 16, 128
CALLS = 8


def _trajectory(env: Environment, steps: int) -> dict[str, Any]:
    """Random numbers of HalfCheetah's shapes. It ends where it began, and so can be repeated."""
    rng, lead = np.random.default_rng(0), (steps, env.num_envs)
    seen = rng.random(lead + env.observation_space.feature_shape, np.float32)
    done = np.zeros(lead, bool)
    done[999::1000] = True
    return {
        "observation": seen,
        "action": rng.random(lead + env.action_space.feature_shape, np.float32),
        "reward": rng.random(lead, np.float32),
        "done": done,
        "info": {"terminated": done & False, "next_observation": np.roll(seen, -1, 0)},
    }


def _filled(
    env: Environment, capacity: int, prioritized: bool, part: Any = None, laps: float = 1
) -> ReplayBuffer:
    buffer = ReplayBuffer(env, capacity, prioritized=prioritized)
    part = part or _trajectory(env, 1000)
    for _ in range(int(laps * capacity) // part["done"].size + 1):
        buffer.add(part)
    return buffer


def _repeating(call: Any, count: int) -> Contender:
    def run() -> int:
        for _ in range(CALLS):
            call()
        return CALLS * count

    return run


def _in_a_graph(buffer: ReplayBuffer) -> Contender:
    @ms.jit
    def sample() -> ms.Tensor:
        for _ in range(CALLS - 1):
            buffer.sample(BATCH)
        return buffer.sample(BATCH)["reward"]

    return lambda: CALLS * len(sample().asnumpy())


def _beside_cpprb(prioritized: bool) -> Iterator[Row]:
    import cpprb

    env, kind = make("HalfCheetah-v5", WIDTH), "prioritised" if prioritized else "uniform"
    ours, part = _filled(env, CAPACITY, prioritized), _trajectory(env, STEPS)
    shapes = {"obs": 17, "act": 6, "rew": 1, "next_obs": 17, "done": 1}
    # It stores both observations, which is its fastest form.
    peer = (cpprb.PrioritizedReplayBuffer if prioritized else cpprb.ReplayBuffer)(
        CAPACITY, {key: {"shape": shape} for key, shape in shapes.items()}
    )
    following = part["info"]["next_observation"]
    values = [part["observation"], part["action"], part["reward"], following, part["done"]]
    rows = {key: x.reshape(STEPS * WIDTH, -1) for key, x in zip(shapes, values, strict=True)}
    while peer.get_stored_size() < CAPACITY:
        peer.add(**rows)
    tensors = map_leaves(ms.Tensor, part)
    adding = {"cpprb": _repeating(lambda: peer.add(**rows), STEPS * WIDTH)}
    sampling = {"cpprb": _repeating(lambda: peer.sample(BATCH), BATCH)}
    for work, contender, peers in [
        (f"Adding, {kind}, eager", _repeating(lambda: ours.add(tensors), STEPS * WIDTH), adding),
        (f"Sampling, {kind}, eager", _repeating(lambda: ours.sample(BATCH), BATCH), sampling),
        (f"Sampling, {kind}, in a graph", _in_a_graph(ours), sampling),
    ]:
        yield from compare(work, contender, peers)


def uniform() -> Iterator[Row]:
    return _beside_cpprb(False)


def prioritised() -> Iterator[Row]:
    return _beside_cpprb(True)


def scaling() -> list[Row]:
    env = make("HalfCheetah-v5", WIDTH)
    large, small = (_in_a_graph(_filled(env, size, True)) for size in (10 * CAPACITY, CAPACITY))
    return compare("Sampling, prioritised, from ten million", large, {"ours at a million": small})


def memory() -> Iterator[Row]:
    env = make("HalfCheetah-v5", WIDTH)
    _filled(env, 1000 * WIDTH, True)  # What any size costs: numba, and a trajectory.
    data = CAPACITY * 4 * (17 + 6 + 1) / 2**20
    growth = peak_growth(functools.partial(_filled, env, CAPACITY, True))
    yield Row("Memory of a prioritised buffer", "the data", growth, data, [growth / data], "MiB")


def atari() -> Iterator[Row]:
    """Breakout played at random, whose lives are short: each new one costs a frame more."""
    with make_atari("ALE/Breakout-v5", 4, seed=0) as env:
        played = map_leaves(
            ms.Tensor.asnumpy, Rollout(env, random_policy(env), 250)(env.reset())[1]
        )
    with make_atari("ALE/Breakout-v5", 4, wrappers=[FlattenObservation]) as flat_env:
        flat = map_leaves(lambda x: x.reshape(*x.shape[:2], -1) if x.ndim > 2 else x, played)

    shared, whole = _filled(env, 50_000, False, played), _filled(flat_env, 50_000, False, flat)
    ours, theirs = (_repeating(functools.partial(x.sample, 32), 32) for x in (shared, whole))
    yield from compare("Sampling 32 of Atari, eager", ours, {"ours with whole stacks": theirs})
    stacks = CAPACITY * played["observation"][0, 0].nbytes / 2**20
    growth = peak_growth(lambda: _filled(env, CAPACITY, False, played, 1.2), repeats=1)
    title = "Memory of a million Atari transitions"
    yield Row(title, "whole stacks", growth, stacks, [growth / stacks], "MiB")


def resumable() -> list[Row]:
    kept, plain = (compiled_loop(make("CartPole-v1", 64, resumable=x), 8) for x in (True, False))
    return compare("64 CartPole, serial, resumable", kept, {"ours without it": plain})


CASES = [uniform, prioritised, scaling, memory, atari, resumable]
