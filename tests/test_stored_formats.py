"""A file of each stored format opens, and holds what the same calls give today."""

import pytest

from mindspore_envs import FrameStackEnv, ObsNormEnv, ReplayBuffer, RewardNormEnv, Rollout
from mindspore_envs.checking import random_policy
from tests.scripted.compiled import Race
from tests.support import ROOT, assert_same, numpy


def python_instances(build, is_played):
    env = build("CartPole-v1", 2, seed=0, resumable=True)
    env = RewardNormEnv(ObsNormEnv(FrameStackEnv(env, 2), warmup=99))
    if is_played:
        env.set_attr("gravity", 5.0, [1])
        env.reset()
        for _ in range(14):
            env.step([0, 1])
    return env, lambda: env.step_with_info([1, 1])[::3]


def compiled_team(build, is_played):
    env = build(Race(jit=False), 2, seed=0)
    if is_played:
        env.set_attr("goal", 2, [1])
        env.reset()
        env.step([[1, 2], [2, 1]])
    return env, lambda: env.step_with_info([[1, 1], [0, 1]])


def buffer(build, is_played):
    env = build("CartPole-v1", 2, seed=0, env_kwargs={"max_episode_steps": 3})
    kept = ReplayBuffer(env, 10, n_step=2, prioritized=True, seed=0)
    if is_played:
        kept.add(Rollout(env, random_policy(env), 8)(env.reset())[1])
        kept.update_priorities([1, 2], [3, 4])
    return kept, lambda: kept.sample(20)


def sampler(build, is_played):
    space = build("Pendulum-v1", 2, seed=0).action_space
    if is_played:
        space.sample()
    return space, space.sample


KINDS = [python_instances, compiled_team, buffer, sampler]


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_of_format_1(build, kind):
    (restored, go_on), (_, expected) = kind(build, False), kind(build, True)
    restored.set_state(ROOT / "tests" / "data" / f"{kind.__name__.replace('_', '-')}-v1.npz")
    assert_same(numpy(go_on()), numpy(expected()), 1e-6)
