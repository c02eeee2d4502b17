import gc
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from tests import contract
from tests.backends import PYTHON_BACKENDS, WORKER_BACKENDS, local_ray, on_backend
from tests.like_macos import sitecustomize

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ.setdefault("MUJOCO_GL", "disable")
# Not the user's own cache. The tests' processes share this one, and so do later runs.
os.environ["MINDSPORE_ENVS_CACHE"] = str(Path(__file__).parent.parent / ".kernel_cache")


def pytest_addoption(parser):
    parser.addoption("--copying", action="store_true", help="give every test copying_tensors")
    parser.addoption("--like-macos", action="store_true", help="give every test like_macos")


def pytest_configure(config):
    # A shell's background job inherits SIGINT as ignored, and Python then installs no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not contract.is_asked_for(config):
        from hypothesis import settings

        quick = {"derandomize": True, "deadline": None, "max_examples": 40, "database": None}
        settings.register_profile("quick", **quick)
        settings.load_profile("quick")


def pytest_ignore_collect(collection_path, config):
    """The other files import simulators that the contract suite does without."""
    if contract.is_asked_for(config) and not contract.lies_in(collection_path):
        return True


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Slow tests go first, so that the quick ones even out the workers' loads at the end."""
    for item in items:
        for mark in item.iter_markers("extended_with"):
            if set(mark.args) & set(item.callspec.id.split("-")):
                item.add_marker("extended")
        if item.get_closest_marker("slow_to_compile"):
            params = item.callspec.params
            if params.get("mode", params.get("either_mode")) != "eager":
                item.add_marker("slow")
        if contract.includes(item):
            item.add_marker("contract")
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


def pytest_collection_finish():
    """Compiling makes many objects, and each collection would walk all that was imported."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    """MindSpore writes to the working directory when a graph fails to compile."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def copying_tensors(monkeypatch):
    """As on an accelerator, a tensor shares its memory with no NumPy array."""
    from mindspore import Tensor

    read, write = Tensor.asnumpy, Tensor.from_numpy
    monkeypatch.setattr(Tensor, "asnumpy", lambda tensor: np.array(read(tensor)))
    monkeypatch.setattr(Tensor, "from_numpy", staticmethod(lambda array: write(array.copy())))


@pytest.fixture
def like_macos(monkeypatch):
    """Without the calls that macOS lacks, here and in every Python that is started."""
    sitecustomize.remove_calls(monkeypatch.delattr, monkeypatch.setattr)
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(sitecustomize.__file__), prepend=os.pathsep)


@pytest.fixture(autouse=True)
def _fixtures_that_were_asked_for(request):
    for option, fixture in [("--copying", "copying_tensors"), ("--like-macos", "like_macos")]:
        if request.config.getoption(option):
            request.getfixturevalue(fixture)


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


@pytest.fixture(scope="session")
def ray_cluster(tmp_path_factory):
    with local_ray(tmp_path_factory.mktemp("home")) as cluster:
        yield cluster


@pytest.fixture(params=PYTHON_BACKENDS)
def python_env(request, build):
    """`build` for Python environments, here and in workers. See `also_on_ray`."""
    return on_backend(request, build)


@pytest.fixture(params=WORKER_BACKENDS)
def worker_env(request, build):
    """`build` on each backend that has workers."""
    return on_backend(request, build)
