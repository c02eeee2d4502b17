"""Calling Python from a graph. This is the one file that builds an `ops.PyFunc`."""

import functools
import itertools
import weakref
from collections.abc import Callable
from operator import is_
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, ops

from mindspore_envs.bridge.capture import refuse_capture
from mindspore_envs.bridge.order import after_all_before, read_for_host
from mindspore_envs.bridge.outline import (
    Outline,
    Tensors,
    assembler,
    compiling,
    concatenated,
    detach,
    forms_in,
    mapped,
    outline_of_arrays,
    put_together,
    take_apart,
)
from mindspore_envs.bridge.patches import for_host_function, for_host_operator
from mindspore_envs.bridge.runtime import (
    check_caller,
    this_thread,
    threads_in_callback,
    wait_for_graphs,
)
from mindspore_envs.bridge.tensors import MS_DTYPES, NOTHING, NP_DTYPES, to_numpy, to_tensors
from mindspore_envs.core.interrupts import stop_if_asked_twice
from mindspore_envs.core.nests import Array, Nest, blank, leaves, map_leaves

_RECOMPILE = (
    "The environment itself need not be rebuilt, and a function of mindspore_envs.jit can be "
    "called again. Under ms.jit or GRAPH_MODE, go on with a new ms.jit(function) or a new Cell."
)

_functions: "weakref.WeakValueDictionary[int, HostFunction]" = weakref.WeakValueDictionary()
_handles = itertools.count()
_NO_RESULT: tuple[Any, Any, Any] = (None, None, None)


def returns_nothing(*arguments: Nest) -> None:
    """Do nothing, as the preview of a function that has no result and nothing to check."""


def refusing(why: str) -> Callable[..., Nest]:
    return functools.partial(_refuse, why)


def _refuse(why: str, *arguments: Nest) -> Nest:
    raise ValueError(why)


def forget_results() -> None:
    """Let go of each function's last result, which may be a view of a closed engine's memory."""
    for reference in _functions.valuerefs():
        if function := reference():
            function.last_checked = _NO_RESULT


@ms.jit_class
class HostFunction:
    """A Python function on nests of arrays, callable on nests of tensors in a graph and eagerly.

    `run` borrows its arguments, and may reuse its result's memory at the next call. `preview` is
    called while compiling, with blanks for the tensors, and returns blanks shaped like the result.
    Operators are built for the dtypes and shapes that really come, so no bits are reinterpreted.
    The first `num_state` tensors are Parameters that only the host uses, and they stay there. Any
    other may be a view of a weight, which the compiler does not tell, and so is read on the device.
    """

    def __init__(
        self, run: Callable[..., Nest], preview: Callable[..., Nest], num_state: int = 0
    ) -> None:
        for_host_function()
        self.run = run
        self.preview = preview
        self.num_state = num_state
        self.handle = next(_handles)
        _functions[self.handle] = self
        self.last_checked = _NO_RESULT

    def __getstate__(self) -> tuple[Any, ...]:
        return self.run, self.preview, self.num_state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        """Give a copy a handle of its own, or a graph would call the original."""
        HostFunction.__init__(self, *state)

    def close(self, why: str) -> None:
        """Let go of all that it refers to, which a graph would keep for ever. Calls then raise."""
        self.run = self.preview = refusing(why)
        self.last_checked = _NO_RESULT

    def __call__(self, *arguments: Nest) -> Nest:
        if not compiling():
            return self._call_directly(arguments)
        outline, tensors = take_apart(arguments)
        operator, result_outline = _build_operator(self.handle, outline)
        after_all_before()
        inputs = _as_inputs(tensors, self.num_state)
        return put_together(result_outline, detach(operator.launch(inputs)))

    def _call_directly(self, arguments: tuple[Nest, ...]) -> Nest:
        return to_tensors(self.run(*read_after_graphs(arguments)))


