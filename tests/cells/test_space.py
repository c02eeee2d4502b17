import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from mindspore import Tensor

from mindspore_envs import Rollout, Space
from mindspore_envs.core.nests import map_leaves
from mindspore_envs.spaces.layout import MAX_DEPTH
from tests.scripted import Echo, nested_space
from tests.scripted_cells import always
from tests.support import assert_same, in_mode, numpy

shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)
fields = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.builds(spaces.MultiDiscrete, st.sampled_from([[2], [3, 2], [[2, 3], [4, 1]]])),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, [2, 2]])),
    st.builds(
        spaces.Box,
        st.just(0),
        st.just(9),
        shapes,
        st.sampled_from([np.float64, np.uint8, np.int64]),
    ),
)
any_space = st.recursive(
    fields,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), parts, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


@given(any_space)
def test_samples_lie_in_the_space_and_flatten_as_gymnasium_does(gymnasium_space):
    space = Space(gymnasium_space, (2,))
    space.seed(0)
    sample = space.sample()
    assert space.contains(sample)
    assert_same(space.clip(sample), sample)
    rows = [map_leaves(lambda leaf, row=row: leaf[row], numpy(sample)) for row in range(2)]
    expected = np.stack([spaces.flatten(gymnasium_space, row) for row in rows])
    assert expected.shape == (2, space.size)
    assert_same(space.flatten(sample), expected)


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


def test_sampling_is_fresh_seeded_and_equal_in_every_mode(mode):
    space = Space(nested_space(), (4,))

    def draw():
        sample = space.sample()
        return sample, space.flatten(sample), space.flatten(space.sample())

    run = in_mode(mode, draw)
    space.seed(1)
    expected = [numpy(draw()), numpy(draw())]
    space.seed(1)
    assert_same((run(), run()), tuple(expected))
    assert len({result[at].tobytes() for result in expected for at in (1, 2)}) == 4


def test_a_mask_limits_sampling(either_mode):
    space = Space(spaces.MultiDiscrete([2, 3], start=[5, 0]), (2,))
    mask = Tensor([[0, 1, 1, 0, 0], [1, 0, 0, 0, 1]], ms.bool_)
    assert in_mode(either_mode, space.sample)(mask).tolist() == [[6, 0], [5, 2]]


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


def test_membership_checks_shape_kind_and_bounds():
    space = Space(spaces.Discrete(3), (2,))
    assert space.contains([0, 2])
    assert not any(space.contains(x) for x in ([0, 3], [0], [0.5, 1], {"a": 1}, None))


def test_parts_are_spaces():
    space = Space(nested_space(), (2,))
    assert space["pair"][1] == Space(spaces.Box(-2, 2, (2,), np.float64), (2,))
    with pytest.raises(KeyError, match="no part 'nope'"):
        space["nope"]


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
