"""The changes that the library makes to MindSpore itself, for the whole process."""

import ctypes
import functools
import gc
import mmap
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import ops

from mindspore_envs.core.notebooks import tidy_after_cell

# This library installs all of MindSpore's handlers, and calls `sigaction` for nothing else.
_LIBRARY = "/libmindspore_common.so"
_ORDERED_AS_IO = (ops.Print, ops.PyFunc)
_CONVOLUTIONS = (ops.Conv2D, ops.Conv2DTranspose, ops.Conv3D, ops.Conv3DTranspose)
_ONEDNN = Path(ms.__file__).parent / "lib" / "libdnnl.so.3"
# From oneDNN's `dnnl_cpu_isa_t`, where an instruction set has the earlier ones' bits too.
_AVX2, _AVX512 = 0x7, 0x27


def patch_mindspore() -> None:
    """For the building of any operator."""
    _keep_keyboard_interrupt()
    _order_io_as_memory()
    _keep_convolutions_fast()
    tidy_after_cell(_forget_compiled_functions)


def _forget_compiled_functions() -> None:
    """MindSpore caches the signature of each compiled function, with the function as the key."""
    for value in vars(sys.modules[ms.jit.__module__]).values():
        if hasattr(value, "cache_clear"):
            value.cache_clear()


@functools.cache
def _keep_keyboard_interrupt() -> None:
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
def _order_io_as_memory() -> None:
    """From now on, order `print` and `ops.PyFunc` like the reads and writes of Parameters.

    MindSpore has one order for memory and another for I/O. A dict that leaves a function with both
    is left to Python, and what is computed from it keeps the first call's values. Every host call
    is a memory effect and many return dicts, so one `print` near them would be enough.
    """
    _for_every_operator(_ORDERED_AS_IO, _reorder)


def _reorder(operator: Any) -> None:
    if operator.attrs.get("side_effect_io"):
        operator.add_prim_attr("side_effect_io", False)
        operator.add_prim_attr("side_effect_mem", True)


@functools.cache
def _keep_convolutions_fast() -> None:
    """From now on, a process that builds a convolution keeps MindSpore's oneDNN to AVX2.

    With AVX-512, oneDNN 3 prefers a convolution that finds no kernel for MindSpore's layout of
    weights, and falls back to reference loops that take forty times as long. Matrix products gain
    from AVX-512, so a process with no convolution keeps it.
    """
    _for_every_operator(_CONVOLUTIONS, lambda _: _avoid_avx512())


@functools.cache
def _avoid_avx512() -> None:
    has_chosen = {"ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"} & os.environ.keys()
    if has_chosen or not _ONEDNN.exists() or ms.get_context("device_target") != "CPU":
        return
    onednn = ctypes.CDLL(str(_ONEDNN))
    onednn.dnnl_set_max_cpu_isa(_AVX2)  # It declines once it has run anything.
    if onednn.dnnl_get_effective_cpu_isa() & _AVX512 == _AVX512:
        warnings.warn(
            "Convolutions will be many times slower than they could be, because MindSpore chose "
            "its AVX-512 kernels when an earlier network ran. Build your environment and your "
            "convolutional network before running any network, or start Python with the "
            "environment variable ONEDNN_MAX_CPU_ISA=AVX2.",
            RuntimeWarning,
            stacklevel=2,
        )


def _for_every_operator(classes: tuple[type, ...], change: Callable[[Any], None]) -> None:
    """Those that exist, and those that are built later."""
    for operator_class in classes:
        _after_initializing(operator_class, change)
    for operator in gc.get_objects():
        if type(operator) in classes:
            change(operator)


def _after_initializing(operator_class: Any, change: Callable[[Any], None]) -> None:
    initialize = operator_class.__init__

    @functools.wraps(initialize)
    def initialize_and_change(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        change(self)

    operator_class.__init__ = initialize_and_change
