"""Sampling from a space."""

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from mindspore import Tensor

from mindspore_envs import Space
from mindspore_envs.core.nests import map_leaves
from tests.scripted import nested_space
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


@pytest.mark.slow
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
    assert_same(space.flatten(sample), expected.astype(np.float32))


@pytest.mark.slow_to_compile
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
