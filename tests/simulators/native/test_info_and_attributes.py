"""Declared info, nests and attributes of Gymnasium's vector environments."""

import contextlib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList

from mindspore_envs import EnvFailure
from mindspore_envs.batch.options import Options
from mindspore_envs.core.nests import map_leaves
from mindspore_envs.engines.registry import open_driver
from tests.scripted import Counter

both_kinds = pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])


def driving(source, **options):
    return contextlib.closing(open_driver(source, Options(**options)))


class Reports(Counter):
    """Its info has whatever types came to hand, and none at the action 2."""

    def step(self, action):
        cost = 0.7 if action else 0
        info = {"cost": cost, "deep": {"cost": cost}, "flag": np.bool_(action), "pair": [1, cost]}
        return *super().step(action)[:4], {} if action == 2 else info


@both_kinds
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("wrapper", [VectorWrapper, DictInfoToList])
def test_each_row_keeps_its_own_info_whatever_the_first_rows_type(kind, mode, wrapper):
    declared = {"cost": float, "flag": bool, "pair": spaces.Box(0, 1, (2,))}
    declared["deep"] = spaces.Dict(cost=spaces.Box(0, 1, ()))
    source = wrapper(kind([lambda: Reports(limit=2)] * 3, autoreset_mode=mode))
    with driving(source, info=declared) as driver:
        driver.reset()
        for ends in (False, True):
            _, _, done, info = driver.step_with_info([0, 1, 2])
            assert done.tolist() == [ends] * 3
            assert info["cost"].tolist() == pytest.approx([0, 0.7, 0])
            assert info["deep"]["cost"].tolist() == pytest.approx([0, 0.7, 0])
            assert info["flag"].tolist() == [False, True, False]
            np.testing.assert_allclose(info["pair"], [[1, 0], [1, 0.7], [0, 0]])


def test_a_same_step_ending_keeps_the_observation_of_an_instance_that_reuses_its_array():
    with driving(VectorWrapper(SyncVectorEnv([Counter] * 2, autoreset_mode="SameStep"))) as driver:
        driver.reset()
        observation, _, _, info = driver.step_with_info([3, 1])
        assert info["next_observation"][:, :2].tolist() == [[1, 3], [1, 1]]
        assert observation[:, :2].tolist() == [[0, 0], [1, 1]]
        assert driver.step([1, 3]).observation[:, :2].tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize("autoreset", [True, False])
def test_workers_without_shared_memory_take_no_filler_step(autoreset):
    source = AsyncVectorEnv([lambda: Counter(limit=2)] * 2, shared_memory=False)
    with driving(source, autoreset=autoreset) as driver:
        driver.reset()
        seen = []
        for _ in range(4):
            observation, _, done = driver.step([1, 1])
            if not autoreset and done.any():
                observation = driver.reset(options={"start": 5})
                assert observation[:, 1].tolist() == [5, 5]
            seen.append(observation[0, 0])
        assert seen == [1, 0, 1, 0]


class Ordered(gymnasium.Env):
    """Shows z = 7 and a = 1, and pays its action's z."""

    def __init__(self, keys):
        self.observation_space = spaces.Dict([(key, spaces.Discrete(9)) for key in keys])
        self.action_space = self.observation_space

    def reset(self, *, seed=None, options=None):
        return {"a": 1, "z": 7}, {}

    def step(self, action):
        return {"a": 2, "z": 8}, action["z"], True, False, {"parts": {"a": 3, "z": 6}}


@both_kinds
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_parts_are_matched_by_name_and_keep_their_declared_order(kind, mode):
    factories = [lambda: Ordered("za"), lambda: Ordered("az")]
    source = VectorWrapper(kind(factories, autoreset_mode=mode))
    with driving(source, info={"parts": Ordered("za").observation_space}) as driver:
        driver.reset()
        results = map_leaves(np.ndarray.tolist, driver.step_with_info({"a": [0, 0], "z": [4, 5]}))
    assert list(results.observation.items()) == [("z", [7, 7]), ("a", [1, 1])]
    assert list(results.info["next_observation"].items()) == [("z", [8, 8]), ("a", [2, 2])]
    assert list(results.info["parts"].items()) == [("z", [6, 6]), ("a", [3, 3])]
    assert results.reward == [4, 5]


class Tunable(Counter):
    def __init__(self):
        super().__init__()
        self.rule = lambda: self.resets
        self.items = self.alias = []

    def apply_rule(self):
        return self.rule()

    def grow(self):
        self.items.append(0)
        return len(self.items), self.items is self.alias


@both_kinds
def test_set_attr_touches_only_its_rows_and_gives_each_a_copy(kind):
    with driving(kind([Tunable] * 3)) as driver:
        driver.set_attr("rule", lambda: 9, [1])
        driver.set_attr("items", [5, 5, 5], [0, 1])
        driver.reset()
        assert driver.call("apply_rule", (), {}) == [1, 9, 1]
        assert driver.call("grow", (), {}) == [(4, False), (4, False), (1, True)]
        with pytest.raises(AttributeError, match="Instance 2 has no attribute 'itmes'"):
            driver.set_attr("itmes", [], [2])
        with pytest.raises(AttributeError, match="itmes"):
            driver.get_attr("itmes")
        assert driver.step([1, 1, 1]).reward.tolist() == [1, 1, 1]


def test_a_method_that_fails_in_a_worker_costs_only_a_reset():
    with driving(AsyncVectorEnv([Counter] * 2)) as driver:
        driver.reset()
        with pytest.raises(EnvFailure, match="failed in add: TypeError"), pytest.warns(UserWarning):
            driver.call("add", ("one",), {})
        with pytest.raises(ValueError, match="Call reset"):
            driver.step([1, 1])
        driver.reset()
        assert driver.call("add", (1,), {"second": 2}) == [3, 3]
