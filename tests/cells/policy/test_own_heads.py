"""Heads that users write, and the deterministic one."""

import math

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, nn, ops

from mindspore_envs import Actor, Rollout, heads, jit
from mindspore_envs.policy.network import onnx_runtime
from tests.scripted import Echo
from tests.scripted.networks import Through, dense
from tests.scripted.policies import Fair, Laplace
from tests.support import assert_same, numpy


def test_a_head_of_ones_own_draws_its_distribution_and_is_mapped_onto_the_bounds():
    actor = Actor(Through(), spaces.Box(0, 10, (2, 1)), Laplace(), seed=0)
    means = ops.tile(Tensor([[0.0, 0.5]]), (20_000, 1))
    action, extras = numpy(actor(means))
    choice = extras["choice"]
    assert_same(np.abs(choice[..., 0] - numpy(means)).mean(0), np.float32([1 / math.e] * 2), 0.01)
    assert_same(action, np.clip(5 + 5 * choice, 0, 10), 1e-5)
    assert_same(actor.score(means, choice)[0], extras["log_prob"], 1e-6)
    assert numpy(actor.greedy(means[:1])).tolist() == [[[5], [7.5]]]
    assert [parameter.name for parameter in actor.trainable_params()] == ["head.log_scale"]


@pytest.mark.slow
def test_it_trains_under_host_inference_and_exports(build):
    env = build(lambda: Echo(spaces.Box(-1, 1, (1,))), 32, seed=0, backend="process")
    actor = Actor(nn.Dense(1, 1, "zeros", "zeros"), env.action_space, Laplace(), seed=0)
    rollout = Rollout(env, actor, 8, inference="host")
    optimizer = nn.Adam(actor.trainable_params(), 0.03)

    def loss(steps):
        paid = -(steps["action"][..., 0] - 0.5).abs()
        log_prob = actor.score(steps["observation"], steps["extras"]["choice"])[0]
        return -(log_prob * (paid - paid.mean())).mean()

    gradients = ms.grad(loss, None, optimizer.parameters)

    @jit
    def train(observation):
        observation, steps = rollout(observation)
        optimizer(gradients(steps))
        return observation

    observation = env.reset()
    for _ in range(150):
        observation = train(observation)
    assert numpy(actor.head.log_scale).item() < -2
    actor.export("own.onnx", env)
    session = onnx_runtime().InferenceSession("own.onnx")
    assert abs(session.run(None, {"observation": np.float32([[0.5]])})[0].item() - 0.5) < 0.05


class Unsummed(Laplace):
    def score(self, output, choice):
        return output, output


class Transposed(Laplace):
    def sample(self, output, noise):
        return output.T


class Loud(Laplace):
    noise = "cauchy"


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (Unsummed, r"Unsummed.score must return .* of shape \(3,\).*sum\(-1\)"),
        (Transposed, r"Transposed.sample must return a choice of shape \(3, 2\), got \(2, 3\)"),
        (Loud, "Loud.noise must be one of"),
        (heads.Head, "has no sample"),
    ],
)
def test_a_mistake_in_a_head_is_named(head, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Actor(Through(), spaces.Box(-1, 1, (2,)), head)(ops.zeros((3, 2)))


def test_a_head_that_takes_no_mask_refuses_one():
    actor = Actor(Through(), spaces.MultiBinary(2), Fair())
    with pytest.raises(TypeError, match=r"Fair would ignore.*masked\(output, mask\)"):
        actor({"x": ops.zeros((1, 2)), "action_mask": Tensor([[True, False]])})


def test_one_head_for_two_parts_learns_for_each_and_shares_its_setting():
    box = spaces.Box(-1, 1, (2,))
    actor = Actor(Through(), spaces.Dict(a=box, b=box), heads.Gaussian(-1))
    assert [each.name for each in actor.trainable_params()] == ["head.a.log_std", "head.b.log_std"]
    ops.assign(actor.head["a"].log_std, ops.full((2,), -30.0, dtype=ms.float32))
    action = numpy(actor(ops.zeros((50, 4)))[0])
    assert action["a"].std() < 1e-6 < 0.2 < action["b"].std()
    head = heads.EpsilonGreedy(1.0)
    actor = Actor(Through(), spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), head)
    head.epsilon = 0
    action = numpy(actor(ops.tile(Tensor([[0.0, 1, 0, 0, 1]]), (50, 1)))[0])
    assert [set(part.tolist()) for part in action] == [{1}, {2}]


def test_an_integer_box_is_clipped_and_does_not_wrap_round():
    actor = Actor(Through(), spaces.Box(0, 255, (2,), np.uint8), heads.Gaussian(-9))
    beyond = Tensor([[1.3, -1.3]])
    assert_same((actor.greedy(beyond), actor(beyond)[0]), (np.uint8([[255, 0]]),) * 2)


@pytest.mark.parametrize("inference", ["graph", "host"])
def test_the_deterministic_head_follows_its_std_at_any_time(build, inference):
    env = build(lambda: Echo(spaces.Box(-2, 2, (1,))), 200, seed=0)
    network = nn.Dense(1, 1, "zeros", Tensor([0.25]))
    actor = Actor(network, env.action_space, heads.Deterministic(), seed=0)
    assert len(actor.trainable_params()) == 2
    collect = jit(Rollout(env, actor, 10, inference=inference))
    for std in (0.1, 0.2, 0):
        actor.head.std = std
        steps = numpy(collect(env.reset())[1])
        assert steps["action"].mean() == pytest.approx(0.5, abs=0.03)
        assert steps["action"].std() == pytest.approx(2 * std, rel=0.06)
        expected = -0.5 - math.log(std * math.sqrt(math.tau)) if std else 0
        assert steps["extras"]["log_prob"].mean() == pytest.approx(expected, abs=0.06)
    with pytest.raises(ValueError, match="std must be finite, and at least 0"):
        actor.head.std = -1


def test_the_deterministic_heads_actions_have_gradients():
    actor = Actor(dense(1, 1), spaces.Box(-20, 20, (1,)), heads.Deterministic(0.01), seed=0)
    for act in (actor.greedy, lambda x: actor(x)[0]):
        assert numpy(ms.grad(act, None, [actor.network.bias])(ops.zeros((1, 1)))[0]).item() == 20
