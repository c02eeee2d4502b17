"""Rewards with several objectives, and wrappers that join them."""

from functools import partial

import gymnasium
import mo_gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformReward
from mo_gymnasium.wrappers import LinearReward, MOClipReward

from mindspore_envs import EnvFailure, make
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
    assert_same(
        paid(python_env(TREASURE, 2, wrappers=[HALVES], reward_shape=())), (-0.15, -0.15), 1e-6
    )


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
    with pytest.raises(EnvFailure, match="If that shape is meant") as refusal:
        paid(build(TREASURE, 2, wrappers=[wrapper]))
    declared = eval(f"dict({str(refusal.value).split('`')[1]})")
    in_factory = build(lambda: wrapper(mo_gymnasium.make(TREASURE)), 2, **declared)
    for env in (in_factory, build(TREASURE, 2, wrappers=[wrapper], **declared)):
        assert_same(paid(env), (expected, expected), 1e-6)


def test_totals_leave_out_wrappers_that_keep_the_shape(build):
    env = build(TREASURE, 2, wrappers=[HALVES, ClipRewardEnv], reward_shape=())
    assert_same(paid(env), (-1, -0.15), 1e-6)
    env = build(TREASURE, 2, wrappers=[partial(MOClipReward, idx=0, min_r=0, max_r=0.5)])
    assert_same(paid(env)[0], [0.5, -1])


def test_a_wrapper_may_join_the_agents_rewards(build):
    env = build(Relay, 2, wrappers=[partial(TransformReward, func=np.mean)], reward_shape=())
    assert_same(paid(env, [[0, 1, 2]] * 2), (11, 11))


def test_a_wrapper_may_declare_its_shape_itself(build):
    class Best(gymnasium.RewardWrapper):
        reward_space = spaces.Box(-9, 9, ())

        def reward(self, reward):
            return reward.max()

    class Longer(gymnasium.RewardWrapper):
        reward_space = spaces.Box(-9, 9, (3,))

        def reward(self, reward):
            return np.append(reward, 2)

    assert_same(paid(build(TREASURE, 2, wrappers=[Best])), (0.7, -0.3), 1e-6)
    assert_same(paid(build(TREASURE, 2, wrappers=[Longer, Best])), (2, 2))
    doubled = partial(TransformReward, func=lambda reward: 2 * reward)
    env = build(TREASURE, 2, wrappers=[Longer, doubled])
    assert_same(paid(env), ([1.4, -2, 4], [0.7, -1, 2]), 1e-6)


class Foragers(gymnasium.Env):
    """Like lbforaging and rware, it pays a list with an entry for each agent, unannounced."""

    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, [1, 0.5 * action], False, False, {}


@pytest.mark.extended_with("process")
def test_a_list_of_rewards_is_declared_to_make(python_env):
    with pytest.raises(EnvFailure, match=r"give make `reward_shape=\(2,\)`"):
        paid(python_env(Foragers, 2))
    assert_same(paid(python_env(Foragers, 2, reward_shape=(2,))), ([1, 0.5], [1, 0.5]))


def test_totals_count_each_step_once_beneath_wrappers_that_keep_a_declared_shape(build):
    negated = partial(TransformReward, func=np.negative)
    env = build(Foragers, 2, wrappers=[negated, negated, negated], reward_shape=2)
    assert_same(paid(env), ([-1, -0.5], [1, 0.5]))
    info = env.step_with_info([0, 0])[3]
    assert_same((info["episode_return"][1], info["episode_length"][1]), ([2, 0.5], 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward_shape": (0,)}, "reward_shape must be at least 1"),
        ({"reward_shape": "2"}, "reward_shape must be an integer"),
        ({"reward_shape": 10**12}, "memory"),
        ({"reward_shape": (), "backend": "compiled"}, "Leave reward_shape out"),
    ],
)
def test_a_bad_declaration_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make("CartPole-v1", 2, **options)
