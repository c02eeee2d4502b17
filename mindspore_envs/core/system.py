"""All that differs between Linux, macOS and Windows."""

import contextlib
import ctypes
import functools
import math
import mmap
import os
import secrets
import select
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Collection
from multiprocessing import connection
from typing import Any

from mindspore_envs.core.quotas import cpu_quota, memory_quota

# An end of a `multiprocessing.Pipe`, whose class differs by system.
PipeEnd = Any
# Whether this process steps instances for another one.
is_worker = False
# A write of this many bytes reaches a pipe whole or not at all.
ATOMIC_BYTES = getattr(select, "PIPE_BUF", 512)
# The shortest message. On Windows, waiting for an empty one can consume it.
BLANK = b"\0" if sys.platform == "win32" else b""
yield_core: Callable[[], None] = getattr(os, "sched_yield", lambda: time.sleep(0))
_MOST_PIPES_IN_A_WAIT = 60  # Windows has a limit.
# The C library's file in the `mujoco` package.
MUJOCO_LIBRARY = {"win32": "mujoco.dll", "darwin": "libmujoco.{version}.dylib"}.get(
    sys.platform, "libmujoco.so.{version}"
)


def jump_functions() -> tuple[Any, Any]:
    """Return C's `setjmp` and `longjmp`. On Windows, a second argument of 0 stops any unwinding."""
    if sys.platform == "win32":
        return ctypes.cdll.msvcrt["_setjmp"], ctypes.cdll.msvcrt["longjmp"]
    libc = ctypes.CDLL(None)
    return libc["_setjmp"], libc["_longjmp"]


@functools.cache
def yield_address() -> int:
    """Return the address of the C function that does what `yield_core` does."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32["SwitchToThread"]
    else:
        function = ctypes.CDLL(None)["sched_yield"]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def usable_cores() -> int:
    """Return the number of cores that this process may use, within any container's quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return math.ceil(min(cores, cpu_quota()))


def usable_memory() -> int:
    """Return the bytes of memory that the machine has, or a container's quota if that is less."""
    return int(min(installed_memory(), memory_quota()))


def before_fork(callback: Callable[[], None]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(before=callback)


def after_fork(callback: Callable[[], None]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=callback)


def readable(pipes: Collection[PipeEnd], seconds: float) -> list[PipeEnd]:
    """Wait for pipes that hold data or are closed at the other end. It may return early."""
    if hasattr(select, "poll"):  # Several times as fast as `wait`.
        poller, by_number = select.poll(), {}
        for pipe in pipes:
            by_number[number := pipe.fileno()] = pipe
            poller.register(number, select.POLLIN)
        return [by_number[number] for number, _ in poller.poll(1000 * seconds)]
    listed, most = list(pipes), _MOST_PIPES_IN_A_WAIT
    if len(listed) <= most:
        return connection.wait(listed, seconds)
    groups = [listed[start : start + most] for start in range(0, len(listed), most)]
    ready = [pipe for group in groups for pipe in connection.wait(group, 0)]
    return ready or connection.wait(groups[0], min(seconds, 0.001))


# Each half defines the same names, and the second describes them.
if sys.platform == "win32":
    import struct
    import threading
    from ctypes.wintypes import HANDLE

    STOP_SIGNAL = signal.SIGINT  # No other wakes a thread that sleeps. A child hears no Ctrl-C.
    open_pipe = connection.PipeConnection
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = _kernel.OpenJobObjectW.restype = HANDLE
    _THIS_PROCESS, _RIGHT_TO_JOIN, _EXTENDED_LIMITS = HANDLE(-1), 1, 9
    # JOBOBJECT_EXTENDED_LIMIT_INFORMATION: kill all when the job closes; no dialog at a crash.
    _JOB_LIMITS = struct.pack("16xI124x", 0x2000 | 0x400)

    def _checked(result: int | None) -> int:
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    def installed_memory() -> int:
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX begins with its own size.
        _checked(_kernel.GlobalMemoryStatusEx(status))
        return status[1]

    def read_some(pipe: PipeEnd) -> bytes:
        return pipe.recv_bytes()  # Windows frames messages itself, and gives the rest of one.

    class SharedMemory:
        def __init__(self, name: str) -> None:
            self.key = f"mindspore_envs-{name}-{secrets.token_hex(16)}"

        def close(self) -> None:
            pass

    def map_shared(key: str, size: int) -> mmap.mmap:
        return mmap.mmap(-1, size, f"{key}-{size}")  # A block cannot grow.

    class Child:
        def __init__(
            self, command: list[str], pipes: list[PipeEnd], keys: list[str], **options: Any
        ) -> None:
            name = f"mindspore_envs-{secrets.token_hex(16)}"
            job = HANDLE(_checked(_kernel.CreateJobObjectW(None, name)))
            self._close_job = weakref.finalize(self, _kernel.CloseHandle, job)
            self._close_job.atexit = False  # Workers close their instances first.
            limits = _JOB_LIMITS, len(_JOB_LIMITS)
            _checked(_kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, *limits))
            lifeline, self._lifeline = connection.Pipe(duplex=False)
            with lifeline:
                handles = [pipe.fileno() for pipe in (lifeline, *pipes)]
                for handle in handles:
                    os.set_handle_inheritable(handle, True)
                self.process = subprocess.Popen(
                    [*command, f"{lifeline.fileno()} {name}"],
                    startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
                    creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
                    **options,
                )

        def ask_to_stop(self) -> None:
            self._lifeline.close()

        def kill(self) -> None:
            self._close_job()
            self.process.kill()  # It may not have joined the job yet.

        def disown(self) -> None:
            self._lifeline.close()

    def die_with_parent(argument: str) -> None:
        # The child joins by itself: in a virtual environment, the parent has started a launcher.
        number, name = argument.split()
        job = HANDLE(_checked(_kernel.OpenJobObjectW(_RIGHT_TO_JOIN, False, name)))
        _checked(_kernel.AssignProcessToJobObject(job, _THIS_PROCESS))
        _kernel.CloseHandle(job)

        def stop_when_asked() -> None:
            connection.wait([open_pipe(int(number), writable=False)])
            signal.raise_signal(STOP_SIGNAL)

        threading.Thread(target=stop_when_asked, daemon=True).start()

