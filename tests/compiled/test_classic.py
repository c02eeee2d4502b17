"""The built-in environments against Gymnasium's."""

import functools
import math

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mindspore_envs import evaluate, make
from tests.support import assert_same, narrowed, numpy

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")


def around(limit, *edges):
    """Values within a limit, and on both sides of each edge."""
    near = [sign * edge + step for edge in edges for sign in (1, -1) for step in (-1e-4, 0, 1e-4)]
    return st.floats(-limit, limit) | st.sampled_from([0.0, limit, -limit, *near])


VALLEY = {
    "position": st.floats(-1.2, 0.6) | st.sampled_from([-1.2, -1.19, 0.449, 0.451, 0.499, 0.6]),
    "velocity": around(0.07),
}
STATES = {
    "CartPole-v1": {
        "position": around(3, 2.4),
        "velocity": around(5),
        "angle": around(0.4, 12 * math.tau / 360),
        "spin": around(5),
    },
    "Pendulum-v1": {"angle": around(90, math.pi), "spin": around(8)},
    "Acrobot-v1": {
        "shoulder": around(math.pi),
        "elbow": around(math.pi),
        "shoulder_spin": around(4 * math.pi),
        "elbow_spin": around(9 * math.pi),
    },
    "MountainCar-v0": VALLEY,
    "MountainCarContinuous-v0": VALLEY,
}


@functools.cache
def one_of(env_id):
    env = make(env_id, backend="compiled")
    env.reset()
    return env, env.get_state()


@pytest.mark.slow
@pytest.mark.parametrize("env_id", STATES)
@settings(max_examples=300)
@given(data=st.data())
def test_a_transition_is_gymnasiums(env_id, data):
    (env, saved), peer = one_of(env_id), gymnasium.make(env_id).unwrapped
    state = data.draw(st.fixed_dictionaries(STATES[env_id]))
    if env.action_space.is_discrete:
        action = data.draw(st.integers(0, env.action_space.num_values - 1))
    else:
        action = np.float32([data.draw(around(3, 1, 2))])
    env.set_state(saved | {f"state.{key}": [value] for key, value in state.items()})
    peer.reset()
    peer.state = np.array([state[key] for key in STATES[env_id]])
    observation, reward, _, info = numpy(env.step_with_info(action))
    expected = peer.step(action)
    np.testing.assert_allclose(observation, expected[0], rtol=0, atol=1e-5)
    assert_same((reward, info["terminated"]), narrowed(expected[1:3]), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["CartPole-v0", *STATES])
def test_spaces_starts_limits_and_pictures(env_id, build):
    env, peer = build(env_id, 2000, backend="compiled", seed=0), gymnasium.make(env_id)
    assert env.observation_space.gymnasium == peer.observation_space
    assert env.action_space.gymnasium == peer.action_space
    assert env.config.max_steps == peer.spec.max_episode_steps
    ours, theirs = numpy(env.reset()), np.array([peer.reset(seed=seed)[0] for seed in range(2000)])
    quantiles = [np.quantile(starts, np.linspace(0, 1, 9), axis=0) for starts in (ours, theirs)]
    assert (np.abs(quantiles[0] - quantiles[1]) <= 0.06 * np.ptp(theirs, axis=0)).all()

    pair = build(env_id, 2, backend="compiled", seed=0, env_kwargs={"render_mode": "rgb_array"})
    pair.reset()
    first, second = pair.render()
    assert (first.shape, first.dtype) == ((320, 480, 3), np.uint8)
    assert (first != second).any()


@pytest.mark.slow
@pytest.mark.parametrize("env_id", STATES)
def test_a_seed_gives_the_same_bits_whatever_the_batch_or_threads(env_id, build):
    def play(env, rows, ids=None):
        env.reset()
        for action in actions:
            env.step(action[: env.num_envs] if ids is None else action[ids], ids)
        return {key: value[rows] for key, value in env.get_state().items() if value.ndim}

    options = {"backend": "compiled", "seed": 7, "env_kwargs": {}}
    wide = build(env_id, 1500, num_workers=3, **options)
    actions = [numpy(wide.action_space.sample()) for _ in range(250)]
    expected = play(wide, slice(None))
    assert_same(play(build(env_id, 1500, num_workers=1, **options), slice(None)), expected)
    first = {key: value[:3] for key, value in expected.items()}
    assert_same(play(build(env_id, 3, **options), slice(3)), first)
    assert_same(play(build(env_id, 9, **options), slice(3), [2, 0, 1]), first)


@pytest.mark.slow
def test_a_policy_scores_the_same_on_gymnasiums(build):
    def pump(observation):
        return (observation[:, 1] >= 0).astype("int32") * 2

    scores = [
        evaluate(build("MountainCar-v0", 100, backend=backend), pump, 100, seed=0).returns.mean()
        for backend in ("compiled", "serial")
    ]
    assert scores[0] == pytest.approx(scores[1], abs=2)
