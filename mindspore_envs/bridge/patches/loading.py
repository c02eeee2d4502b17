"""Loading weights so that compiled graphs see them, and no two Parameters come to share memory.

MindSpore loads a Parameter by pointing it at the source's memory. A graph may go on with the old
memory, both to read and to update, and a target network becomes one with its online network.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import mindspore as ms
from mindspore import Parameter, Tensor, ops

from mindspore_envs.bridge.patches.internals import api, wrap_method
from mindspore_envs.bridge.tensors import own_tensor

_MARK = "keeps_memory_of_weights"
# By `id`, since tensors compare by their elements. An attribute would pass to a Parameter's copies.
_in_place: "weakref.WeakValueDictionary[int, Parameter]" = weakref.WeakValueDictionary()
# The name of each of them that a load gave another shape, and so new memory.
reshapings: list[str] = []
# It changes whenever the compiler meets an operator of ours that runs on the CPU.
_host_operators = 0


def keep_memory(parameter: Parameter) -> None:
    """Have loads write into the memory that this Parameter has."""
    _in_place[id(parameter)] = parameter


def keep_memory_of_weights(function: Callable[..., Any]) -> None:
    """Apply `keep_memory` to each Parameter in this function's graphs, when they are compiled."""
    vars(function)[_MARK] = True


def keep_memory_of_this_graph() -> None:
    """Apply `keep_memory` to each Parameter of the graph that is being compiled."""
    global _host_operators
    _host_operators += 1


def settle_before_first_run() -> None:
    """From now on, move the Parameters of `keep_memory` to the device before a graph first runs.

    A graph with an `if` or a `while` leaves a Parameter on the host if it finds it there, and keeps
    to that memory. The next operator or graph moves the Parameter, and the two then drift apart.
    So a graph that holds one of them, or a host operator, has all its Parameters treated alike.
    """
    wrap_method("_JitExecutor", "compile", _then_settling)
    wrap_method("_CellGraphExecutor", "compile", _then_settling_cell)


def _then_settling(method: Callable[..., str]) -> Callable[..., str]:
    @functools.wraps(method)
    def compile_and_settle(executor: Any, *args: Any, **kwargs: Any) -> str:
        graphs, operators = len(api.ms_compile_cache), _host_operators
        phase = method(executor, *args, **kwargs)
        if len(api.ms_compile_cache) != graphs:
            _settle(executor, phase, args, hasattr(executor.fn, _MARK), operators)
        return phase

    return compile_and_settle


def _then_settling_cell(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def compile_and_settle(executor: Any, *args: Any, **kwargs: Any) -> Any:
        operators = _host_operators
        phase, is_new = method(executor, *args, **kwargs)
        if is_new:
            _settle(executor, phase, args, False, operators)
        return phase, is_new

    return compile_and_settle


def _settle(
    executor: Any, phase: str, arguments: tuple[Any, ...], is_marked: bool, operators_before: int
) -> None:
    has_device = ms.get_context("device_target") != "CPU"
    values = (*executor._graph_executor.get_params(phase).values(), *arguments)
    parameters = [value for value in values if isinstance(value, Parameter)]
    is_ours = is_marked or _host_operators != operators_before
    # On the CPU, even the graph inside an eager optimiser would go on with the old memory. On a
    # device, a graph that has nothing of ours may mean to keep some Parameters on the host.
    if not has_device or is_ours or any(id(parameter) in _in_place for parameter in parameters):
        for parameter in parameters:
            keep_memory(parameter)
            if has_device and _must_move(parameter):
                ops.assign(parameter, parameter)


def _must_move(parameter: Any) -> bool:
    stays = getattr(parameter, "on_host", False) or parameter.dtype == ms.float64
    return _has_values(parameter) and parameter.device == "CPU" and not stays


def load_by_copying() -> None:
    """From now on, loading a Parameter copies the values.

    A checkpoint, `set_data` and `load_state_dict` all end in `assign_value`. Only the Parameters of
    `keep_memory` are assigned to, because an operator starts MindSpore's runtime, after which a
    program can neither choose its device nor fork.
    """
    point_at, data = Tensor.assign_value, Tensor.data

    @functools.wraps(point_at)
    def assign_value(self: Any, value: Any) -> Any:
        if not _has_values(value):
            return point_at(self, value)
        if id(self) in _in_place:
            if self.has_init:
                return self.set_data(value)  # It cancels the initialiser, and comes back here.
            has_memory, self.init_mode = self.init_mode is None, None
            if has_memory and value.shape != self.shape:
                reshapings.append(self.name)
            elif has_memory:
                ops.assign(self, ops.stop_gradient(value).astype(self.dtype))
                return self
        return point_at(self, own_tensor(value))

    def set_data_attribute(self: Any, value: Any) -> None:
        if id(self) in _in_place and _has_values(value):
            self.assign_value(value)
        else:
            data.__set__(self, value)

    Parameter.assign_value = assign_value
    Parameter.data = property(data.__get__, set_data_attribute)


def _has_values(value: Any) -> bool:
    is_meta = getattr(value, "is_meta", False)  # MindSpore 2.7 has no such tensors.
    return isinstance(value, Tensor) and not value.has_init and not is_meta
