"""The cache on disk saves time, and nothing depends on it."""

import os
import shutil
import subprocess
import sys
import threading
import types

import llvmlite
import numba
import numpy as np
import pytest

from mindspore_envs.core import disk_cache
from mindspore_envs.core.disk_cache import cached
from tests.support import ROOT

PROGRAM = """
from mindspore_envs.batch.options import Options
from mindspore_envs.engines.registry import open_driver
from mindspore_envs.replay import priorities

driver = open_driver("MountainCar-v0", Options(2, "compiled"))
driver.reset()
assert driver.step([0, 1]).reward.tolist() == [-1, -1]
"""


def double(value):
    return 2 * value


@pytest.mark.slow
def test_kernels_and_priorities_need_no_folder_to_write_to(tmp_path):
    # Permissions would not stop root, but nobody can make a folder inside a file.
    (tmp_path / "file").touch()
    settings = {
        "MINDSPORE_ENVS_CACHE": str(tmp_path / "file" / "cache"),
        "PYTHONPATH": str(ROOT),
    }
    subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | settings, check=True)


def test_the_cache_is_used_until_its_folder_fails(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setenv("MINDSPORE_ENVS_CACHE", str(folder))
    first, second, third = (cached(numba.njit(double)) for _ in range(3))
    assert first(1) == second(1) == 2
    assert sum(second.stats.cache_hits.values()) == 1
    shutil.rmtree(folder)
    folder.touch()
    assert third(1) == 2


@pytest.fixture
def is_loaded(tmp_path, monkeypatch):
    """Runs a new copy of a cached function, and says whether its code came from the disk."""
    monkeypatch.setenv("MINDSPORE_ENVS_CACHE", str(tmp_path / "cache"))

    def is_loaded(value=3):
        function = cached(numba.njit(double))
        assert function(value) == 2 * value
        return bool(sum(function.stats.cache_hits.values()))

    return is_loaded


def test_a_damaged_or_misplaced_entry_is_compiled_again_and_replaced(is_loaded, tmp_path):
    assert not is_loaded(0.5)
    (other,) = tmp_path.glob("cache/*/*")
    assert not is_loaded()
    (path,) = set(tmp_path.glob("cache/*/*")) - {other}
    whole = path.read_bytes()
    half = len(whole) // 2
    zeroed = [whole[:at] + bytes(400) + whole[at + 400 :] for at in (0, 300, half)]
    for content in (b"", whole[:half], *zeroed, whole + b"0", other.read_bytes()):
        path.write_bytes(content)
        assert not is_loaded()
        assert is_loaded()


def test_an_entry_goes_stale_with_any_module_or_setting(is_loaded, tmp_path, monkeypatch):
    module = tmp_path / "package" / "physics" / "library.py"
    module.parent.mkdir(parents=True)
    monkeypatch.setattr(disk_cache, "_PACKAGE", tmp_path / "package")
    for text in ("SIZE = 1", "SIZE = 2"):
        module.write_text(text)
        monkeypatch.setattr(disk_cache, "_SOURCE", disk_cache._source_digest())
        assert [is_loaded(), is_loaded()] == [False, True]
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    module.write_text("SIZE = 3")  # After an upgrade under a running program, nothing is kept.
    assert [is_loaded(), is_loaded()] == [False, False]


@pytest.mark.parametrize("package", [numba, llvmlite, np], ids=lambda package: package.__name__)
def test_an_entry_goes_stale_with_a_version(package, is_loaded, monkeypatch):
    assert [is_loaded(), is_loaded()] == [False, True]
    monkeypatch.setattr(package, "__version__", package.__version__ + ".1")
    assert not is_loaded()


def test_nothing_is_run_that_others_could_have_written(is_loaded, tmp_path, monkeypatch):
    assert [is_loaded(), is_loaded()] == [False, True]
    (entry,) = tmp_path.glob("cache/*/*")
    assert (entry.parent.stat().st_mode | entry.stat().st_mode) & 0o077 == 0
    entry.chmod(0o666)
    assert [is_loaded(), is_loaded()] == [False, True]
    entry.parent.chmod(0o777)
    assert [is_loaded(), is_loaded()] == [False, False]
    entry.parent.chmod(0o700)
    assert is_loaded()
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert not is_loaded()


def test_the_entries_that_were_used_longest_ago_make_room(is_loaded, tmp_path, monkeypatch):
    assert [is_loaded(1), is_loaded(1.0)] == [False, False]
    entries = list(tmp_path.glob("cache/*/*"))
    monkeypatch.setattr(disk_cache, "_MOST_BYTES", 1.25 * sum(x.stat().st_size for x in entries))
    for entry in entries:
        os.utime(entry, (0, 0))
    assert [is_loaded(1), is_loaded(np.int32(1))] == [True, False]
    assert len(list(tmp_path.glob("cache/*/*"))) == 2
    assert [is_loaded(1), is_loaded(1.0)] == [True, False]


def test_the_cache_is_the_users_own_and_can_be_turned_off(is_loaded, tmp_path, monkeypatch):
    monkeypatch.setenv("MINDSPORE_ENVS_CACHE", "0")
    assert [is_loaded(), is_loaded(), list(tmp_path.iterdir())] == [False, False, []]
    monkeypatch.delenv("MINDSPORE_ENVS_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert [is_loaded(), is_loaded()] == [False, True]
    assert len(list(tmp_path.glob(".cache/mindspore_envs/kernels/*"))) == 1


def test_a_long_compilation_says_so_while_it_runs_and_a_short_one_is_silent(monkeypatch):
    lines, is_said = [], threading.Event()
    monkeypatch.setattr(sys, "stderr", types.SimpleNamespace(write=lines.append, flush=is_said.set))
    monkeypatch.setattr(disk_cache, "_SILENT_SECONDS", 3600)
    with disk_cache.announced("short"):
        pass
    monkeypatch.setattr(disk_cache, "_SILENT_SECONDS", 0)
    with disk_cache.announced("long"):
        assert is_said.wait(60)
    assert lines == ["mindspore_envs: long\n"]
