"""Living beside the thread on which MindSpore runs graphs."""

import atexit
import ctypes
import functools
import inspect
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from mindspore import Tensor, ops

from mindspore_envs.bridge.capture import refuse_capture
from mindspore_envs.bridge.outline import compiling
from mindspore_envs.core.interrupts import wait_for_other_threads
from mindspore_envs.core.system import before_fork

_Method = TypeVar("_Method", bound=Callable[..., Any])
_ANY_TENSOR = Tensor.from_numpy(np.zeros((), bool))
threads_in_callback: set[int] = set()
_FIRST_PROCESS = os.getpid()


class _RuntimeThread(threading.local):
    """Keeps the Python state of MindSpore's thread alive from one callback to the next.

    MindSpore would build and destroy it around every callback. That is half the cost of an
    operator, and it would empty a simulator's thread-local data at each step. One extra reference,
    taken at a thread's first callback, prevents that.
    """

    def __init__(self) -> None:
        ctypes.pythonapi.PyGILState_Ensure()
        self.ident = threading.get_ident()


this_thread = _RuntimeThread()


def is_forked() -> bool:
    """Whether this is a forked child, where an operator hangs if the parent has run any."""
    return os.getpid() != _FIRST_PROCESS


def wait_for_graphs() -> None:
    """Wait for running graphs, by reading a tensor. A compiled call may return before its end."""
    check_caller()
    _ANY_TENSOR.asnumpy()


def _finish_operators() -> None:
    """Wait for pending operators before a fork. A child has no threads that would finish them."""
    # A graph may itself be waiting for any other thread.
    thread = threading.current_thread()
    if thread is threading.main_thread() and thread.ident not in threads_in_callback:
        _ANY_TENSOR.asnumpy()


before_fork(_finish_operators)


def outside_graphs(method: _Method) -> _Method:
    """Decorate a method that is no operator, to wait for running graphs and be refused in one."""
    name = method.__name__

    # Not `__module__`, which is where the compiler looks names up.
    @functools.wraps(method, ("__name__", "__qualname__", "__doc__"))
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        if compiling():
            return refuse_in_graph(name)
        wait_for_graphs()
        return method(self, *args, **kwargs)

    # The compiler would follow `__wrapped__`, and compile the method without its guard.
    vars(guarded)["__signature__"] = inspect.signature(vars(guarded).pop("__wrapped__"))
    return guarded  # type: ignore[return-value]


@ops.constexpr
def refuse_in_graph(name: str) -> None:
    raise TypeError(
        f"{name} cannot be part of a graph. Call it outside the compiled function, before or after."
    )


def wait_at_exit() -> None:
    """Make the process wait for graphs at exit, before all that exists now is closed.

    Exit handlers run last-in first-out, so the waits are registered again each time.
    """
    for wait in (wait_for_graphs, wait_for_other_threads):
        atexit.unregister(wait)
        atexit.register(wait)


def check_caller() -> None:
    """Refuse a call from Python that a graph is waiting for, or that is being captured."""
    refuse_capture()
    if threads_in_callback and threading.get_ident() in threads_in_callback:
        raise RuntimeError(
            "A function that a graph is calling cannot use tensors, environments or operators: "
            "it would wait for that graph for ever. Use NumPy and plain Gymnasium there."
        )
