"""pip leaves a user's MindSpore alone, so the bridge says if it is not a supported one."""

import importlib
import re

import mindspore as ms
import numpy as np
import pytest

from mindspore_envs import bridge
from mindspore_envs.core.versions import NEWEST, OLDEST
from tests.support import ROOT
from tools.versions import STACKS


@pytest.fixture
def import_beside(monkeypatch):
    def import_beside(version):
        monkeypatch.setattr(ms, "__version__", version)
        importlib.reload(bridge)

    return import_beside


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "version", ["2.7.1", "2.7.1.post1", "2.8.0rc1", "2.9.0+cann", "2.10.0.dev20260101", "2.10.3"]
)
def test_any_build_of_a_supported_release_is_accepted(import_beside, version):
    import_beside(version)


@pytest.mark.parametrize("version", ["1.10.1", "2.6.0.dev20250323", "2.7.0", "2.7.0rc1"])
def test_an_older_one_is_refused(import_beside, version):
    with pytest.raises(ImportError, match=f"this is {version}") as refusal:
        import_beside(version)
    assert f'pip install "{STACKS["newest"][0]}"' in str(refusal.value)


@pytest.mark.parametrize("version", ["2.11.0.dev20270101", "2.11.0", "3.0.0"])
def test_a_newer_one_is_said_to_be_untested(import_beside, version):
    with pytest.warns(UserWarning, match="has not been tested"):
        import_beside(version)


def test_numpy_2_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setattr(np, "__version__", "2.0.0rc1")
    with pytest.raises(ImportError, match=r'NumPy 2.0.0rc1.*pip install "numpy<2"'):
        importlib.reload(bridge)


def test_the_ends_of_the_range_are_what_is_tested_and_no_user_is_held_to_them():
    oldest, newest = ("mindspore==" + ".".join(map(str, each)) for each in (OLDEST, NEWEST))
    assert (STACKS["oldest"][0], STACKS["newest"][0]) == (oldest, f"{newest}.*")
    users, developers = (ROOT / "pyproject.toml").read_text().split("\ntest = [")
    requirement = r'^    "(mindspore\b.*?)",'
    assert re.findall(requirement, users, re.MULTILINE) == ["mindspore"]
    assert re.findall(requirement, developers, re.MULTILINE) == [f"{newest}.*"]
