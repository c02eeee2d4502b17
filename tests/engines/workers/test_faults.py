"""Workers that raise, crash and hang, with and without restarts."""

import os
import signal
import threading
import time

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, ops

from mindspore_envs import EnvFailure, Rollout
from tests.scripted import FATAL, QUIT, Fragile
from tests.support import assert_same, in_mode, numpy


def fragile(worker_env, fate, **options):
    env = worker_env(Fragile, 4, num_workers=2, seed=0, env_kwargs={"fate": fate}, **options)
    env.reset()
    return env


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fate", "mode", "message", "number"),
    [
        ("crash", "eager", "signal 9", 9),
        ("crash", "jit", "signal 9", 9),
        ("crash with a child", "eager", "signal 9", 9),
        ("exit", "eager", "exited with code 7", None),
        ("hang", "jit", "no answer within step_timeout", None),
        ("native hang", "eager", "no answer within step_timeout", None),
    ],
)
def test_a_lost_worker_names_its_instance_and_reset_rebuilds_it(build, fate, mode, message, number):
    timeout = 1 if "hang" in fate else None
    env = fragile(build, fate, backend="process", step_timeout=timeout)
    with pytest.raises(EnvFailure, match=f"Instance 3 failed in step.*{message}") as caught:
        in_mode(mode, env.step)(Tensor([1, 1, 1, FATAL]))
    assert (caught.value.env_id, caught.value.signal) == (3, number)
    env.reset()
    assert numpy(env.step([2] * 4)[0])[:, :2].tolist() == [[1, 2]] * 4


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["crash", "hang"])
@pytest.mark.extended_with("ray")
def test_no_stale_result_follows_a_failure(worker_env, fate):
    env = fragile(worker_env, fate, step_timeout=3)
    env.set_attr("delay", 0.3, ids=[0])
    env.send([1, 1, FATAL, 1])
    with pytest.raises(EnvFailure, match=r"Instance 2 .* instances 2 to 3"):
        env.recv()
    env.reset()
    env.send([2] * 4)
    assert numpy(env.recv()[0])[:, :2].tolist() == [[1, 2]] * 4


@pytest.mark.extended_with("ray")
def test_two_workers_may_fail_at_once(worker_env):
    env = fragile(worker_env, "crash")
    with pytest.raises(EnvFailure):
        env.step([FATAL] * 4)
    env.reset()
    assert_same(env.step([1] * 4)[1], [1] * 4)


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["raise", "crash", "hang"])
@pytest.mark.extended_with("ray")
def test_a_restart_truncates_one_workers_rows(worker_env, fate, caplog):
    env = fragile(worker_env, fate, max_restarts=1, step_timeout=3, info={"odd": bool})
    env.set_attr("limit", 2, ids=[2])
    step = in_mode("jit", env.step_with_info)
    before = step(Tensor([1] * 4))[0]
    observation, reward, done, info = step(Tensor([1, 1, 1, FATAL]))
    for flags in (done, info["truncated"], info["restarted"], ~info["odd"]):
        assert flags.tolist() == [False, False, True, True]
    assert not info["terminated"].any() and not info["episode_over"].any()
    assert reward.tolist() == [1, 1, 0, 0]
    assert info["episode_return"].tolist() == info["episode_length"].tolist() == [2, 2, 1, 1]
    assert_same(info["next_observation"][2:], before[2:])
    assert observation[:, :2].tolist() == [[2, 2], [2, 2], [0, 0], [0, 0]]
    assert len({*before[:, 2], *observation[:, 2]}) == 6
    assert "Restarting a worker" in caplog.text
    assert env.info_space.contains(info)
    assert env.get_attr("limit") == [1000, 1000, 2, 1000]

    info = step(Tensor([1] * 4))[3]
    assert not info["restarted"].any()
    assert info["episode_length"].tolist() == [3, 3, 1, 1]
    with pytest.raises(EnvFailure, match="Instance 0"):
        env.step([FATAL, 1, 1, 1])


def test_instances_that_were_not_stepping_learn_of_a_restart_at_their_next_step(worker_env):
    env = worker_env(Fragile, 3, num_workers=1, max_restarts=1, env_kwargs={"fate": "crash"})
    env.reset()
    env.send([2], [0])
    env.get_attr("steps")  # That result is in, but not yet received.
    assert numpy(env.step_with_info([FATAL], [1])[3])["restarted"].all()
    observation, _, done, _ = numpy(env.recv())
    assert (observation[0, :2].tolist(), done[0]) == ([1, 2], False)
    info = numpy(env.step_with_info([1, 1, 1])[3])
    assert info["restarted"].tolist() == [True, False, True]
    assert info["next_observation"][:, :2].tolist() == [[1, 2], [1, 1], [0, 0]]
    assert info["episode_length"].tolist() == [1, 1, 0]


def test_a_restart_does_not_report_the_episode_before_again(build):
    env = build(Fragile, 1, backend="process", max_restarts=3)
    env.reset()
    env.step([2])
    assert env.step_with_info([QUIT])[3]["episode_return"].tolist() == [2 + QUIT]
    info = numpy(env.step_with_info([FATAL])[3])
    assert (info["restarted"], info["episode_return"], info["episode_length"]) == (True, 0, 0)
    env.step([2])
    lengths = [numpy(env.step_with_info([FATAL])[3])["episode_length"] for _ in range(2)]
    assert lengths == [1, 0]


