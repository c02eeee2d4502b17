"""`advantages` against sums written out in full."""

import mindspore as ms
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mindspore import Tensor

from mindspore_envs import Rollout, advantages, jit
from tests.scripted import Counter, Doomed
from tests.scripted.teams import Relay
from tests.support import assert_same, in_mode, numpy


def reference(reward, value, next_value, terminated, done, played, gamma, lam):
    """For one player of one instance: the sum of discounted errors to the episode's end."""
    result = np.zeros(len(reward))
    for first in range(len(reward)):
        for step in range(first, len(reward)):
            if not played[step]:
                break
            future = 0 if terminated[step] else gamma * next_value[step]
            result[first] += (gamma * lam) ** (step - first) * (reward[step] + future - value[step])
            if done[step]:
                break
    return result


def columns(*arrays, gamma, lam):
    arrays = np.broadcast_arrays(*arrays)
    flat = [array.reshape(len(array), -1).T for array in arrays]
    each = [reference(*column, gamma, lam) for column in zip(*flat, strict=True)]
    return np.float32(each).T.reshape(arrays[0].shape)


@given(
    st.integers(0, 999),
    st.integers(1, 9),
    st.sampled_from([(), (1,), (3,)]),
    st.sampled_from([(), (2,)]),
    *[st.sampled_from([0, 0.5, 0.9, 1])] * 2,
)
def test_terminations_time_limits_and_restarts(seed, length, batch, objectives, gamma, lam):
    rng, lead = np.random.default_rng(seed), (length, *batch)
    reward, value, next_value = rng.normal(size=(3, *lead, *objectives)).astype(np.float32)
    terminated, truncated, restarted = rng.random((3, *lead)) < 0.2
    done = terminated | truncated | restarted
    next_value[terminated] = np.nan
    info = {"terminated": terminated, "restarted": restarted}
    got = advantages({"reward": reward, "done": done, "info": info}, value, next_value, gamma, lam)
    flags = [each.reshape(lead + (1,) * len(objectives)) for each in (terminated, done, ~restarted)]
    expected = columns(reward, value, next_value, *flags, gamma=gamma, lam=lam)
    assert_same(got, (expected, expected + value), 1e-5)


def collected(env, steps, **options):
    def at_random(observation):
        mask = observation["action_mask"] if isinstance(observation, dict) else None
        return env.action_space.sample(mask)

    return Rollout(env, at_random, steps, **options)(env.reset())[-1]


def values_for(shape):
    return np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)


def estimated(mode, trajectory, value, next_value):
    def estimate(trajectory, value, next_value):
        return advantages(trajectory, value, next_value, 0.9, 0.8)

    return numpy(jit(estimate, enabled=mode == "jit")(trajectory, value, next_value))


@pytest.mark.slow_to_compile
def test_agents_that_leave(build, either_mode):
    steps = collected(build(Relay, 2, seed=0), 7)
    value, next_value = values_for((7, 2, 3))
    # Runner k plays k + 1 of an episode's three steps, and only the last is cut short.
    time, runner = np.arange(7).reshape(7, 1, 1) % 3, np.arange(3)
    flags = (time == runner) & (runner < 2), time == runner, time <= runner
    reward = numpy(steps["reward"])
    expected = columns(reward, value, next_value, *flags, gamma=0.9, lam=0.8)
    got = estimated(either_mode, steps, value, next_value)
    assert_same(got, (expected, expected + value), 1e-5)

    with pytest.raises(ValueError, match="a team's total"):
        estimated(either_mode, steps, value[..., 0], next_value[..., 0])
    total = reward.sum(-1), value[..., 0], next_value[..., 0]
    expected = columns(*total, False, time[..., 0] == 2, True, gamma=0.9, lam=0.8)
    assert_same(estimated(either_mode, steps | {"reward": total[0]}, *total[1:])[0], expected, 1e-5)


