"""The keys of a saved state, and what a restored object goes on with."""

import numpy as np
import pytest
from gymnasium import spaces

from mindspore_envs import FrameStackEnv, ObsNormEnv, ReplayBuffer, RewardNormEnv, Rollout, Space
from mindspore_envs.checking import random_policy
from tests.scripted import Counter, Echo
from tests.scripted.compiled import CompiledCounter
from tests.support import assert_same, numpy


def counters(build, **options):
    return build(CompiledCounter(max_steps=99, jit=False), 2, seed=0, **options)


@pytest.mark.parametrize(
    ("make_owner", "key"),
    [
        (counters, "state.total"),
        (lambda build: build(Counter, 2, resumable=True), "total"),
        (lambda build: ReplayBuffer(counters(build), 4), "reward"),
    ],
    ids=["compiled", "python", "buffer"],
)
def test_a_state_must_have_exactly_the_keys_that_its_owner_saves(build, make_owner, key):
    owner = make_owner(build)
    state = owner.get_state()
    with pytest.raises(ValueError, match=r"differ in \['spare'\]"):
        owner.set_state(state | {"spare": state[key]})
    with pytest.raises(ValueError, match=rf"differ in \['{key}'\]"):
        owner.set_state({name: array for name, array in state.items() if name != key})


def test_two_wrappers_of_one_kind_each_restore_their_own_memory(build):
    env, resumed = (FrameStackEnv(FrameStackEnv(counters(build), 2), 3) for _ in range(2))
    env.reset()
    for _ in range(5):
        env.step([1, 2])
    state = env.get_state()
    assert {key.split(".")[2] for key in state if key.startswith("wrapper.")} == {"0", "1"}
    np.savez("state.npz", **state)
    # The step at which each frame was seen: three stacks of two, oldest first.
    times = np.arange(2, 5)[:, None] + np.arange(2)
    for source in (state, "state.npz"):
        assert numpy(resumed.set_state(source))[0, ..., 0].tolist() == times.tolist()
        assert numpy(resumed.step([1, 2])[0])[1, ..., 1].tolist() == (2 * (times + 1)).tolist()


def test_an_episode_that_is_over_cannot_enter_a_batch_that_resets_itself(build):
    waiting = counters(build, autoreset=False)
    waiting.reset()
    waiting.step([3, 0])
    with pytest.raises(ValueError, match="Build with autoreset=False"):
        counters(build).set_state(waiting.get_state())


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_new_transition_gets_the_greatest_priority_there_has_been(build, is_restored):
    env, seen = counters(build), np.zeros((1, 2, 3), np.float32)
    zeros, info = np.zeros((1, 2), np.int32), {"next_observation": seen}
    step = {"observation": seen, "action": zeros, "reward": zeros, "done": zeros > 0}
    step["info"] = info | {"terminated": zeros > 0}
    buffer, other = (ReplayBuffer(env, 8, prioritized=True, alpha=0.5, seed=0) for _ in range(2))
    buffer.add(step)
    buffer.update_priorities([0, 1], [64.0, 1.0])
    buffer.update_priorities([0, 1], [4.0, 9.0])
    if is_restored:
        other.set_state(buffer.get_state())
        buffer = other
    buffer.add(step)
    batch, priorities = numpy(buffer.sample(200, beta=1)), np.sqrt(np.float32([4, 9, 64, 64]))
    assert set(batch["index"]) == {0, 1, 2, 3}
    assert_same(batch["weight"], priorities.min() / priorities[batch["index"]], 1e-5)


@pytest.mark.parametrize("flipped", ["wrapper.frbmes.0.", "wrapper.frames.1.", "wrapper.frames,0."])
def test_a_cell_starts_afresh_if_it_is_new_but_not_if_its_name_is_damaged(build, flipped):
    env = FrameStackEnv(counters(build), 2)
    env.reset()
    env.step([1, 2])
    state = env.get_state()
    with pytest.raises(ValueError, match="damaged: no cell saves"):
        env.set_state({key.replace("wrapper.frames.0.", flipped): state[key] for key in state})
    np.savez("state.npz", **state)
    with np.load("state.npz") as file:
        assert_same(RewardNormEnv(env).set_state(file), env.set_state(state))


class Scaled(CompiledCounter):
    def __init__(self, scales):
        super().__init__(jit=False)
        self.scales = np.array(scales)

    def step(self, state, action, rng):
        return self.scales[action], False


def echo(build, space):
    return build(lambda: Echo(space), 2)


@pytest.mark.parametrize(
    ("make_owner", "saved", "own", "message"),
    [
        (lambda b, x: RewardNormEnv(counters(b), x), 0.9, 0.5, "discount is 0.9.*needs 0.5"),
        (lambda b, x: ObsNormEnv(counters(b), clip=x), 5, 2, "clip is 5.*needs 2"),
        (lambda b, x: b(Scaled(x), 2), [1, 2, 3, 4], [1, 2, 3, 5], "self.scales"),
        (lambda b, x: Space(spaces.Discrete(x), (2,)), 3, 4, "0 to 2.*0 to 3"),
        (lambda b, x: ReplayBuffer(counters(b), 4, n_step=x), 1, 3, "n_step is 1.*needs 3"),
        (lambda b, x: ReplayBuffer(counters(b), 4, gamma=x), 0.9, 0.5, "gamma is 0.9"),
        (lambda b, x: ReplayBuffer(echo(b, spaces.Discrete(x)), 4), 3, 4, "0 to 2.*0 to 3"),
        (
            lambda b, x: ReplayBuffer(echo(b, spaces.Dict({x: spaces.Discrete(2)})), 4),
            "left",
            "right",
            "observation space is.*left.*right",
        ),
    ],
)
def test_a_state_belongs_to_one_set_up(build, make_owner, saved, own, message):
    state = make_owner(build, saved).get_state()
    with pytest.raises(ValueError, match=message):
        make_owner(build, own).set_state(state)
    make_owner(build, saved).set_state(state)


def test_a_buffer_refuses_values_that_it_cannot_have_saved(build):
    env = build(Counter, 2, seed=0)
    buffer = ReplayBuffer(env, 20, prioritized=True, seed=0)
    buffer.add(Rollout(env, random_policy(env), 8)(env.reset())[1])
    before = buffer.get_state()
    changes = [("priorities", value) for value in (np.nan, -1, np.inf, 0)]
    changes += [("greatest", np.nan), ("greatest", 0), ("links", 99), ("is_real", False)]
    for key, value in changes:
        array = before[key].copy()
        array.flat[0] = value
        with pytest.raises(ValueError, match="damaged"):
            buffer.set_state(before | {key: array})
        np.testing.assert_equal(buffer.get_state(), before)
