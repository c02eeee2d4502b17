"""Keeping the state of host functions in the memory that compiled graphs use.

An eager operator that reads a Parameter, as in `x - statistics.mean`, moves it to the device. A
graph with an `if` or a `while` would go on with the memory that it left, and a checkpoint would
lack all later updates.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from mindspore import Parameter, Tensor

from mindspore_envs.bridge import on_cpu
from mindspore_envs.bridge.patches.internals import wrap_method

# By `id`, since tensors compare by their elements.
_on_host: "weakref.WeakValueDictionary[int, Parameter]" = weakref.WeakValueDictionary()


def keep_on_host(parameter: Parameter) -> None:
    """Have every graph find this Parameter in the host's memory that it has now."""
    # A Tensor's `assign_value` shares the memory, where a Parameter's copies the values.
    parameter.host_memory = Tensor.assign_value(Tensor(0), parameter)
    _on_host[id(parameter)] = parameter


def return_before_graphs() -> None:
    """From now on, each Parameter of `keep_on_host` is moved back before a graph runs."""
    # Every call of a compiled function or Cell passes through `compile`, to find its graph.
    for executor in ("_JitExecutor", "_CellGraphExecutor"):
        wrap_method(executor, "compile", _after_returning)


def _after_returning(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def return_and_compile(*args: Any, **kwargs: Any) -> Any:
        for reference in _on_host.valuerefs():
            parameter: Any = reference()
            if parameter is not None and parameter.data_ptr() != parameter.host_memory.data_ptr():
                on_cpu.assign(parameter.host_memory, Tensor(parameter.asnumpy()))
                Tensor.assign_value(parameter, parameter.host_memory)
        return method(*args, **kwargs)

    return return_and_compile
