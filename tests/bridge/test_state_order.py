"""Whichever way a host function writes its Parameters, all readers see the values of their time."""

import copy

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

from mindspore_envs import ObsNormEnv, Rollout
from mindspore_envs.bridge.function import returns_nothing
from mindspore_envs.bridge.parameters import untrained
from mindspore_envs.bridge.stateful import StatefulFunction
from tests.support import assert_same, in_mode, moments


def add_one(values):
    return None, tuple(value + np.ones_like(value) for value in values)


@pytest.mark.slow_to_compile
def test_reads_round_a_call_see_the_values_of_their_moment(mode):
    number, vector = untrained(np.zeros((), np.float32), "number"), untrained(np.zeros(2), "vector")
    count = StatefulFunction(add_one, returns_nothing, [number, vector])

    def reads(turns):
        first = number * 1
        count()
        second, total = number * 1, number * 0
        while turns > 0:
            total = total + number
            count()
            total, turns = total + 100 * number, turns - 1
        count()
        return first, second, total, number * 1

    run = in_mode(mode, reads)
    assert_same(run(Tensor(2)), (0, 1, 503, 4))
    number.set_data(10)
    assert_same(run(Tensor(1)), (10, 11, 1211, 13))
    assert vector.asnumpy().tolist() == [7, 7]


def test_eager_calls_follow_a_parameter_that_moves_and_leave_a_copy_alone():
    vector = untrained(np.zeros(2), "vector")
    count = StatefulFunction(add_one, returns_nothing, [vector])
    count()
    twin, twin_count = copy.deepcopy((vector, count))
    Tensor.assign_value(vector, Tensor(np.full(2, 5.0)))
    count()
    twin_count()
    assert_same((vector, twin), ([6, 6], [2, 2]))


@pytest.mark.slow_to_compile
def test_a_policy_in_a_rollout_reads_the_statistics_of_each_step(build, mode):
    env = ObsNormEnv(build("Pendulum-v1", 2, seed=0), warmup=0)
    count = env.statistics.count

    def policy(observation):
        return observation[:, :1], {"count": count.astype(ms.float32)}

    rollout = Rollout(env, policy, 7)

    def collect(observation):
        before = count.astype(ms.float32)
        seen = rollout(observation)[1]["extras"]["count"]
        return before, seen, count.astype(ms.float32)

    run, observation = in_mode(mode, collect), env.reset()
    for first in (2, 16):
        assert_same(run(observation), (first, list(range(first, first + 14, 2)), first + 14))
    assert moments(env.statistics)[0] == 30
