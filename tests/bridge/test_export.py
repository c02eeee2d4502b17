"""What host inference refuses, and that the remedy works."""

import sys
import time
import types

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import nn, ops

from mindspore_envs import Actor, ObsNormEnv, Rollout, Space, Wrapper
from mindspore_envs.bridge.export import check as export_check
from tests.scripted import Counter, Echo
from tests.scripted.cells import OpsCounter, count_up
from tests.scripted.networks import Applies, actor_for, dense, recurrent_actor_for
from tests.support import assert_same, in_mode, numpy, python


def check_refused(env, policy, message):
    before = [numpy(weight).copy() for weight in getattr(policy, "get_parameters", list)()]
    with pytest.raises(ValueError, match=f'{message}.*Use inference="graph"'):
        Rollout(env, policy, 2, inference="host")
    assert_same(tuple(getattr(policy, "get_parameters", list)()), tuple(before))
    assert Rollout(env, policy, 2)(env.reset())[1]["reward"].shape[0] == 2


def with_lgamma(layer, x):
    return ops.lgamma(layer(x).abs() + 1)


def centred(layer, x):
    return layer(x - x.mean(0))


def rolled(layer, x):
    return layer(ops.cat([x[1:], x[:1]]))


def noisy(layer, x):
    return layer(x) + ops.standard_normal((4,))


def with_a_total(layer, x):
    return layer(x), {"total": x.sum()}


class Silenced(nn.Cell):
    """Mixes rows, behind a weight that is zero at first."""

    def __init__(self):
        super().__init__()
        self.layer, self.gate = dense(3, 4), ms.Parameter(ops.zeros(1))

    def construct(self, x):
        return self.layer(x + self.gate * x.sum(0))


