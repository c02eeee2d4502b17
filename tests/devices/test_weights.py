"""Weights that host operators, compiled updates and eager operators all use."""

import pytest

from tests.devices.support import script_on

SHARED_WEIGHT = """
    import itertools
    import mindspore as ms, numpy as np
    from gymnasium import spaces
    from mindspore import Parameter, Tensor, ops
    from mindspore_envs import HostOperator, jit

    number = spaces.Box(0, 99, (1,))

    def check(has_loop, is_one_graph):
        seen, read = [], []
        note = HostOperator(lambda x: seen.append(x.item()) or [1.0], number, number)
        relay = HostOperator(lambda x: x, number, number)
        weight, target = (Parameter(np.zeros(1, np.float32), name) for name in ("weight", "target"))

        def collect():
            return relay(note(weight))

        def update(one):
            if not has_loop:
                return ops.assign(weight, weight + 3 * one) + 0
            turn = Tensor(0, ms.int32)
            while turn < 3:
                ops.assign(weight, weight + one)
                turn = turn + 1
            return turn

        def whole_round():
            return update(collect())

        whole, first, second = jit(whole_round), jit(collect), jit(update)
        for round_ in range(5):
            if round_ == 2:
                ops.assign(target, weight)
            if round_ == 4:
                ops.assign(weight, weight + 10)
            whole() if is_one_graph else second(first())
            read.append(weight.asnumpy().item())
        came = seen, read, target.asnumpy().item()
        assert came == ([0, 3, 6, 9, 22], [3, 6, 9, 12, 25], 6), (has_loop, is_one_graph, came)

    for case in itertools.product([True, False], repeat=2):
        check(*case)
"""


@pytest.mark.parametrize("device", ["Ascend", "GPU"])
def test_a_weight_has_one_value_for_the_host_the_graphs_and_eager_operators(device, tmp_path):
    script_on(device, SHARED_WEIGHT, tmp_path)
