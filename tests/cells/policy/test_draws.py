"""An eager Actor gives the same numbers before and after its heads' arithmetic is compiled."""

import copy

import mindspore as ms
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from mindspore import Tensor, nn

from mindspore_envs import Actor, heads
from mindspore_envs.cells.policy import draws
from tests.support import assert_same, numpy

ROWS = Tensor(np.random.default_rng(0).normal(size=(37, 3)), ms.float32)


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that Actors compile, which they now do at their second call."""
    built, build = [], draws._compiled
    monkeypatch.setattr(draws, "_CALLS_BEFORE_COMPILING", 1)
    monkeypatch.setattr(draws, "_compiled", lambda parts: built.append(parts) or build(parts))
    return built


def first_draw(actor, observation=ROWS):
    actor.stream.set_data(np.array([5, 0]))
    return numpy(actor(observation))


@pytest.mark.slow
def test_every_head_gives_the_same_bits_and_follows_its_parameters(graphs):
    box = Box(-2, 3, (2,))
    spaces = [Discrete(3), MultiDiscrete([2, 3]), MultiBinary(2), box, box, box]
    kinds = [
        heads.EpsilonGreedy(0.5),
        None,
        None,
        None,
        heads.Deterministic,
        heads.SquashedGaussian,
    ]
    space = Dict(dict(zip("abcdef", spaces, strict=True)))
    actor = Actor(nn.Dense(3, 18), space, dict(zip("abcdef", kinds, strict=True)))
    eager = first_draw(actor)
    assert not graphs
    assert_same(first_draw(actor), eager, 0)
    assert len(graphs) == 1

    actor.head["a"].epsilon, actor.head["e"].std = 0, 1
    actor.head["d"].log_std.set_data(Tensor([1.0, -1.0]))
    assert_same(first_draw(actor), first_draw(copy.deepcopy(actor)), 0)
    assert len(graphs) == 1


@pytest.mark.slow
def test_gradients_and_a_users_head_stay_eager(graphs):
    calls = []

    class Watched(heads.Gaussian):
        def sample(self, output, noise):
            calls.append(1)
            return super().sample(output, noise)

    watched = Actor(nn.Dense(3, 1), Box(-1, 1, (1,)), Watched())
    actor = Actor(nn.Dense(3, 2), Box(-1, 1, (1,)), heads.SquashedGaussian())
    gradient = ms.grad(lambda x: actor(x)[0].sum())
    for _ in range(3):
        watched(ROWS)
        assert gradient(ROWS).asnumpy().any()
    assert len(calls) == 3 and not graphs
