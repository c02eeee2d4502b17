"""Normalisers that share, are subclassed, or meet agents that leave."""

import numpy as np
import pytest
from mindspore import Tensor

from mindspore_envs import ObsNormEnv, RewardNormEnv, Rollout, Wrapper
from tests.scripted import FATAL, Counter, Fragile
from tests.scripted.cells import always
from tests.scripted.teams import Relay
from tests.support import in_mode, numpy


def test_a_sharer_takes_the_others_settings_unless_given_its_own(build):
    learner = ObsNormEnv(build(Counter, 2), clip=0.5, warmup=1)
    learner.reset()
    shared, own = (ObsNormEnv(build(Counter), share=learner, clip=clip) for clip in (None, 3))
    assert [(each.clip, each.warmup) for each in (shared, own)] == [(0.5, 1), (3, 1)]
    assert numpy(shared.reset(options={"start": 9}))[1] == 0.5


class Hooked(ObsNormEnv):
    def observation(self, observation):
        return observation + 100

    def action(self, action):
        return action + 1

    def reward(self, reward):
        return -reward


@pytest.mark.parametrize("around", [lambda env: env, Wrapper], ids=["fused", "apart"])
@pytest.mark.slow_to_compile
@pytest.mark.extended_with("jit")
def test_a_subclass_has_its_hooks_called(build, around, either_mode):
    env = Hooked(around(build(Counter, 1)), warmup=99)
    trajectory = in_mode(either_mode, Rollout(env, always(Tensor([1])), 2))(env.reset())[1]
    assert trajectory["observation"][:, 0, :2].tolist() == [[100, 100], [101, 102]]
    assert trajectory["reward"].tolist() == [[-2], [-2]]
    env.send(Tensor([0]))
    assert numpy(env.recv()[3])["next_observation"][0, :2].tolist() == [103, 105]
    assert numpy(env.statistics.mean)[0] < 3
    assert ObsNormEnv(build(Counter), share=env).statistics is env.statistics


class HidesAlive(Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = env.observation_space["observation"]

    def observation(self, observation):
        return observation["observation"]


@pytest.mark.parametrize("around", [lambda env: env, HidesAlive])
def test_agents_that_have_left_are_not_counted(build, around):
    env = RewardNormEnv(around(build(Relay, 1)), discount=0)
    env.reset()
    for _ in range(4):
        env.step([[1, 2, 3]])
    paid = [11, 12, 13, 12, 13, 13, 11, 12, 13]
    assert numpy(env.statistics.count) == len(paid)
    assert numpy(env.statistics.var) == pytest.approx(np.var(paid))


def test_a_lost_episodes_zero_is_not_counted(build):
    env = RewardNormEnv(build(Fragile, 1, backend="process", max_restarts=1))
    env.reset()
    env.step([2])
    env.step([FATAL])
    assert (numpy(env.statistics.count), numpy(env.statistics.mean)) == (1, 2)


def test_statistics_are_not_applied_twice(build):
    env = ObsNormEnv(build(Counter))
    with pytest.raises(ValueError, match="normalised by these statistics already"):
        ObsNormEnv(env, share=env)