def test_a_restart_is_received_like_any_result(worker_env):
    env = fragile(worker_env, "crash", max_restarts=1, autoreset=False)
    before = numpy(env.step([1] * 4)[0])
    env.send([FATAL, 1, 1, 1])
    observation, _, done, info = numpy(env.recv())
    order = info["env_id"].argsort()
    assert done[order].tolist() == info["restarted"][order].tolist() == [True, True, False, False]
    assert_same(observation[order][:2], before[:2])
    assert numpy(env.reset_where(done[order]))[:, 0].tolist() == [0, 0, 2, 2]


@pytest.mark.extended_with("ray")
def test_a_worker_that_cannot_be_rebuilt_says_why(worker_env, tmp_path):
    def needs_licence():
        assert not (tmp_path / "expired").exists(), "licence expired"
        return Fragile("crash")

    env = worker_env(needs_licence, 1, max_restarts=2)
    env.reset()
    (tmp_path / "expired").touch()
    with pytest.raises(EnvFailure, match=r"used up.*could not be rebuilt.*licence expired"):
        env.step([FATAL])
    with pytest.raises(EnvFailure, match="licence expired"):
        env.reset()
    (tmp_path / "expired").unlink()
    env.reset()
    assert_same(env.step([1])[1], [1])


@pytest.mark.slow
@pytest.mark.extended
def test_twenty_kills_leave_no_wrong_row(build):
    env = build(Fragile, 4, backend="process", num_workers=2, max_restarts=20, seed=0)
    rng, ones, parts = np.random.default_rng(0), ops.ones(4, ms.int32), []

    def policy(observation):
        return ones

    rollout = Rollout(env, policy, 25)
    collect, observation = in_mode("jit", rollout), env.reset()

    def advance():
        nonlocal observation
        following, trajectory = collect(observation)
        observation = Tensor(following)
        parts.append(trajectory)

    advance()
    for kills in range(20):
        victim = env.get_attr("pid")[2 * (kills % 2)]
        killer = threading.Timer(rng.uniform(0, 0.006), os.kill, (victim, signal.SIGKILL))
        killer.start()
        advance()
        killer.join()
        advance()

    seen, reward, done = (
        np.concatenate([part[key] for part in parts]) for key in ("observation", "reward", "done")
    )
    info = {key: np.concatenate([part["info"][key] for part in parts]) for key in parts[0]["info"]}
    restarted = info["restarted"]
    assert restarted.sum(0).tolist() == [10] * 4
    assert_same(done, restarted)
    assert_same(reward, np.float32(~restarted))
    assert_same(info["next_observation"], seen + (~restarted)[..., None] * np.float32([1, 1, 0]))
    assert_same(seen[1:][~done[:-1]], info["next_observation"][:-1][~done[:-1]])
    assert not seen[1:][done[:-1]][:, :2].any()
    assert_same(np.float32(info["episode_length"]), info["next_observation"][..., 0])
    assert len(set(seen[..., 2].ravel())) == 4 + 40


@pytest.mark.slow
@pytest.mark.xdist_group("ray")
def test_ray_spreads_actors_and_survives_the_loss_of_a_node(ray_cluster, build):
    import ray

    class Placed(Fragile):
        def node(self):
            return ray.get_runtime_context().get_node_id()

    env = build(Placed, 4, backend="ray", max_restarts=2)
    nodes = env.call("node")
    assert nodes[0] == nodes[1] != nodes[2] == nodes[3]
    env.reset()
    step = in_mode("jit", env.step_with_info)
    step(Tensor([1] * 4))
    (doomed,) = ray_cluster.worker_nodes
    ray_cluster.remove_node(doomed, allow_graceful=False)
    try:
        lost = np.array(nodes) == doomed.node_id
        steps = 2
        # An actor outlives its node's daemon by a moment.
        while not (restarted := step(Tensor([1] * 4))[3]["restarted"]).any():
            steps += 1
            time.sleep(0.1)
        assert_same(restarted, lost)
        assert_same(
            step(Tensor([1] * 4))[3]["episode_length"], np.where(lost, 1, steps + 1).tolist()
        )
        assert set(env.call("node")) == {ray_cluster.head_node.node_id}
    finally:
        ray_cluster.add_small_node()


@pytest.mark.slow
@pytest.mark.xdist_group("ray")
def test_make_gives_up_on_a_cluster_with_no_room(ray_cluster, build, monkeypatch):
    import ray

    monkeypatch.setattr("mindspore_envs.engines.workers.ray._PLACING_SECONDS", 0.5)
    sizes = [node["Resources"]["memory"] for node in ray.nodes() if node["Alive"]]
    holder = ray.util.placement_group([{"memory": size} for size in sizes], "STRICT_SPREAD")
    try:
        assert holder.wait(60)
        with pytest.raises(EnvFailure, match=r'no place on the cluster.*resource "memory"'):
            build(Fragile, 2, backend="ray")
    finally:
        ray.util.remove_placement_group(holder)
    while ray.available_resources().get("memory", 0) < sum(sizes):
        time.sleep(0.1)
    assert build(Fragile, 2, backend="ray").reset().shape == (2, 3)
