"""Samples are members of their space, whatever its bounds."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import example, given
from hypothesis import strategies as st

from mindspore_envs import Space

magnitudes = st.sampled_from([0, 1e-300, 1e-50, 0.1, 1, 3.4e38, 3.5e38, 1e100, 1e300, np.inf])
bounds = st.builds(lambda size, sign: size * sign, magnitudes, st.sampled_from([1, -1]))


def check_members(gymnasium_space):
    space = Space(gymnasium_space, (50,))
    space.seed(0)
    sample = space.sample()
    assert space.contains(sample)
    rows = sample.asnumpy().astype(gymnasium_space.dtype)
    assert np.isfinite(rows).all()
    assert all(gymnasium_space.contains(row) for row in rows)
    return rows


@given(st.lists(bounds, min_size=2, max_size=2, unique=True).map(sorted))
@example([-1e100, 1e100])
@example([1e100, np.inf])
@example([0.1, 0.1 + 3e-8])
def test_float64_bounds(ends):
    check_members(spaces.Box(*ends, (2,), np.float64))


def test_wide_bounds_are_sampled_widely():
    rows = check_members(spaces.Box(-1e100, 1e100, (2,), np.float64))
    assert len(np.unique(rows)) == rows.size


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.iinfo(np.int64).min, np.iinfo(np.int64).max, (2,), np.int64),
        spaces.Box(0, np.iinfo(np.uint32).max, (2,), np.uint32),
        spaces.Box(-65504, 65504, (2,), np.float16),
        spaces.Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (2,)),
        spaces.Discrete(3, start=2**60 + 1),
        spaces.Discrete(2**62),
        spaces.MultiDiscrete([3, 2], start=[2**60 + 1, -5]),
    ],
    ids=str,
)
def test_other_extremes(space):
    assert len(np.unique(check_members(space))) > 2


def test_mindspore_rls_spelling_is_told_ours():
    with pytest.raises(TypeError, match=r"Space\(Box\(low, high, shape, dtype\), batch_shape\)"):
        Space((4,), np.float32)
    with pytest.raises(TypeError, match=r"Space\(Discrete\(n\)"):
        Space((1,), np.int32, low=0, high=2)
    assert Space(spaces.Box(-1, 1, (4,), np.float32), (2,)).shape == (2, 4)
