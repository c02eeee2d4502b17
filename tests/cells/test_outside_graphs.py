"""The methods that are no operators: `set_attr`, `repr`, and their refusal inside a graph."""

import functools
import threading

import mindspore as ms
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from mindspore import Tensor

from mindspore_envs import FrameStackEnv, ObsNormEnv, ReplayBuffer, Wrapper
from tests.backends import also_on_ray
from tests.scripted import Counter
from tests.scripted.cells import OpsCounter
from tests.scripted.compiled import Race


def check_one_value_each(env, name):
    for values in ([1, 5, 9], np.array([2, 6, 8]), Tensor([1, 5, 9])):
        env.set_attr(name, values, each=True)
        assert env.get_attr(name) == [int(value) for value in values]
    env.set_attr(name, (3, 4), ids=[2, 0], each=True)
    for bad in ([1, 2], 7, "abc"):
        with pytest.raises(ValueError, match="a list of 3 values"):
            env.set_attr(name, bad, each=True)
    assert env.get_attr(name) == [4, 5, 3]


@also_on_ray
def test_set_attr_gives_one_value_to_all_or_one_to_each(python_env):
    env = Wrapper(python_env(Counter, 3))
    check_one_value_each(env, "limit")
    if python_env.backend != "serial":
        with pytest.raises(TypeError, match="pickled"):
            env.set_attr("limit", [1, 1, threading.Lock()], each=True)
        assert env.get_attr("limit") == [4, 5, 3]
    env.set_attr("limit", [1, 5, 9])
    assert env.get_attr("limit") == [[1, 5, 9]] * 3


@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
def test_one_value_each_in_a_vector(build, vector):
    check_one_value_each(build(vector([Counter] * 3)), "limit")


@pytest.mark.slow
def test_one_value_each_in_a_compiled_environment(build):
    env = build(Race, 3)
    check_one_value_each(env, "goal")
    for value, each in [([1, 5, 9], False), ([1, 1, [2, 2]], True)]:
        with pytest.raises(ValueError, match="each=True"):
            env.set_attr("goal", value, each=each)
    assert env.to_gymnasium().get_attr("goal") == (4, 5, 3)


def test_repr_says_what_was_built(build):
    env = build("FrozenLake-v1", 3)
    spaces = (
        "observation_space=Space(Discrete(16), batch_shape=(3,)), "
        "action_space=Space(Discrete(4), batch_shape=(3,))"
    )
    plain = f"BatchedEnvironment('FrozenLake-v1', num_envs=3, backend='serial', {spaces})"
    env.close()
    assert repr(env) == str(env) == plain
    assert repr(Wrapper(env)) == f"Wrapper({plain})"
    stacked = FrameStackEnv(build([Counter, functools.partial(Counter, 5)]), 2)
    assert repr(stacked).startswith("FrameStackEnv(BatchedEnvironment([Counter], num_envs=2, ")
    assert repr(stacked).endswith(f"), observation_space={stacked.observation_space})")
    assert repr(build(Counter())).startswith("GymEnvironment(Counter, backend='serial', obs")
    assert repr(OpsCounter(2)).startswith("OpsCounter(observation_space=Space(Box(")


CALLS = {
    "get_state": (),
    "set_state": ("state.npz",),
    "seed": (0,),
    "call": ("add", 1),
    "get_attr": ("limit",),
    "set_attr": ("limit", 1),
    "render": (),
    "close": (),
    "freeze": (),
    "unfreeze": (),
    "to_gymnasium": (),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["env", "wrapper", "buffer", "space", "statistics"])
def test_inside_a_graph_they_say_to_call_them_outside(build, kind):
    env = build(Counter, 2, resumable=True)
    wrapper = ObsNormEnv(env)
    owner = {
        "env": env,
        "wrapper": wrapper,
        "buffer": ReplayBuffer(env, 8),
        "space": env.action_space,
        "statistics": wrapper.statistics,
    }[kind]

    def refused(method, arguments):
        def function(x):
            method(*arguments)
            return x + 1

        with pytest.raises(
            TypeError, match=f"{method.__name__} cannot be part of a graph. Call it"
        ):
            ms.jit(function)(Tensor(1))

    for name in filter(functools.partial(hasattr, owner), CALLS):
        refused(getattr(owner, name), CALLS[name])
    assert env.get_attr("limit") == [3, 3] and not wrapper.frozen
    env.reset()
    env.set_state(env.get_state())
