"""Lambdas that MindSpore's parser alone would get wrong."""

import mindspore as ms
import pytest
from mindspore import Tensor, ops

from mindspore_envs import jit, map_nest


def over_minibatches(batch, total):
    for at in range(4):
        part = map_nest(lambda x: x[at], batch)  # noqa: B023
        if at:
            total = total + sum([map_nest(lambda x: x * n, part["x"]) for n in (1, 2)])  # noqa: B023
    return total


def after_an_effect(batch, total):
    if total >= 0:
        ops.assign(total, total + 1)
        batch = map_nest(lambda x: map_nest(lambda y: y + x, x), batch)
    count = batch["x"].sum()
    while map_nest(lambda limit: count < limit, 25):  # noqa: B023
        count = count + 2
    return count + total


@pytest.mark.parametrize("function", [over_minibatches, after_an_effect])
@pytest.mark.parametrize("enabled", [True, False])
def test_a_lambda_does_not_end_its_function(enabled, function):
    total = ms.Parameter(Tensor(0.0), "total")
    assert jit(function, enabled=enabled)({"x": ops.arange(1.0, 5.0)}, total) == 27
