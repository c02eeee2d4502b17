"""Which adapter an object gets, and what it is told if there is none."""

import gymnasium
import numpy as np
import pytest
import shimmy
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from open_spiel.python import rl_environment

from mindspore_envs import GymEnvironment, make
from tests.scripted import Counter
from tests.scripted.teams import Relay, Skirmish
from tests.support import assert_same, numpy

APIS = r"Gymnasium and Gym.*PettingZoo.*SMAC.*dm_env"


def test_open_spiel_is_not_taken_for_dm_env(build):
    def game():
        return rl_environment.Environment("catch")

    for source in (game, game()):
        with pytest.raises(TypeError, match=r"none of the APIs.*OpenSpielCompatibilityV0"):
            make(source)
    env = build(lambda: shimmy.OpenSpielCompatibilityV0(game_name="catch"))
    env.reset()
    assert numpy(env.step(1))[0]["observation"].sum() == 2  # The ball and the paddle.


@pytest.mark.parametrize("name", ["action_space", "possible_agents", "get_avail_agent_actions"])
def test_one_familiar_name_does_not_choose_an_adapter(name):
    members = {name: spaces.Discrete(2), "reset": print, "step": print}
    with pytest.raises(TypeError, match=APIS):
        make(type("Stranger", (), members))


@pytest.mark.parametrize("inner", [Relay, Skirmish])
def test_a_wrapper_that_changes_the_api_is_taken_at_its_own(build, inner):
    class AsGym:
        observation_space = action_space = spaces.Discrete(9)

        def __init__(self):
            self.env = inner()

        def __getattr__(self, name):
            return getattr(self.env, name)

        def reset(self):
            return 7

        def step(self, action):
            return action, 1.0, False, {}

    env = build(AsGym)
    assert_same((env.reset(), env.step(3)[0]), (7, 3))


class ForeignBatch:
    num_envs, device = 3, "cpu"
    observation_space = action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        return np.zeros((3, 2), np.float32), {}

    def step(self, action):
        return action, action.sum(1), np.zeros(3, bool), np.zeros(3, bool), {}


class BatchAsEnv(ForeignBatch, gymnasium.Env):
    single_observation_space = single_action_space = ForeignBatch.action_space
    observation_space = action_space = batch_space(single_action_space, 3)


class OfTeams(ForeignBatch, gymnasium.Env):
    possible_agents = ("cart", "pole")

    def observation_space(self, agent):
        return ForeignBatch.action_space

    action_space = observation_space


@pytest.mark.parametrize(
    "source",
    [
        ForeignBatch,
        BatchAsEnv,
        BatchAsEnv(),
        OfTeams,
        lambda: gymnasium.wrappers.OrderEnforcing(BatchAsEnv()),
    ],
)
def test_a_foreign_batch_is_not_one_instance(source):
    with pytest.raises(TypeError, match=f"is a batch of its own.*behind a VectorEnv.*{APIS}"):
        make(source)


def test_a_foreign_batch_works_behind_a_vector_env(build):
    class Behind(ForeignBatch, VectorEnv):
        metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        single_observation_space = single_action_space = ForeignBatch.action_space
        observation_space = action_space = BatchAsEnv.action_space

    env = build(Behind())
    env.reset()
    assert_same(env.step([[0, 1], [0.5, 0], [0, 0]])[1], [1, 0.5, 0])


def test_an_instance_may_have_a_setting_called_num_envs(build):
    assert build(type("Counted", (Counter,), {"num_envs": 4})).reset().shape == (3,)


def test_cells_in_a_list_are_given_the_right_spelling(build):
    with GymEnvironment("CartPole-v1") as cell, GymEnvironment("CartPole-v1") as other:
        with pytest.raises(ValueError, match="Pass a factory"):
            make([cell, cell])
        for source in ([cell, other], lambda: cell):
            with pytest.raises(TypeError, match=r"make\(id, num_envs\), or make\(\[id, other_id"):
                make(source)
    listed, counted = build(["CartPole-v1"] * 2, seed=0), build("CartPole-v1", 2, seed=0)
    assert_same(listed.reset(), numpy(counted.reset()))
