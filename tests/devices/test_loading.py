"""Weights that a graph with a loop is the first to use, and that are then used and loaded."""

import pytest

from tests.devices.support import run_on, script_on

LOADED_WEIGHT = """
    from mindspore import Parameter, Tensor, ops
    from mindspore_envs import jit

    weight, one = Parameter(Tensor([0.0]), "weight"), Tensor([1.0])

    @jit
    def count(turn):
        while turn < 3:
            ops.assign(weight, weight + 1)
            turn = turn + 1
        return ops.zeros_like(one), turn

    seen = []
    for load in (None, None, weight.set_data, lambda source: setattr(weight, "data", source)):
        source = Parameter(Tensor([10.0 * len(seen)]), "source")
        if load:
            load(source)
        zeros = count(one)[0]
        seen.append([each.asnumpy().item() for each in (weight * 1, source, zeros)])
        ops.assign(zeros, one)
    assert seen == [[2, 0, 0], [4, 10, 0], [22, 20, 0], [32, 30, 0]], seen
"""


@pytest.mark.parametrize("device", ["Ascend", "GPU"])
def test_a_loop_sees_loads_and_keeps_its_updates(device, tmp_path):
    script_on(device, LOADED_WEIGHT, tmp_path)


@pytest.mark.parametrize(
    ("device", "cores"),
    [("Ascend", "32"), ("GPU", "2"), pytest.param("Ascend", "2", marks=pytest.mark.extended)],
)
def test_a_dqn_sees_loads_and_keeps_its_updates_under_every_compiler(device, cores, tmp_path):
    run_on(
        device, "-m", "tests.devices.trainers", cwd=tmp_path, variables={"STAND_IN_CORES": cores}
    )
