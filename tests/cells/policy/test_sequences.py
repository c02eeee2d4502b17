"""Scoring a recurrent Actor's trajectory, against a plain loop over its steps."""

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, nn, ops

from mindspore_envs import Actor, Space
from mindspore_envs.core.nests import map_leaves
from tests.scripted.networks import Through, dense
from tests.support import assert_same, numpy

ROWS, WIDTH = 3, 5
ACTIONS = Space(spaces.Discrete(3), (ROWS,))
SEEN = spaces.Dict(
    x=spaces.Box(-1, 1, (4,)),
    pixels=spaces.Box(0, 9, (2,), np.uint8),
    action_mask=spaces.Box(0, 1, (3,), bool),
)
compiled_steps = []


@ops.constexpr(reuse_result=False)
def count_step():
    compiled_steps.append(1)
    return 0


class Gru(nn.Cell):
    def __init__(self):
        super().__init__()
        self.cell, self.last, self.critic = nn.GRUCell(4, WIDTH), dense(WIDTH, 3), dense(WIDTH, 1)

    def construct(self, observation, state):
        state = self.cell(observation, state) + count_step()
        return (self.last(state), {"value": self.critic(state)[:, 0]}), state


class Lstm(Gru):
    """With nests, flags and integers on every side."""

    def __init__(self):
        super().__init__()
        self.space, self.cell = Space(SEEN), nn.LSTMCell(9, WIDTH)

    def construct(self, observation, state):
        hidden, cell = self.cell(self.space.flatten(observation), state["lstm"])
        value = self.critic(hidden)[:, 0] + state["age"].astype(ms.float32)
        extras = {"value": value, "allowed": observation["action_mask"]}
        return (self.last(hidden), extras), {"age": state["age"] + 1, "lstm": (hidden, cell)}


def case(kind, length):
    rng, zeros = np.random.default_rng(0), np.zeros(WIDTH)
    x = rng.normal(size=(length, ROWS, 4)).astype(np.float32)
    actor = Actor(Gru(), ACTIONS, state=zeros)
    if kind == "lstm":
        state = {"lstm": (zeros, zeros), "age": np.zeros((), np.int32)}
        actor = Actor(Lstm(), ACTIONS, state=state)
        pixels = rng.integers(0, 9, (length, ROWS, 2), np.uint8)
        x = {"x": x, "pixels": pixels, "action_mask": rng.random((length, ROWS, 3)) < [1, 1, 0.5]}
    state = map_leaves(
        lambda zero: rng.uniform(-2, 2, zero.shape).astype(zero.dtype), numpy(actor.initial_state())
    )
    done = rng.random((length, ROWS)) < 0.2
    done[length // 2] = False, True, False
    return actor, map_leaves(Tensor, (x, rng.integers(0, 2, (length, ROWS), np.int32), state, done))


def by_hand(actor, observation, choice, state, done):
    head, steps = Actor(Through(), ACTIONS), []
    for time in range(len(done)):
        seen = map_leaves(lambda x, time=time: x[time], observation)
        (logits, extras), state = actor.network(seen, state)
        asked = seen | {"x": logits} if isinstance(seen, dict) else logits
        steps.append((*head.score(asked, choice[time]), extras["value"]))
        goes_on = Tensor(~numpy(done)[time])
        state = map_leaves(lambda x, on=goes_on: (x.T * on.astype(x.dtype)).T, state)
    return tuple(map(ops.stack, zip(*steps, strict=True)))


def total(log_prob, entropy, value):
    return (log_prob + 2 * entropy + value * value / 9).mean()


@pytest.mark.slow_to_compile
@pytest.mark.parametrize(
    ("kind", "length", "mode"),
    [
        ("gru", 1, "eager"),
        ("lstm", 3, "eager"),
        ("lstm", 3, "jit"),
        pytest.param("gru", 128, "jit", marks=pytest.mark.extended),
        ("lstm", 100, "jit"),
    ],
)
def test_values_and_gradients_are_those_of_the_loop(kind, length, mode):
    actor, arguments = case(kind, length)
    weights = actor.trainable_params()

    def loss(observation, choice, state, done):
        log_prob, entropy, extras = actor.score(observation, choice, state, done, extras=True)
        return total(log_prob, entropy, extras["value"]), (log_prob, entropy, extras["value"])

    def expected_loss(*arguments):
        scores = by_hand(actor, *arguments)
        return total(*scores), scores

    inputs = (0, 2) if kind == "gru" else None
    gradient = ms.value_and_grad(loss, inputs, weights, has_aux=True)

    def step(*arguments):
        values, gradients = gradient(*arguments)
        # The compiler treats every dict otherwise in a function that returns one.
        return {"values": values, "gradients": gradients}

    got = numpy((ms.jit(step) if mode == "jit" else step)(*map(ms.mutable, arguments)))
    expected = ms.value_and_grad(expected_loss, inputs, weights, has_aux=True)(*arguments)
    assert_same((got["values"], got["gradients"]), numpy(expected), 2e-5)


@pytest.mark.slow
def test_a_long_trajectory_compiles_one_step():
    actor, (observation, choice, state, done) = case("gru", 32)
    compiled_steps.clear()
    log_prob, _ = ms.jit(actor.score)(observation, choice, state, done)
    assert len(compiled_steps) == 1
    assert_same(log_prob[:3], by_hand(actor, observation, choice, state, done[:3])[0], 2e-5)
