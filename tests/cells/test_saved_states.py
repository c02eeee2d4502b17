"""The keys of a saved state, and what a restored object goes on with."""

import numpy as np
import pytest

from mindspore_envs import FrameStackEnv, ReplayBuffer
from tests.scripted import Counter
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
