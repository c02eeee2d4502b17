"""The two changes that the library makes to MindSpore itself, for the whole process."""

import ctypes
import functools
import gc
import mmap
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import numpy as np
from mindspore import ops

# This library installs all of MindSpore's handlers, and calls `sigaction` for nothing else.
_LIBRARY = "/libmindspore_common.so"
_ORDERED_AS_IO = (ops.Print, ops.PyFunc)


@functools.cache
def keep_keyboard_interrupt() -> None:
    """From now on, SIGINT runs Python's handler, as it does in a process without MindSpore.

    On Linux, MindSpore gives SIGINT a handler that kills the process with SIGTERM. It does so at
    every run of a graph and whenever it starts a thread, and has no switch. Putting Python's
    handler back each time would leave a gap, and a handler for SIGTERM could not tell Ctrl-C from a
    real `kill`.
    """
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    _redirect_calls(libc.sigaction, libc.getpid, libc)  # It takes no arguments, and never fails.
    handler = signal.getsignal(signal.SIGINT)
    # MindSpore may have replaced it already. Only the main thread can put it back.
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, handler)


def _redirect_calls(function: Any, replacement: Any, libc: ctypes.CDLL) -> None:
    """Rewrite the function's entry in the library's read-only table of imported addresses."""
    old, new = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in (function, replacement))
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        addresses, permissions = line.split()[:2]
        if permissions != "r--p" or not line.endswith(_LIBRARY):
            continue
        start, end = (int(address, 16) for address in addresses.split("-"))
        words = np.asarray((ctypes.c_uint8 * (end - start)).from_address(start)).view(np.uintp)
        is_entry = words == np.uintp(old)
        region = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
        if is_entry.any() and not libc.mprotect(*region, mmap.PROT_READ | mmap.PROT_WRITE):
            words[is_entry] = new
            libc.mprotect(*region, mmap.PROT_READ)


@functools.cache
def order_io_as_memory() -> None:
    """From now on, order `print` and `ops.PyFunc` like the reads and writes of Parameters.

    MindSpore has one order for memory and another for I/O. A dict that leaves a function with both
    is left to Python, and what is computed from it keeps the first call's values. Every host call
    is a memory effect and many return dicts, so one `print` near them would be enough.
    """
    for operator_class in _ORDERED_AS_IO:
        _reorder_new_instances(operator_class)
    for operator in gc.get_objects():
        if type(operator) in _ORDERED_AS_IO:
            _reorder(operator)


def _reorder_new_instances(operator_class: Any) -> None:
    initialize = operator_class.__init__

    @functools.wraps(initialize)
    def initialize_and_reorder(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        _reorder(self)

    operator_class.__init__ = initialize_and_reorder


def _reorder(operator: Any) -> None:
    if operator.attrs.get("side_effect_io"):
        operator.add_prim_attr("side_effect_io", False)
        operator.add_prim_attr("side_effect_mem", True)
