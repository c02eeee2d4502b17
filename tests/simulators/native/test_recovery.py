"""Ctrl-C between any two lines, lost workers, and forks."""

import contextlib
import itertools
import os
import signal

import ale_py
import envpool
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from mindspore_envs import EnvFailure
from mindspore_envs.batch.options import Options
from mindspore_envs.engines.registry import open_driver
from tests.interrupting import interrupted_at
from tests.scripted import FATAL, Fragile
from tests.support import python

pytestmark = pytest.mark.filterwarnings("ignore:.*(precision lowered|ERROR)")
TRACED = ("engines/native/", "_vector_env.py", "ale_py/", "envpool.py", "connection.py")


def code_in(parts):
    """Return a test of whether code is in a file whose path has one of these parts."""
    pid = os.getpid()

    def is_traced(code):
        name = code.co_filename
        if "tests/" in name or os.getpid() != pid:
            return False
        # Python ignores what `__del__` raises.
        return code.co_name != "__del__" and any(part in name for part in parts)

    return is_traced


def cartpoles(kind, **settings):
    return kind([lambda: gymnasium.make("CartPole-v1", max_episode_steps=2)] * 2, **settings)


def pool(**settings):
    return envpool.make_gymnasium("CartPole-v1", num_envs=2, max_episode_steps=2, **settings)


def check_cartpoles(driver):
    """Each push changes the speed by about 0.195, so a stale or missing result shows."""
    assert np.abs(driver.reset()).max() <= 0.05
    for length in (1, 2, 1):
        _, _, done, info = driver.step_with_info([0, 1])
        speeds = info["next_observation"][:, 1]
        np.testing.assert_allclose(speeds, [-0.195 * length, 0.195 * length], atol=0.06)
        assert (info["episode_length"].tolist(), done.all()) == ([length] * 2, length == 2)


def check_pong(driver):
    driver.reset()
    for frames in (4, 8):
        info = driver.step_with_info([0, 1]).info
        assert info["episode_frame_number"].tolist() == [frames] * 2


def pong():
    gymnasium.register_envs(ale_py)
    return gymnasium.make_vec("ALE/Pong-v5", 2, noop_max=1, use_fire_reset=False)


