import mindspore as ms
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from mindspore import Tensor

from mindspore_envs import HostOperator, Space
from tests.support import assert_same, in_mode

VECTOR = Box(-np.inf, np.inf, (3,), np.float32)


def test_values_are_converted_and_never_reinterpreted(mode):
    seen = []

    def function(vector, count):
        seen.append(vector)
        return np.repeat(vector, 2)[::2].astype(np.float64), {"twice": [int(count) * 2] * 2}

    operator = HostOperator(
        function, [VECTOR, Discrete(9)], [VECTOR, Space(Dict(twice=Discrete(18)), (2,))]
    )

    def call(vector):
        return operator(vector, 4)

    run = in_mode(mode, call)
    assert_same(run(Tensor([1, 2, 3], ms.int32)), ([1, 2, 3], {"twice": [8, 8]}))
    run(Tensor([7, 8, 9], ms.int32))
    assert seen[0].dtype == np.float32
    assert np.array(seen).tolist() == [[1, 2, 3], [7, 8, 9]]


@pytest.mark.parametrize(
    ("result", "argument", "message"),
    [
        ([1, 2], [0, 0, 0], r"output 0 must have shape \(3,\), got \(2,\)"),
        ([1, 2, 3], [0, 0], r"input 0 must have shape \(3,\), got \(2,\)"),
    ],
)
def test_both_directions_are_checked(either_mode, result, argument, message):
    operator = HostOperator(lambda vector: result, VECTOR, VECTOR)
    with pytest.raises(ValueError, match=message):
        in_mode(either_mode, operator)(Tensor(argument))
