"""Ctrl-C between any two lines, and forks."""

import itertools
import os
import signal
import threading
import time

import numpy as np
import psutil
import pytest

from mindspore_envs.batch.options import Options
from mindspore_envs.engines.registry import open_driver
from tests.backends import also_on_ray
from tests.interrupting import interrupted_at
from tests.scripted import FATAL, Counter, Fragile
from tests.support import numpy, python


def check_recovered(env):
    assert not numpy(env.reset())[:, :2].any()
    observation, reward, done, info = numpy(env.step_with_info([1, 2]))
    assert observation[:, :2].tolist() == [[1, 1], [1, 2]]
    assert reward.tolist() == info["episode_return"].tolist() == [1, 2]
    assert not done.any()


@pytest.mark.slow
@also_on_ray
def test_reset_recovers_from_an_interrupt_at_any_line(python_env):
    workers = {} if python_env.backend == "serial" else {"num_workers": 2}
    env = python_env(Fragile, 2, env_kwargs={"limit": 2}, **workers)
    pids = env.get_attr("pid")

    def work():
        env.step([1, 1])
        env.send([1, 1])
        env.get_attr("steps")
        env.recv()
        env.reset([1])

    check_recovered(env)
    # Ray shares all but its link with the process backend, and is slow.
    for line in itertools.count(step=23 if python_env.backend == "ray" else 1):
        if not interrupted_at(line, work):
            break
        if line % 5 == 0:  # The recovery is interrupted too.
            interrupted_at(line // 5 % 60, env.reset)
        check_recovered(env)
    assert line > 200
    assert env.get_attr("pid") == pids


@pytest.mark.parametrize("backend", ["serial", "process"])
@pytest.mark.slow
def test_reset_recovers_from_a_real_signal(build, backend):
    env, rng = build(Counter, 2, backend=backend), np.random.default_rng(0)
    check_recovered(env)
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(300):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1e-3))
                for _ in range(10**5):
                    env.step([1, 1])
            check_recovered(env)
    finally:
        signal.signal(signal.SIGALRM, earlier)


@pytest.mark.slow
def test_a_worker_that_was_hanging_is_rebuilt_with_its_settings():
    options = Options(2, "process", env_kwargs={"fate": "hang"}, num_workers=2)
    driver = open_driver(Fragile, options)
    driver.set_attr("limit", 7, None)
    driver.reset()
    pids = driver.get_attr("pid")
    driver.send([1, FATAL])
    assert interrupted_at(12, driver.recv)
    with pytest.raises(ValueError, match=r"failed part-way\. Call reset"):
        driver.step([1, 1])
    check_recovered(driver)
    assert np.equal(driver.get_attr("pid"), pids).tolist() == [True, False]
    assert driver.get_attr("limit") == [7, 7]
    driver.close()


def test_a_second_thread_is_refused_and_the_first_goes_on(build):
    entered, may_leave = threading.Event(), threading.Event()

    class Waits(Counter):
        def step(self, action):
            entered.set()
            may_leave.wait()
            return super().step(action)

    env = build(Waits, 1)
    env.reset()
    thread = threading.Thread(target=env.step, args=([1],))
    thread.start()
    entered.wait()
    with pytest.raises(ValueError, match="in another call"):
        env.reset()
    may_leave.set()
    thread.join()
    assert numpy(env.step([1])[0])[0, 0] == 2


FORKS = """
import os, signal, sys, time
from mindspore_envs.batch.options import Options
from mindspore_envs.engines.registry import open_driver
from tests.scripted import Fragile

here, workers = (open_driver(Fragile, Options(2, backend)) for backend in ("serial", "process"))
for driver in (here, workers):
    driver.reset()
if not os.fork():
    print(here.step([1, 1]).observation[0, 0])
    try:
        workers.step([1, 1])
    except ValueError as error:
        print(error)
    workers.close()
    own = open_driver(Fragile, Options(1, "process"))
    print(own.reset().shape)
    sys.exit()
os.wait()
print(here.get_attr("steps"), workers.get_attr("steps"), workers.step([1, 1]).reward)
if not (child := os.fork()):
    os.close(1), os.close(2)
    time.sleep(60)
    os._exit(0)
print(child, *workers.get_attr("pid"), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_a_fork_leaves_the_parent_alone_and_keeps_no_worker_alive(tmp_path):
    stepped, refusal, own, parent, pids = python(
        "-c", FORKS, cwd=tmp_path, check=False
    ).stdout.splitlines()
    child, *workers = map(int, pids.split())
    try:
        assert (stepped, own, parent) == ("1.0", "(1, 3)", "[0, 0] [0, 0] [1. 1.]")
        assert "a fork of that. Build another with make" in refusal
        time.sleep(0.2)
        assert psutil.Process(child).status() != psutil.STATUS_ZOMBIE
        assert not any(
            psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
            for pid in workers
        )
    finally:
        os.kill(child, signal.SIGKILL)


def test_a_constructors_error_on_a_worker_keeps_its_traceback(worker_env):
    def misconfigured():
        raise ValueError("no such level")

    with pytest.raises(ValueError, match="no such level") as caught:
        worker_env(misconfigured, 1)
    assert "in misconfigured" in str(caught.value.__cause__)
