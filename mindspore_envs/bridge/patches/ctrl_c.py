"""Giving Ctrl-C back to Python, and to `core/interrupts.py` while a graph runs."""

import ctypes
import mmap
import signal
import sys
from pathlib import Path
from typing import Any

import numpy as np

from mindspore_envs.bridge.patches.internals import wrap_method
from mindspore_envs.bridge.runtime import threads_in_callback
from mindspore_envs.core import interrupts

# This library installs all of MindSpore's handlers, and calls `sigaction` for nothing else.
_LIBRARY = "/libmindspore_common.so"


def wait_for_running_graphs() -> None:
    """From now on, the first Ctrl-C waits for a running graph, and the second stops it.

    These two methods launch the graphs of `ms.jit` and of GRAPH_MODE. Compiling lies outside them,
    and so can be interrupted at once.
    """
    interrupts.turn_on(threads_in_callback)
    wrap_method("_PyNativeExecutor", "grad_jit", interrupts.running_a_graph)
    wrap_method("_CellGraphExecutor", "_exec_pip", interrupts.running_a_graph)


def keep_python_handler() -> None:
    """From now on, SIGINT runs Python's handler, as it does in a process without MindSpore.

    On Linux, MindSpore gives SIGINT a handler that kills the process with SIGTERM. It does so at
    every run of a graph and whenever it starts a thread, and has no switch. Putting Python's
    handler back each time would leave a gap, and a handler for SIGTERM could not tell Ctrl-C from a
    real `kill`.
    """
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None, use_errno=True)
    _redirect_calls(libc.sigaction, libc.getpid, libc)  # It takes no arguments, and never fails.
    # MindSpore may have replaced the handler already, and only the main thread may call
    # `signal.signal`. This function of Python's is safe as a handler, and does what Python's does.
    handler = signal.getsignal(signal.SIGINT)
    if handler is not None:
        native = ctypes.pythonapi.PyErr_SetInterruptEx if callable(handler) else int(handler)
        ctypes.pythonapi.PyOS_setsig(int(signal.SIGINT), ctypes.cast(native, ctypes.c_void_p))


def _redirect_calls(function: Any, replacement: Any, libc: ctypes.CDLL) -> None:
    """Rewrite the function's entry in the library's read-only table of imported addresses."""
    old, new = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in (function, replacement))
    is_found = False
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        addresses, permissions = line.split()[:2]
        if permissions != "r--p" or not line.endswith(_LIBRARY):
            continue
        start, end = (int(address, 16) for address in addresses.split("-"))
        words = np.asarray((ctypes.c_uint8 * (end - start)).from_address(start)).view(np.uintp)
        is_entry = words == np.uintp(old)
        if is_entry.any():
            region = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
            if libc.mprotect(*region, mmap.PROT_READ | mmap.PROT_WRITE):
                raise OSError(ctypes.get_errno(), f"mprotect was refused for {_LIBRARY}")
            words[is_entry], is_found = new, True
            libc.mprotect(*region, mmap.PROT_READ)
    if not is_found:
        raise LookupError(f"{_LIBRARY} has no entry for sigaction")
