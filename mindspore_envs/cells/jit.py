"""Compiling a function of nests of tensors."""

import collections
import contextlib
import functools
import itertools
import json
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from mindspore_envs.bridge.outline import Outline, Tensors, compiling, concatenated
from mindspore_envs.bridge.patches import before_compiling
from mindspore_envs.bridge.runtime import wait_for_graphs
from mindspore_envs.core.interrupts import running_a_graph
from mindspore_envs.core.nests import Nest

_Builder = Callable[[Tensors], Nest]
_PIPELINE = "MS_DEV_JIT_PIPELINE"
# It begins the first item of a tuple that stands for a dict. The keys follow it.
_DICT = "mindspore_envs.dict"
_numbers = itertools.count()
# More values than this of one int are a counter, and hardly a choice of shapes.
_FEW_INTS = 4


def jit(function: Any = None, *, enabled: bool = True) -> Any:
    """Compile a function, method or Cell whose arguments are nests of tensors, as `ms.jit` does.

    Unlike `ms.jit`, it does not compile again for each new dict, tuple or list, and it raises an
    error in the call that caused it, after which the next call works. It returns dicts without
    copying their tensors, and sees weights that you load later. It also keeps MindSpore from
    spinning on one core while the graph runs. If you set `MS_DEV_JIT_PIPELINE=1` yourself, it
    spins and misses loaded weights, as `ms.jit` does.

    NumPy arrays and floats arrive as tensors, and lists as tuples. Any other argument, such as an
    int or a Cell, is a constant of the graph, so each new one compiles the function again.

    Args:
        function: What to compile. Without it, the result is a decorator.
        enabled: With `False`, the function runs eagerly on the same arguments, for debugging.
    """
    if function is None:
        return functools.partial(jit, enabled=enabled)
    if not callable(function):
        raise TypeError(f"jit takes a function, a method or a Cell, got {function!r}.")
    run = _Graphs(function).run if enabled else functools.partial(_run_eagerly, function)

    def call(*args: Any, **kwargs: Any) -> Any:
        if compiling():
            return function(*args, **kwargs)
        return run(args, kwargs)

    # With `__wrapped__`, the compiler would look for the source of a Cell as of a function.
    del functools.update_wrapper(call, function, ("__name__", "__doc__"), ()).__wrapped__
    return call


class _Graphs:
    """One compiled function for each structure of arguments. MindSpore tells shapes apart."""

    def __init__(self, function: Callable[..., Any]) -> None:
        before_compiling()
        self._function = function
        self._owner = getattr(function, "__self__", function)
        self._compiled: dict[Any, Callable[..., Any]] = {}
        self._ints: dict[Any, set[Any]] = collections.defaultdict(set)

    @running_a_graph
    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outline, tensors = _flattened(args, kwargs)
        key = (_key(self._owner), *[_key(n[1]) if n[0] == "constant" else n for n in outline])
        if key not in self._compiled:
            self._warn_of_counter(key)
        # MindSpore disables a function that an error has passed through, so only success keeps it.
        compiled = self._compiled.pop(key, None) or ms.jit(
            _with_flat_arguments(self._function, outline), backend="ms_backend"
        )
        with _without_spinning():
            result = compiled(*tensors)
            wait_for_graphs()
        self._compiled[key] = compiled
        return _with_dicts(result)

    def _warn_of_counter(self, key: tuple[Any, ...]) -> None:
        alike = self._ints[tuple(int if part[0] is int else part for part in key)]
        alike.add(key)
        if len(alike) == _FEW_INTS + 1:
            warnings.warn(
                "This function is being compiled again for each new value of an int argument. Pass "
                "a number that changes, such as a step count, as np.int32(number) or as a float.",
                RuntimeWarning,
                stacklevel=5,
            )


