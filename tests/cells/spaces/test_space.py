import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor

from mindspore_envs import Space
from tests.support import assert_same, in_mode


@pytest.mark.slow_to_compile
def test_scale_and_clip(mode):
    box = spaces.Box(np.float32([0, -4]), np.float32([10, 4]))
    space = Space(spaces.Dict(box=box, choice=spaces.Discrete(5, start=2)), (2,))
    x = {"box": Tensor([[-1.0, 0.5], [1.0, -9.0]]), "choice": Tensor([0.1, 1.0])}
    scaled, clipped = in_mode(mode, space.scale)(x), in_mode(mode, space.clip)(x)
    assert_same(scaled, {"box": [[0, 2], [10, -36]], "choice": [4, 6]})
    assert_same(clipped, {"box": [[0, 0.5], [1, -4]], "choice": [2, 2]})
    assert scaled["choice"].dtype == clipped["choice"].dtype == np.int32


def test_scaling_an_unbounded_space_is_an_error(either_mode):
    space = Space(spaces.Box(-np.inf, 1, (2,)))
    with pytest.raises(ValueError, match="finite bounds"):
        in_mode(either_mode, space.scale)(Tensor([0.0, 0.0]))
