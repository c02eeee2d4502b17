"""How workers start, what they run in, and how they end."""

import os
import sys
import threading
import time

import gymnasium
import numpy as np
import psutil
import pytest

from mindspore_envs import EnvFailure, make
from tests.scripted import FATAL, Counter, Fragile
from tests.support import assert_same, numpy, script


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def shared_memory():
    held = [os.readlink(link) for link in os.scandir("/proc/self/fd") if os.path.exists(link)]
    held += [mapping.path for mapping in psutil.Process().memory_maps(grouped=False)]
    return sum("memfd:" in name for name in held)


@pytest.mark.parametrize("num_workers", [1, 3])
def test_a_seed_gives_one_run_whatever_the_worker_count(worker_env, build, num_workers):
    envs = worker_env(Counter, 5, seed=1, num_workers=num_workers), build(Counter, 5, seed=1)
    assert_same(*[env.reset() for env in envs])
    for action in np.random.default_rng(0).integers(4, size=(8, 5)):
        assert_same(*[env.step_with_info(action) for env in envs])


def test_there_is_a_worker_a_core_and_never_more_than_instances(build):
    def workers(*args, **kwargs):
        return len(set(build(Fragile, *args, backend="process", **kwargs).get_attr("pid")))

    assert workers(64) == min(64, len(os.sched_getaffinity(0)))
    assert workers(1, num_workers=3) == 1


def test_a_worker_is_lean_single_threaded_and_seeded_apart(worker_env):
    class Probe(Counter):
        def __init__(self):
            super().__init__()
            self.thread = threading.get_ident()

        def step(self, action):
            assert threading.get_ident() == self.thread
            return super().step(action)

        def facts(self):
            return "mindspore" in sys.modules, os.environ["OMP_NUM_THREADS"]

        def draw(self):
            return np.random.random()  # noqa: NPY002

    env = worker_env(Probe, 2, num_workers=2, seed=0)
    env.reset()
    env.step([1, 1])
    assert env.call("facts") == [(False, "1")] * 2
    draws = env.call("draw")
    assert draws[0] != draws[1]
    env.seed(0)
    env.reset()
    assert env.call("draw") == draws


def test_workers_start_side_by_side(worker_env, tmp_path):
    def meets_the_other():
        (tmp_path / f"{os.getpid()}.here").touch()
        for _ in range(3000):
            if len(list(tmp_path.glob("*.here"))) == 2:
                return Counter()
            time.sleep(0.01)
        raise TimeoutError

    assert worker_env(meets_the_other, 2, num_workers=2).reset().shape == (2, 3)


def test_an_id_registered_only_here_works(worker_env):
    gymnasium.register("OnlyHere-v0", lambda: Counter(limit=9), max_episode_steps=1)
    try:
        env = worker_env("OnlyHere-v0", 2)
    finally:
        del gymnasium.registry["OnlyHere-v0"]
    env.reset()
    assert numpy(env.step([0, 0])[2]).all()


def test_what_cannot_be_pickled_is_refused_and_nothing_is_lost(worker_env):
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"source and wrappers .* cannot be pickled"):
        worker_env(lambda: Counter(lock), 2)

    class Locked(Counter):
        def lock(self):
            return threading.Lock()

    env = worker_env(Locked, 2)
    env.reset()
    for mistake in (
        lambda: env.call("lock"),
        lambda: env.call("add", lock),
        lambda: env.set_attr("limit", lock),
        lambda: env.reset(options={"start": lock}),
    ):
        with pytest.raises(TypeError, match="cannot be pickled"):
            mistake()
    with pytest.raises(EnvFailure, match="failed in add"):
        env.call("add")
    assert_same(env.step([1, 1])[1], [1, 1])


def test_nothing_is_pickled_on_the_step_path_and_nobody_spins(build, monkeypatch):
    env = build(Fragile, 4, backend="process", env_kwargs={"delay": 0.1})
    workers = [psutil.Process(pid) for pid in set(env.get_attr("pid"))]
    env.reset()
    with monkeypatch.context() as patch:
        patch.setattr("mindspore_envs.engines.workers.process.pickle", None)
        env.step([1] * 4)
        env.send([1], [2])
        env.recv()
    time.sleep(0.2)
    assert {worker.status() for worker in workers} == {psutil.STATUS_SLEEPING}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action", "fate", "closes"), [(1, "", 4), (FATAL, "hang", 4), (FATAL, "native hang", 2)]
)
def test_close_with_steps_in_flight_leaves_nothing(tmp_path, action, fate, closes):
    before = shared_memory()
    kwargs = {"fate": fate, "delay": 0.1, "log": tmp_path}
    env = make(Fragile, 4, backend="process", num_workers=2, env_kwargs=kwargs)
    pids = env.get_attr("pid")
    env.reset()
    env.send([1, 1, 1, action])
    env.close()
    lines = (tmp_path / "closed").read_text().splitlines()
    assert len(set(lines)) == len(lines) == closes
    assert all(map(is_gone, pids))
    assert shared_memory() <= before


def test_close_closes_each_instance_once(worker_env, tmp_path):
    env = worker_env(Fragile, 3, env_kwargs={"delay": 0.1, "log": tmp_path})
    env.reset()
    env.send([1, 1, 1])
    env.close()
    lines = (tmp_path / "closed").read_text().splitlines()
    assert len(set(lines)) == len(lines) == 3


@pytest.mark.slow
def test_a_script_needs_no_guard_and_its_hung_workers_die_with_it(tmp_path):
    done = script(
        """
        import os, signal, time
        import gymnasium
        from mindspore_envs import make
        from tests.scripted import FATAL, Fragile

        class Mine(Fragile):
            pass

        gymnasium.register("Mine-v0", "__main__:Mine", kwargs={"fate": "native hang"})
        env = make("Mine-v0", 2, backend="process", num_workers=2)
        print(*env.get_attr("pid"), flush=True)
        env.reset()
        env.send([FATAL, 1])
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
        """,
        tmp_path,
        check=False,
    )
    # The workers share the script's output, so they had closed it by now.
    pids = list(map(int, done.stdout.split()))
    time.sleep(0.5)
    assert len(pids) == 2
    assert all(map(is_gone, pids))


@pytest.mark.slow
def test_ray_needs_a_cluster(tmp_path):
    text = 'from mindspore_envs import make; make("CartPole-v1", 2, backend="ray")'
    assert "there is none. Call ray.init()" in script(text, tmp_path, check=False).stderr


def test_an_idle_batch_uses_no_cpu(build):
    env = build(Counter, 1, backend="process")
    worker = next(shard.link._process.pid for shard in env._driver.engine.shards)
    env.reset()
    env.step([1])
    time.sleep(0.1)
    before = psutil.Process(worker).num_ctx_switches()
    time.sleep(0.2)
    assert psutil.Process(worker).status() == psutil.STATUS_SLEEPING
    assert psutil.Process(worker).num_ctx_switches() == before