@pytest.mark.slow_to_compile
def test_the_movers_value_gives_the_movers_share_of_each_players(build, either_mode):
    steps = numpy(collected(build("ConnectFour-v0", 3, seed=0), 40))
    mover, following = steps["observation"]["player"], steps["info"]["next_observation"]["player"]
    value, next_value = values_for(mover.shape)

    def of_each(value, player):
        return np.where(player[..., None] == np.arange(2), value[..., None], -value[..., None])

    both = of_each(value, mover), of_each(next_value, following)
    flags = steps["info"]["terminated"][..., None], steps["done"][..., None], True
    expected = columns(steps["reward"], *both, *flags, gamma=0.9, lam=0.8)
    assert steps["done"].any()
    assert_same(estimated(either_mode, steps, *both)[0], expected, 1e-5)
    expected = np.take_along_axis(expected, mover[..., None], -1)[..., 0]
    got = estimated(either_mode, steps, value, next_value)
    assert_same(got, (expected, expected + value), 1e-5)

    for reward, why in [(abs(steps["reward"]), "sum to zero"), (np.zeros((40, 3, 4)), "two pl")]:
        with pytest.raises(ValueError, match=f"{why}.*a value for each player"):
            advantages(steps | {"reward": reward}, value, next_value, 0.9, 0.8)


@pytest.mark.slow
def test_a_rollout_that_keeps_terminations_keeps_restarts(build, tmp_path):
    env = build(Doomed, 2, backend="process", num_workers=1, max_restarts=1, seed=0)
    env.set_attr("doom", (tmp_path / "met", 2))
    steps = collected(env, 4, keep=["terminated"])
    lost = numpy(steps["info"]["restarted"])
    got = numpy(advantages(steps, *values_for((4, 2)), 0.9, 0.8)[0])
    assert lost.any() and np.array_equal(got == 0, lost)


def test_no_gradient_flows_and_the_discount_may_be_a_tensor(either_mode):
    def gradient(value, gamma):
        def loss(value):
            steps = {"reward": value * 0, "done": value > 9, "info": {"terminated": value > 9}}
            return (advantages(steps, value, 2 * value, gamma, 1.0)[1] * value).sum()

        return ms.grad(loss)(value)

    got = in_mode(either_mode, gradient)(Tensor([1.0, 2.0]), Tensor(0.5))
    assert got.tolist() == [1.0, 2.0]


def test_no_flag_is_broadcast_and_no_agents_ending_is_ignored(build):
    steps = numpy(collected(build(Relay, 4, seed=0), 4))
    info, values = steps["info"], (*values_for((4, 4, 3)), 0.9, 0.8)
    for key in ("terminated", "restarted", "agent_terminated", "agent_truncated"):
        flags = info.get(key, steps["done"])
        for part in (flags[0], flags[:, :1], flags[:1], flags[..., :1], flags[..., None]):
            with pytest.raises(ValueError, match=f"{key} must have shape"):
                advantages(steps | {"info": info | {key: part}}, *values)
    bare, alive = (
        {key: steps[key] for key in ("reward", "done", "info")},
        steps["observation"]["alive"],
    )
    for observation in ({}, {"observation": steps["observation"]["observation"]}):
        with pytest.raises(ValueError, match=r'give it "observation": \{"alive": alive\}'):
            advantages(bare | observation, *values)
    with pytest.raises(ValueError, match="alive must have shape"):
        advantages(bare | {"observation": {"alive": alive[0]}}, *values)
    mended = bare | {"observation": {"alive": alive}}
    assert_same(advantages(mended, *values), advantages(steps, *values))


def test_what_cannot_be_right_is_refused(build, either_mode):
    steps = collected(build(Counter, 2), 3)
    value, next_value = values_for((3, 2))
    for arguments, why in [
        ((steps, value[..., None], next_value[..., None]), r"squeeze\(-1\)"),
        ((steps, value, next_value[-1]), "next_observation"),
        ((steps | {"info": {}}, value, next_value), r"lacks \['terminated'\]"),
        ((steps["reward"], value, next_value), "takes a Rollout's trajectory"),
    ]:
        with pytest.raises((ValueError, TypeError), match=why):
            estimated(either_mode, *arguments)
    with pytest.raises(ValueError, match="between 0 and 1"):
        advantages(steps, value, next_value, 0.99, 95)
