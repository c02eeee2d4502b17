"""When MindSpore is patched, and what holds with its compile cache on."""

import pytest

from tests.support import script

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


TRAINING = """
    import mindspore as ms
    from mindspore_envs import Actor, Rollout, advantages, evaluate, jit, make

    ms.set_seed(0)
    env = make("CartPole-v1", num_envs=32, seed=0)
    actor = Actor(ms.nn.Dense(4, 2), env.action_space)
    rollout = Rollout(env, actor, 200, inference="host")
    optimizer = ms.nn.RMSProp(actor.trainable_params(), 0.1)

    def loss(steps):
        gain = advantages(steps, 0 * steps["reward"], 0 * steps["reward"], gamma=0.98, lam=1.0)[0]
        log_prob = actor.score(steps["observation"], steps["extras"]["choice"])[0]
        return -(log_prob * (gain - gain.mean())).mean()

    @jit
    def train():
        optimizer(ms.grad(loss, None, optimizer.parameters)(rollout(env.reset())[1]))

    for _ in range(30):
        train()
    print(evaluate(env, actor.greedy, episodes=32).returns.mean())
    """


@pytest.mark.extended_with("training")
@pytest.mark.parametrize("text", [CACHED, TRAINING], ids=["each_compiler", "training"])
def test_with_the_compile_cache_on_a_second_run_gives_the_first_runs_results(
    tmp_path, monkeypatch, text
):
    monkeypatch.setenv("MS_COMPILER_CACHE_ENABLE", "1")
    monkeypatch.setenv("MS_COMPILER_CACHE_PATH", str(tmp_path / "cache"))
    first, second = script(text, tmp_path), script(text, tmp_path)
    assert first.stdout == second.stdout != ""
    assert second.stderr.count("The compile cache cannot hold our graphs") == 1
