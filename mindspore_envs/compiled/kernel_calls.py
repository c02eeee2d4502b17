"""Calling a kernel from other machine code, which knows only its address."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.extending import intrinsic

from mindspore_envs.core.nests import Array


class KernelCall(NamedTuple):
    """All that machine code needs to step some rows of a batch, on its own thread.

    Attributes:
        tasks: The task of a step without info, and that of one with it.
        arguments: What `call_kernel` takes after the task.
        first_chunk: What the first of the counters must hold before each call.
        failure: It turns an exception of a task into the error that names the instance.
        wants_threads: Given the seconds that a step of a rollout takes, it says whether Python
            should call the kernel instead, and so let it share out the rows among threads.
    """

    address: int
    tasks: tuple[int, int]
    arguments: tuple[Array, int, int, Array, Array, Array]
    first_chunk: int
    failure: Callable[[Exception, int], Exception]
    wants_threads: Callable[[float], bool]


def address_of(kernel: Any) -> int:
    compiled = kernel.overloads[kernel.signatures[0]]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def call_kernel(typing_context: Any, address: Any, task: Any, arguments: Any) -> Any:
    """Call the kernel at an address as numba would, so that its exception is passed on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        columns, *others = [builder.extract_value(values[2], at) for at in range(len(arguments))]
        zero, word = context.get_constant(types.int64, 0), types.int64
        kinds = [arguments[0], word, *arguments[1:], word, word]
        convention = context.call_conv
        pointer = convention.get_function_type(types.boolean, kinds).as_pointer()
        given = [columns, values[1], *others, zero, zero]
        kernel = builder.inttoptr(values[0], pointer)
        status, _ = convention.call_function(builder, kernel, types.boolean, kinds, given)
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, arguments), generate
