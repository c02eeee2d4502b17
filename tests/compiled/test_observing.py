"""How what `observe` returns is matched with a nested space."""

import collections

import numpy as np
import pytest
from gymnasium import spaces

from mindspore_envs import EnvFailure
from tests.scripted.compiled import CompiledCounter, driven

NUMBER = spaces.Discrete(100)
Places = collections.namedtuple("Places", "position goal")


class Seeker(CompiledCounter):
    observation_space = spaces.Dict({"position": NUMBER, "goal": NUMBER})


def observed(returned):
    class Returns(Seeker):
        def observe(self, state):
            return returned

    with driven(Returns(jit=False), 1) as batch:
        return {key: part.item() for key, part in batch.reset().items()}


def places(state):
    if state.odd:
        return dict(goal=2, position=1)  # noqa: C408
    parts = {}
    parts["position"] = 3
    parts["goal"] = parts["position"] + 1
    return parts


class Nested(CompiledCounter):
    observation_space = spaces.Dict(
        {
            "named": spaces.Tuple([Seeker.observation_space, NUMBER]),
            "fields": Seeker.observation_space,
            "draw": spaces.Box(0, 1, (2,)),
        }
    )

    def step(self, state, action, rng):
        state.odd = won = action == 1
        return float(won), won

    def observe(self, state):
        return {
            "named": (places(state), 5),
            "draw": (0.25, 0.5),
            "fields": Places(6, 7),
        }


@pytest.mark.slow
@pytest.mark.parametrize("jit", [True, False])
def test_parts_are_matched_by_name_at_any_depth(jit):
    with driven(Nested(jit=jit), autoreset=False) as batch:
        batch.reset()
        seen, reward, done = batch.step([1, 0])
        named, count = seen["named"]
        assert (named["position"].tolist(), named["goal"].tolist()) == ([1, 3], [2, 4])
        assert (count[0], seen["draw"][0].tolist()) == (5, [0.25, 0.5])
        assert (seen["fields"]["position"][0], seen["fields"]["goal"][0]) == (6, 7)
        assert (reward.tolist(), done.tolist()) == ([1, 0], [True, False])


@pytest.mark.parametrize("returned", [{"goal": 1}, {"goal": 1, "position": 2, "x": 3}, (1, 2), 1])
def test_other_parts_than_the_spaces_are_refused(returned):
    with pytest.raises(EnvFailure, match=r"must be a dict with the keys \['goal', 'position'\]"):
        observed(returned)
    assert observed({"position": 1, "goal": 2}) == {"goal": 2, "position": 1}


class Misnames(Seeker):
    def observe(self, state):
        return {"position": 1, "gaol": 2}


class Unnamed(Seeker):
    def observe(self, state):
        return 1, 2


class Counts(Seeker):
    observation_space = spaces.Dict({"position": spaces.Box(0, 9, (2,)), "goal": NUMBER})

    def observe(self, state):
        parts = {"position": (0.0, 1.0), "goal": state.total}
        state.time = len(parts)
        return parts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (Misnames, r"got the keys \['gaol', 'position'\]"),
        (Unnamed, "must be a dict with the keys"),
        (Counts, "Write it as one literal"),
    ],
)
def test_a_dict_that_cannot_be_compiled_is_explained(source, cause):
    with pytest.raises(TypeError, match=rf"(?s)test_observing.py.*def observe.*{cause}"):
        driven(source)


def test_jit_off_is_a_remedy_for_refused_code():
    with driven(Counts(jit=False)) as batch:
        batch.reset()
        assert batch.step([2, 1]).observation["goal"].tolist() == [2, 1]


class Apart(CompiledCounter):
    observation_space = spaces.Box(0, 1, (3,))

    def observe(self, state):
        return np.zeros(1), np.ones(2)


class Together(Apart):
    def observe(self, state):
        return np.concatenate((np.zeros(1), np.ones(2)))


@pytest.mark.parametrize("jit", [pytest.param(True, marks=pytest.mark.slow), False])
def test_a_tuple_of_arrays_for_one_vector_is_refused_with_the_remedy(build, jit):
    with pytest.raises((TypeError, EnvFailure), match=r"shape \(3,\).* with np.concatenate"):
        build(Apart(jit=jit), 1).reset()
    assert build(Together(jit=jit), 1).reset().tolist() == [[0, 1, 1]]
