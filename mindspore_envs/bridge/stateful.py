"""Host functions whose state is in Parameters: it comes as inputs, and is assigned from outputs."""

import functools
from collections.abc import Callable, Sequence

import mindspore as ms
from mindspore import Parameter, Tensor

from mindspore_envs.bridge import on_cpu
from mindspore_envs.bridge.function import HostFunction, refusing
from mindspore_envs.bridge.outline import compiling
from mindspore_envs.bridge.runtime import wait_for_graphs
from mindspore_envs.bridge.tensors import NOTHING, to_numpy, to_tensors
from mindspore_envs.core.nests import Array, Nest, map_leaves

Values = tuple[Array, ...]


@ms.jit_class
class StatefulFunction:
    """A `HostFunction` that also reads some Parameters, and by default replaces their values.

    `run(values, *arguments)` borrows the values, and returns its result and the new values.
    `preview` is as for a `HostFunction`, and knows nothing of them.
    """

    def __init__(
        self,
        run: Callable[..., tuple[Nest, Values]],
        preview: Callable[..., Nest],
        parameters: Sequence[Parameter],
        assigns: bool = True,
    ) -> None:
        self._run, self._parameters = run, tuple(parameters)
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
        wait_for_graphs()
        before = tuple([parameter.asnumpy() for parameter in self._parameters])
        result, after = self._run(before, *map_leaves(to_numpy, arguments))
        tensors = to_tensors(result)
        for parameter, old, new in zip(self._parameters, before, after, strict=True):
            if new is not old:
                on_cpu.write(parameter, new)
        return tensors


# Apart, because a loop that finds Parameters in an attribute fails to compile with "Illegal
# AnfNode" once a graph reaches it both within a gradient and outside it. With no values and no
# result, MindSpore would drop the call with a warning.
def _after_assigning(
    parameters: tuple[Parameter, ...], values: tuple[Tensor, ...], result: Nest
) -> Nest:
    for at in range(len(values)):
        on_cpu.assign(parameters[at], values[at])
    return result


def _outputs(run: Callable[..., tuple[Nest, Values]], count: int, *inputs: Nest) -> Nest:
    result, values = run(inputs[0], *inputs[1:])
    return NOTHING if result is None else result, values[:count]


def _previewed(preview: Callable[..., Nest], count: int, values: Values, *arguments: Nest) -> Nest:
    result = preview(*arguments)
    return NOTHING if result is None else result, values[:count]
