"""Nothing depends on being able to use numba's cache."""

import os
import shutil
import subprocess
import sys

import numba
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
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "PYTHONPATH": str(ROOT),
    }
    subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | settings, check=True)


def test_the_cache_is_used_until_its_folder_fails(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(folder))
    first, second, third = (cached(numba.njit(double)) for _ in range(3))
    assert first(1) == second(1) == 2
    assert sum(second.stats.cache_hits.values()) == 1
    shutil.rmtree(folder)
    folder.touch()
    assert third(1) == 2


@pytest.fixture
def is_loaded(tmp_path, monkeypatch):
    """Runs a new copy of a cached function, and says whether its code came from the disk."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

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
