"""What rests on calls that differ by system: as this one is, and without those that macOS lacks."""

import contextlib
import ctypes
import importlib
import os
import sys
import tempfile
import time
import typing
from multiprocessing import Pipe

import numpy as np
import psutil
import pytest

from mindspore_envs import EnvFailure, EnvState, Rollout
from mindspore_envs.compiled.state import defaults_of
from mindspore_envs.core import system
from mindspore_envs.core.errors import Extra, require
from mindspore_envs.engines import registry
from mindspore_envs.engines.workers.link import Job
from tests.scripted import FATAL, Counter, Fragile
from tests.scripted.networks import actor_for
from tests.support import ROOT, assert_same, counts, numpy, script

IS_WINDOWS = sys.platform == "win32"


@pytest.fixture(params=["native", "like_macos"] if sys.platform == "linux" else ["native"])
def each_system(request):
    if request.param != "native":
        request.getfixturevalue(request.param)
    return request.param


def wait_until_gone(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)


def test_workers_lack_the_same_calls_and_shared_memory_has_no_file(
    each_system, build, tmp_path, monkeypatch
):
    class Probe(Counter):
        def calls(self):
            has_memfd = os.name != "nt" and hasattr(ctypes.CDLL(None), "memfd_create")
            return hasattr(os, "sched_getaffinity"), has_memfd

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    env = build(Probe, 1, backend="process")
    assert env.call("calls") == [Probe().calls()]
    assert each_system == "native" or not any(Probe().calls())
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["serial", "process", "compiled"])
def test_host_inference_resumes_and_matches_plain_steps(each_system, build, backend, tmp_path):
    options = {} if backend == "compiled" else {"resumable": True}
    threads = {} if backend == "serial" else {"num_workers": 2}
    env = build("CartPole-v1", 4, backend=backend, seed=0, **options, **threads)
    actor = actor_for(env)
    # The second needs more shared memory than the first has mapped.
    short, long = (Rollout(env, actor, steps, inference="host") for steps in (2, 40))
    observation, _ = short(env.reset())
    np.savez(tmp_path / "state.npz", **env.get_state())
    trajectory = numpy(long(observation)[1])
    assert trajectory["done"].any()
    shown = env.set_state(tmp_path / "state.npz")
    for seen, action in zip(trajectory["observation"], trajectory["action"], strict=True):
        assert_same(shown, seen)
        shown = env.step(action)[0]


@pytest.mark.parametrize(
    ("fate", "message", "closes"),
    [
        ("crash", "exited with code 9" if IS_WINDOWS else "signal 9", 0),
        pytest.param("hang", "no answer within step_timeout", 2, marks=pytest.mark.slow),
        pytest.param("native hang", "no answer within step_timeout", 0, marks=pytest.mark.slow),
    ],
)
def test_a_lost_worker_names_its_instance(each_system, build, tmp_path, fate, message, closes):
    (tmp_path / "closed").touch()
    options = {"num_workers": 1, "step_timeout": 1 if "hang" in fate else None}
    env = build(
        Fragile, 2, backend="process", env_kwargs={"fate": fate, "log": tmp_path}, **options
    )
    (pid, _) = env.get_attr("pid")
    env.reset()
    with pytest.raises(EnvFailure, match=f"Instance 1 failed in step.*{message}"):
        env.step([1, FATAL])
    wait_until_gone(pid)
    assert len((tmp_path / "closed").read_text().splitlines()) == closes
    env.reset()
    assert counts(env.step([2, 1])[0]) == [[1, 2], [1, 1]]


def test_a_reply_that_was_read_in_part_is_thrown_away(each_system, build):
    class Heavy(Counter):
        large = bytes(10**6)

    env = build(Heavy, 1, backend="process")
    env.reset()
    link = env._driver.engine.shards[0].link
    link.post(Job("ask", arguments=("get_attr", "large")))
    assert link.replies.poll(60)
    if IS_WINDOWS:
        importlib.import_module("_winapi").ReadFile(link.replies.fileno(), 3, True)
    else:
        os.read(link.replies.fileno(), 3)
    assert link.resync(60)
    assert counts(env.step([2])[0]) == [[1, 2]]


KILLED = """
import os, pathlib, subprocess, sys, time
from mindspore_envs.batch.options import Options
from mindspore_envs.engines.registry import open_driver
from tests.scripted import FATAL, Fragile

class Mine(Fragile):
    def meet_fate(self):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(3600)"])
        print(child.pid, flush=True)
        pathlib.Path("hanging").touch()
        super().meet_fate()

print("once", flush=True)
driver = open_driver(Mine, Options(1, "process", env_kwargs={"fate": "native hang"}))
print(*driver.get_attr("pid"), flush=True)
driver.reset()
driver.send([FATAL])
while not os.path.exists("hanging"):
    time.sleep(0.01)
time.sleep(0.1)
os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
def test_a_script_runs_once_and_a_hung_worker_and_its_child_die_with_it(each_system, tmp_path):
    done = script(KILLED, tmp_path, check=False)
    first, *pids = done.stdout.split()
    assert (first, len(pids)) == ("once", 2), done.stderr
    for pid in pids:
        wait_until_gone(int(pid))


def test_any_number_of_pipes_can_be_watched(each_system):
    with contextlib.ExitStack() as stack:
        pipes = [[stack.enter_context(end) for end in Pipe(duplex=False)] for _ in range(130)]
        readers = [reader for reader, _ in pipes]
        assert system.readable(readers, 0.001) == []
        pipes[70][1].send_bytes(system.BLANK)
        pipes[129][1].close()
        assert set(system.readable(readers, 60)) == {readers[70], readers[129]}
        assert readers[70].recv_bytes() == system.BLANK


def test_cores_and_memory_are_counted(each_system):
    assert 1 <= system.usable_cores() <= psutil.cpu_count()
    assert system.installed_memory() == pytest.approx(psutil.virtual_memory().total, rel=0.01)


def test_a_compiled_field_has_64_bits():
    class State(EnvState):
        count: int = 2**40
        size: float

    assert [str(value.dtype) for value in defaults_of(State).values()] == ["int64", "float64"]


def test_only_extras_that_exist_are_advised(build, monkeypatch):
    project = (ROOT / "pyproject.toml").read_text()
    extras = project.partition("[project.optional-dependencies]")[2].partition("\n\n")[0]
    assert all(f"\n{extra} = [" in extras for extra in typing.get_args(Extra))
    monkeypatch.setitem(registry.BACKENDS, "process", "not_there")
    with pytest.raises(ModuleNotFoundError, match="No module named 'not_there'"):
        build(Counter, 1, backend="process")
    with pytest.raises(ModuleNotFoundError, match="No module named"):
        require("fcntl" if IS_WINDOWS else "msvcrt", "host")


def test_torcs_says_that_it_needs_linux(build, monkeypatch):
    monkeypatch.delitem(sys.modules, "mindspore_envs.envs.torcs", raising=False)
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(ImportError, match="only on Linux"):
        build("TORCS-v0")
