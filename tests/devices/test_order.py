"""Program order and the choice of backend on a device, in the forms that users write."""

import re

import pytest

from tests.devices.support import script_on

HELPERS = """
    import mindspore as ms, numpy as np
    from gymnasium import spaces
    from mindspore import Parameter, Tensor, ops
    from mindspore_envs import HostOperator, jit

    seen = []
    note = HostOperator(lambda x: seen.append(x.item()), spaces.Box(0, 99, ()), [])
    weight = Parameter(Tensor(np.float32(0)), "weight")

    def loop(x):
        turn = Tensor(0, ms.int32)
        while turn < 3:
            note(x + turn)
            turn = turn + 1
        return turn

    def branch(x):
        if x > 0:
            note(x + 10)
            return x + 1
        return x

    def learn():
        turn = Tensor(0, ms.int32)
        while turn < 3:
            ops.assign(weight, weight + 1)
            turn = turn + 1
        return turn

    def train(x):
        note(weight)
        loop(x)
        branch(x)
        loop(x + 20)
        learn()
        note(weight)
        return x

    for round_, compiled in enumerate([jit(train)] * 2 + [ms.jit(train)] * 2):
        seen.clear()
        compiled(Tensor(np.float32(1))).asnumpy()
        assert seen == [3 * round_, 1, 2, 3, 11, 21, 22, 23, 3 * round_ + 3], seen
    assert weight.asnumpy() == 12
"""

FIRST_ASCEND = """
    import mindspore as ms, pytest
    from mindspore import nn, ops
    from mindspore_envs import jit, make

    env, action = make("CartPole-v1", 2, seed=0), ops.ones(2, ms.int32)
    env.reset()

    def step(action):
        return env.step(action)[1]

    class Stepper(nn.Cell):
        def construct(self, action):
            return step(action)

    with pytest.raises(RuntimeError, match=r"mindspore_envs.jit or ms.jit.*backend='ms_backend'"):
        ms.jit(step)(action)
    for compiled in (jit(step), ms.jit(step, backend="ms_backend")):
        assert compiled(action).asnumpy().tolist() == [1, 1]
    ms.set_context(mode=ms.GRAPH_MODE)
    with pytest.raises(RuntimeError, match="jit_level='O0'"):
        Stepper()(action)
    ms.set_context(jit_level="O0")
    assert Stepper()(action).asnumpy().tolist() == [1, 1]
"""

PLAIN_BRANCH = """
    from mindspore import Tensor
    from mindspore_envs import jit, make

    make("CartPole-v1")

    @jit
    def count(x):
        if x[0] > 0:
            x = x + 1
        return x

    print(count(Tensor([1.0])).tolist())
"""


@pytest.mark.parametrize("device", ["Ascend", "GPU"])
def test_helpers_with_loops_and_branches_run_in_order_and_keep_their_updates(device, tmp_path):
    script_on(device, HELPERS, tmp_path)


@pytest.mark.extended
def test_a_branch_that_ascend_cannot_compile_on_a_small_host_gets_a_remedy(tmp_path):
    refusal = script_on("Ascend", PLAIN_BRANCH, tmp_path, check=False).stderr
    remedy = re.search(r"Start the program with (\w+)=(\S+)", refusal)
    for variables in ({remedy[1]: remedy[2]}, {"STAND_IN_CORES": "17"}):
        assert "[2.0]" in script_on("Ascend", PLAIN_BRANCH, tmp_path, variables=variables).stdout


def test_on_the_first_ascend_jit_runs_and_the_default_backend_gets_a_remedy(tmp_path):
    script_on("Ascend910A", FIRST_ASCEND, tmp_path)
