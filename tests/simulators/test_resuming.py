"""Saving Python instances, and playing their episodes again."""

import functools
import os
import signal
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from minigrid.wrappers import ImgObsWrapper
from mpe2 import simple_spread_v4

from mindspore_envs import EnvFailure, Space, evaluate
from mindspore_envs.engines.python import journal
from mindspore_envs.wrappers import FrameStack, RecordVideo
from tests.backends import also_on_ray
from tests.scripted import Counter, Fragile
from tests.support import assert_same, numpy


def play(env, steps=25):
    return tuple(numpy(env.step_with_info(env.action_space.sample())) for _ in range(steps))


def check_resumes(env, *others):
    observation = play(env)[-1][0]
    np.savez("state.npz", **env.get_state())
    np.savez("actions.npz", **env.action_space.get_state())
    expected = play(env), numpy(env.reset())
    for other in others:
        assert_same(other.set_state("state.npz"), observation)
        other.action_space.set_state("actions.npz")
        assert_same((play(other), numpy(other.reset())), expected)


@also_on_ray
def test_a_batch_resumes_on_any_backend_with_its_options_settings_and_seeds(python_env, build):
    env = python_env("CartPole-v1", 3, seed=0, resumable=True)
    env.set_attr("gravity", np.float32(2), [1])
    env.reset(options={"low": -0.01, "high": 0.01})
    play(env, 3)
    env.set_attr("force_mag", 0.1, [0, 1])
    env.seed([7, 8, 9])
    other = build("CartPole-v1", 3, backend="process", num_workers=3, resumable=True)
    other.set_attr("force_mag", 99.0)
    check_resumes(env, env, other)
    assert other.get_attr("force_mag") == [0.1, 0.1, 10]


@pytest.mark.parametrize(
    ("source", "wrappers"),
    [
        ("Pendulum-v1", [FrameStack]),
        ("Acrobot-v1", []),
        ("MountainCar-v0", []),
        ("Hopper-v5", []),
        ("HalfCheetah-v5", []),
        ("MiniGrid-DoorKey-5x5-v0", [ImgObsWrapper]),
        (simple_spread_v4.parallel_env, []),
    ],
)
def test_real_simulators_replay_exactly(build, source, wrappers):
    env, other = (build(source, 2, wrappers=wrappers, resumable=True, seed=at) for at in (0, 5))
    env.reset()
    play(env, 12)
    check_resumes(env, other)


class DrawsInSecret(Counter):
    unsaved_attributes = ("draws",)

    def __init__(self, draws):
        super().__init__()
        self.draws = draws

    def step(self, action):
        self.np_random.random(self.draws)
        return super().step(action)


@pytest.mark.parametrize(
    ("draws", "changes", "what"),
    [(0, {"total": [2, 2]}, "totals"), (0, {"steps": [1, 2]}, "totals"), (1, {}, "generator")],
)
def test_the_right_observation_is_not_enough(build, draws, changes, what):
    env = build(lambda: DrawsInSecret(0), 2, resumable=True)
    other = build([lambda: DrawsInSecret(0), lambda: DrawsInSecret(draws)], resumable=True)
    env.reset()
    env.step([2, 1])
    with pytest.raises(EnvFailure, match=f"Instance 1 did not arrive at the saved {what}"):
        other.set_state(env.get_state() | changes)


class Located(gymnasium.Wrapper):
    pid = property(lambda self: os.getpid())


def test_a_restarted_worker_has_the_restored_settings(build):
    env = build("CartPole-v1", 1, resumable=True, wrappers=[Located])
    options = {"backend": "process", "max_restarts": 1, "wrappers": [Located]}
    other = build("CartPole-v1", 1, resumable=True, **options)
    env.set_attr("gravity", 2.0)
    env.reset()
    other.set_state(env.get_state())
    os.kill(other.get_attr("pid")[0], signal.SIGKILL)
    assert other.step_with_info([0])[3]["restarted"] and other.get_attr("gravity") == [2.0]


def test_an_episode_that_was_lost_with_its_worker_is_not_saved(build):
    env = build(Fragile, 1, backend="process", max_restarts=1, resumable=True)
    env.reset()
    os.kill(env.get_attr("pid")[0], signal.SIGKILL)
    with pytest.raises(ValueError, match="Instance 0 was lost with its worker"):
        env.get_state()
    assert_same(env.step([0])[0], env.set_state(env.get_state()))


