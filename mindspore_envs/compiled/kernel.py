"""Running the episode logic over a batch: compiled, on one thread or several, or interpreted."""

import functools
import hashlib
import time
import uuid
from concurrent import futures
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from mindspore_envs.compiled import episodes
from mindspore_envs.compiled.functions import compilable, refusal
from mindspore_envs.compiled.machine import take_ticket
from mindspore_envs.compiled.row_types import BATCH_TYPES, first_row, row_type
from mindspore_envs.compiled.rows import Group
from mindspore_envs.errors import failure_from
from mindspore_envs.nests import Array

# Few enough rows to be still in the cache when those that ended are reset.
_CHUNK = 512
# Waking a thread costs a good part of this.
_WORTH_THREADS_SECONDS = 250e-6
_TRIAL_STEPS = 3
_NO_IDS = np.zeros(0, np.int64)
_SIGNATURE = "void(i8[::1], i8, i8, i8[::1], i8[::1], i8[::1])"
_run = compilable(episodes.run)


class Interpreter:
    def __init__(self, batch: Group, size: int) -> None:
        self._batch, self._size = batch, size

    def __call__(self, task: int, ids: Array | None) -> None:
        cursor, chosen = np.zeros((2, 1), np.int64)
        try:
            with np.errstate(over="ignore"):  # The random stream wraps round by design.
                for index in range(self._size) if ids is None else ids.tolist():
                    episodes.run(self._batch, task, index, index + 1, cursor, chosen)
        except Exception as error:
            raise _failure(error, cursor, task) from error

    def close(self) -> None:
        pass


class Kernel:
    """Threads take chunks as they come free, so a slow core holds nobody up.

    Unless `always_threaded`, they are used only if the first steps were slow enough to need it.
    """

    def __init__(self, batch: Group, size: int, threads: int, always_threaded: bool) -> None:
        self._batch, self._size = batch, size
        self.function = _compile(batch)
        self._addresses = np.array([column.ctypes.data for column in batch.columns()], np.int64)
        # The ticket counter, and then each thread's cursor and list, on cache lines of their own.
        self._tickets, *self._scratch = np.zeros((1 + threads, 16 + _CHUNK), np.int64)
        self._helpers = futures.ThreadPoolExecutor(threads, "mindspore_envs")
        self._is_threaded = always_threaded and threads > 1
        self._trials: list[float] | None = None if always_threaded or threads == 1 else []

    def __call__(self, task: int, ids: Array | None) -> None:
        self._tickets[0] = 0
        if ids is not None:
            self._work(task, ids, 0)
        elif self._is_threaded:
            self._share(task)
        elif self._trials is None or task > episodes.STEP_AND_RESET:
            self._work(task, _NO_IDS, 0)
        else:
            started = time.perf_counter()
            self._work(task, _NO_IDS, 0)
            self._trials.append(time.perf_counter() - started)
            if len(self._trials) == _TRIAL_STEPS:
                is_slow = min(self._trials) > _WORTH_THREADS_SECONDS
                self._is_threaded, self._trials = is_slow and self._size > _CHUNK, None

    def _share(self, task: int) -> None:
        threads = range(1, len(self._scratch))
        jobs = [self._helpers.submit(self._work, task, _NO_IDS, thread) for thread in threads]
        try:
            self._work(task, _NO_IDS, 0)
        finally:
            errors = [job.exception() for job in jobs if not job.cancel()]
        for error in filter(None, errors):
            raise error

    def _work(self, task: int, ids: Array, thread: int) -> None:
        scratch = self._scratch[thread]
        try:
            self.function(self._addresses, task, self._size, ids, self._tickets, scratch)
        except Exception as error:
            raise _failure(error, scratch, task) from error

    def close(self) -> None:
        self._helpers.shutdown()


def _failure(error: Exception, cursor: Array, task: int) -> Exception:
    return failure_from(error, int(cursor[0]), "step" if task < episodes.RESET else "reset")


def _compile(batch: Group) -> Any:
    env = batch.members["env"].owner  # type: ignore[union-attr]
    # A user's code may read anything, so only ours is known to be the same from run to run.
    is_built_in = type(env).__module__.startswith(f"{__package__}.")
    tag = _digest(env, batch) if is_built_in else uuid.uuid4().hex
    if tag not in BATCH_TYPES:
        BATCH_TYPES[tag] = row_type(batch, tag)
    try:
        return _kernel_for(tag, is_built_in)
    except (NumbaError, UnsupportedBytecodeError) as error:
        raise refusal(error, type(env)) from None


def _digest(env: Any, batch: Group) -> str:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    forms = [(column.dtype, column.shape[1:]) for column in batch.columns()]
    declared = list(batch.members["declared"].members)  # type: ignore[union-attr]
    description = repr((type(env), env.config, forms, declared)).encode()
    return hashlib.sha256(b"".join([description, *sources])).hexdigest()[:24]


@functools.cache
def _kernel_for(tag: str, is_cached: bool) -> Any:
    def kernel(
        addresses: Array, task: int, size: int, ids: Array, tickets: Array, scratch: Array
    ) -> None:
        batch = first_row(tag, addresses)  # type: ignore[call-arg]
        while True:
            ticket = take_ticket(tickets)  # type: ignore[call-arg]
            if len(ids):
                if ticket >= len(ids):
                    return
                start, stop = ids[ticket], ids[ticket] + 1
            else:
                start, stop = ticket * _CHUNK, min(size, (ticket + 1) * _CHUNK)
                if start >= size:
                    return
            _run(batch, task, start, stop, scratch[:1], scratch[8:])

    # numba names cache files and symbols after this, and two kernels must not share either.
    kernel.__qualname__ = f"kernel_{tag}"
    return numba.njit(_SIGNATURE, nogil=True, cache=is_cached)(kernel)
