"""Reading tensors as arrays."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor
from mindspore.common.initializer import One

from mindspore_envs.bridge.tensors import MS_DTYPES, for_reading
from tests.support import assert_same

GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize("dtype", MS_DTYPES, ids=str)
def test_a_small_tensor_of_any_dtype_is_read_as_it_is(dtype):
    assert_same(for_reading(Tensor(GRID.astype(dtype))), GRID.astype(dtype))


def test_views_results_and_tensors_with_no_values_yet_are_read_rightly():
    grid = Tensor(GRID)
    for tensor, expected in [
        (grid.transpose(2, 0, 1), GRID.transpose(2, 0, 1)),
        (grid[1, 1:], GRID[1, 1:]),
        (grid[:, :0], GRID[:, :0]),
        (grid[0, 0].broadcast_to((5, 4)), np.tile(GRID[0, 0], (5, 1))),
        (grid.sum(), np.array(GRID.sum())),
        (grid.tile((999, 1, 1)), np.tile(GRID, (999, 1, 1))),
        (Tensor(shape=(2,), dtype=ms.float32, init=One()), np.ones(2, np.float32)),
    ]:
        assert_same(for_reading(tensor), expected)
