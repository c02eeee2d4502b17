"""Parts of a nested value are matched by name, and a declared order survives."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, ops

from mindspore_envs import ObsNormEnv, Rollout
from tests.backends import also_on_ray
from tests.support import in_mode, numpy


def declaring(*keys):
    class Declares(gymnasium.Env):
        """Starts at z=7, a=1, and then observes its action."""

        observation_space = action_space = spaces.Dict(
            [(key, spaces.Box(0, 9, ())) for key in keys]
        )

        def reset(self, *, seed=None, options=None):
            return {"a": 1, "z": 7}, {}

        def step(self, action):
            return action, 0.0, False, False, {}

    return Declares


def as_lists(nest):
    return {key: value.tolist() for key, value in numpy(nest).items()}


@also_on_ray
def test_instances_may_declare_their_keys_in_different_orders(python_env):
    workers = {} if python_env.backend == "serial" else {"num_workers": 2}
    env = python_env([declaring("z", "a"), declaring("a", "z")], **workers)
    assert list(as_lists(env.reset()).items()) == [("z", [7, 7]), ("a", [1, 1])]
    assert as_lists(env.step({"a": [2, 3], "z": [4, 5]})[0]) == {"z": [4, 5], "a": [2, 3]}
    view = env.to_gymnasium()
    assert list(view.observation_space) == list(view.single_action_space) == ["z", "a"]


@pytest.mark.slow_to_compile
def test_a_policy_may_order_its_dicts_as_it_likes(build, either_mode):
    env, one = build(declaring("z", "a"), 1), ops.ones(1)

    def policy(observation, state):
        return {"a": 2 * one, "z": 3 * one}, {"y": state["y"] + 1, "x": state["x"]}, {}

    start = {"x": 5 * one, "y": 0 * one}
    last, state, _ = in_mode(either_mode, Rollout(env, policy, 6))(env.reset(), start)
    assert (as_lists(last), as_lists(state)) == ({"z": [3], "a": [2]}, {"x": [5], "y": [6]})


def test_an_order_that_changes_from_step_to_step_is_recorded_by_name(build):
    env, parts = build(declaring("z", "a"), 1), [("a", Tensor([2.0])), ("z", Tensor([3.0]))]

    def policy(observation):
        parts.reverse()
        return dict(parts), dict(parts)

    trajectory = Rollout(env, policy, 2)(env.reset())[1]
    expected = {"a": [[2]] * 2, "z": [[3]] * 2}
    assert as_lists(trajectory["action"]) == as_lists(trajectory["extras"]) == expected
    keys = iter("abc")
    with pytest.raises(ValueError, match="same keys at every step"):
        Rollout(env, lambda _: (dict(parts), {next(keys): Tensor(0)}), 2)(env.reset())


@pytest.mark.parametrize("keys", [None, ["a", "z"]])
def test_shared_statistics_are_matched_by_name(build, keys):
    learner = ObsNormEnv(build(declaring("z", "a"), 2), warmup=0)
    learner.reset()
    other = ObsNormEnv(build(declaring("a", "z")), share=learner, keys=keys)
    assert as_lists(other.reset()) == {"a": 0, "z": 0}
    assert as_lists(other.normalize({"z": np.float32(7), "a": np.float32(0)})) == {"a": -10, "z": 0}
