"""State that is in Parameters gets there, and back, where tensors share no memory with NumPy."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

from mindspore_envs import Actor, ObsNormEnv, ReplayBuffer, RewardNormEnv, Rollout, heads
from tests.scripted import Counter
from tests.support import assert_same, in_mode, moments, moments_of, numpy

pytestmark = pytest.mark.usefixtures("copying_tensors")


def test_the_fixture_cuts_the_tie_between_a_parameter_and_its_array():
    parameter = ms.Parameter(Tensor([1.0]), "one")
    parameter.asnumpy()[0] = 5
    assert parameter.asnumpy()[0] == 1


@pytest.mark.slow_to_compile
@pytest.mark.parametrize("inference", ["graph", "host"])
def test_a_checkpoint_holds_what_a_rollout_learnt_and_drew(build, either_mode, inference):
    env = RewardNormEnv(ObsNormEnv(build("Pendulum-v1", 2, seed=0), warmup=0))
    rollout = Rollout(env, Actor(nn.Dense(3, 1), env.action_space), 3, inference=inference)
    first = env.reset()
    raw = in_mode(either_mode, rollout)(first)[1]["raw"]
    ms.save_checkpoint(rollout, "rollout.ckpt")
    saved = numpy(ms.load_checkpoint("rollout.ckpt"))
    seen = np.concatenate([raw["observation.0"][0], *raw["next_observation.0"]])
    found = tuple(saved[f"obs_norm.{name}"] for name in ("count", "mean", "var"))
    assert_same(found, moments_of(seen), 1e-9)
    assert (saved["reward_norm.count"], saved["stream"][1]) == (6, 3)


def test_a_frozen_normaliser_and_its_buffer_use_assigned_statistics(build, either_mode):
    env = ObsNormEnv(build(Counter, 1, seed=0), warmup=0)
    buffer = ReplayBuffer(env, 9)
    buffer.add(Rollout(env, lambda _: Tensor([1]), 1)(env.reset())[1])
    env.freeze()

    def step_and_sample():
        return env.step(Tensor([2]))[0], buffer.sample(1)["next_observation"]

    ops.assign(env.statistics.mean, Tensor([-1, -2, 0], ms.float64))
    env.statistics.var.set_data(4)
    stepped, sampled = in_mode(either_mode, step_and_sample)()
    assert_same((stepped[0, :2], sampled[0, :2]), ([1.5, 2.5], [1, 1.5]), 1e-6)
    assert moments(env.statistics)[0] == 2


def test_a_new_epsilon_and_a_loaded_stream_act(build, either_mode):
    actor = Actor(nn.Dense(3, 4), build(Counter).action_space, heads.EpsilonGreedy(0.0), seed=0)
    act, rows = in_mode(either_mode, actor), ops.ones((99, 3))
    assert len(set(act(rows)[0])) == 1
    actor.head.epsilon = 1
    ms.save_checkpoint(actor, "actor.ckpt")
    first, second = act(rows)[0], act(rows)[0]
    assert len(set(first)) == 4 and (first != second).any()
    ms.load_checkpoint("actor.ckpt", actor)
    assert_same(act(rows)[0], first)


@pytest.mark.slow
def test_two_of_a_kind_in_one_graph_need_the_names_that_the_manual_says(build):
    envs = [ObsNormEnv(build(Counter, 2), name=name) for name in ("obs_norm", "other")]
    network = nn.Dense(3, 4)
    first, second = (Actor(network, env.action_space) for env in envs)
    second.stream.name = "second.stream"
    third = Actor(nn.Dense(3, 4), envs[0].action_space)
    third.update_parameters_name("third.")
    left, right = envs

    def both(x, y):
        return left.step(first(x)[0])[0], right.step(second(y)[0])[0], third(x)[0]

    in_mode("jit", both)(left.reset(), right.reset())
    assert [numpy(actor.stream)[1] for actor in (first, second, third)] == [1, 1, 1]
    assert min(moments(env.statistics)[0] for env in envs) >= 4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["step", "sample", "add"])
def test_one_graph_may_call_it_both_within_a_gradient_and_outside_it(build, name):
    env = ObsNormEnv(build("Pendulum-v1", 2, seed=0), warmup=0)
    buffer, layer = ReplayBuffer(env, 9, seed=0), nn.Dense(3, 1)
    buffer.add(Rollout(env, lambda _: ops.zeros((2, 1)), 1)(env.reset())[1])

    def step(x):
        return env.step(layer(x))[0]

    def sample(x):
        return buffer.sample(2)["observation"]

    def add(x):
        env.statistics.add(x)
        return env.statistics(x)

    call = {"step": step, "sample": sample, "add": add}[name]

    def loss(x):
        seen = call(x)
        return layer(seen).sum(), seen

    gradients = ms.grad(loss, None, [layer.weight], has_aux=True)

    def both(x):
        return gradients(call(x))

    (gradient,), (seen,) = in_mode("jit", both)(ops.ones((2, 3)))
    assert_same(gradient[0], seen.sum(0), 1e-5)
    assert moments(env.statistics)[0] == (4 if name == "sample" else 8)
