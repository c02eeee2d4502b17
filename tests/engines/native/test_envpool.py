"""What EnvPool does beyond the other batching simulators."""

import collections

import numpy as np
import pytest

from mindspore_envs import evaluate
from tests.scripted.cells import always
from tests.support import assert_same, numpy

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


@pytest.mark.parametrize("wait_num", [None, 2])
def test_envpool_gives_the_same_episodes_in_subsets_and_asynchronously(build, wait_num):
    whole = build("CartPole-v1", 4, backend="envpool", seed=3)
    whole.reset()
    expected = np.array([numpy(whole.step([1] * 4)[0]) for _ in range(90)])
    env = build("CartPole-v1", 4, backend="envpool", wait_num=wait_num)
    env.seed(3)
    env.reset()
    assert_same(env.step([1, 1], [3, 0])[0], expected[0, [3, 0]])
    assert_same(env.step([1, 1], [1, 2])[0], expected[0, [1, 2]])
    env.send([1], [2])
    env.send([1, 1, 1], [0, 1, 3])
    seen = collections.defaultdict(list)
    for _ in range(80):
        observation, _, _, info = numpy(env.recv())
        env.send(np.ones_like(info["env_id"]), info["env_id"])
        for row, env_id in zip(observation, info["env_id"], strict=True):
            seen[env_id].append(row)
    assert len(seen) == 4
    for env_id, rows in seen.items():
        assert_same(np.array(rows), expected[1 : 1 + len(rows), env_id])


@pytest.mark.slow
def test_envpool_atari_scores_whole_games(build):
    kwargs = {"episodic_life": True, "reward_clip": True}
    env = build("SpaceInvaders-v5", 1, backend="envpool", env_kwargs=kwargs, info={"lives": int})
    result = evaluate(env, always(np.array([1])), episodes=1, seed=0)
    assert result.returns[0] >= 100
    assert result.returns[0] % 5 == 0
