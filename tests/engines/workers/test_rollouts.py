"""Faults in the middle of a rollout that workers play by themselves."""

import itertools
import os
import signal
import time

import numpy as np
import pytest
from mindspore import Tensor, ops

from mindspore_envs import EnvFailure, Rollout
from tests.backends import also_on_ray
from tests.cells.policy.test_host_inference import check_score
from tests.interrupting import interrupted_at
from tests.scripted import Doomed
from tests.scripted.networks import actor_for, recurrent_actor_for
from tests.support import assert_same, numpy

pytestmark = pytest.mark.slow


def doomed(make_env, fate="kill", **options):
    return make_env(Doomed, 4, num_workers=2, seed=0, env_kwargs={"fate": fate}, **options)


def check_rows(trajectory):
    """Each row follows from the one before it, as a counter's do."""
    seen, action, info = trajectory["observation"], trajectory["action"], trajectory["info"]
    stepped = ~info.get("restarted", np.zeros_like(trajectory["done"]))
    moved = np.stack([np.ones_like(action), action, np.zeros_like(action)], -1)
    assert_same(info["next_observation"], np.float32(seen + moved * stepped[..., None]))
    assert_same(trajectory["reward"], np.float32(action * stepped))
    assert_same(info["episode_length"], info["next_observation"][..., 0].astype(np.int32))
    assert_same(info["episode_return"], info["next_observation"][..., 1])
    ended = trajectory["done"][:-1]
    assert_same(seen[1:][~ended], info["next_observation"][:-1][~ended])
    assert not seen[1:][ended][:, :2].any()


@pytest.mark.parametrize("fate", ["kill", "raise"])
@pytest.mark.extended_with("ray")
def test_a_lost_workers_rows_begin_with_a_restarted_one(worker_env, fate, tmp_path):
    env = doomed(worker_env, fate, max_restarts=1)
    actor = recurrent_actor_for(env)
    rollout = Rollout(env, actor, 8, inference="host")
    observation, state, _ = rollout(env.reset(), actor.initial_state())
    env.set_attr("doom", (tmp_path / "met", 13), [3])
    last, _, trajectory = numpy(rollout(observation, state))
    expected = np.zeros((8, 4), bool)
    expected[0, 2:] = True
    assert_same(trajectory["info"]["restarted"], expected)
    assert trajectory["done"][0, 2:].all() and not trajectory["info"]["episode_over"][0, 2:].any()
    assert trajectory["info"]["truncated"][0, 2:].all()
    assert_same(trajectory["observation"][0], observation)
    check_rows(trajectory)
    check_score(actor, trajectory, state, trajectory["done"])
    info = numpy(env.step_with_info([0] * 4)[3])
    assert_same(info["next_observation"], last + np.float32([1, 0, 0]))
    assert not info["restarted"].any()


@pytest.mark.parametrize("num_steps", [1, 3])
def test_only_instances_that_have_not_been_reset_since_are_restarted(build, num_steps):
    env = doomed(build, backend="process", max_restarts=1)
    rollout = Rollout(env, actor_for(env), num_steps, inference="host")
    env.reset()
    observation = numpy(env.step([1] * 4)[0]).copy()
    os.kill(env.get_attr("pid")[0], signal.SIGKILL)
    observation[0] = numpy(env.reset([0]))
    observation, trajectory = rollout(observation)
    assert np.argwhere(numpy(trajectory["info"]["restarted"])).tolist() == [[0, 1]]
    check_rows(numpy(trajectory))
    check_rows(numpy(rollout(observation)[1]))


def test_without_restarts_the_instance_is_named_and_reset_recovers(worker_env, tmp_path):
    env = doomed(worker_env)
    rollout = Rollout(env, actor_for(env), 8, inference="host")
    env.set_attr("doom", (tmp_path / "met", 5), [3])
    with pytest.raises(EnvFailure, match=r"failed in a rollout.*Call reset") as caught:
        rollout(env.reset())
    assert caught.value.env_id == (3 if worker_env.backend == "process" else 2)
    with pytest.raises(ValueError, match="Call reset first"):
        rollout(np.zeros((4, 3)))
    check_rows(numpy(rollout(env.reset())[1]))


@pytest.mark.extended_with("ray")
def test_step_timeout_bounds_a_step_and_not_the_rollout(worker_env, tmp_path):
    env = doomed(worker_env, "hang", step_timeout=1)
    rollout = Rollout(env, actor_for(env), 4, inference="host")
    env.set_attr("delay", 0.4, [0])
    observation, _ = rollout(env.reset())
    env.set_attr("doom", (tmp_path / "met", 6), [2])
    with pytest.raises(EnvFailure, match=r"Instance 2 .*no answer within step_timeout"):
        rollout(observation)


def test_the_other_workers_leave_a_rollout_that_has_failed(build, tmp_path):
    env = doomed(build, "raise", backend="process")
    rollout = Rollout(env, actor_for(env), 10_000, (), inference="host")
    env.set_attr("delay", 0.01)
    env.set_attr("doom", (tmp_path / "met", 2), [0])
    with pytest.raises(EnvFailure, match="Instance 0 failed in step: KeyError"):
        rollout(env.reset())
    env.reset()
    assert max(env.get_attr("steps")) < 1000


@also_on_ray
def test_a_network_that_diverged_is_no_workers_fault(python_env):
    restarts = {} if python_env.backend == "serial" else {"max_restarts": 1}
    env = python_env(Doomed, 2, **restarts)
    actor = actor_for(env)
    rollout, pids = Rollout(env, actor, 3, inference="host"), env.get_attr("pid")
    for bad in (np.nan, np.inf):
        ops.assign(actor.network.last.bias, Tensor([bad, 0, 0, 0]))
        with pytest.raises(ValueError, match=r"NaN or infinite.*then call reset"):
            rollout(env.reset())
    ops.assign(actor.network.last.bias, ops.zeros(4))
    check_rows(numpy(rollout(env.reset())[1]))
    assert env.get_attr("pid") == pids


def test_reset_recovers_from_an_interrupt_at_any_line(python_env):
    env = python_env(Doomed, 2)
    rollout = Rollout(env, actor_for(env), 2, inference="host")
    for line in itertools.count(step=3):
        observation = env.reset()
        if not interrupted_at(line, lambda: rollout(observation)):  # noqa: B023
            break
        check_rows(numpy(rollout(env.reset())[1]))
    assert line > 300


def test_reset_recovers_from_an_interrupt_of_a_rollout_on_threads(build):
    env = build("CartPole-v1", 1024, backend="compiled", num_workers=2)
    rollout = Rollout(env, actor_for(env), 300, (), inference="host")
    for line in range(100, 1500, 100):
        observation = env.reset()
        assert interrupted_at(line, lambda: rollout(observation))  # noqa: B023
        observation = numpy(env.reset())
        time.sleep(0.01)
        assert not env.get_state()["steps"].any()
