"""A change to a buffer is whole or absent, wherever Ctrl-C lands in it."""

import itertools
import signal

import numpy as np
import pytest

from mindspore_envs import FrameStackEnv, ReplayBuffer, Rollout
from tests.interrupting import interrupted_at
from tests.scripted import Counter
from tests.support import ROOT, numpy

REPLAY = str(ROOT / "mindspore_envs" / "replay")


@pytest.fixture(autouse=True)
def _python_handler():
    """A shell's background job inherits SIGINT as ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def pressed_twice_at(line, function):
    """Return whether `function` got as far as that many lines of the buffer's code."""
    presses = []

    def press_twice():
        presses.append(line)
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    def in_replay(code):
        return code.co_filename.startswith(REPLAY)

    is_interrupted = interrupted_at(line, function, in_replay, press_twice)
    assert is_interrupted or not presses, "The interrupt was lost."
    return is_interrupted


def is_same(state, other):
    return all(np.array_equal(state[key], other[key]) for key in state)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["add", "add_episode", "update_priorities", "set_state"])
def test_a_change_is_whole_or_absent(build, change):
    env = FrameStackEnv(build(Counter, 2, seed=0), 2)
    steps = numpy(Rollout(env, lambda _: np.ones(2, np.int32), 4)(env.reset())[1])
    episode = {
        "observations": np.ones((3, 3), np.float32),
        "actions": [1, 2],
        "rewards": [1.0, 2.0],
        "terminations": [False, True],
        "truncations": [False, False],
    }

    def filled(times=1):
        buffer = ReplayBuffer(env, 12, prioritized=True, seed=0)
        for _ in range(times):
            buffer.add(steps)
        return buffer

    arguments = {
        "add": [steps],
        "add_episode": [episode],
        "update_priorities": [np.arange(3), np.full(3, 7.0)],
        "set_state": [filled(2).get_state()],
    }[change]
    buffer = filled()
    absent = buffer.get_state()
    getattr(buffer, change)(*arguments)
    whole, outcomes = buffer.get_state(), []
    for line in itertools.count(step=3):
        buffer = filled()
        if not pressed_twice_at(line, lambda: getattr(buffer, change)(*arguments)):  # noqa: B023
            break
        state = buffer.get_state()
        outcomes.append(is_same(state, whole))
        assert outcomes[-1] != is_same(state, absent)
    assert outcomes[-1]
