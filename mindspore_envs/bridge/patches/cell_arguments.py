"""Compiling a Cell once under GRAPH_MODE, whatever dicts and tuples of tensors it is given."""

import functools
import warnings
from typing import Any

import mindspore as ms
from mindspore import Parameter, Tensor, nn

_MARK = "__ms_mutable__"


def pass_nests_as_data() -> None:
    """From now on, a dict or tuple of tensors is an input of a Cell's graph, as a tensor is.

    MindSpore takes it for a constant, and compiles again for each new one. Our methods mark what
    they return with `ms.mutable`, but what a user's own graph returns has lost that mark.
    """
    compile_and_run = nn.Cell.compile_and_run

    @functools.wraps(compile_and_run)
    def run_on_data(self: Any, *args: Any, **kwargs: Any) -> Any:
        # The inputs of a loaded graph, and those that `set_inputs` declared, are fixed already.
        if isinstance(self, nn.GraphCell) or self.get_inputs():
            return compile_and_run(self, *args, **kwargs)
        args = tuple(map(_as_data, args))
        kwargs = {name: _as_data(value) for name, value in kwargs.items()}
        graphs = len(self.compile_cache)
        result = compile_and_run(self, *args, **kwargs)
        if 0 < graphs < len(self.compile_cache):
            _warn_of_constants(self, [*args, *kwargs.values()])
        return result

    nn.Cell.compile_and_run = run_on_data


def _as_data(argument: Any) -> Any:
    if type(argument) in (dict, tuple) and argument and _is_data(argument):
        return ms.mutable(argument)
    return argument


def _is_data(nest: Any) -> bool:
    """Whether an argument is a tensor, or a dict or tuple that holds only tensors.

    Nothing else may be marked as data: a number may fix a shape, and a graph may change a list or a
    Parameter in place.
    """
    if isinstance(nest, Tensor):
        return not isinstance(nest, Parameter) and not nest.const_arg
    if isinstance(nest, dict):
        return all(map(_is_data, nest.values()))
    return isinstance(nest, tuple) and not hasattr(nest, "_fields") and all(map(_is_data, nest))


def _holds_data(nest: Any) -> bool:
    if isinstance(nest, dict | tuple | list):
        return any(map(_holds_data, nest.values() if isinstance(nest, dict) else nest))
    return _is_data(nest)


def _warn_of_constants(cell: nn.Cell, arguments: list[Any]) -> None:
    for argument in arguments:
        if isinstance(argument, Tensor) or hasattr(argument, _MARK) or not _holds_data(argument):
            continue
        warnings.warn(
            f"{type(cell).__name__} was compiled again, and will be for each new "
            f"{type(argument).__name__} that it is given. Only dicts and tuples that hold nothing "
            "but tensors are inputs of its graph. Before you call the Cell, add the line "
            "`cell = mindspore_envs.jit(cell)`.",
            RuntimeWarning,
            stacklevel=4,
        )
        return
