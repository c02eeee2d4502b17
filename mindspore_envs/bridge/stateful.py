"""Host functions whose state is in Parameters, where checkpoints and graphs find it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms
from mindspore import Parameter, Tensor, ops

from mindspore_envs.bridge import on_cpu
from mindspore_envs.bridge.function import HostFunction, refusing, returns_nothing
from mindspore_envs.bridge.outline import compiling
from mindspore_envs.bridge.runtime import check_caller, wait_for_graphs
from mindspore_envs.bridge.tensors import NOTHING, to_numpy, to_tensors
from mindspore_envs.core.nests import Array, Nest, map_leaves

Values = tuple[Array, ...]
Run = Callable[..., tuple[Nest, Values]]


@ms.jit_class
class StatefulFunction:
    """A `HostFunction` that also reads some Parameters, and by default replaces their values.

    `run(values, *arguments)` borrows the values, and returns its result and the new values.
    `preview` is as for a `HostFunction`, and knows nothing of them.
    In a graph the Parameters are inputs of the operator, and are assigned from its outputs.
    """

    def __init__(
        self,
        run: Run,
        preview: Callable[..., Nest],
        parameters: Sequence[Parameter],
        assigns: bool = True,
    ) -> None:
        self._run, self._parameters = run, tuple(parameters)
        self._state = HostState(parameters)
        count = len(parameters) if assigns else 0
        self._function = HostFunction(
            functools.partial(_outputs, run, count),
            functools.partial(_previewed, preview, count),
            num_state=len(parameters),
        )

    def close(self, why: str) -> None:
        self._run = refusing(why)
        self._function.close(why)

    def __call__(self, *arguments: Nest) -> Nest:
        if not compiling():
            return self._call_directly(arguments)
        result, values = self._function(self._parameters, *arguments)
        return _after_assigning(self._parameters, values, result)

    def _call_directly(self, arguments: tuple[Nest, ...]) -> Nest:
        # An ordinary step: reading its action is the wait, and one wait is dear enough.
        if len(arguments) == 2 and arguments[1] is None and type(arguments[0]) is Tensor:
            check_caller()
            arguments = arguments[0].asnumpy(), None
        else:
            wait_for_graphs()
            arguments = map_leaves(to_numpy, arguments)
        result, values = self._run(self._state.read(), *arguments)
        tensors = to_tensors(result)
        self._state.write(values)
        return tensors


@ms.jit_class
class LoopFunction:
    """A `StatefulFunction` for each turn of a loop, between `before_loop` and `after_loop`.

    Passing a few Parameters in and out of an operator takes longer than a whole step of CartPole.
    So where the host shares their memory, they go in before the loop and are assigned after it.
    Each turn also writes into that memory, for whatever else in the loop reads them.
    """

    def __init__(
        self, run: Run, preview: Callable[..., Nest], parameters: Sequence[Parameter]
    ) -> None:
        self._each_turn = StatefulFunction(run, preview, parameters)
        self._loan = loan = _Loan(run, parameters)
        self._lend = StatefulFunction(loan.take, returns_nothing, parameters, assigns=False)
        self._on_loan = HostFunction(loan.run, preview)
        self._take_back = StatefulFunction(loan.give_back, returns_nothing, parameters)

    def close(self, why: str) -> None:
        self._loan.close(why)
        for function in (self._each_turn, self._on_loan):
            function.close(why)

    def before_loop(self) -> bool:
        if compiling() and _can_lend(self._loan):
            self._lend()
        return True

    def __call__(self, *arguments: Nest) -> Nest:
        if compiling() and _can_lend(self._loan):
            return self._on_loan(*arguments)
        return self._each_turn(*arguments)

    def after_loop(self) -> bool:
        if compiling() and _can_lend(self._loan):
            self._take_back()
        return True


@ms.jit_class
class _Loan:
    """The values of some Parameters, while a graph's loop has left them with the host."""

    def __init__(self, run: Run, parameters: Sequence[Parameter]) -> None:
        self._run, self.state = run, HostState(parameters)
        self._values: Values = ()

    def close(self, why: str) -> None:
        self._run = refusing(why)

    def take(self, values: Values) -> tuple[None, Values]:
        self._values = tuple([array.copy() for array in values])
        return None, values

    def run(self, *arguments: Nest) -> Nest:
        result, self._values = self._run(self._values, *arguments)
        self.state.write_shared(self._values)
        return result

    def give_back(self, values: Values) -> tuple[None, Values]:
        return None, self._values


@ops.constexpr(check=False, reuse_result=False)
def _can_lend(loan: _Loan) -> bool:
    return ms.get_context("device_target") == "CPU" and loan.state.is_shared()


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
            self.write_shared(values)
            return
        for parameter, old, new in zip(self._parameters, self._arrays, values, strict=True):
            if new is not old:
                on_cpu.write(parameter, new)

    def write_shared(self, values: Values) -> None:
        """`write` where `is_shared`. It calls nothing of MindSpore's, so a callback may use it."""
        for array, new in zip(self._arrays, values, strict=True):
            if new is not array:
                array[...] = new


# Apart, because a loop that finds Parameters in an attribute fails to compile with "Illegal
# AnfNode" once a graph reaches it both within a gradient and outside it. With no values and no
# result, MindSpore would drop the call with a warning.
def _after_assigning(
    parameters: tuple[Parameter, ...], values: tuple[Tensor, ...], result: Nest
) -> Nest:
    for at in range(len(values)):
        on_cpu.assign(parameters[at], values[at])
    return result


def _outputs(run: Run, count: int, *inputs: Nest) -> Nest:
    result, values = run(inputs[0], *inputs[1:])
    return NOTHING if result is None else result, values[:count]


def _previewed(preview: Callable[..., Nest], count: int, values: Values, *arguments: Nest) -> Nest:
    result = preview(*arguments)
    return NOTHING if result is None else result, values[:count]
