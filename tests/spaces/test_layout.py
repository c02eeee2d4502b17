"""How Gymnasium's spaces are laid out as arrays."""

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces

from mindspore_envs import Rollout, Space
from mindspore_envs.core.nests import map_leaves
from mindspore_envs.spaces.layout import MAX_DEPTH
from tests.scripted import Echo, nested_space
from tests.scripted.cells import always
from tests.support import assert_same, in_mode


@pytest.mark.parametrize(
    ("gymnasium_space", "dtype", "is_discrete", "num_values", "boundary"),
    [
        (spaces.Discrete(3, start=-1), ms.int32, True, 3, (-1, 1)),
        (spaces.Discrete(2, start=2**40), ms.int64, True, 2, (2**40, 2**40 + 1)),
        (spaces.MultiDiscrete([2, 4]), ms.int32, True, 6, ([0, 0], [1, 3])),
        (spaces.MultiBinary(2), ms.int8, True, 2, ([0, 0], [1, 1])),
        (spaces.Box(0, 255, (2,), np.uint8), ms.uint8, False, 2, ([0, 0], [255, 255])),
        (spaces.Box(-1, 2, (1,), np.float64), ms.float32, False, 1, ([-1], [2])),
    ],
)
def test_description(gymnasium_space, dtype, is_discrete, num_values, boundary):
    space = Space(gymnasium_space, (5,))
    assert (space.ms_dtype, space.is_discrete, space.num_values) == (dtype, is_discrete, num_values)
    assert space.shape == (5, *gymnasium_space.shape) == space.batch_shape + space.feature_shape
    assert_same(space.boundary, boundary)


def test_membership_checks_shape_kind_and_bounds():
    space = Space(spaces.Discrete(3), (2,))
    assert space.contains([0, 2])
    assert not any(space.contains(x) for x in ([0, 3], [0], [0.5, 1], {"a": 1}, None))


def test_parts_are_spaces():
    space = Space(nested_space(), (2,))
    assert space["pair"][1] == Space(spaces.Box(-2, 2, (2,), np.float64), (2,))
    with pytest.raises(KeyError, match="no part 'nope'"):
        space["nope"]


@pytest.mark.slow
def test_nesting_works_up_to_its_limit_and_is_refused_past_it(build):
    space = spaces.Discrete(2)
    for _ in range(MAX_DEPTH):
        space = spaces.Dict(inner=space)
    env = build(lambda: Echo(space), 2)
    action = env.action_space.sample()
    env.reset()
    result = in_mode("jit", env.step_with_info)(action)
    assert_same(result[3]["next_observation"], action)
    trajectory = in_mode("jit", Rollout(env, always(action), 6))(env.reset())[1]
    assert_same(map_leaves(lambda leaf: leaf[5], trajectory["info"]["next_observation"]), action)
    with pytest.raises(ValueError, match=f"may nest {MAX_DEPTH} deep"):
        Space(spaces.Dict(inner=space))
    with pytest.raises(ValueError, match="256 fields"):
        Space(spaces.Tuple([spaces.Discrete(2)] * 257))
