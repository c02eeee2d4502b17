"""Loading weights reaches functions that are already compiled."""

import copy

import mindspore as ms
import pytest
from mindspore import Tensor, nn, ops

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


def by_checkpoint(target, source, folder):
    ms.save_checkpoint(source, str(folder / "source.ckpt"))
    ms.load_checkpoint(str(folder / "source.ckpt"), net=target)


LOADS = {
    "checkpoint": by_checkpoint,
    "into_net": lambda target, source, _: ms.load_param_into_net(target, source.parameters_dict()),
    "state_dict": lambda target, source, _: target.load_state_dict(source.state_dict()),
    "set_data": lambda target, source, _: target.weight.set_data(source.weight),
    "float64": lambda target, source, _: target.weight.set_data(source.weight.double()),
    "assign_value": lambda target, source, _: target.weight.assign_value(source.weight),
    "data": lambda target, source, _: setattr(target.weight, "data", source.weight.data),
    "copy_": lambda target, source, _: target.weight.copy_(source.weight),
}


def one_weight(value):
    return nn.Dense(1, 1, Tensor([[value]], ms.float32), has_bias=False)


@pytest.mark.parametrize("place", ["plain", "if", "while", "argument"])
def test_jit_sees_every_kind_of_load_and_keeps_its_updates(place, tmp_path):
    target, x = one_weight(0), ops.ones((1, 1))

    def read_and_count(x, weight):
        seen = x @ weight.data
        ops.assign(weight, seen + 100)
        return seen

    def plain(x):
        return read_and_count(x, target.weight)

    def under_if(x, weight=None):
        if x.sum() > 0:
            return read_and_count(x, target.weight if weight is None else weight)
        return x

    def under_while(x):
        turn = x.sum()
        while turn < 2:
            x, turn = plain(x), turn + 1
        return x

    compiled = jit({"plain": plain, "while": under_while}.get(place, under_if))
    arguments = (x, target.weight) if place == "argument" else (x,)
    compiled(*arguments)
    for value, (name, load) in enumerate(LOADS.items(), 1):
        source = one_weight(value)
        load(target, source, tmp_path)
        seen = [compiled(*arguments).item() for _ in range(2)]
        after = target.weight.item(), source.weight.item()
        assert (name, *seen, *after) == (name, value, value + 100, value + 200, value)


@pytest.mark.parametrize("way", [name for name in LOADS if name != "data"])
def test_loading_copies_even_before_anything_is_compiled(build, way, tmp_path):
    build("CartPole-v1")
    online, target = one_weight(1), one_weight(0)
    LOADS[way](target, online, tmp_path)
    ops.assign(online.weight, online.weight + 1)
    assert target.weight.item() == 1


def test_a_clone_of_a_compiled_weight_has_its_own_memory():
    network = one_weight(1)
    jit(network)(ops.ones((1, 1)))
    clones = network.weight.clone("zeros"), network.weight.clone(), copy.deepcopy(network.weight)
    network.weight.set_data(Tensor([[2.0]]))
    assert [each.item() for each in (*clones, network.weight)] == [0, 1, 1, 2]


def test_jit_sees_a_load_that_changes_the_shape():
    rate = ms.Parameter(ops.ones(1), "rate")

    @jit
    def scaled(x):
        return x * rate if x > 0 else x

    assert scaled(1.0) == 1
    for value in (2.0, 3.0):
        rate.set_data(value)
        assert scaled(1.0) == value and rate.shape == ()


def test_an_eager_optimiser_goes_on_learning_after_a_load(build):
    """It runs a graph of its own, which is not one of `jit`."""
    build("CartPole-v1")
    weight = ms.Parameter(Tensor([0.0]), "weight")
    optimizer = nn.Adam([weight], 1.0)
    optimizer((Tensor([1.0]),))
    ms.load_param_into_net(optimizer, {"weight": ms.Parameter(Tensor([5.0]))})
    optimizer((Tensor([1.0]),))
    assert weight.item() == pytest.approx(4, abs=1e-3)
