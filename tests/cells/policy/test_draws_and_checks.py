"""The noise of an action with several parts, and the checks of actions that a host policy draws."""

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import nn

from mindspore_envs import Actor, CompiledGame, Rollout
from mindspore_envs.policy.noise import Noise
from mindspore_envs.policy.sampling import NoiseAhead
from tests.scripted import Echo
from tests.scripted.compiled import CompiledCounter, Race
from tests.scripted.networks import Through
from tests.scripted.teams import Relay
from tests.support import assert_same, numpy


class Constant(nn.Cell):
    """Puts out `values`, whatever it sees."""

    def __init__(self, features, width, values):
        super().__init__()
        self.features = features
        self.layer = nn.Dense(width, len(values), "zeros", ms.Tensor(values, ms.float32))

    def construct(self, observation):
        return self.layer(self.features(observation))


@pytest.mark.parametrize("inference", ["graph", "host"])
def test_equal_parts_of_an_action_draw_unrelated_noise(build, inference):
    coin, dial = spaces.Discrete(2), spaces.Box(-np.inf, np.inf, (1,))
    space = spaces.Dict(a=coin, b=spaces.Tuple([coin, dial]), c=dial)
    env = build(lambda: Echo(space), 200, seed=0)
    network = Constant(env.observation_space.flatten, 6, np.zeros(6))
    actor, twin = (Actor(network, env.action_space, seed=1) for _ in range(2))
    rollout, observation, draws = Rollout(env, actor, 2, inference=inference), env.reset(), []
    for _ in range(2):
        observation, trajectory = rollout(observation)
        action = numpy(trajectory["action"])
        for time in range(2):
            parts = action["a"][time], *[x[time] for x in action["b"]], action["c"][time]
            expected = numpy(twin(observation)[0])
            assert_same(parts, (expected["a"], *expected["b"], expected["c"]), 1e-5)
            draws += [part.ravel() for part in parts]
    # Every part at every step against every other. Chance gives a spread of 0.07.
    assert abs(np.corrcoef(draws) - np.eye(16)).max() < 0.3


def test_a_row_of_two_values_draws_the_same_in_a_small_batch_and_a_large_one(build):
    logits = np.random.default_rng(0).normal(size=(300, 2)).astype(np.float32)
    actions = []
    for size in (100, 300):
        space = build(lambda: Echo(spaces.Discrete(2, start=3)), size).action_space
        actions.append(numpy(Actor(Through(), space, seed=0)(ms.Tensor(logits[:size]))[0])[:100])
    assert_same(*actions)
    assert set(actions[0]) == {3, 4}


class NeverTwo(CompiledCounter, CompiledGame):
    def action_mask(self, state):
        return True, True, False, True


def mask_as_floats(observation):
    return observation["action_mask"].astype(ms.float32)


def race_of_one_stride(build):
    env = build(Race(jit=False), 2)
    env.set_attr("goal", 1, [1])
    return env


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda build: build(Relay, 2), r"must lie in .*got 2 at index \[0, 0\]"),
        (lambda build: build(Relay, 2, backend="process", num_workers=1), "must lie in .*got 2"),
        (race_of_one_stride, r"2 is not available to hare in instance 1, which may take \[0, 1\]"),
        (lambda build: build(NeverTwo(jit=False), 2), "2 is not available in instance 0"),
    ],
    ids=["fewer actions", "in a worker", "a team's mask", "one agent's mask"],
)
def test_host_inference_refuses_an_action_that_an_agent_may_not_take(build, make_env, message):
    env = make_env(build)
    observation = env.reset()
    width = observation["action_mask"].shape[-1]
    prefers_two = 50.0 * (np.arange(width) == 2)
    network = Constant(mask_as_floats, width, prefers_two)
    rollout = Rollout(env, Actor(network, env.action_space, seed=0), 1, inference="host")
    allows_all = ms.Tensor(np.ones(observation["action_mask"].shape, bool))
    with pytest.raises(ValueError, match=message):
        rollout(dict(observation) | {"action_mask": allows_all})


def test_noise_that_is_made_ahead_is_the_noise_of_each_call():
    noise, rows = Noise("normal", (3,), 0), range(5, 12)
    ahead = NoiseAhead(noise, rows)
    following = [(1, range(start, start + 9)) for start in range(0, 90, 9)]
    for seed, calls in [*following, (2, range(90, 99)), (2, range(95, 120)), (2, range(3, 4))]:
        assert np.array_equal(ahead.draw(seed, calls), noise.draw(seed, calls, rows))
