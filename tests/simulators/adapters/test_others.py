"""dm_env and old Gym."""

import dm_env
import gym
import numpy as np
import pytest
from dm_control import suite
from mindspore import Tensor

from mindspore_envs import Rollout
from tests.scripted.cells import always
from tests.support import assert_same, in_mode, narrowed, numpy

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.slow
def test_dm_control_matches_itself(python_env):
    def balance(**kwargs):
        from dm_control import suite

        return suite.load("cartpole", "balance", {"time_limit": 0.05, **kwargs})

    env, raw = python_env(balance, 1, seed=5), balance(random=5)
    mode = "jit" if python_env.backend == "serial" else "eager"
    trajectory = in_mode(mode, Rollout(env, always(Tensor([[0.5]])), 10))(env.reset())[1]
    for time in range(10):
        if time % 5 == 0:
            first = raw.reset().observation["position"]
            assert_same(trajectory["observation"]["position"][time, 0], narrowed(first), 1e-6)
        step, info = raw.step([0.5]), trajectory["info"]
        assert_same(
            info["next_observation"]["velocity"][time, 0],
            narrowed(step.observation["velocity"]),
            1e-6,
        )
        assert_same(trajectory["reward"][time, 0], float(step.reward), 1e-6)
        assert (info["terminated"][time, 0], info["truncated"][time, 0]) == (False, step.last())


def test_shimmys_ids_work(build):
    env = build("dm_control/cartpole-swingup-v0", seed=2)
    expected = suite.load("cartpole", "swingup", {"random": 2}).reset().observation
    assert_same(env.reset(), narrowed(dict(expected)), 1e-6)


def test_a_dm_env_without_physics(build):
    class Coin(dm_env.Environment):
        def observation_spec(self):
            return dm_env.specs.Array((), float)

        def action_spec(self):
            return dm_env.specs.DiscreteArray(2)

        def reset(self):
            return dm_env.restart(0.0)

        def step(self, action):
            return (dm_env.termination if action else dm_env.truncation)(2.0, 1.0)

    env = build(Coin, 2)
    env.reset()
    _, reward, _, info = numpy(env.step_with_info([0, 1]))
    assert_same((reward, info["truncated"], info["terminated"]), ([2, 2], [1, 0], [0, 1]))


def test_four_value_gym(python_env):
    import gym

    class Track(gym.Env):
        """Action 1 reaches the time limit, 2 crashes, 3 crashes on the last allowed step."""

        observation_space = gym.spaces.Tuple([gym.spaces.Box(0, 99, (1,)), gym.spaces.Discrete(2)])
        action_space = gym.spaces.Discrete(4)

        def seed(self, seed=None):
            self.start = seed

        def reset(self):
            return [self.start], 0

        def step(self, action):
            info = {"TimeLimit.truncated": action == 1} if action % 2 else {}
            return ([action], 1), 1.0, action > 0, info

    env = python_env(Track, 4, seed=7)
    assert_same(env.reset(), ([[7], [8], [9], [10]], [0] * 4))
    info = env.step_with_info([0, 1, 2, 3])[3]
    assert_same((info["truncated"], info["terminated"]), ([0, 1, 0, 0], [0, 0, 1, 1]))
    assert_same(info["next_observation"], ([[0], [1], [2], [3]], [1] * 4))


def test_the_last_gym(build):
    env, raw = build(lambda: gym.make("MountainCar-v0"), seed=1), gym.make("MountainCar-v0")
    assert_same(env.reset(), raw.reset(seed=1)[0])
    for _ in range(200):
        observation, reward, _, info = env.step_with_info(2)
        assert_same((observation, reward, info["terminated"], info["truncated"]), raw.step(2)[:4])
    assert np.all(numpy(info["truncated"]))
