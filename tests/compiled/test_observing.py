"""How what `observe` returns is matched with a nested space."""

import collections
import warnings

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
            "bare": Seeker.observation_space,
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
            "bare": (8, 9),
        }


@pytest.mark.slow
@pytest.mark.parametrize("jit", [True, False])
def test_parts_are_matched_by_name_at_any_depth(jit):
    for _ in range(2):  # The second time, the kernel is not compiled again.
        with pytest.warns(UserWarning, match=r"\['bare'\].*order \['goal', 'position'\]") as caught:
            opened = driven(Nested(jit=jit), autoreset=False)
        assert [warning.filename for warning in caught] == [driven.__code__.co_filename]
        with opened as batch:
            batch.reset()
            seen, reward, done = batch.step([1, 0])
            named, count = seen["named"]
            assert (named["position"].tolist(), named["goal"].tolist()) == ([1, 3], [2, 4])
            assert (count[0], seen["draw"][0].tolist()) == (5, [0.25, 0.5])
            assert (seen["fields"]["position"][0], seen["fields"]["goal"][0]) == (6, 7)
            assert (seen["bare"]["goal"][0], seen["bare"]["position"][0]) == (8, 9)
            assert (reward.tolist(), done.tolist()) == ([1, 0], [True, False])


def test_a_dict_is_the_remedy_for_a_confusable_tuple():
    with pytest.warns(UserWarning, match="Return a dict"):
        assert observed((1, 2)) == {"goal": 1, "position": 2}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert observed({"position": 1, "goal": 2}) == {"goal": 2, "position": 1}


@pytest.mark.filterwarnings("error")
def test_a_tuple_whose_parts_differ_in_shape_is_not_warned_of():
    class Unequal(CompiledCounter):
        observation_space = spaces.Dict({"position": spaces.Box(0, 9, (2,)), "goal": NUMBER})

        def observe(self, state):
            return 1, (2, 3)

    with driven(Unequal(jit=False), 1) as batch:
        assert batch.reset()["position"].tolist() == [[2, 3]]


@pytest.mark.parametrize("returned", [{"goal": 1}, {"goal": 1, "position": 2, "other": 3}, (1,), 1])
def test_other_parts_than_the_spaces_are_refused(returned):
    with pytest.raises(EnvFailure, match=r"must be a dict with the keys \['goal', 'position'\]"):
        observed(returned)


class Misnames(Seeker):
    def observe(self, state):
        return {"position": 1, "gaol": 2}


class Counts(Seeker):
    observation_space = spaces.Dict({"position": spaces.Box(0, 9, (2,)), "goal": NUMBER})

    def observe(self, state):
        parts = {"position": (0.0, 1.0), "goal": state.total}
        state.time = len(parts)
        return parts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "cause"),
    [(Misnames, r"got the keys \['gaol', 'position'\]"), (Counts, "Write it as one literal")],
)
def test_a_dict_that_cannot_be_compiled_is_explained(source, cause):
    with pytest.raises(TypeError, match=rf"(?s)test_observing.py.*def observe.*{cause}"):
        driven(source)


def test_jit_off_is_a_remedy_for_refused_code():
    with driven(Counts(jit=False)) as batch:
        batch.reset()
        assert batch.step([2, 1]).observation["goal"].tolist() == [2, 1]
