"""Keeping a graph's CPU operators in program order when the rest of it runs on a device."""

import functools

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, ops

_ZERO = Tensor.from_numpy(np.zeros((), np.float32))


def after_all_before() -> None:
    """In a graph, make the next CPU operator with a side effect wait for all that came before.

    MindSpore orders side effects by a chain that runs through the graph. After a call of a function
    with a `while` or an `if`, the next link is put on the device. If the device has no kernel at
    that point, the link is dropped, and the CPU's operator runs before the call. One assignment
    gives it a kernel. An operator on constants would be folded away.
    """
    if _is_on_a_device():
        _fence().assign()


@ms.jit_class
class _Fence:
    def __init__(self) -> None:
        self._parameter = Parameter(
            Tensor(np.zeros((), np.float32)), "mindspore_envs.order", requires_grad=False
        )

    def assign(self) -> None:
        ops.assign(self._parameter, _ZERO)


@ops.constexpr(reuse_result=False)
def _is_on_a_device() -> bool:
    return ms.get_context("device_target") != "CPU"


@ops.constexpr
@functools.cache
def _fence() -> _Fence:
    return _Fence()
