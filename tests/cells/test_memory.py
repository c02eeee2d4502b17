"""Memory that `close` frees, and sizes that no memory could hold."""

import gc
import tracemalloc

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation
from mindspore import Tensor, nn

from mindspore_envs import Actor, ObsNormEnv, ReplayBuffer, Rollout, Space, jit, make
from mindspore_envs.batch.table import Table
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.bridge.patches.notebooks import forget_compiled_functions
from mindspore_envs.checking import random_policy
from mindspore_envs.policy.recorder import TimeSeries
from tests.scripted import Counter, Echo
from tests.support import in_mode


def alive(*classes):
    gc.collect()
    return sum(type(thing) in classes for thing in gc.get_objects())


def filled(env, capacity, **options):
    buffer = ReplayBuffer(env, capacity, **options)
    buffer.add(Rollout(env, random_policy(env), 2)(env.reset())[1])
    return buffer


def test_closing_frees_a_buffer_that_a_compiled_function_still_refers_to(build):
    env = build(Counter, 2)
    tracemalloc.start()
    try:
        buffer = filled(env, 1_000_000)
        assert tracemalloc.get_traced_memory()[0] > 20e6

        @ms.jit
        def sample():
            return buffer.sample(4)["reward"]

        with buffer:
            assert sample().asnumpy().shape == (4,)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 5e6
    finally:
        tracemalloc.stop()
    buffer.close()
    calls = [buffer.size, buffer.get_state, lambda: buffer.sample(1), lambda: buffer.add({})]
    for call in [*calls, lambda: buffer.set_state({}), lambda: sample().asnumpy()]:
        with pytest.raises(ValueError, match="buffer is closed"):
            call()


def test_a_buffer_outlives_its_environment(build):
    env = ObsNormEnv(build(Counter, 2))
    buffer = filled(env, 10)
    env.close()
    assert buffer.sample(3)["observation"].shape == (3, 3)


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["graph", "host"])
def test_closing_an_environment_frees_the_storage_of_its_compiled_rollouts(build, inference):
    before = alive(TimeSeries, TrajectoryBuffer, Table)
    env = ObsNormEnv(build(Counter, 2))
    rollout = Rollout(env, Actor(nn.Dense(3, 4), env.action_space), 2, inference=inference)
    run, observation = in_mode("jit", rollout), env.reset()
    for _ in range(2):
        run(observation)
    assert alive(TimeSeries, TrajectoryBuffer, Table) > before + 1
    env.close()
    assert alive(TimeSeries, TrajectoryBuffer, Table) <= before
    for call in (run, rollout):
        with pytest.raises(ValueError, match="environment is closed"):
            call(observation)


def stepping(env):
    def step(observation):
        return env.step(Tensor([0, 1]))[0]

    return step


def collecting(env, inference="graph"):
    return Rollout(env, Actor(nn.Dense(3, 4), env.action_space), 2, inference=inference)


def collecting_on_host(env):
    return collecting(env, "host")


def storing(env):
    buffer = ReplayBuffer(env, 10)

    def step(observation):
        action = Tensor([0, 1])
        following, reward, done, info = env.step_with_info(action)
        buffer.add_step(observation, action, reward, done, info)
        return following

    return step


@pytest.mark.slow
@pytest.mark.parametrize("use", [stepping, collecting, collecting_on_host, storing])
def test_a_dropped_environment_closes_though_a_graph_has_used_it(use):
    closed = []

    class Notes(Counter):
        def close(self):
            closed.append(True)

    def play():
        env = ObsNormEnv(make(Notes, 2))
        jit(use(env))(env.reset())

    play()
    forget_compiled_functions()
    gc.collect()
    assert len(closed) == 2


@pytest.mark.parametrize("prioritized", [False, True])
def test_too_large_a_sample_is_refused_and_draws_nothing(build, either_mode, prioritized):
    buffer = filled(build(Counter, 2), 10, prioritized=prioritized)
    stream = buffer.get_state()["stream"]

    def sample():
        return buffer.sample(10**12)

    with pytest.raises(ValueError, match="Lower batch_size"):
        in_mode(either_mode, sample)()
    assert np.array_equal(buffer.get_state()["stream"], stream)
    assert buffer.sample(5)["reward"].shape == (5,)


@pytest.mark.parametrize("num_steps", [10**12, 10**30])
def test_too_long_a_rollout_is_refused_when_it_is_built(build, num_steps):
    env = build(Counter, 2)
    with pytest.raises(ValueError, match="Lower num_steps"):
        Rollout(env, random_policy(env), num_steps)


def test_too_many_fields_to_compile_are_refused_and_both_remedies_work(build):
    def wide():
        echo = Echo(spaces.Dict({f"key{at}": spaces.Discrete(2) for at in range(129)}))
        echo.action_space = spaces.Discrete(2)
        echo.step = lambda action: (echo.observation_space.sample(), 1.0, False, False, {})
        return echo

    def played(mode, **options):
        env = build(wide, 2, **options)
        return in_mode(mode, Rollout(env, random_policy(env), 1))(env.reset())[1]["reward"]

    with pytest.raises(ValueError, match=r"at most 128 fields.*FlattenObservation"):
        played("jit")
    assert played("eager").tolist() == [[1, 1]]
    assert played("jit", wrappers=[FlattenObservation]).tolist() == [[1, 1]]


def test_a_space_refuses_samples_and_one_hot_vectors_that_cannot_fit(either_mode):
    with pytest.raises(ValueError, match="Lower its batch_shape"):
        in_mode(either_mode, Space(spaces.Discrete(2), (10**12,)).sample)()
    with pytest.raises(ValueError, match="the integers themselves"):
        in_mode(either_mode, Space(spaces.Discrete(10**12)).flatten)(Tensor(1))
