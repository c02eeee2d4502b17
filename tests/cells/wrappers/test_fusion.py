"""A call is one operator, however many normalisers and recorders stand behind it."""

import pytest
from mindspore import Tensor

from mindspore_envs import (
    BatchedEnvironment,
    FrameStackEnv,
    ObsNormEnv,
    RewardNormEnv,
    Rollout,
    Wrapper,
)
from mindspore_envs.bridge import function
from tests.support import in_mode

ACTION = Tensor([1, 0])


class Subclassed(BatchedEnvironment):
    pass


def push(observation):
    return ACTION


@pytest.fixture
def launches(monkeypatch):
    """An entry for each host operator that a graph runs."""
    seen, original = [], function._callback

    def counting(*arguments):
        callback = original(*arguments)
        return lambda *inputs: seen.append(1) or callback(*inputs)

    monkeypatch.setattr(function, "_callback", counting)
    return seen


def normalised(env):
    return RewardNormEnv(ObsNormEnv(env))


@pytest.mark.parametrize(
    ("around", "a_step", "a_rollout_step"),
    [
        (lambda env: env, 1, 1),
        (normalised, 1, 1),
        (lambda env: normalised(FrameStackEnv(env)), 1, 1),
        (lambda env: normalised(Wrapper(env)), 2, 3),
        (lambda env: ObsNormEnv(Subclassed("CartPole-v1", 2)), 2, 3),
    ],
    ids=["plain", "normalised", "stacked", "behind a user's wrapper", "a user's subclass"],
)
@pytest.mark.extended_with("behind a user's wrapper", "a user's subclass")
def test_operators_a_step(build, launches, around, a_step, a_rollout_step):
    env = around(build("CartPole-v1", 2))
    observation = env.reset()
    in_mode("jit", env.step)(ACTION)
    assert len(launches) == a_step
    launches.clear()
    in_mode("jit", Rollout(env, push, 3))(observation)
    # One begins the trajectory and one fetches it. Another announces changes of statistics.
    announces = a_rollout_step == 1 and isinstance(env, RewardNormEnv)
    assert len(launches) == 3 * a_rollout_step + 2 + announces
