"""SMAClite is not on PyPI, so a stand-in has its API. docs/starcraft.md compares the real one."""

import gymnasium
import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformAction, TransformObservation, TransformReward

from tests.backends import eager_and_one_compiled
from tests.support import assert_same, in_mode, numpy

STOP, CHARGE, SHOOT = 1, 2, 3


class Lite(gymnasium.Env):
    """A charge wounds the enemy and kills the unit. Only the first can shoot. Three wounds win."""

    n_agents, n_actions, obs_size, state_size = 2, 4, 2, 4
    action_space = spaces.Tuple([spaces.Discrete(4), spaces.Discrete(3)])
    observation_space = spaces.Tuple([spaces.Box(0, 99, (2,))] * 2)
    last_actions = np.zeros(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.wounds, self.standing = 0, 0, [True, True]
        self.terrain = self.np_random.random()
        return self.get_obs(), {"battle_won": False}

    def step(self, actions):
        assert all(type(action) is int for action in actions)
        assert all(mask[at] for mask, at in zip(self.get_avail_actions(), actions, strict=True))
        self.last_actions = np.array(actions, float)
        hits = sum(action >= CHARGE for action in actions)
        self.standing = [STOP <= action != CHARGE for action in actions]
        self.time, self.wounds = self.time + 1, self.wounds + hits
        won = self.wounds >= 3
        return self.get_obs(), hits, won or not any(self.standing), False, {"battle_won": won}

    def get_obs(self):
        return tuple(np.float32([unit + 1, self.time]) * self.standing[unit] for unit in range(2))

    def get_state(self):
        return np.float32([self.wounds, self.terrain, *self.last_actions])

    def get_avail_actions(self):
        return [
            np.array([0.0, 1, 1, unit == 0] if self.standing[unit] else [1.0, 0, 0, 0])
            for unit in range(2)
        ]


@pytest.fixture
def lite_id(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("lite/duel-v0", Lite)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    return spec.id


@eager_and_one_compiled
def test_an_id_has_agents_masks_and_state(python_env, mode, lite_id):
    env = python_env(lite_id, 1, seed=5)

    def play(action):
        return env.step_with_info(action)

    step = in_mode(mode, play)
    assert env.agents == ("agent_0", "agent_1")
    assert_same(env.reset()["action_mask"], [[[0, 1, 1, 1], [0, 1, 1, 0]]])
    observation, reward, done, info = step(ms.Tensor([[SHOOT, CHARGE]]))
    expected = {
        "observation": [[[1, 1], [0, 0]]],
        "alive": [[True, False]],
        "action_mask": [[[0, 1, 1, 1], [1, 0, 0, 0]]],
        "state": np.float32([[2, np.random.default_rng(5).random(), SHOOT, CHARGE]]),
    }
    assert_same((observation, reward, done), (expected, [2], [False]))
    assert_same(info["agent_terminated"], [[False, True]])
    observation, _, _, info = step(ms.Tensor([[SHOOT, STOP]]))  # The dead unit's is dropped.
    assert info["battle_won"] and info["terminated"]
    assert_same(info["agent_terminated"], [[True, False]])
    assert_same(info["next_observation"]["state"][0, 2:], [SHOOT, 0])
    assert_same(observation["state"][0, 2:], [0, 0])


def test_a_time_limit_truncates_those_who_stand(build, lite_id):
    by_id = build(lite_id, env_kwargs={"max_episode_steps": 2})
    for env in (by_id, build(lambda: TimeLimit(gymnasium.make(lite_id), 2))):
        env.reset()
        env.step([STOP, CHARGE])
        info = numpy(env.step_with_info([STOP, STOP]))[3]
        assert info["truncated"] and not info["terminated"] and not info["battle_won"]
        assert_same((info["agent_truncated"], info["agent_terminated"]), ([1, 0], [0, 0]))


def test_wrappers_in_the_factory_still_have_their_say(build):
    def shortened():
        space = spaces.Tuple([spaces.Box(0, 99, (1,))] * 2)
        env = TransformObservation(Lite(), lambda seen: tuple(own[:1] for own in seen), space)
        return TransformReward(env, lambda reward: 10 * reward)

    env = build(shortened)
    env.reset()
    observation, reward, _ = env.step([SHOOT, STOP])
    assert_same((observation["observation"], reward), ([[1], [2]], 10))


def test_a_wrapper_that_changes_the_actions_makes_it_a_plain_environment(build):
    env = build(lambda: TransformAction(Lite(), lambda a: [int(a) + 1] * 2, spaces.Discrete(2)))
    env.reset()
    assert env.agents == ()
    assert_same(env.step(1)[1:], (2, True))


def test_a_battle_resumes(build):
    first, second = (build(Lite, 2, seed=seed, resumable=True) for seed in (0, 9))
    first.reset()
    for action in ([CHARGE, CHARGE], [SHOOT, STOP]):
        observation = first.step([action] * 2)[0]
    assert_same(second.set_state(first.get_state()), numpy(observation))
