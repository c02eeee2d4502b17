"""Leaving Ctrl-C to Python.

On Linux, MindSpore gives SIGINT a handler that kills the process with SIGTERM. It does so at every
run of a graph and whenever it starts a thread, and has no switch. Putting Python's handler back
each time would leave a gap, and a handler for SIGTERM could not tell Ctrl-C from a real `kill`.
"""

import ctypes
import functools
import mmap
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import numpy as np

# All of those handlers are installed by this library, which calls `sigaction` for nothing else.
_LIBRARY = "/libmindspore_common.so"


@functools.cache
def keep_keyboard_interrupt() -> None:
    """From now on, SIGINT runs Python's handler, as it does in a process without MindSpore."""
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
