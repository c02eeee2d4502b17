"""An episode that is lost with its worker is never counted as played, and play goes on."""

import os
import signal

import gymnasium
import numpy as np
import pettingzoo
import pytest
from mindspore import Tensor

from mindspore_envs import ObsNormEnv, ReplayBuffer, RewardNormEnv, Rollout, Wrapper, evaluate
from mindspore_envs.wrappers import EpisodicLifeEnv
from tests.scripted import FATAL, Doomed, Fragile, Game
from tests.scripted.networks import actor_for, recurrent_actor_for
from tests.scripted.teams import Relay, Skirmish
from tests.support import assert_same, in_mode, moments, numpy

pytestmark = pytest.mark.slow
RESTARTS = {"backend": "process", "max_restarts": 9, "seed": 0}


def doomed_at_step_two(build, tmp_path, num_envs, **options):
    env = build(Doomed, num_envs, **RESTARTS, **options)
    env.set_attr("limit", 10)
    env.set_attr("doom", (tmp_path / "met", 3))
    return env


@pytest.mark.parametrize(("num_envs", "autoreset"), [(2, True), (2, False), (None, False)])
def test_evaluate_plays_a_lost_episode_again(build, tmp_path, num_envs, autoreset):
    env = doomed_at_step_two(build, tmp_path, num_envs, autoreset=autoreset, num_workers=1)
    ones = np.ones(env.action_space.shape, np.int32)
    result = evaluate(env, lambda observation: ones, 4, max_steps=None if autoreset else 11)
    assert (tmp_path / "met").exists()
    assert result.returns.tolist() == result.lengths.tolist() == [10] * 4


def test_evaluate_plays_again_a_game_that_was_lost_between_lives(build, tmp_path):
    class DiesBetweenLives(EpisodicLifeEnv):
        has_stepped = False

        def step(self, action):
            self.has_stepped = True
            return super().step(action)

        def reset(self, **arguments):
            if self.has_stepped and not (tmp_path / "met").exists():
                (tmp_path / "met").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().reset(**arguments)

    whole = evaluate(build(Game), lambda observation: 0, 2)
    env = build(Game, wrappers=[DiesBetweenLives], **RESTARTS)
    assert_same(evaluate(env, lambda observation: 0, 2).returns, whole.returns)
    assert (tmp_path / "met").exists()


class OwnStep(Wrapper):
    def step(self, action):
        return self.env.step(action)


@pytest.mark.parametrize(("num_envs", "mode"), [(None, "eager"), (1, "jit")])
def test_a_wrapper_with_only_a_step_of_its_own_passes_a_loss_on(build, tmp_path, num_envs, mode):
    env = OwnStep(doomed_at_step_two(build, tmp_path, num_envs))
    ones = np.ones(env.action_space.shape, np.int32)
    step = in_mode(mode, env.step_with_info)
    env.reset()
    infos = [step(Tensor(ones))[3] for _ in range(3)]
    assert [info["restarted"].item() for info in infos] == [False, False, True]
    keys = ("terminated", "truncated", "episode_over", "episode_length")
    assert [infos[2][key].item() for key in keys] == [False, True, False, 2]
    assert env.info_space.contains(infos[2])
    (tmp_path / "met").unlink()
    assert evaluate(env, lambda observation: ones, 1).returns.tolist() == [10]
    assert (tmp_path / "met").exists()


def test_a_loss_just_after_set_state_has_the_restored_totals(build):
    env = build(Fragile, 1, resumable=True, **RESTARTS)
    env.reset()
    for steps in range(1, 16):
        env.step([2])
        if steps == 10:
            state = env.get_state()
    for _ in ("in a later step", "after a restart"):
        env.set_state(state)
        info = numpy(env.step_with_info([FATAL])[3])
        assert (info["episode_length"], info["episode_return"]) == (10, 20)
        assert info["restarted"] and not info["episode_over"]


@pytest.mark.parametrize("way", ["step", "send", "graph", "host"])
def test_a_loss_reaches_neither_statistics_nor_replay(build, way):
    observed = ObsNormEnv(build(Doomed, 2, num_workers=2, **RESTARTS))
    env = RewardNormEnv(observed)
    env.set_attr("limit", 99)
    actor, buffer = actor_for(env), ReplayBuffer(env, 100)
    actor.network.last.bias.set_data(Tensor([0.0, 0.0, 0.0, -1e9]))  # It never quits.
    rollout = Rollout(env, actor, 3, inference="host" if way == "host" else "graph")
    observation = rollout(env.reset())[0]
    before = [moments(each.statistics)[0] for each in (observed, env)]
    os.kill(env.get_attr("pid")[1], signal.SIGKILL)
    if way in ("graph", "host"):
        buffer.add(rollout(observation)[1])
        assert buffer.size() == 5
        assert (buffer.sample(200)["discount"] > 0).all()
    else:
        for _ in range(3):
            env.step([1, 1]) if way == "step" else (env.send([1, 1]), env.recv())
    # Each of the six rows shows one new observation, and five have a reward.
    after = [moments(each.statistics)[0] for each in (observed, env)]
    assert np.subtract(after, before).tolist() == [6, 5]


def test_gymnasiums_view_marks_a_lost_episode(build):
    view = build(Fragile, 2, num_workers=2, **RESTARTS).to_gymnasium()
    view.reset()
    *_, truncated, info = view.step([3, FATAL])
    for each in (info, info["final_info"]):
        assert each["episode_over"].tolist() == [True, False]
        assert each["restarted"].tolist() == truncated.tolist() == [False, True]


@pytest.mark.parametrize(
    ("source", "is_recurrent"),
    [
        (lambda: pettingzoo.make("aec", "classic/tictactoe_v3"), False),
        (Relay, True),
        (Skirmish, False),
    ],
    ids=["turns", "recurrent team", "battle"],
)
def test_a_masked_game_goes_on_under_host_inference(build, source, is_recurrent):
    class Located(gymnasium.Wrapper):
        pid = property(lambda self: os.getpid())

    env = build(source, 4, num_workers=2, wrappers=[Located], **RESTARTS)
    actor = (recurrent_actor_for if is_recurrent else actor_for)(env)
    rollout = Rollout(env, actor, 4, inference="host")
    carried = [env.reset(), actor.initial_state()] if is_recurrent else [env.reset()]
    for lost in ([0, 1], [1]):
        *carried, _ = rollout(*carried)
        os.kill(env.get_attr("pid")[0], signal.SIGKILL)
        if lost == [1]:
            env.reset([0])
            carried[0] = env.reset_where([False] * 4)
        before = numpy(carried[0])
        *carried, trajectory = rollout(*carried)
        info = numpy(trajectory["info"])
        assert np.argwhere(info["restarted"]).tolist() == [[0, row] for row in lost]
        assert not info["episode_over"][0, lost].any()
        assert_same(info["next_observation"]["action_mask"][0, lost], before["action_mask"][lost])