else:
    import fcntl
    import tempfile

    STOP_SIGNAL = signal.SIGTERM
    open_pipe = connection.Connection
    _MFD_CLOEXEC = 1

    def installed_memory() -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def read_some(pipe: PipeEnd) -> bytes:
        """Read what a readable pipe holds, even from the middle of a message."""
        if data := os.read(pipe.fileno(), 2**16):
            return data
        raise EOFError

    class SharedMemory:
        """Memory that workers can map. The system frees it however its last user ends."""

        def __init__(self, name: str) -> None:
            libc = ctypes.CDLL(None, use_errno=True)  # conda's Pythons lack `os.memfd_create`.
            if hasattr(libc, "memfd_create"):
                descriptor = libc.memfd_create(f"mindspore_envs {name}".encode(), _MFD_CLOEXEC)
                if descriptor < 0:
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
                self._file = open(descriptor, "r+b", 0)  # noqa: SIM115
            else:  # On macOS, what `shm_open` gives cannot grow.
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self.key = str(self._file.fileno())

        def close(self) -> None:
            """Close the handle. What is mapped already stays valid."""
            self._file.close()

    def map_shared(key: str, size: int) -> mmap.mmap:
        """Map shared memory. One key and size give one block; other sizes may overlap it."""
        if os.fstat(int(key)).st_size < size:
            os.ftruncate(int(key), size)
        return mmap.mmap(int(key), size)

    class Child:
        """A process that can open these pipes, and the shared memory of these keys.

        It gets one more argument, which it must pass to `die_with_parent`.
        """

        def __init__(
            self, command: list[str], pipes: list[PipeEnd], keys: list[str], **options: Any
        ) -> None:
            lifeline, self._lifeline = connection.Pipe(duplex=False)
            with lifeline:
                self.process = subprocess.Popen(
                    [*command, str(lifeline.fileno())],
                    pass_fds=[*(pipe.fileno() for pipe in (lifeline, *pipes)), *map(int, keys)],
                    start_new_session=True,
                    **options,
                )

        def ask_to_stop(self) -> None:
            """Raise `STOP_SIGNAL` in the child."""
            self.process.terminate()

        def kill(self) -> None:
            """End the child, and the processes that it started."""
            # macOS denies permission if the group holds only dead processes.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)

        def disown(self) -> None:
            """In a fork, close the lifeline, which would let the child outlive its parent."""
            self._lifeline.close()

    def die_with_parent(argument: str) -> None:
        """Have this process, and those that it starts, killed when its parent ends.

        That needs no Python here, so it also ends a simulator that hangs in native code.
        """
        lifeline = int(argument)
        if hasattr(fcntl, "F_SETSIG"):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        else:  # macOS cannot kill when a pipe closes, so a shell in this process group waits.
            watch = "exec 3<&0; (read line <&3; kill -s KILL 0) &"
            subprocess.run(["/bin/sh", "-c", watch], stdin=lifeline, check=True)
