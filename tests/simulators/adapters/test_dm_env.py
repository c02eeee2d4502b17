"""dm_env's wrappers, composer, and nested specs."""

import collections

import dm_env
import gymnasium
import numpy as np
import pytest
from dm_control import composer, suite
from dm_control.locomotion.arenas import floors
from dm_control.locomotion.tasks import go_to_target
from dm_control.locomotion.walkers import ant
from dm_env import specs

from tests.support import assert_same, numpy

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class Forwards:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


def test_a_wrapper_that_forwards_physics_is_seeded_and_reached(build):
    class PaysTheClock(gymnasium.RewardWrapper):
        def reward(self, reward):
            return self.unwrapped.physics.time() / self.unwrapped.dt

    env = build(
        lambda: Forwards(suite.load("cartpole", "swingup")),
        seed=2,
        narrow=False,
        wrappers=[PaysTheClock],
    )
    raw = suite.load("cartpole", "swingup", {"random": 2})
    assert_same(env.reset(), dict(raw.reset().observation))
    assert_same(env.step([0.5])[:2], (dict(raw.step([0.5]).observation), 1))
    assert env.get_attr("physics").time() == raw.physics.time() > 0
    assert env.get_attr("dt") == raw.control_timestep()


@pytest.mark.slow
def test_composers_ant_loses_only_its_empty_fields(build):
    def walk(seed=None):
        task = go_to_target.GoToTarget(ant.Ant(), floors.Floor(), physics_timestep=0.005)
        return composer.Environment(task, random_state=seed, strip_singleton_obs_buffer_dim=True)

    def filled(timestep):
        assert any(part.shape == (0,) for part in timestep.observation.values())
        return {key: part for key, part in timestep.observation.items() if part.size}

    env, raw = build(walk, seed=4, narrow=False), walk(4)
    assert_same(env.reset(), filled(raw.reset()))
    action = np.full(env.action_space.shape, 0.5)
    assert_same(env.step(action)[0], filled(raw.step(action)))


Move = collections.namedtuple("Move", ["gear", "nothing", "pedals"])


class Nested(dm_env.Environment):
    def observation_spec(self):
        return specs.Array((), int), specs.Array((0,), float), {"sum": specs.Array((), float)}

    def action_spec(self):
        pedals = specs.BoundedArray((2,), np.float32, 0, 1)
        return Move(specs.DiscreteArray(3), specs.Array((0,), float), [pedals])

    def reward_spec(self):
        return specs.Array((2,), float)

    def reset(self):
        return dm_env.restart((0, np.zeros(0), {"sum": 0.0}))

    def step(self, action):
        self.action_spec().gear.validate(action.gear)
        self.action_spec().nothing.validate(action.nothing)
        (pedals,) = action.pedals
        return dm_env.transition(pedals, (action.gear, np.zeros(0), {"sum": pedals.sum()}))


def test_tuple_specs_and_several_rewards(build):
    env = build(Nested)
    assert_same(env.reset(), (0, {"sum": 0}))
    assert_same(numpy(env.step((2, ([0.25, 0.5],))))[:2], ((2, {"sum": 0.75}), [0.25, 0.5]))
