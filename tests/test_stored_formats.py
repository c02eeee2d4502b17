"""A file of each stored format opens, and holds what the same calls give today."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from mindspore import Tensor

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


def stacked_buffer(build, is_played):
    def widened(env):
        space = spaces.Box(-9, 9, (16,))
        return TransformObservation(env, lambda seen: seen.repeat(4), space)

    options = {"wrappers": [widened], "env_kwargs": {"max_episode_steps": 4}}
    env = FrameStackEnv(build("CartPole-v1", 2, seed=0, **options), 3)
    kept = ReplayBuffer(env, 12, n_step=3, seed=0)
    rollout = Rollout(env, lambda _: Tensor([0, 1]), 1)
    observation, trajectories = env.reset(), []
    for _ in range(11):
        observation, trajectory = rollout(observation)
        trajectories.append(trajectory)
    for trajectory in trajectories[:10] * is_played:
        kept.add(trajectory)

    def go_on():
        kept.add(trajectories[10])  # It continues the episodes that were saved.
        return kept.sample(60)

    return kept, go_on


def sampler(build, is_played):
    space = build("Pendulum-v1", 2, seed=0).action_space
    if is_played:
        space.sample()
    return space, space.sample


KINDS = [python_instances, compiled_team, buffer, stacked_buffer, sampler]


@pytest.mark.parametrize(
    ("kind", "version"),
    [(kind, 1) for kind in KINDS]
    + [(kind, 2) for kind in KINDS if kind is not compiled_team]
    + [(python_instances, 3), (buffer, 3), (stacked_buffer, 3)],
)
def test_a_state_of_each_format(build, kind, version):
    (restored, go_on), (_, expected) = kind(build, False), kind(build, True)
    name = f"{kind.__name__.replace('_', '-')}-v{version}.npz"
    restored.set_state(ROOT / "tests" / "data" / name)
    assert_same(numpy(go_on()), numpy(expected()), 1e-6)


def damaged(whole, rng):
    """Cut short, with bytes cut out, or with bits flipped, half of those in the directory."""
    directory = whole.index(b"PK\x01\x02")
    for _ in range(30):
        at = rng.integers(len(whole))
        yield whole[:at]
        yield whole[:at] + whole[at + rng.integers(1, 40) :]
        for start in (0, 0, directory, directory):
            flipped = bytearray(whole)
            flipped[rng.integers(start, len(whole))] ^= 1 << rng.integers(8)
            yield flipped
    # Each entry's name, and the length of its comment, which can swallow the entries after it.
    for at in range(directory, len(whole)):
        if whole.startswith(b"PK\x01\x02", at):
            for offset in (33, 46 + 9):
                flipped = bytearray(whole)
                flipped[at + offset] ^= 16
                yield flipped


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_file_loads_whole_or_is_refused_and_changes_nothing(build, kind, save):
    saved, owner = kind(build, True)[0].get_state(), kind(build, False)[0]
    before, path, refusals = owner.get_state(), Path("state.npz"), 0
    save(path, **saved)
    for content in damaged(path.read_bytes(), np.random.default_rng(0)):
        path.write_bytes(content)
        try:
            owner.set_state(path)
        except ValueError as error:
            assert "Use an earlier save" in str(error) or "it is not the state" in str(error)
            np.testing.assert_equal(owner.get_state(), before)
            refusals += 1
        else:
            np.testing.assert_equal(owner.get_state(), saved)
            owner.set_state(before)
            before = owner.get_state()
    assert refusals > 100
