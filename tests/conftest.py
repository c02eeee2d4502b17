import os

import pytest
from hypothesis import settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    """MindSpore writes to the working directory when a graph fails to compile."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["eager", "jit", "graph"])
def mode(request):
    return request.param


@pytest.fixture(params=["eager", "jit"])
def either_mode(request):
    return request.param


@pytest.fixture
def build():
    """`make`, with everything that it built closed after the test."""
    from mindspore_envs import make

    built = []

    def build(*args, **kwargs):
        built.append(make(*args, **kwargs))
        return built[-1]

    yield build
    for env in built:
        env.close()
