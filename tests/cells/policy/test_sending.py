"""Collecting while learning: `Rollout.send` and `recv`."""

import functools
import gc
import signal
import threading

import numpy as np
import pytest
from mindspore import Tensor, ops

from mindspore_envs import ObsNormEnv, RewardNormEnv, Rollout, evaluate
from mindspore_envs.core.errors import EnvFailure
from mindspore_envs.core.nests import map_leaves
from tests.backends import RAY
from tests.scripted import Counter, Doomed, Fragile
from tests.scripted.networks import actor_for, recurrent_actor_for
from tests.support import assert_same, in_mode, moments, moments_of, numpy

pytestmark = pytest.mark.usefixtures("copying_tensors")


def on_host(env, num_steps=4, make_actor=actor_for):
    return Rollout(env, make_actor(env), num_steps, inference="host")


def rounds(env, mode, is_sent, make_actor=actor_for):
    """Three rollouts, with weights that change during each or after it, and all Parameters."""
    rollout = on_host(env, 4, make_actor)
    bias = rollout.policy.network.last.bias

    def overlapped(*carried):
        rollout.send(*carried)
        ops.assign(bias, 1 - bias)
        return rollout.recv()

    def in_turn(*carried):
        results = rollout(*carried)
        ops.assign(bias, 1 - bias)
        return results

    run, results = in_mode(mode, overlapped if is_sent else in_turn), ()
    carried = (env.reset(),) + (
        (rollout.policy.initial_state(),) if make_actor != actor_for else ()
    )
    for _ in range(3):
        results += (run(*carried),)
        carried = map_leaves(Tensor, results[-1][:-1])
    return *results, numpy({each.name: each for each in rollout.get_parameters()})


def wrapped(env):
    return RewardNormEnv(ObsNormEnv(env, warmup=0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "either_mode"),
    [
        *[(backend, "eager") for backend in ("serial", "process", "compiled")],
        ("process", "jit"),
        pytest.param("ray", "eager", marks=RAY.marks),
        # A graph sees no difference between backends.
        *[pytest.param(each, "jit", marks=pytest.mark.extended) for each in ("serial", "compiled")],
        pytest.param("ray", "jit", marks=[*RAY.marks, pytest.mark.extended]),
    ],
)
@pytest.mark.extended_with("ray")
def test_it_gives_what_a_call_gives_bit_for_bit(request, build, backend, either_mode):
    if backend == "ray":
        request.getfixturevalue("ray_cluster")
    short = {"seed": 0, "backend": backend, "env_kwargs": {"max_episode_steps": 5}}
    sent = rounds(wrapped(build("CartPole-v1", 3, **short)), either_mode, True)
    assert_same(sent, rounds(wrapped(build("CartPole-v1", 3, **short)), "eager", False))


@pytest.mark.slow_to_compile
def test_a_recurrent_actor_sends_and_receives_its_state(build, either_mode):
    sent = rounds(build(Counter, 2, seed=0), either_mode, True, recurrent_actor_for)
    assert_same(sent, rounds(build(Counter, 2, seed=0), "eager", False, recurrent_actor_for))


@pytest.mark.slow
def test_a_worker_is_restarted_meanwhile(build, tmp_path):
    def played(is_sent):
        env = build(Doomed, 2, backend="process", num_workers=2, max_restarts=1, seed=0)
        env.set_attr("doom", (tmp_path / str(is_sent), 6), [1])
        return rounds(env, "eager", is_sent)

    sent = played(True)
    assert sent[1][-1]["info"]["restarted"].sum() == 1
    assert_same(sent, played(False))


def test_normalisers_learn_at_recv_and_lose_nothing_that_came_meanwhile(build):
    env = ObsNormEnv(build("Pendulum-v1", 2, seed=0))
    rollout, more = on_host(env), np.arange(15.0).reshape(5, 3)
    rollout.send(env.reset())
    assert (moments(env.statistics)[0], numpy(rollout.policy.stream)[1]) == (2, 4)
    env.statistics.add(more)
    raw = numpy(rollout.recv()[1])["raw"]
    seen = np.concatenate([raw["observation.0"][0], *raw["next_observation.0"], more])
    assert_same(moments(env.statistics), moments_of(seen), 1e-9)


def test_other_calls_are_refused_meanwhile_and_spoil_nothing(build):
    env, twin = (ObsNormEnv(build(Counter, 2, seed=0, resumable=True)) for _ in range(2))
    rollout, other = on_host(env), on_host(env)
    with pytest.raises(ValueError, match="has not been reset"):
        rollout.send(np.zeros((2, 3)))
    with pytest.raises(ValueError, match='inference="host"'):
        Rollout(env, rollout.policy, 2).send(np.zeros((2, 3)))
    observation = numpy(env.reset()).copy()
    state = env.get_state()
    rollout.send(observation)
    for call in [
        env.reset,
        env.get_state,
        env.freeze,
        functools.partial(env.step, [1, 1]),
        functools.partial(env.set_state, state),
        functools.partial(rollout.send, observation),
        functools.partial(rollout, observation),
        functools.partial(other, observation),
        functools.partial(evaluate, env, rollout.policy.greedy),
    ]:
        with pytest.raises(ValueError, match=r"is collecting from this environment. Call its recv"):
            call()
    with pytest.raises(ValueError, match="nothing to receive"):
        other.recv()
    observation[...] = 99
    assert_same(numpy(rollout.recv()), on_host(twin)(twin.reset()))
    with pytest.raises(ValueError, match="nothing to receive"):
        rollout.recv()


def test_a_failure_comes_at_recv(build, tmp_path):
    env = build(lambda: Doomed("raise"), 1)
    env.set_attr("doom", (tmp_path / "met", 2))
    rollout = on_host(env)
    rollout.send(env.reset())
    with pytest.raises(EnvFailure, match="fated"):
        rollout.recv()
    rollout.send(env.reset())
    assert rollout.recv()[1]["reward"].shape == (4, 1)


def slow_counter():
    env = Fragile(delay=0.02)
    env.action_space = Counter().action_space
    return env


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["serial", "process", RAY])
@pytest.mark.extended_with("ray")
def test_an_endless_rollout_yields_to_ctrl_c_to_being_dropped_and_to_close(request, build, backend):
    """Each would take longer than a test may, if it waited for the rollout."""
    if backend == "ray":
        request.getfixturevalue("ray_cluster")
    env = build(slow_counter, 1, backend=backend)
    endless, short = on_host(env, 100_000), on_host(env, 2)
    endless.send(env.reset())
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            endless.recv()
    finally:
        signal.signal(signal.SIGALRM, previous)
    with pytest.raises(ValueError, match=r"failed part-way. Call reset"):
        env.step([1])
    assert short(env.reset())[1]["reward"].shape == (2, 1)

    endless.send(env.reset())
    del endless
    gc.collect()
    assert short(env.reset())[1]["reward"].shape == (2, 1)

    endless = on_host(env, 100_000)
    endless.send(env.reset())
    env.close()
    with pytest.raises(ValueError, match="closed"):
        endless.recv()


def test_one_thread_serves_every_send_and_ends_with_the_environment(build):
    threads = set()

    class Notes(Counter):
        def step(self, action):
            threads.add(threading.current_thread())
            return super().step(action)

    env = build(Notes, 2)
    rollout, observation = on_host(env), env.reset()
    for _ in range(3):
        rollout.send(observation)
        observation = rollout.recv()[0]
    (thread,) = threads
    env.close()
    thread.join(10)
    assert not thread.is_alive()
