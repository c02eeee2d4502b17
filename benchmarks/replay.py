"""Replay and resuming"""

import functools
import resource
from collections.abc import Iterator
from typing import Any

import gymnasium
import mindspore as ms
import numpy as np
import psutil
from gymnasium.spaces import Box
from gymnasium.wrappers import FlattenObservation, TransformObservation

from benchmarks.contenders import compiled_loop
from benchmarks.memory import peak_growth
from benchmarks.timing import Contender, Row, compare
from mindspore_envs import Environment, FrameStackEnv, ReplayBuffer, Rollout, jit, make, make_atari
from mindspore_envs.checking import random_policy
from mindspore_envs.core.nests import map_leaves
from mindspore_envs.wrappers import FrameStack

CAPACITY, BATCH, WIDTH, STEPS = 10**6, 256, 16, 128
CALLS = 8


def _cheetahs() -> Environment:
    """Only its spaces are used."""
    return make("HalfCheetah-v5", WIDTH, backend="compiled", env_kwargs={"jit": False})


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


def _adding_in_a_graph(buffer: ReplayBuffer, trajectory: dict[str, Any]) -> Contender:
    @jit
    def add(trajectory: dict[str, Any]) -> ms.Tensor:
        for _ in range(CALLS):
            buffer.add(trajectory)
        return trajectory["done"]

    return lambda: CALLS * add(trajectory).asnumpy().size


def _in_a_graph(buffer: ReplayBuffer) -> Contender:
    @ms.jit
    def sample() -> ms.Tensor:
        for _ in range(CALLS - 1):
            buffer.sample(BATCH)
        return buffer.sample(BATCH)["reward"]

    return lambda: CALLS * len(sample().asnumpy())


def _beside_cpprb(prioritized: bool) -> Iterator[Row]:
    import cpprb

    env, kind = _cheetahs(), "prioritised" if prioritized else "uniform"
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
    # cpprb is always given arrays. Only "Adding arrays" spares us the reading of tensors.
    tensors = map_leaves(ms.Tensor, part)
    adding = {"cpprb": _repeating(lambda: peer.add(**rows), STEPS * WIDTH)}
    sampling = {"cpprb": _repeating(lambda: peer.sample(BATCH), BATCH)}
    for work, contender, peers in [
        (f"Adding, {kind}, eager", _repeating(lambda: ours.add(tensors), STEPS * WIDTH), adding),
        (f"Adding arrays, {kind}", _repeating(lambda: ours.add(part), STEPS * WIDTH), adding),
        (f"Adding, {kind}, in a graph", _adding_in_a_graph(ours, tensors), adding),
        (f"Sampling, {kind}, eager", _repeating(lambda: ours.sample(BATCH), BATCH), sampling),
        (f"Sampling, {kind}, in a graph", _in_a_graph(ours), sampling),
    ]:
        yield from compare(work, contender, peers)


def uniform() -> Iterator[Row]:
    return _beside_cpprb(False)


def prioritised() -> Iterator[Row]:
    return _beside_cpprb(True)


def scaling() -> list[Row]:
    env = _cheetahs()
    large, small = (_in_a_graph(_filled(env, size, True)) for size in (10 * CAPACITY, CAPACITY))
    return compare("Sampling, prioritised, from ten million", large, {"ours at a million": small})


def memory() -> Iterator[Row]:
    env = _cheetahs()
    _filled(env, 1000 * WIDTH, True)  # What any size costs: numba, and a trajectory.
    data = CAPACITY * 4 * (17 + 6 + 1) / 2**20
    growth = peak_growth(functools.partial(_filled, env, CAPACITY, True))
    yield Row("Memory of a prioritised buffer", "the data", growth, data, [growth / data], "MiB")


def _newest_frame(env: gymnasium.Env) -> gymnasium.Env:
    return TransformObservation(env, lambda stack: stack[-1], Box(0, 255, (84, 84), np.uint8))


def _breakout(*wrappers: Any) -> Environment:
    """Played at random, its lives are short, and each new one costs a frame more."""
    return make_atari("ALE/Breakout-v5", 4, seed=0, wrappers=wrappers)


def _played(env: Environment) -> dict[str, Any]:
    with env:
        trajectory = Rollout(env, random_policy(env), 250)(env.reset())[1]
    return map_leaves(ms.Tensor.asnumpy, trajectory)


def atari_sampling() -> list[Row]:
    env, flat_env = _breakout(), _breakout(FlattenObservation)
    shared, whole = (_filled(x, 50_000, False, _played(x)) for x in (env, flat_env))
    ours, theirs = (_repeating(functools.partial(x.sample, 32), 32) for x in (shared, whole))
    return compare("Sampling 32 of Atari, eager", ours, {"ours with whole stacks": theirs})


def _memory_of_atari(stacker: str, env: Environment) -> Iterator[Row]:
    played = _played(env)
    stacks = CAPACITY * played["observation"][0, 0].nbytes / 2**20
    # Watching so many pages would take minutes. Linux keeps the peak itself, in KiB.
    before = psutil.Process().memory_info().rss / 2**20
    _filled(env, CAPACITY, False, played, 1.1)
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10 - before
    title = f"Memory of a million Atari transitions, {stacker}"
    yield Row(title, "whole stacks", growth, stacks, [growth / stacks], "MiB")


def frames_of_make_atari() -> Iterator[Row]:
    return _memory_of_atari("`make_atari`", _breakout())


def frames_of_wrapper() -> Iterator[Row]:
    return _memory_of_atari("`FrameStack`", _breakout(_newest_frame, FrameStack))


def frames_of_cell() -> Iterator[Row]:
    return _memory_of_atari("`FrameStackEnv`", FrameStackEnv(_breakout(_newest_frame), 4))


def resumable() -> list[Row]:
    kept, plain = (compiled_loop(make("CartPole-v1", 64, resumable=x), 8) for x in (True, False))
    return compare("64 CartPole, serial, resumable", kept, {"ours without it": plain})


ATARI = [atari_sampling, frames_of_make_atari, frames_of_wrapper, frames_of_cell]
CASES = [uniform, prioritised, scaling, memory, *ATARI, resumable]
