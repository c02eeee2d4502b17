"""Nothing depends on being able to use numba's cache."""

import os
import shutil
import subprocess
import sys

import numba
import pytest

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