NETWORKS = {
    "lgamma": (lambda: Applies(with_lgamma), "cannot be exported to ONNX.*Lgamma"),
    "centred": (lambda: Applies(centred), "mixes rows"),
    "rolled": (lambda: Applies(rolled), "mixes rows"),
    "silenced": (Silenced, "mixes rows"),
    "noisy": (lambda: Applies(noisy), "is random"),
    "total": (lambda: Applies(with_a_total), "a row for each instance"),
    "dropout": (lambda: nn.SequentialCell(dense(3, 4), nn.Dropout(p=0.5)).set_train(), "is random"),
    "batch norm": (
        lambda: nn.SequentialCell(dense(3, 4), nn.BatchNorm1d(4)).set_train(),
        "mixes rows",
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_that_is_refused(build, name):
    env, (network, message) = build(Counter, 3), NETWORKS[name]
    check_refused(env, Actor(network(), env.action_space), message)


def test_mixing_is_seen_when_each_worker_has_one_instance(build):
    env = build(Counter, 2, backend="process", num_workers=2)
    check_refused(env, Actor(Applies(centred), env.action_space), "mixes rows")


def miscompile(monkeypatch, right, wrong):
    """From now on, an export has one operator in place of another."""
    to_onnx = export_check.to_onnx

    def miscompiled(*arguments, **options):
        converted = to_onnx(*arguments, **options)
        for node in converted.model.graph.node:
            node.op_type = wrong if node.op_type == right else node.op_type
        return converted

    monkeypatch.setattr(export_check, "to_onnx", miscompiled)


def with_sigmoid(layer, x):
    return ops.sigmoid(layer(x))


def test_an_export_that_differs_only_in_what_the_head_is_given(build, monkeypatch):
    """The wrong operator keeps the order of the logits, and so every greedy action."""
    env = build(Counter, 3)
    miscompile(monkeypatch, "Sigmoid", "Atan")
    actor = Actor(Applies(with_sigmoid), env.action_space)
    check_refused(env, actor, "gives other numbers")
    with pytest.raises(ValueError, match="gives other numbers"):
        actor.export("wrong.onnx", env)


class OwnStep(Wrapper):
    def step_with_info(self, action, ids=None):
        return self.env.step_with_info(action)


class Centring(Wrapper):
    def reward(self, reward):
        return reward - reward.mean()


class Blurring(Wrapper):
    def observation(self, observation):
        return observation + ops.standard_normal(observation.shape)


def test_environments_that_are_refused(build):
    env = build(Counter, 2)
    refused = {
        "OwnStep has its own step_with_info": ObsNormEnv(OwnStep(env)),
        "Centring.reward mixes rows": Centring(env),
        "Blurring.observation is random": Blurring(env),
        "OpsCounter works in graph operators": OpsCounter(2),
    }
    for message, other in refused.items():
        check_refused(other, actor_for(other), message)
    with pytest.raises(ValueError, match="this environment's action_space"):
        Rollout(env, Actor(dense(3, 4), Space(spaces.Discrete(4, start=1))), 2, inference="host")
    with pytest.raises(ValueError, match='must be "graph" or "host"'):
        Rollout(env, count_up, 2, inference="onnx")


@pytest.mark.slow_to_compile
def test_a_later_change_of_mode_is_noticed_where_it_matters(build, either_mode):
    env = build(Counter, 2)
    network = nn.SequentialCell(dense(3, 4), nn.Dropout(p=0.5), nn.BatchNorm1d(4))
    network[0].set_train()
    names = [weight.name for weight in network.get_parameters()]
    rollout = Rollout(env, Actor(network, env.action_space), 2, (), inference="host")
    assert [cell.training for cell in network] == [True, False, False]
    assert [weight.name for weight in network.get_parameters()] == names
    run = ms.jit(rollout.construct) if either_mode == "jit" else rollout
    observation = env.reset()
    for _ in range(20):  # The mode changes before the compiled call need have begun.
        network.set_train(False)
        observation, _ = run(observation)
        network.set_train()
    steps = env.get_attr("steps")
    with pytest.raises(ValueError, match=r"Dropout is now in training mode.*set_train\(False\)"):
        numpy(run(observation))
    assert env.get_attr("steps") == steps == [40, 40]


def test_a_call_that_is_refused_moves_nothing(build):
    env = build(Counter, 2)
    actor = recurrent_actor_for(env)
    rollout, state = Rollout(env, actor, 2, inference="host"), actor.initial_state()
    with pytest.raises(ValueError, match="has not been reset"):
        rollout(np.zeros((2, 3)), state)
    observation = env.reset()
    for wrong in (None, {"hidden": state["hidden"][:1], "seen": state["seen"]}):
        with pytest.raises(ValueError, match=r"state must be .*\(2, 8\).*initial_state"):
            rollout(observation, wrong)
    with pytest.raises(ValueError, match="observation must have shape"):
        rollout(observation[:1], state)
    assert (env.get_attr("steps"), numpy(actor.stream)[1]) == ([0, 0], 0)
    rollout(numpy(observation).tolist(), dict(reversed(state.items())))
    assert env.get_attr("steps") == [2, 2]


def test_onnx_runtime_is_told_not_to_report(tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    text = (
        "import os, sys; from mindspore_envs.policy import network;"
        "network.require = lambda *_: print(os.environ['ORT_DISABLE_TELEMETRY']);"
        "network.onnx_runtime(); print('onnxruntime' in sys.modules)"
    )
    assert python("-c", text, cwd=tmp_path).stdout.split() == ["1", "False"]


def with_tanh(layer, x):
    return x * 0, {"tanh": ops.tanh(x)}


def test_the_exports_tanh_is_mindspores_own(build):
    """It fails if MindSpore changes how it approximates tanh."""
    env = build(lambda: Echo(spaces.Box(-9, 9, (3,))), 200)
    actor = Actor(Applies(with_tanh), env.action_space)
    x = np.linspace(-8, 8, 600, dtype=np.float32).reshape(200, 3)
    x[0] = -1e30, 0, 1e30
    env.reset()
    exported = numpy(Rollout(env, actor, 1, inference="host")(x)[1]["extras"]["tanh"][0])
    assert_same(exported, ops.tanh(ms.Tensor(x)).clip(-1, 1), 1e-6)
    assert_same(exported, ops.tanh(ms.Tensor(x)), 1.1e-5)
    assert np.abs(exported - np.tanh(x)).max() > 5e-5


SETTINGS = {"temperature": 1.0}


class Tempered(nn.Cell):
    gain = 1.0

    def __init__(self):
        super().__init__()
        self.layer, self.temperature, self.updates = dense(3, 4), 1.0, 0
        self.scales, self.mask = [1.0], ops.ones(4)

    def construct(self, x):
        factor = self.gain * self.scales[0] / self.temperature / SETTINGS["temperature"]
        return self.layer(x) * self.mask * factor


CHANGES = {
    "Tempered.temperature": lambda network, patch: setattr(network, "temperature", 0.1),
    "Tempered.gain": lambda network, patch: setattr(network, "gain", 2.0),
    "a Python value|class": lambda network, patch: patch.setattr(Tempered, "gain", 2.0),
    "a Python value|list": lambda network, patch: network.scales.insert(0, 3.0),
    "a Python value|tensor": lambda network, patch: ops.assign(network.mask, ops.zeros(4)),
    "a Python value|global": lambda network, patch: patch.setitem(SETTINGS, "temperature", 0.5),
}


def check_log_prob(actor, trajectory):
    log_prob, _ = actor.score(ms.Tensor(trajectory["observation"]), trajectory["extras"]["choice"])
    assert_same(trajectory["extras"]["log_prob"], log_prob, 1e-4)


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_python_value_is_refused_until_the_rollout_is_built_again(
    build, monkeypatch, name
):
    env = build(Counter, 2)
    actor = Actor(Tempered(), env.action_space)
    rollout = Rollout(env, actor, 2, inference="host")
    observation = rollout(env.reset())[0]
    CHANGES[name](actor.network, monkeypatch)
    with pytest.raises(ValueError, match=f"({name}).* has changed.*Build a new Rollout"):
        rollout(observation)
    assert env.get_attr("steps") == [2, 2]
    check_log_prob(actor, numpy(Rollout(env, actor, 2, inference="host")(observation)[1]))


CONFIG = sys.modules["test_config"] = types.ModuleType("test_config")


def by_a_modules_value(layer, x):
    return layer(x) / CONFIG.temperature


def test_a_change_late_in_a_run_is_refused_a_second_later_at_most(build):
    env, CONFIG.temperature = build(Counter, 2), 1.0
    actor = Actor(Applies(by_a_modules_value), env.action_space)
    rollout, observation = Rollout(env, actor, 2, inference="host"), env.reset()
    for _ in range(10):
        observation = rollout(observation)[0]
    CONFIG.temperature = 0.01
    time.sleep(1)
    for _ in range(2):
        with pytest.raises(ValueError, match="a Python value that the policy reads has changed"):
            rollout(observation)


@pytest.mark.slow_to_compile
def test_only_a_change_that_matters_is_refused(build, mode):
    env = build(Counter, 2)
    actor = Actor(Tempered(), env.action_space)
    rollout, weights = (
        Rollout(env, actor, 2, inference="host"),
        numpy(actor.network.layer.weight).copy(),
    )
    actor.network.updates += 1
    check_log_prob(actor, in_mode(mode, rollout)(env.reset())[1])
    assert_same(actor.network.layer.weight, weights)
    actor.network.temperature = 0.1
    with pytest.raises(ValueError, match=r"Tempered\.temperature has changed"):
        in_mode(mode, rollout)(env.reset())