def read_after_graphs(arguments: tuple[Nest, ...]) -> tuple[Nest, ...]:
    """Wait for running graphs, and return the arguments of an eager call as arrays."""
    # An ordinary step: reading its action is the wait, and one wait is dear enough.
    if len(arguments) == 2 and arguments[1] is None and type(arguments[0]) is Tensor:
        check_caller()
        return arguments[0].asnumpy(), None
    wait_for_graphs()
    return map_leaves(to_numpy, arguments)


def _as_inputs(tensors: Tensors, num_state: int) -> Tensors:
    return concatenated(tensors[:num_state], mapped(_as_input, tensors[num_state:]))


def _as_input(x: Tensor) -> Tensor:
    return read_for_host(x) if isinstance(x, Parameter) else ops.stop_gradient(read_for_host(x))


@ms.jit_class
class _Operator:
    """Holds a PyFunc as an attribute, which is the only way the compiler sees its side effects.

    Given one straight from a constexpr, it silently drops calls from helpers that return nothing.
    """

    def __init__(self, primitive: Any) -> None:
        self._primitive = primitive

    def launch(self, tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return self._primitive(*tensors)


@ops.constexpr(check=False)
def _build_operator(handle: int, outline: Outline) -> tuple[_Operator, Outline]:
    refuse_capture()
    for_host_operator()
    inputs = [_blank_for(shape, dtype) for shape, dtype in forms_in(outline)]
    result = _functions[handle].preview(*put_together(outline, inputs))
    outputs = [] if result is None else leaves(result)
    signature = [(array.shape, array.dtype) for array in outputs]
    primitive = ops.PyFunc(
        _callback(handle, outline, [array.dtype for array in inputs], signature),
        [MS_DTYPES[array.dtype] for array in inputs],
        [array.shape for array in inputs],
        [MS_DTYPES[array.dtype] for array in outputs or [NOTHING]],
        [array.shape for array in outputs or [NOTHING]],
    )
    return _Operator(primitive), outline_of_arrays(result if outputs else NOTHING)


def _blank_for(shape: Any, dtype: str) -> Array:
    if shape is None or any(length is None or length < 0 for length in shape):
        raise ValueError(
            f"A host call needs static shapes, and this tensor's is {shape}. It came from a "
            "dynamic-shape operator or from Python code in the graph; keep to fixed-shape tensors."
        )
    if dtype not in NP_DTYPES:
        raise TypeError(f"A host call cannot take {dtype} tensors. Cast to float32 first.")
    return blank(shape, NP_DTYPES[dtype])


def _callback(
    handle: int, outline: Outline, dtypes: list[np.dtype[Any]], signature: list[Any]
) -> Callable[..., tuple[Array, ...]]:
    assemble, reference = assembler(outline), weakref.ref(_functions[handle])
    has_scalars = any(shape == () for shape, _ in forms_in(outline))

    # MindSpore keeps this closure for ever, so it holds the function only weakly.
    def callback(*inputs: Any) -> tuple[Array, ...]:
        thread = this_thread.ident
        threads_in_callback.add(thread)
        try:
            stop_if_asked_twice()
            function = reference()
            if function is None:
                raise ValueError("This graph's environment or operator no longer exists.")
            if has_scalars:  # A 0-d input arrives as a Python scalar.
                inputs = tuple(map(np.asarray, inputs, dtypes))
            result = function.run(*assemble(inputs))
            if not signature:
                return (NOTHING,)
            # An engine returns the same views at every step, and they need checking only once.
            known = function.last_checked
            if result is known[0] and signature is known[1]:
                return known[2]
            arrays = leaves(result)
            outputs = tuple([np.asarray(array, order="C") for array in arrays])
            came = [(array.shape, array.dtype) for array in outputs]
            if came != signature:
                raise ValueError(f"A host call was compiled to give {signature}, and gave {came}.")
            if all(map(is_, arrays, outputs)):
                function.last_checked = result, signature, outputs
            return outputs
        except Exception as error:
            if len(error.args) == 1 and isinstance(error.args[0], str):
                error.args = (f"{error.args[0]}\n{_RECOMPILE}",)
            raise
        finally:
            threads_in_callback.discard(thread)

    return callback