def test_what_cannot_be_saved_or_restored_is_refused(build, monkeypatch):
    env = build("CartPole-v1", 2, seed=0, resumable=True)
    env.reset()
    env.step([0, 1])
    before = env.get_state()
    np.savez("whole.npz", **before)
    Path("short.npz").write_bytes(Path("whole.npz").read_bytes()[:-99])
    others = functools.partial(build, resumable=True)
    for state, message in [
        ("short.npz", "not an .npz file"),
        (before | {"action": before["action"][:1]}, "action has shape"),
        (before | {"journal": before["journal"][::-1]}, "journal is damaged"),
        (before | {"episode_steps": [1, 2]}, "does not add up"),
        (before | {"episode_steps": [3, -1]}, "does not add up"),
        (before | {"num_actions": -1}, "num_actions must be a number from 0"),
        (others("CartPole-v1", 3).get_state(), "same num_envs"),
        (others("Acrobot-v1", 2).get_state(), "environment is Acrobot-v1"),
        (others("CartPole-v1", 2, env_kwargs={"max_episode_steps": 9}).get_state(), "steps is 9"),
    ]:
        with pytest.raises(ValueError, match=message):
            env.set_state(state)
    for call in (lambda: env.set_attr("gravity", print), lambda: env.reset(options={"low": print})):
        with pytest.raises(TypeError, match="without pickle"):
            call()
    np.testing.assert_equal(env.get_state(), before)
    with pytest.raises(ValueError, match="resumable cannot be used"):
        others("CartPole-v1", 2, backend="envpool")

    monkeypatch.setattr(journal, "MOST_STEPS", 20)
    endless = others("Pendulum-v1", 2)
    endless.reset()
    play(endless, 50)
    with pytest.raises(ValueError, match=r"more than 20 steps.*Reset it"):
        endless.get_state()
    endless.reset()
    assert_same(play(endless, 20)[-1][0], endless.set_state(endless.get_state()))


def test_a_spaces_stream_resumes_whether_or_not_it_has_drawn():
    space = Space(gymnasium.spaces.Dict(a=gymnasium.spaces.Discrete(99)), (3,))
    for _ in range(2):
        state, expected = space.get_state(), space.sample()
        space.set_state(state)
        assert_same(space.sample(), expected)


def test_chosen_instances_are_drawn(python_env):
    env = python_env("CartPole-v1", 3, seed=0, env_kwargs={"render_mode": "rgb_array"})
    env.reset()
    frames = env.render()
    assert (frames[0] != frames[2]).any()
    assert_same(tuple(env.render([2, 0])), (frames[2], frames[0]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrapper", "filmed"),
    [(gymnasium.wrappers.RecordVideo, [0, 1]), (functools.partial(RecordVideo, ids=[1]), [1])],
)
def test_each_instance_is_filmed_into_its_own_file(build, wrapper, filmed):
    wrappers = [functools.partial(wrapper, video_folder="videos")]
    with build("CartPole-v1", 2, wrappers=wrappers, env_kwargs={"render_mode": "rgb_array"}) as env:
        env.reset()
        play(env, 3)
    assert sorted(os.listdir("videos")) == [
        f"rl-video-instance-{at}-episode-0.mp4" for at in filmed
    ]


def test_a_batch_warns_of_overwriting_only_if_the_folder_has_videos(build):
    def film():
        record = functools.partial(RecordVideo, video_folder="videos")
        drawn = {"render_mode": "rgb_array"}
        with build("CartPole-v1", 2, wrappers=[record], env_kwargs=drawn) as env:
            env.reset()

    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*Overwriting")
        film()
    with pytest.warns(UserWarning, match="Overwriting"):
        film()


def test_evaluation_gives_each_episodes_last_declared_info(build):
    env = build("CartPole-v1", 2, backend="compiled", seed=0, info={"angle": float})
    scores = evaluate(env, lambda _: [0, 1], 4)
    assert list(scores.info) == ["angle"] and (scores.info["angle"] * [1, 1, -1, -1] > 0.209).all()
    assert len(env.render([1])) == 1


ROUNDING = [0.0]


def rounded_otherwise(reward):
    return reward * (1 + ROUNDING[0])


@pytest.mark.parametrize(("rounding", "is_refused"), [(1e-15, False), (1e-9, True)])
def test_only_float64s_rounding_may_differ_in_rewards(build, request, rounding, is_refused):
    def source():
        return gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), rounded_otherwise)

    env, resumed = (build(source, 1, resumable=True) for _ in range(2))
    env.reset()
    observation = env.step([[1.0]])[0]
    state = env.get_state()
    ROUNDING[0] = rounding
    request.addfinalizer(lambda: ROUNDING.__setitem__(0, 0.0))
    if is_refused:
        with pytest.raises(ValueError, match="did not arrive at the saved totals, rewards"):
            resumed.set_state(state)
    else:
        assert_same(resumed.set_state(state), observation)
