"""Each stacked frame is stored once, whatever stacked it, and samples are what was added."""

import tracemalloc
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, TransformObservation

from mindspore_envs import FrameStackEnv, ReplayBuffer, Rollout, make_atari
from mindspore_envs.checking import random_policy
from mindspore_envs.core import arguments
from mindspore_envs.core.nests import leaves, map_leaves
from mindspore_envs.wrappers import FrameStack
from tests.support import assert_same, numpy

FRAME = spaces.Box(0, 255, (32, 32), np.uint8)


class Noise(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space=FRAME):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), 1.0, self.time == 20, False, {}


def in_dict():
    return Noise(spaces.Dict(camera=FRAME, speed=spaces.Box(0, 1, (2,))))


def newest_first(env):
    return TransformObservation(env, lambda stack: stack[::-1], env.observation_space)


def check_against_rollouts(env, rollouts, steps, capacity):
    """Gives the bytes that are stored for each transition."""
    buffer = ReplayBuffer(env, capacity, n_step=3, seed=0)
    rollout, observation, parts = Rollout(env, random_policy(env), steps), env.reset(), []
    for _ in range(rollouts):
        observation, trajectory = rollout(observation)
        buffer.add(trajectory)
        parts.append(numpy(trajectory))
    whole, batch = map_leaves(lambda *x: np.concatenate(x), *parts), numpy(buffer.sample(400))
    first, instance = np.divmod(batch["index"], env.num_envs)
    last = first
    for _ in range(2):
        last = last + (~whole["done"][last, instance] & (last + 1 < rollouts * steps))
    assert whole["done"][last, instance].any()
    for key, column, time in [
        ("observation", whole["observation"], first),
        ("next_observation", whole["info"]["next_observation"], last),
    ]:
        assert_same(tuple(leaves(batch[key])), tuple(x[time, instance] for x in leaves(column)))
    return sum(array.nbytes for array in buffer.get_state().values()) / capacity


@pytest.mark.parametrize(
    ("source", "wrappers", "cell"),
    [
        (Noise, [FrameStack], None),
        (Noise, [partial(FrameStackObservation, stack_size=4)], None),
        (Noise, [partial(FrameStackObservation, stack_size=4, padding_type="zero")], None),
        (Noise, [], FrameStackEnv),
        (in_dict, [FrameStack], None),
        (in_dict, [], FrameStackEnv),
    ],
)
def test_a_stack_costs_little_more_than_a_frame(build, source, wrappers, cell):
    env = build(source, 2, seed=0, wrappers=wrappers)
    assert check_against_rollouts(cell(env) if cell else env, 8, 11, 120) < 1.3 * 32 * 32


def test_a_stack_that_does_not_shift_is_stored_whole(build):
    env = build(Noise, 2, seed=0, wrappers=[FrameStack, newest_first])
    assert 3 * 32 * 32 < check_against_rollouts(env, 8, 11, 120) < 4.4 * 32 * 32


def test_each_agents_stack_is_stored_once(build):
    env = FrameStackEnv(build("SimpleSpread-v0", 2, seed=0, env_kwargs={"jit": False}))
    stacks = sum(x.nbytes for x in leaves(numpy(env.reset()))) / 2
    assert check_against_rollouts(env, 4, 11, 80) < 0.4 * stacks


@pytest.mark.slow
def test_atari_across_lost_lives():
    with make_atari("ALE/Breakout-v5", 2, seed=0) as env:
        assert check_against_rollouts(env, 4, 60, 400) < 7600


def steps_of(frames, length):
    """A trajectory of one instance, whose episodes have `length` steps."""
    time = np.arange(len(frames) - 1)
    seen = np.maximum(time[:, None] + np.arange(-3, 1), (time - time % length)[:, None])
    following, done = np.c_[seen[:, 1:], time + 1], time % length == length - 1
    steps = {"observation": frames[seen], "action": 0 * time, "reward": time, "done": done}
    info = {"terminated": done, "next_observation": frames[following]}
    return map_leaves(lambda array: array[:, None], steps | {"info": info})


def test_filling_saving_and_loading_take_little_more_than_the_frames(build):
    env, capacity = build(Noise, 1, wrappers=[FrameStack]), 20_000
    steps = steps_of(np.random.default_rng(0).integers(0, 256, (201, 32, 32), np.uint8), 50)
    frames = capacity * 32 * 32
    tracemalloc.start()
    try:
        buffer = ReplayBuffer(env, capacity)
        for _ in range(3 * capacity // 200):
            buffer.add(steps)
        assert tracemalloc.get_traced_memory()[1] < 1.25 * frames
        np.savez("buffer.npz", **buffer.get_state())
        buffer.set_state("buffer.npz")
        # NumPy writes a file through a buffer of its own, of 16 MiB.
        assert tracemalloc.get_traced_memory()[1] < 2.4 * frames + 2**24
    finally:
        tracemalloc.stop()


def test_a_buffer_that_will_not_fit_is_refused_early_and_keeps_what_it_has(build, monkeypatch):
    monkeypatch.setattr(arguments, "usable_memory", lambda: 100_000 * 2 * 32 * 32)
    env = build(Noise, 1, wrappers=[FrameStack])
    with pytest.raises(ValueError, match="would need at least"):
        ReplayBuffer(env, 200_000)
    steps = steps_of(np.random.default_rng(0).integers(0, 256, (201, 32, 32), np.uint8), 200)
    steps["info"]["next_observation"] = steps["observation"][:, :, ::-1]
    buffer = ReplayBuffer(env, 100_000, seed=0)
    with pytest.raises(ValueError, match="Nothing was added"):
        for _ in range(25):
            before = buffer.get_state()
            buffer.add(steps)
    np.testing.assert_equal(buffer.get_state(), before)
