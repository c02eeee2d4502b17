"""Every wrapper keeps a Dict's declared order, and every refusal has a remedy that works."""

from functools import partial

import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from mindspore_envs import EnvFailure, ObsNormEnv
from mindspore_envs import wrappers as wrap
from tests.scripted import Counter, Game, Gives
from tests.support import numpy

gymnasium.register_envs(ale_py)
DIGIT = spaces.Discrete(9)
Z_THEN_A = spaces.Dict([("z", DIGIT), ("a", DIGIT)])


class Backwards(gymnasium.Env):
    """Gives its parts in the opposite order to the one that it declares."""

    action_space = spaces.Discrete(2)

    def __init__(self, space=Z_THEN_A, shown=None):
        self.observation_space = spaces.Dict([("y", space), ("b", DIGIT)])
        self.shown = {"b": 2, "y": shown or {"a": 1, "z": 7}}

    def reset(self, *, seed=None, options=None):
        return self.shown, {"lives": 1}

    def step(self, action):
        return self.shown, 0.0, False, False, {"lives": 1}


def first_values(parts):
    return [(key, np.ravel(part)[0]) for key, part in parts.items()]


@pytest.mark.parametrize(
    "wrapper",
    [
        wrap.ClipRewardEnv,
        wrap.EpisodicLifeEnv,
        wrap.FireResetEnv,
        wrap.FrameStack,
        partial(wrap.InfoToObservation, keys={"lives": int}),
        wrap.MaxAndSkipEnv,
        wrap.NoopResetEnv,
        wrap.PadObservation,
    ],
)
def test_a_declared_order_survives(build, wrapper):
    env = build(Backwards, wrappers=[wrapper])
    for seen in numpy((env.reset(), env.step(0)[0])):
        assert list(seen)[:2] == ["y", "b"]
        assert first_values(seen["y"]) == [("z", 7), ("a", 1)]


@pytest.mark.parametrize("stack", [False, True])
def test_a_declared_order_survives_inside_a_sequence(build, stack):
    shown = {"a": np.array([1]), "z": np.array([7])} if stack else ({"a": 1, "z": 7},)
    source = partial(Backwards, spaces.Sequence(Z_THEN_A, stack=stack), shown)
    env = build(source, wrappers=[partial(wrap.PadObservation, max_length=2)])
    assert first_values(numpy(env.reset())["y"]["values"]) == [("z", 7), ("a", 1)]


RGB = partial(Gives, spaces.Box(0, 255, (8, 8, 3), np.uint8))
THREE_ITEMS = partial(Backwards, spaces.Sequence(DIGIT), (1, 2, 3))
AS_IMAGE = partial(
    TransformObservation,
    func=lambda frame: frame.reshape(5, 8),
    observation_space=spaces.Box(0, 1, (5, 8), np.uint8),
)


def padded(length):
    return [partial(wrap.PadObservation, max_length=length)]


def informed(*keys):
    return [partial(wrap.InfoToObservation, keys=dict.fromkeys(keys, int))]


@pytest.mark.parametrize(
    ("source", "wrong", "message", "mended"),
    [
        (Game, [wrap.WarpFrame], "TransformObservation that gives one", [AS_IMAGE, wrap.WarpFrame]),
        (
            RGB,
            [wrap.ObsTransposeWrapper, wrap.WarpFrame],
            "Put it before any wrapper that stacks or transposes",
            [wrap.WarpFrame, wrap.FrameStack, wrap.ObsTransposeWrapper],
        ),
        (Counter, [wrap.EpisodicLifeEnv], "Leave the wrapper out", []),
        ("ALE/Freeway-v5", [wrap.FireResetEnv], "Leave the wrapper out", []),
        (Backwards, informed("b", "lives"), "Leave them out of keys", informed("lives")),
        (Backwards, informed("fuel", "lives"), "leave it out of keys", informed("lives")),
        (THREE_ITEMS, padded(None), r"partial\(PadObservation, max_length=", padded(3)),
        (THREE_ITEMS, padded(2), "Raise that limit", padded(3)),
    ],
)
def test_a_refusal_offers_a_remedy_that_works(build, source, wrong, message, mended):
    def plays(wrappers):
        env = build(source, wrappers=wrappers)
        env.reset()
        return env.observation_space.contains(env.step(0)[0])

    with pytest.raises((ValueError, EnvFailure), match=message):
        plays(wrong)
    assert plays(mended)


def test_an_unbounded_observation_is_sent_to_the_normaliser(build):
    with pytest.raises(ValueError, match=r"write ObsNormEnv\(make"):
        build("CartPole-v1", wrappers=[wrap.ScaledFloatFrame])
    assert np.isfinite(numpy(ObsNormEnv(build("CartPole-v1")).reset())).all()
