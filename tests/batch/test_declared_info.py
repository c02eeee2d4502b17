"""A declared key of info that never comes is an error, and one that comes late or seldom is not."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from mindspore_envs import EnvFailure, Rollout, evaluate
from mindspore_envs.wrappers import EpisodicLifeEnv
from tests.backends import also_on_ray
from tests.scripted import QUIT, Counter, Game
from tests.scripted.networks import actor_for
from tests.scripted.teams import Relay
from tests.support import numpy

MISSPELT = r"info declares 'hlaf'.*keys seen are \[.*'half', 'odd'\]"


class Scores(gymnasium.Wrapper):
    def step(self, action):
        *results, terminated, truncated, info = self.env.step(action)
        return (
            *results,
            terminated,
            truncated,
            info | ({"score": 7} if terminated or truncated else {}),
        )


def scoring():
    return Scores(Counter())


@also_on_ray
def test_a_misspelt_key_is_an_error_when_an_episode_ends(python_env):
    env = python_env(Counter, 2, info={"hlaf": float, "odd": bool})

    def exchange(action):
        env.send(action)
        env.recv()

    for step in (env.step, env.step_with_info, exchange):
        env.reset()
        step([1, 1])
        with pytest.raises(EnvFailure, match=MISSPELT):
            step([0, QUIT])


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["graph", "host"])
def test_so_it_is_in_a_rollout(python_env, inference):
    env = python_env(Counter, 2, seed=0, info={"hlaf": float})
    with pytest.raises(EnvFailure, match="info declares 'hlaf'"):
        numpy(Rollout(env, actor_for(env), 4, ["hlaf"], inference)(env.reset()))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_so_it_is_for_a_vector_whose_late_keys_still_come(build, mode):
    env = build(SyncVectorEnv([Counter] * 2, autoreset_mode=mode), info={"hlaf": float})
    env.reset()
    with pytest.raises(EnvFailure, match=MISSPELT):
        env.step([0, QUIT])
    env = build(SyncVectorEnv([scoring] * 2, autoreset_mode=mode), info={"score": int})
    env.reset()
    env.step([0, QUIT])
    assert env.step_with_info([QUIT, 0])[3]["score"].tolist() == [7, 0]


def test_so_it_is_for_a_team_and_for_one_instance(build):
    env = build(Relay, info={"rnak": gymnasium.spaces.Box(0, 9, (3,))})
    with pytest.raises(EnvFailure, match=r"'rnak'.*'rank'"):
        evaluate(env, lambda observation: np.ones(3, int), 1)


def test_a_key_may_come_only_at_the_end_or_from_one_instance(python_env):
    env = python_env([scoring, Counter], info={"score": int, "half": float})
    env.reset()
    infos = [env.step_with_info([0, action])[3] for action in (1, 0, 0)]
    assert [info["score"].tolist() for info in infos] == [[0, 0], [0, 0], [7, 0]]


def test_a_lost_life_is_not_the_end_that_a_key_may_wait_for(build):
    env = build(lambda: Scores(Game()), 1, wrappers=[EpisodicLifeEnv], info={"score": int})
    assert evaluate(env, lambda observation: [0], 1).info["score"].tolist() == [7]


def test_a_key_that_an_episode_may_lack_is_declared_so(python_env):
    def play(**options):
        env = python_env(Counter, 1, **options)
        env.reset()
        return [env.step_with_info([action])[3]["half"].item() for action in (0, 0, 0, 1)]

    with pytest.raises(EnvFailure, match=r"`optional_info=\{'half': \.\.\.\}`"):
        play(info={"half": float})
    assert play(optional_info={"half": float}) == [0, 0, 0, 0.5]
