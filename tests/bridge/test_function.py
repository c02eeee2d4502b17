"""Python functions called from a graph."""

import gc
import threading
import weakref

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from mindspore import Tensor

from mindspore_envs import HostOperator
from tests.support import assert_same, in_mode

VECTOR = Box(-np.inf, np.inf, (3,), np.float32)


@pytest.mark.slow
def test_using_tensors_inside_a_graphs_callback_is_an_error_not_a_hang():
    inner = HostOperator(lambda vector: vector, VECTOR, VECTOR)
    outer = HostOperator(lambda vector: inner(vector), VECTOR, VECTOR)
    with pytest.raises(RuntimeError, match="cannot use tensors"):
        in_mode("jit", outer)(Tensor([1.0, 2.0, 3.0]))


def test_thread_local_data_lasts_from_one_callback_to_the_next():
    local = threading.local()

    def count():
        local.calls = getattr(local, "calls", 0) + 1
        return local.calls

    operator = HostOperator(count, [], Discrete(9))

    def twice():
        return operator(), operator()

    assert in_mode("jit", twice)() == (1, 2)


def test_closing_lets_go_of_the_function():
    class Function:
        def __call__(self):
            return [1, 2, 3]

    function = Function()
    operator, reference = HostOperator(function, [], VECTOR), weakref.ref(function)
    assert_same(in_mode("jit", operator)(), [1, 2, 3])
    operator.close()
    del function
    gc.collect()
    assert reference() is None
    with pytest.raises(ValueError, match="closed"):
        operator()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_tangle_of_operators_of_few_types_keeps_every_value(seed):
    box, rng = Box(-9999, 9999, (2,)), np.random.default_rng(seed)
    one = HostOperator(lambda x: x + 1, box, box)
    two = HostOperator(lambda x, y: (x + y, x - y), [box, box], [box, box])
    pair = Dict(a=box, b=Tuple([box]))
    nested = HostOperator(lambda x: {"a": x["b"][0] + 2, "b": (x["a"],)}, pair, pair)
    plan = tuple(rng.integers(4, size=10).tolist())

    def tangle(x, y):
        for choice in plan:
            if choice == 0:
                x = one(y)
            elif choice == 1:
                x, y = two(x, y)
            elif choice == 2:
                y = two(y, x)[1]
            else:
                y = nested({"a": x, "b": (y,)})["a"]
        return x, y

    start = Tensor([1.0, 2.0]), Tensor([30.0, 70.0])
    assert_same(in_mode("jit", tangle)(*start), in_mode("eager", tangle)(*start))
