"""`send` and `recv`."""

import collections
import functools

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, ops

from tests.backends import also_on_ray, eager_and_one_compiled
from tests.scripted import QUIT, Counter, Fragile, Gated
from tests.support import in_mode, numpy


def arrivals(env):
    return numpy(env.recv()[3])["env_id"].tolist()


@pytest.mark.slow_to_compile
@eager_and_one_compiled
def test_no_result_is_lost_repeated_or_starved(python_env, mode):
    delays = [0.0, 0.003, 0.0, 0.0, 0.001]
    env = python_env([functools.partial(Fragile, delay=delay) for delay in delays], wait_num=2)
    env.reset()
    env.send([1] * 5)

    def exchange():
        observation, _, _, info = env.recv()
        env.send(ops.ones(2, ms.int32), info["env_id"])
        return observation, info["env_id"]

    exchange = in_mode(mode, exchange)
    seen = collections.defaultdict(list)
    results = [exchange() for _ in range(100)]
    assert len({row for _, ids in results for row in ids}) == 5
    results += [(numpy(rest[0]), numpy(rest[3])["env_id"]) for rest in (env.recv() for _ in "abc")]
    for observation, ids in results:
        for row, env_id in zip(observation, ids, strict=True):
            seen[env_id].append(row[0])
    assert seen.pop(5) == [0]  # The padding of the last, odd result.
    assert [seen[row] for row in range(5)] == [
        list(range(1, steps + 1)) for steps in env.get_attr("steps")
    ]
    with pytest.raises(ValueError, match="nothing to wait for"):
        env.recv()


@pytest.mark.slow_to_compile
@eager_and_one_compiled
def test_missing_rows_are_zeros_that_send_skips(python_env, mode):
    env = python_env(Counter, 4, wait_num=3)
    env.reset()

    def twice():
        env.send(Tensor([2]), [1])
        ids = env.recv()[3]["env_id"]
        env.send(Tensor([1, 99, 99]), ids)
        return env.recv()

    observation, reward, done, info = in_mode(mode, twice)()
    assert observation[:, :2].tolist() == [[2, 3], [0, 0], [0, 0]]
    assert (reward.tolist(), done.tolist()) == ([1, 0, 0], [False] * 3)
    assert (info["env_id"].tolist(), info["valid"].tolist()) == ([1, 4, 4], [True, False, False])


def test_a_busy_instance_is_refused_and_the_others_step(python_env):
    env = python_env(Counter, 4)
    env.reset()
    env.send([1, 2], [0, 3])
    for call in (env.step, env.send):
        with pytest.raises(ValueError, match="Instance 3 cannot step: it is busy"):
            call([1, 1], [2, 3])
    assert numpy(env.step([1, 1], [1, 2])[1]).tolist() == [1, 1]
    assert env.get_attr("steps") == [1] * 4
    _, reward, _, info = numpy(env.recv())
    assert sorted(zip(info["env_id"], reward, strict=True)) == [(0, 1), (3, 2), (4, 0), (4, 0)]


@also_on_ray
def test_no_stale_result_follows_a_reset(python_env):
    env = python_env(Fragile, 3, env_kwargs={"delay": 0.05})
    env.reset()
    env.send([1, 1, 1])
    assert not numpy(env.reset([0, 2]))[:, :2].any()
    assert arrivals(env) == [1, 3, 3]
    env.send([1, 1, 1])
    assert not numpy(env.reset())[:, :2].any()
    with pytest.raises(ValueError, match="nothing to wait for"):
        env.recv()


def test_a_slow_autoreset_does_not_hold_up_the_others(worker_env, tmp_path):
    env = worker_env(Gated, 2, num_workers=2, wait_num=1)
    env.reset()
    env.set_attr("reset_gate", tmp_path / "open", ids=[0])
    env.send([QUIT, 1])
    for _ in range(5):
        assert arrivals(env) == [1]
        env.send([1], [1])
    assert arrivals(env) == [1]
    (tmp_path / "open").touch()
    assert arrivals(env) == [0]


def test_wait_timeout_returns_what_is_ready_and_waits_on_for_one(worker_env):
    env = worker_env(Fragile, 2, num_workers=2, wait_timeout=0.05)
    env.reset()
    env.set_attr("delay", 2.0, ids=[0])
    env.send(np.ones(2, int))
    assert arrivals(env) == [1, 2]
    assert arrivals(env) == [0, 2]
