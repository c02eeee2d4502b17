"""Rewards with several objectives, and wrappers that join them."""

from functools import partial

import gymnasium
import mo_gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformReward
from mo_gymnasium.wrappers import LinearReward, MOClipReward

from mindspore_envs import EnvFailure
from mindspore_envs.wrappers import ClipRewardEnv
from tests.scripted.teams import Relay
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TREASURE, DOWN = "deep-sea-treasure-v0", 1
HALVES = partial(LinearReward, weight=np.array([0.5, 0.5]))


def paid(env, action=(DOWN, DOWN)):
    env.reset()
    _, reward, _, info = env.step_with_info(list(action))
    return reward[1], info["episode_return"][1]


def test_linear_reward(python_env):
    assert_same(paid(python_env(TREASURE, 2, wrappers=[HALVES])), (-0.15, -0.15), 1e-6)


@pytest.mark.parametrize(
    ("wrapper", "expected"),
    [
        (HALVES, -0.15),
        (lambda env: TimeLimit(HALVES(env), 5), -0.15),
        (lambda env: HALVES(MOClipReward(env, 0, 0, 0.5)), -0.25),
        (partial(TransformReward, func=np.max), 0.7),
        (partial(TransformReward, func=lambda reward: np.append(reward, 2)), [0.7, -1, 2]),
    ],
)
def test_the_reward_has_the_shape_that_the_wrappers_pay(build, wrapper, expected):
    in_factory = build(lambda: wrapper(mo_gymnasium.make(TREASURE)), 2)
    for env in (in_factory, build(TREASURE, 2, wrappers=[wrapper])):
        assert_same(paid(env), (expected, expected), 1e-6)


def test_totals_leave_out_wrappers_that_keep_the_shape(build):
    env = build(TREASURE, 2, wrappers=[HALVES, ClipRewardEnv])
    assert_same(paid(env), (-1, -0.15), 1e-6)
    env = build(TREASURE, 2, wrappers=[partial(MOClipReward, idx=0, min_r=0, max_r=0.5)])
    assert_same(paid(env)[0], [0.5, -1])


def test_a_wrapper_may_join_the_agents_rewards(build):
    env = build(Relay, 2, wrappers=[partial(TransformReward, func=np.mean)])
    assert_same(paid(env, [[0, 1, 2]] * 2), (11, 11))


def test_finding_the_shape_moves_neither_the_instance_nor_its_wrapper(build):
    class Counts(gymnasium.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            return super().step(action)

    inner = Counts(mo_gymnasium.make(TREASURE))
    outer = Counts(HALVES(inner))
    assert build(outer).reward_space.shape == ()
    assert (inner.steps, outer.steps, inner.get_wrapper_attr("has_reset")) == (0, 0, False)


def test_a_wrapper_that_needs_the_simulator_is_told_to_declare_its_shape(build):
    class Deep(gymnasium.RewardWrapper):
        def reward(self, reward):
            return reward.sum() if self.unwrapped.pareto_front(1.0) else 0.0

    class Declared(Deep):
        reward_space = spaces.Box(-9, 9, ())

    with pytest.raises(EnvFailure, match=r"shape \(2,\), got \(\).*set reward_space"):
        paid(build(TREASURE, 2, wrappers=[Deep]))
    assert_same(paid(build(TREASURE, 2, wrappers=[Declared])), (-0.3, -0.3), 1e-6)
