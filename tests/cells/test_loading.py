"""`load_state_dict` reaches functions that are already compiled."""

import copy

import mindspore as ms
import pytest
from mindspore import nn, ops

from mindspore_envs import Actor, ObsNormEnv, Rollout, jit
from tests.scripted.networks import dense
from tests.support import assert_same, in_mode, numpy


def learner(build, seed):
    """Its weights, deviation, stream and statistics all depend on the seed."""
    model = nn.Cell(auto_prefix=False)
    model.env = ObsNormEnv(build("Pendulum-v1", 4, seed=seed), warmup=0)
    model.actor = Actor(dense(3, 1, seed), model.env.action_space, seed=seed)
    ops.assign(model.actor.head.log_std, ops.ones(1) * -seed)
    model.env.reset()
    model.env.freeze()
    return model


@pytest.mark.slow_to_compile
@pytest.mark.parametrize("inference", ["graph", "host"])
@pytest.mark.extended_with("graph")
def test_a_rollout_follows_its_actor_and_normaliser(build, either_mode, inference):
    def collector(model, mode):
        rollout = Rollout(model.env, model.actor, 2, inference=inference)

        def collect():
            steps = rollout(model.env.reset())[1]
            return steps["observation"], steps["action"], model.actor.greedy(steps["observation"])

        def seeded():
            model.env.seed(7)
            return run()

        run = in_mode(mode, collect)
        return seeded

    source, target = learner(build, 1), learner(build, 2)
    collect = collector(target, either_mode)
    before = collect()
    target.load_state_dict(source.state_dict())
    expected = collector(source, "eager")()
    assert_same(collect(), expected, 1e-5)
    assert all(abs(old - new).max() > 0.01 for old, new in zip(before, expected, strict=True))


@pytest.mark.parametrize("helper", ["actor", "rollout", "jit"])
@pytest.mark.parametrize("first", ["load", "call", "checkpoint"])
def test_a_target_network_follows_at_every_load_and_shares_nothing(build, helper, first):
    online, target, x = nn.Dense(3, 1), nn.Dense(3, 1), ops.ones((1, 3))
    if helper == "actor":
        target = copy.deepcopy(Actor(target, build("Pendulum-v1").action_space)).network
    elif helper == "rollout":
        Rollout(build("Pendulum-v1", 1), target, 1)

    def predict(x):
        return target(x)

    compiled = (jit if helper == "jit" else ms.jit)(predict)
    if first == "call":
        compiled(x)
    elif first == "checkpoint":
        ms.load_param_into_net(target, dense(3, 1).parameters_dict())
    for _ in range(3):
        expected = numpy(online(x)).copy()
        target.load_state_dict(online.state_dict())
        ops.assign(online.bias, online.bias + 1)
        assert_same(compiled(x), expected, 1e-6)
