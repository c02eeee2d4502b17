"""Keeping a graph's CPU operators in program order when the rest of it runs on a device."""

import functools

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, ops

from mindspore_envs.bridge import on_cpu
from mindspore_envs.bridge.patches.loading import keep_memory_of_this_graph

FENCE_NAME = "mindspore_envs.order"
_ZERO = Tensor.from_numpy(np.zeros((), np.float32))
# Of a Parameter that a plain operator reads and the same graph assigns later, MindSpore first takes
# a copy. That rounds float64, and before a CPU operator, the copy takes the assignments.
_read_on_the_device = ops.Identity().add_prim_attr("side_effect_mem", True)


def after_all_before() -> None:
    """In a graph, make the next CPU operator with a side effect wait for all that came before.

    MindSpore orders side effects by a chain that runs through the graph. After a call of a function
    with a `while` or an `if`, the next link is put on the device. If the device has no kernel at
    that point, the link is dropped, and the CPU's operator runs before the call. One assignment
    gives it a kernel. An operator on constants would be folded away.
    """
    if _is_on_a_device():
        _fence().assign()


def read_for_host(x: Tensor) -> Tensor:
    """In a graph, return `x` as an input for a CPU operator. A weight stays on the device.

    MindSpore moves a Parameter to the device of whatever uses it, and a graph that has run goes on
    with the memory that it had. If a graph took a weight to the CPU, the next operator on the
    device would take it back, and neither side would see the other's updates again. Only float64,
    which accelerators lack or run slowly, stays on the host.
    """
    if _is_on_a_device() and x.dtype != ms.float64:
        return ops.stop_gradient(_read_on_the_device(x))
    return x


def in_float64_on_host(x: Tensor) -> Tensor:
    """Return `x` as float64 on the CPU, with its gradient. If it is a weight, it does not move."""
    if _is_on_a_device() and x.dtype != ms.float64:
        x = _read_on_the_device(x)
    return on_cpu.cast(x, ms.float64)


@ms.jit_class
class _Fence:
    def __init__(self) -> None:
        self._parameter = Parameter(
            Tensor(np.zeros((), np.float32)), FENCE_NAME, requires_grad=False
        )

    def assign(self) -> None:
        ops.assign(self._parameter, _ZERO)


@ops.constexpr(reuse_result=False)
def _is_on_a_device() -> bool:
    """Whether the target is an accelerator. Asking also marks the present graph as one of ours.

    Whatever puts an operator on the CPU asks this, so each such graph is marked.
    """
    keep_memory_of_this_graph()
    return ms.get_context("device_target") != "CPU"


@ops.constexpr
@functools.cache
def _fence() -> _Fence:
    return _Fence()
