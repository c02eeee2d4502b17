"""The comparison that the other tests rest on."""

import numpy as np
import pytest
from mindspore import Tensor

from tests.support import assert_same


@pytest.mark.parametrize(
    ("got", "expected", "tolerance"),
    [
        (np.float32([1]), np.float64([1]), 0.1),
        ({"a": (Tensor(np.int32([1])),)}, {"a": (np.int64([1]),)}, 0),
        (np.bool_(True), np.float32(1), 0),
        (np.int64([2**53 + 1]), np.int64([2**53]), 0),
        (np.int64([2**53 + 1]), np.int64([2**53]), 1e-6),
        (np.int64([2**53 + 1]), [2.0**53], 0),
        (np.uint64([2**53 + 1]), [2**53], 0),
        (np.float32([1]), [1.1], 0.01),
        (np.ones(2), 1.0, 0),
    ],
)
def test_a_difference_is_seen(got, expected, tolerance):
    assert_same(got, got, tolerance)
    with pytest.raises(AssertionError):
        assert_same(got, expected, tolerance)
