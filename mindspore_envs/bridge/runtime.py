"""Living beside the thread on which MindSpore runs graphs."""

import atexit
import ctypes
import threading

import numpy as np
from mindspore import Tensor

_ANY_TENSOR = Tensor.from_numpy(np.zeros((), bool))
threads_in_callback: set[int] = set()


class _RuntimeThread(threading.local):
    """MindSpore builds and destroys a Python thread state around every callback.

    That is half the cost of an operator, and it would empty a simulator's thread-local data at
    each step. One extra reference, taken at a thread's first callback, keeps the state alive.
    """

    def __init__(self) -> None:
        ctypes.pythonapi.PyGILState_Ensure()
        self.ident = threading.get_ident()


this_thread = _RuntimeThread()


def wait_for_graphs() -> None:
    """A compiled call can return before its callbacks have run; reading any tensor waits."""
    refuse_reentry()
    _ANY_TENSOR.asnumpy()


def wait_at_exit() -> None:
    """Exit handlers run last-in first-out, so graphs end before what exists now is closed."""
    atexit.unregister(wait_for_graphs)
    atexit.register(wait_for_graphs)


def refuse_reentry() -> None:
    if threads_in_callback and threading.get_ident() in threads_in_callback:
        raise RuntimeError(
            "A function that a graph is calling cannot use tensors, environments or operators: "
            "it would wait for that graph for ever. Use NumPy and plain Gymnasium there."
        )
