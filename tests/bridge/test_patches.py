"""When MindSpore is patched, and what holds with its compile cache on."""

import re

import pytest

from tests.support import ROOT, script

pytestmark = pytest.mark.slow

WATCHING = """
import os, signal, warnings
signal.signal(signal.SIGINT, signal.default_int_handler)
import mindspore as ms
from gymnasium.spaces import Discrete
from mindspore import Tensor, nn, ops
from mindspore_envs import Space, jit, make
from mindspore_envs.bridge.patches.internals import api

def methods():
    owners = (nn.Cell, ms.Parameter, ops.Primitive, ops.Conv2D, api._JitExecutor)
    owners += (api._CellGraphExecutor, api._PyNativeExecutor)
    return [{k: v for k, v in vars(each).items() if callable(v)} for each in owners]

def first_reward():
    env = make("CartPole-v1", 1)
    env.reset()
    return float(jit(env.step)(Tensor([0]))[1][0])

before = methods()
"""


def test_a_space_applies_no_patch_and_neither_does_anything_under_the_switch(tmp_path):
    text = """
Space(Discrete(2)).sample()
assert methods() == before
os.environ["MINDSPORE_ENVS_PATCHES"] = "0"
assert first_reward() == 1
assert methods() == before and signal.getsignal(signal.SIGINT) is signal.default_int_handler

del os.environ["MINDSPORE_ENVS_PATCHES"]
del api._CellGraphExecutor._exec_pip  # As in a build whose internals differ.
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert first_reward() == 1
[message] = [str(each.message) for each in caught if "Ctrl-C" in str(each.message)]
assert "_exec_pip" in message and "MINDSPORE_ENVS_PATCHES=0" in message
assert all(now != earlier for now, earlier in zip(methods()[::2], before[::2]))
"""
    script(WATCHING + text, tmp_path)


CACHED = """
    import mindspore as ms
    from gymnasium.spaces import Discrete
    from mindspore import Tensor, nn
    from mindspore_envs import Space, jit, make

    @ms.jit
    def double(x):
        return 2 * x

    print(double(Tensor([2])))  # MindSpore may cache this one.
    space = Space(Discrete(1, start=7))

    @ms.jit
    def draw():
        return space.sample()

    print(draw())
    env = make("CartPole-v1", 2, seed=0)

    class Step(nn.Cell):
        def construct(self, action):
            return env.step(action)[0]

    env.reset()
    print(jit(Step())(Tensor([0, 1])), ms.jit(Step())(Tensor([0, 1])))
    ms.set_context(mode=ms.GRAPH_MODE)
    print(Step()(Tensor([0, 1])))
    """


def readme():
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    return "import mindspore as ms\nms.set_seed(0)\n" + code


@pytest.mark.extended_with("readme")
@pytest.mark.parametrize("text", [CACHED, readme()], ids=["each_compiler", "readme"])
def test_with_the_compile_cache_on_a_second_run_gives_the_first_runs_results(
    tmp_path, monkeypatch, text
):
    monkeypatch.setenv("MS_COMPILER_CACHE_ENABLE", "1")
    monkeypatch.setenv("MS_COMPILER_CACHE_PATH", str(tmp_path / "cache"))
    first, second = script(text, tmp_path), script(text, tmp_path)
    assert first.stdout == second.stdout != ""
    assert second.stderr.count("The compile cache cannot hold our graphs") == 1
