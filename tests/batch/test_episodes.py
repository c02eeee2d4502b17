"""No engine assumes a scalar reward: totals take their axes from the spec."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from mindspore_envs import CompiledGame, EnvConfig, EnvState
from mindspore_envs.batch.driver import Driver
from mindspore_envs.batch.options import Options
from mindspore_envs.engines.compiled import CompiledEngine
from mindspore_envs.engines.registry import open_driver

BIT = spaces.Discrete(2)


class TwoObjectives(CompiledGame[EnvConfig, EnvState]):
    """Pays (1, the action). Action 1 ends the episode."""

    observation_space = action_space = BIT
    reward_space = spaces.Box(0, 1, (2,))

    def reset(self, state, rng):
        pass

    def step(self, state, action, rng):
        return (1.0, 1.0 * action), action == 1

    def observe(self, state):
        return 0


class TwoObjectivesVector(VectorEnv):
    num_envs, single_observation_space, single_action_space = 2, BIT, BIT
    reward_space = spaces.Box(0, 1, (2,))
    metadata = {"autoreset_mode": "SameStep"}

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, int), {}

    def step(self, action):
        zeros = np.zeros(2, int)
        return zeros, np.c_[[1.0, 1.0], action], action == 1, zeros == 1, {"final_obs": zeros}


def compiled(jit):
    options = Options(2)
    return Driver(CompiledEngine(TwoObjectives(jit=jit), options), options)


@pytest.mark.parametrize("kind", ["kernel", "interpreter", "vector"])
def test_a_reward_with_an_axis_is_totalled_along_it(kind):
    is_vector = kind == "vector"
    driver = (
        open_driver(TwoObjectivesVector(), Options()) if is_vector else compiled(kind == "kernel")
    )
    driver.reset()
    totals = [
        driver.step_with_info(action).info["episode_return"].tolist()
        for action in ([0, 1], [1, 0], [0, 0])
    ]
    assert totals == [[[1, 0], [1, 1]], [[2, 1], [1, 0]], [[1, 0], [2, 0]]]
