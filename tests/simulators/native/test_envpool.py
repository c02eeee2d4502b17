"""What EnvPool does beyond the other batching simulators."""

import collections

import envpool
import numpy as np
import pytest
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers.vector import FlattenObservation, RecordEpisodeStatistics

from mindspore_envs import evaluate
from mindspore_envs.batch.options import Options
from mindspore_envs.core.nests import leaves
from mindspore_envs.engines.registry import open_driver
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


def by_id(env_id, **options):
    return open_driver(env_id, Options(2, "envpool", **options))


def built(env_id, **settings):
    return envpool.make_gymnasium(env_id, num_envs=2, **settings)


def test_a_declared_key_that_the_task_lacks_is_refused_with_those_it_has():
    declared = {"reward_forward": float}
    message = r"'reward_forward'.*Choose from \['elapsed_step', 'reward_ctrl', 'reward_run'"
    with pytest.raises(ValueError, match=message):
        by_id("HalfCheetah-v4", info=declared)
    with pytest.raises(ValueError, match=message):
        open_driver(VectorWrapper(built("HalfCheetah-v4")), Options(info=declared))
    driver = by_id("HalfCheetah-v4", info={"reward_run": float, "reward_ctrl": float})
    driver.reset()
    _, reward, _, info = driver.step_with_info(np.ones((2, 6)))
    assert info["reward_run"].all()
    assert_same(info["reward_run"] + info["reward_ctrl"], reward, 1e-5)


@pytest.mark.parametrize(
    "open_task",
    [
        lambda: by_id("LunarLander-v3"),
        lambda: by_id("WalkerWalk-v1"),
        lambda: open_driver(built("PendulumSwingup-v1"), Options()),
        lambda: open_driver(FlattenObservation(built("CartpoleBalance-v1")), Options()),
    ],
)
def test_unbounded_means_unbounded(open_task):
    driver = open_task()
    for field in driver.spec.observation.fields:
        assert np.isneginf(field.low).all() and np.isposinf(field.high).all()
    driver.reset()
    observation = driver.step(driver.spec.action.blank((2,))).observation
    assert min(part.min() for part in leaves(observation)) < 0


@pytest.mark.parametrize("env_id", ["CliffWalking-v0", "HighwayFast-v0", "Catch-v0", "CartPole-v1"])
@pytest.mark.parametrize("form", ["id", "asynchronous", "pool", "wrapped"])
def test_every_task_keeps_to_max_episode_steps(env_id, form):
    limit = {"max_episode_steps": 2}
    if form in ("id", "asynchronous"):
        driver = by_id(env_id, env_kwargs=limit, seed=0, wait_num=1 if form != "id" else None)
    else:
        source = built(env_id, **limit)
        source = RecordEpisodeStatistics(source) if form == "wrapped" else source
        driver = open_driver(source, Options())
    driver.reset()
    for length in (1, 2, 1, 2):
        info = driver.step_with_info([1, 1]).info
        assert info["episode_length"].tolist() == [length] * 2
        assert info["truncated"].tolist() == [length == 2] * 2
        assert not info["terminated"].any()
    if form == "wrapped":
        assert list(source.length_queue) == [2] * 4


def test_a_default_time_limit_does_not_cut_a_longer_duration_short():
    source = built("HighwayFast-v0", duration=33, vehicles_count=0)
    assert source.config["max_episode_steps"] == 30
    driver = open_driver(source, Options())
    driver.reset()
    assert [driver.step([1, 1]).done[0] for _ in range(33)] == [False] * 32 + [True]


@pytest.mark.parametrize(("name", "folders"), [("Basic-v1", ["_vizdoom"]), ("CartPole-v1", [])])
def test_vizdooms_folder_is_there_before_its_games_start(
    build, tmp_path, monkeypatch, name, folders
):
    found, make_pool = [], envpool.make_gymnasium

    def watched(*arguments, **settings):
        found.append([path.name for path in tmp_path.iterdir()])
        return make_pool(*arguments, **settings)

    monkeypatch.setattr(envpool, "make_gymnasium", watched)
    build(name, 2, backend="envpool")
    assert found == [folders]


def test_vizdoom_is_not_taken_for_atari(build):
    env = build("Basic-v1", 2, backend="envpool", env_kwargs={"max_episode_steps": 3}, seed=0)
    env.reset()
    for length in (1, 2, 3, 1, 2, 3):
        info = numpy(env.step_with_info(np.zeros((2, 3)))[3])
        assert info["episode_length"].tolist() == [length] * 2
        assert info["episode_over"].tolist() == [length == 3] * 2


def test_a_wrapped_pool_refuses_what_a_bare_one_does():
    with pytest.raises(ValueError, match="fixed when it is built"):
        open_driver(VectorWrapper(built("CartPole-v1")), Options(seed=0))
    with pytest.raises(ValueError, match="without batch_size"):
        open_driver(VectorWrapper(built("CartPole-v1", batch_size=1)), Options())
    with pytest.raises(ValueError, match="no reset options"):
        open_driver(VectorWrapper(built("CartPole-v1")), Options()).reset(options={"low": 0})