def _with_flat_arguments(function: Callable[..., Any], outline: Outline) -> Callable[..., Any]:
    """Closures rebuild the nests. `put_together` would use up the compiler's six levels of them."""
    builders: list[_Builder] = []
    positions = itertools.count()
    for kind, *details in outline:
        if kind == "tensor":
            builders.append(_tensor_at(next(positions)))
        elif kind == "constant":
            builders.append(_constant(details[0]))
        else:
            first = len(builders) - details[0]
            builders[first:] = [_container(tuple(builders[first:]), *details[1:])]
    args, kwargs = builders

    def jitted(*tensors: Tensor) -> Any:
        result = function(*args(tensors), **kwargs(tensors))
        return _without_dicts(result) if compiling() else result

    # MindSpore would warn of each function of the same name that it is being compiled again.
    jitted.__name__ = f"jitted_{next(_numbers)}"
    return jitted


def _without_dicts(result: Any) -> Any:
    """MindSpore would build each dict by three calls to Python, and copy its tensors twice."""
    if _is_known(isinstance(result, dict)) and _label(tuple(result.keys())):
        parts = _without_dicts(tuple(result.values()))
        return concatenated((_label(tuple(result.keys())),), parts)
    if _is_known(isinstance(result, tuple)) and not hasattr(result, "_fields"):
        return tuple([_without_dicts(part) for part in result])
    return result


def _is_known(answer: bool) -> bool:
    """What the compiler has left to Python has no type until the graph runs."""
    return ops.isconstant(answer) and answer


@ops.constexpr(check=False)
def _label(keys: Any) -> str:
    return _DICT + json.dumps(keys) if keys and all(type(key) is str for key in keys) else ""


def _with_dicts(result: Any) -> Any:
    if type(result) is not tuple:
        return result
    parts = tuple(map(_with_dicts, result))
    if parts and type(parts[0]) is str and parts[0].startswith(_DICT):
        return dict(zip(json.loads(parts[0].removeprefix(_DICT)), parts[1:], strict=True))
    return parts


def _tensor_at(position: int) -> _Builder:
    def build(tensors: Tensors) -> Nest:
        return tensors[position]

    return build


def _constant(value: Any) -> _Builder:
    def build(tensors: Tensors) -> Nest:
        return value

    return build


def _container(parts: tuple[_Builder, ...], keys: Any = None) -> _Builder:
    def build(tensors: Tensors) -> Nest:
        if keys is None:
            return tuple([part(tensors) for part in parts])
        return {keys[at]: parts[at](tensors) for at in range(len(keys))}

    return build


def _run_eagerly(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    outline, tensors = _flattened(args, kwargs)
    return _with_flat_arguments(function, outline)(*tensors)


def _flattened(args: Nest, kwargs: Nest) -> tuple[Outline, list[Tensor]]:
    nodes: list[tuple[Any, ...]] = []
    tensors: list[Tensor] = []

    def visit(nest: Nest) -> None:
        if isinstance(nest, Tensor | np.ndarray | np.generic | float):
            nodes.append(("tensor",))
            tensors.append(_as_tensor(nest))
        elif isinstance(nest, dict):
            for part in nest.values():
                visit(part)
            nodes.append(("dict", len(nest), tuple(nest)))
        elif isinstance(nest, tuple | list):
            if hasattr(nest, "_fields"):
                raise TypeError(
                    f"A graph cannot hold the named tuple {type(nest).__name__}. Pass a dict, such "
                    "as its `_asdict()`."
                )
            for part in nest:
                visit(part)
            nodes.append(("tuple", len(nest)))
        else:
            nodes.append(("constant", nest))

    visit(args)
    visit(kwargs)
    return tuple(nodes), tensors


def _as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    dtype = np.float32 if isinstance(value, float) else None
    return Tensor.from_numpy(np.array(value, dtype, order="C"))


def _key(constant: Any) -> Any:
    """A graph holds a Cell's training mode. It keeps its constants alive, so ids stay unique."""
    if isinstance(constant, int | str):
        return type(constant), constant
    return id(constant), isinstance(constant, nn.Cell) and constant.training


@contextlib.contextmanager
def _without_spinning() -> Iterator[None]:
    """MindSpore reads the variable at each call. `os.environ` keeps the user's own setting."""
    os.putenv(_PIPELINE, os.environ.get(_PIPELINE, "0"))
    try:
        yield
    finally:
        os.putenv(_PIPELINE, os.environ.get(_PIPELINE, "1"))
