"""Host functions whose state is in Parameters, where checkpoints and graphs find it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms
from mindspore import Parameter, Tensor, ops

from mindspore_envs.bridge import on_cpu
from mindspore_envs.bridge.function import (
    HostFunction,
    read_after_graphs,
    refusing,
    returns_nothing,
)
from mindspore_envs.bridge.outline import compiling
from mindspore_envs.bridge.tensors import NOTHING, to_tensors
from mindspore_envs.core.nests import Array, Nest

Values = tuple[Array, ...]
Run = Callable[..., tuple[Nest, Values]]


@ms.jit_class
class StatefulFunction:
    """A `HostFunction` that also reads some Parameters, and by default replaces their values.

    `run(values, *arguments)` borrows the values, and returns its result and the new values.
    `preview` is as for a `HostFunction`, and knows nothing of them.

    In a graph the Parameters are inputs of the operator, so the compiler orders their readers
    round it. The inputs arrive as copies. On the CPU the operator writes into the Parameters' own
    memory. Elsewhere the new values are outputs, which the graph assigns. That is slower.
    """

    def __init__(
        self,
        run: Run,
        preview: Callable[..., Nest],
        parameters: Sequence[Parameter],
        assigns: bool = True,
    ) -> None:
        self._run, self._parameters = run, tuple(parameters)
        self._state = state = HostState(parameters)
        size, count = len(parameters), len(parameters) if assigns else 0
        self._with_outputs = HostFunction(
            functools.partial(_outputs, run, count),
            functools.partial(_previewed, preview, count),
            num_state=size,
        )
        in_place = functools.partial(_in_place, run, state, assigns)
        self._in_place = HostFunction(
            in_place, functools.partial(_previewed, preview, 0), num_state=size
        )
        self._in_loop = HostFunction(in_place, self._in_place.preview)
        self._announce = HostFunction(returns_nothing, returns_nothing, num_state=size)

    def close(self, why: str) -> None:
        self._run = refusing(why)
        for function in (self._with_outputs, self._in_place, self._in_loop):
            function.close(why)

    def __call__(self, *arguments: Nest) -> Nest:
        if not compiling():
            return self._call_directly(arguments)
        # MindSpore never frees an object whose attribute is called with `*arguments`.
        in_place, with_outputs = self._in_place, self._with_outputs
        if _is_written_in_place(self._state):
            return _parted(in_place(self._parameters, *arguments))[0]
        result, values = _parted(with_outputs(self._parameters, *arguments))
        return _after_assigning(self._parameters, values, result)

    def before_loop(self) -> bool:
        """Tell the compiler once that the calls of `in_loop` that follow change the Parameters."""
        if compiling() and _is_written_in_place(self._state):
            self._announce(self._parameters)
        return True

    def in_loop(self, *arguments: Nest) -> Nest:
        """Call it as the last act of a loop's turn, where on the CPU it needs no Parameters."""
        in_loop, call = self._in_loop, self.__call__
        if compiling() and _is_written_in_place(self._state):
            return _parted(in_loop((), *arguments))[0]
        return call(*arguments)

    def _call_directly(self, arguments: tuple[Nest, ...]) -> Nest:
        arguments = read_after_graphs(arguments)
        result, values = self._run(self._state.read(), *arguments)
        tensors = to_tensors(result)
        self._state.write(values)
        return tensors


@ms.jit_class
class HostState:
    """The values of some Parameters as arrays, for eager code that has waited for all graphs.

    `asnumpy` takes longer than a step does, so an array that is a Parameter's own memory is kept
    for as long as the Parameter stays there.
    """

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._parameters = tuple(parameters)
        self._arrays: Values = ()
        self._shared_at: list[int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return HostState, (self._parameters,)

    def read(self) -> Values:
        """Return the values, which the caller must not change."""
        addresses = list(map(Tensor.data_ptr, self._parameters))
        if addresses != self._shared_at:
            self._arrays = tuple([parameter.asnumpy() for parameter in self._parameters])
            is_shared = addresses == [array.ctypes.data for array in self._arrays]
            self._shared_at = addresses if is_shared else None
        return self._arrays

    def is_shared(self) -> bool:
        """Return whether the arrays are the Parameters' own memory."""
        self.read()
        return self._shared_at is not None

    def write(self, values: Values) -> None:
        """Store those of these values that are not the very arrays that `read` gave."""
        if self._shared_at is not None:
            _write_into(self._arrays, values)
            return
        for parameter, old, new in zip(self._parameters, self._arrays, values, strict=True):
            if new is not old:
                on_cpu.write(parameter, new)

    def run_on_shared(self, run: Run, arguments: tuple[Nest, ...], assigns: bool) -> Nest:
        """Call `run` where `is_shared`. This calls nothing of MindSpore's, so a callback may."""
        result, values = run(self._arrays, *arguments)
        if assigns:
            _write_into(self._arrays, values)
        return result


def _write_into(arrays: Values, values: Values) -> None:
    for array, new in zip(arrays, values, strict=True):
        if new is not array:
            array[...] = new


@ops.constexpr(check=False, reuse_result=False)
def _is_written_in_place(state: HostState) -> bool:
    return ms.get_context("device_target") == "CPU" and state.is_shared()


# Apart, because a loop that finds Parameters in an attribute fails to compile with "Illegal
# AnfNode" once a graph reaches it both within a gradient and outside it. With no values and no
# result, MindSpore would drop the call with a warning.
def _after_assigning(
    parameters: tuple[Parameter, ...], values: tuple[Tensor, ...], result: Nest
) -> Nest:
    for at in range(len(values)):
        on_cpu.assign(parameters[at], values[at])
    return result


def _in_place(run: Run, state: HostState, assigns: bool, copies: Values, *arguments: Nest) -> Nest:
    return _joined(state.run_on_shared(run, arguments, assigns), ())


def _outputs(run: Run, count: int, *inputs: Nest) -> Nest:
    result, values = run(inputs[0], *inputs[1:])
    return _joined(result, values[:count])


def _previewed(preview: Callable[..., Nest], count: int, values: Values, *arguments: Nest) -> Nest:
    return _joined(preview(*arguments), values[:count])


def _joined(result: Nest, values: Values) -> Nest:
    """Return one nest of both. A rollout's tuple may already take all the compiler's six levels."""
    if isinstance(result, tuple):
        return *result, values
    return {"result": NOTHING if result is None else result, "values": values}


def _parted(joined: Nest) -> tuple[Nest, Nest]:
    if isinstance(joined, dict):
        return joined["result"], joined["values"]
    return joined[:-1], joined[-1]