# Each source, and a stride through the lines that keeps the test short.
SOURCES = {
    "pool": (pool, 2),
    "asynchronous pool": (lambda: pool(batch_size=1), 7),
    "wrapped pool": (lambda: RecordEpisodeStatistics(pool()), 7),
    "numpy": (lambda: gymnasium.make_vec("CartPole-v1", 2, max_episode_steps=2), 2),
    "sync": (lambda: RecordEpisodeStatistics(cartpoles(SyncVectorEnv)), 3),
    "async": (lambda: cartpoles(AsyncVectorEnv), 13),
    "piped": (lambda: cartpoles(AsyncVectorEnv, shared_memory=False), 197),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", SOURCES)
def test_reset_recovers_from_an_interrupt_at_any_line(kind):
    build, stride = SOURCES[kind]
    source = build()

    def work():
        driver.send([1, 0])
        driver.recv()
        driver.step([1, 0])
        driver.reset([1])

    with contextlib.closing(open_driver(source, Options())) as driver:
        check_cartpoles(driver)
        workers = list(getattr(source, "processes", ()))
        for line in itertools.count(step=stride):
            if not interrupted_at(line, work, code_in(TRACED)):
                break
            if line % 5 == 0:  # The recovery is interrupted too.
                interrupted_at(line // 5 % 60, driver.reset, code_in(TRACED))
            check_cartpoles(driver)
        assert line > 100
        if kind == "async":
            assert source.processes == workers


@pytest.mark.slow
def test_ale_recovers_from_an_interrupt_at_any_line():
    driver = open_driver(pong(), Options(info={"episode_frame_number": int}))
    check_pong(driver)
    for line in itertools.count():
        if not interrupted_at(line, lambda: driver.step([0, 0]), code_in(["ale.py", "ale_py/"])):
            break
        check_pong(driver)
    assert line > 15


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pool", "asynchronous pool", "async"])
def test_reset_recovers_from_a_real_signal(kind):
    earlier, rng = (
        signal.signal(signal.SIGALRM, signal.default_int_handler),
        np.random.default_rng(0),
    )
    try:
        with contextlib.closing(open_driver(SOURCES[kind][0](), Options())) as driver:
            for _ in range(60):
                check_cartpoles(driver)
                with pytest.raises(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1e-3))
                    for _ in range(10**5):
                        driver.step([1, 0])
    finally:
        signal.signal(signal.SIGALRM, earlier)


@pytest.mark.parametrize("fate", ["raise", "kill", "hang", "ctrl-c"])
def test_lost_workers_are_rebuilt_with_their_attributes(fate, monkeypatch, caplog):
    monkeypatch.setattr("mindspore_envs.engines.native.async_vector.GRACE", 0.2)
    # A job in the background ignores SIGINT, and so would the workers that it forks.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    source = AsyncVectorEnv([lambda: Fragile(fate)] * 2)
    signal.signal(signal.SIGINT, earlier)
    with contextlib.closing(open_driver(source, Options(seed=0))) as driver:
        driver.set_attr("limit", 7, [1])
        driver.reset()
        workers = source.processes
        if fate == "ctrl-c":  # A terminal sends it to the workers too.
            for worker in workers:
                os.kill(worker.pid, signal.SIGINT)
                worker.join()
        if fate == "hang":

            def interrupt():
                raise KeyboardInterrupt

            source.step_wait = interrupt
        with pytest.raises(KeyboardInterrupt if fate == "hang" else EnvFailure):
            driver.step([1, FATAL])
        vars(source).pop("step_wait", None)
        for row in (1, 0):
            assert not driver.reset([row])[:, :2].any()
        observation = driver.step([1, 2]).observation
        assert observation[:, :2].tolist() == [[1, 1], [1, 2]]
        assert observation[0, 2] != observation[1, 2]
        assert driver.get_attr("limit") == [1000, 7]
        assert "rebuilt from its env_fns" in caplog.text
    assert not any(worker.is_alive() for worker in workers + source.processes)


def test_a_whole_reset_rebuilds_workers_that_died_between_calls():
    source = cartpoles(AsyncVectorEnv)
    with contextlib.closing(open_driver(source, Options())) as driver:
        check_cartpoles(driver)
        source.processes[1].kill()
        source.processes[1].join()
        check_cartpoles(driver)


FORKS = """
import os, sys
import ale_py, envpool, gymnasium
from gymnasium.vector import VectorWrapper
from mindspore_envs.batch.options import Options
from mindspore_envs.engines.registry import open_driver

drivers = [
    open_driver(gymnasium.make_vec("CartPole-v1", 2, "async"), Options()),
    open_driver("CartPole-v1", Options(2, "envpool")),
    open_driver(VectorWrapper(envpool.make_gymnasium("CartPole-v1", num_envs=2)), Options()),
    open_driver(gymnasium.make_vec("ALE/Pong-v5", 1), Options()),
    open_driver(gymnasium.make_vec("CartPole-v1", 2, "sync"), Options()),
]
for driver in drivers:
    driver.reset()
    driver.send([1] * driver.size)
if not (child := os.fork()):
    for driver in drivers:
        try:
            print(driver.recv().info["episode_length"])
        except ValueError as error:
            print("a fork of that. Build another with make" in str(error))
        driver.close()
    own = open_driver("CartPole-v1", Options(1, "envpool"))
    print(own.reset().shape)
    sys.exit()
print(os.waitpid(child, 0)[1])
for driver in drivers:
    driver.recv()
    print(driver.step_with_info([1] * driver.size).info["episode_length"][0])
"""


@pytest.mark.slow
def test_a_forked_child_is_refused_and_leaves_the_parent_alone(tmp_path):
    done = python("-c", FORKS, cwd=tmp_path)
    assert done.stdout.splitlines() == ["True"] * 4 + ["[1 1]", "(1, 4)", "0"] + ["2"] * 5
    assert "Traceback" not in done.stderr
