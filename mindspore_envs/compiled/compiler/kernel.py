"""Running the episode logic over a batch: compiled, on one thread or several, or interpreted."""

import functools
import hashlib
import queue
import threading
import time
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from mindspore_envs.compiled.compiler import episodes
from mindspore_envs.compiled.compiler.functions import LIBRARY_FOLDER, compilable, refusal
from mindspore_envs.compiled.compiler.intrinsics import add_atomically
from mindspore_envs.compiled.compiler.row_types import BATCH_TYPES, first_row, row_type
from mindspore_envs.compiled.compiler.rows import Group
from mindspore_envs.core.errors import failure_from
from mindspore_envs.core.nests import Array

# Few enough rows to be still in the cache when those that ended are reset.
_CHUNK = 1024
# Waking a thread costs a good part of this.
_WORTH_THREADS_SECONDS = 250e-6
_TRIAL_STEPS = 3
_NO_IDS = np.zeros(0, np.int64)
_SIGNATURE = "b1(i8[::1], i8, i8, i8[::1], i8[::1], i8[::1], i8, i8)"
_SCRATCH = 1 + _CHUNK
_PATIENCE = 20_000
_TAKEN, _FINISHED = range(2)
_run = compilable(episodes.run)


class _Job(NamedTuple):
    task: int
    ids: Array
    counters: Array
    failures: list[Exception]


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
    """Threads take chunks as they come free, so one that wakes late or runs slow holds nobody up.

    Unless `always_threaded`, they are used only if the first steps were slow enough to need it.
    With `sources`, the files that hold all the environment's code, the kernel is cached on disk.
    """

    def __init__(
        self,
        batch: Group,
        size: int,
        threads: int,
        always_threaded: bool,
        sources: list[Path] | None,
    ) -> None:
        self._batch, self._size = batch, size
        self.function = _compile(batch, sources)
        self._addresses = np.array([column.ctypes.data for column in batch.columns()], np.int64)
        self._scratch = np.zeros(_SCRATCH, np.int64)
        self._helpers: list[queue.SimpleQueue[Any]] = []
        self._spare_threads = min(threads, -(-size // _CHUNK)) - 1
        self._trials: list[float] = []
        if always_threaded:
            self._start_helpers()

    def __call__(self, task: int, ids: Array | None) -> None:
        # Each call has its own counters, which a helper that comes too late finds used up.
        job = _Job(task, _NO_IDS if ids is None else ids, np.zeros(2, np.int64), [])
        if ids is None:
            for helper in self._helpers:
                helper.put(job)
        started = time.perf_counter()
        while not self._work(job, self._scratch, _PATIENCE):
            time.sleep(1e-4)
        if job.failures:
            raise job.failures[0]
        if self._spare_threads and ids is None and task & episodes.STEP:
            self._trials.append(time.perf_counter() - started)
            if self._trials[-1] < _WORTH_THREADS_SECONDS:
                self._spare_threads = 0
            elif len(self._trials) == _TRIAL_STEPS:
                self._start_helpers()

    def _work(self, job: _Job, scratch: Array, patience: int) -> bool:
        """Do chunks until none is left. Returns whether all threads have finished theirs."""
        task, ids, counters, failures = job
        failed = 0
        while True:
            try:
                return self.function(
                    self._addresses, task, self._size, ids, counters, scratch, failed, patience
                )
            except Exception as error:
                failed = 1
                if not failures:
                    failures.append(_failure(error, scratch, task))

    def _start_helpers(self) -> None:
        self._helpers = [queue.SimpleQueue() for _ in range(self._spare_threads)]
        self._spare_threads = 0
        for jobs in self._helpers:
            threading.Thread(target=self._help, args=(jobs,), daemon=True).start()

    def _help(self, jobs: "queue.SimpleQueue[_Job | None]") -> None:
        scratch = np.zeros(_SCRATCH, np.int64)
        while job := jobs.get():
            self._work(job, scratch, 0)

    def close(self) -> None:
        for helper in self._helpers:
            helper.put(None)


def _failure(error: Exception, cursor: Array, task: int) -> Exception:
    return failure_from(error, int(cursor[0]), "step" if task & episodes.STEP else "reset")


def _compile(batch: Group, sources: list[Path] | None) -> Any:
    env = batch.members["env"].owner  # type: ignore[union-attr]
    tag = _digest(env, batch, sources) if sources else uuid.uuid4().hex
    if tag not in BATCH_TYPES:
        BATCH_TYPES[tag] = row_type(batch, tag)
    try:
        return _kernel_for(tag, bool(sources))
    except (NumbaError, UnsupportedBytecodeError) as error:
        raise refusal(error, type(env)) from None


def _digest(env: Any, batch: Group, own_files: list[Path]) -> str:
    files = sorted(LIBRARY_FOLDER.rglob("*.py")) + own_files
    sources = [path.read_bytes() for path in files]
    forms = [(column.dtype, column.shape[1:]) for column in batch.columns()]
    declared = list(batch.members["declared"].members)  # type: ignore[union-attr]
    description = repr((type(env), env.config, forms, declared)).encode()
    return hashlib.sha256(b"".join([description, *sources])).hexdigest()[:24]


@functools.cache
def _kernel_for(tag: str, is_cached: bool) -> Any:
    def kernel(
        addresses: Array,
        task: int,
        size: int,
        ids: Array,
        counters: Array,
        scratch: Array,
        failed: int,
        patience: int,
    ) -> bool:
        batch = first_row(tag, addresses)
        chunks = len(ids) or -(-size // _CHUNK)
        add_atomically(counters, _FINISHED, failed)
        while True:
            chunk = add_atomically(counters, _TAKEN, 1)
            if chunk >= chunks:
                break
            start = ids[chunk] if len(ids) else chunk * _CHUNK
            stop = start + 1 if len(ids) else min(size, start + _CHUNK)
            _run(batch, task, start, stop, scratch[:1], scratch[1:])
            add_atomically(counters, _FINISHED, 1)
        # The last chunk is a few microseconds from done: far less than sleeping and waking.
        for _ in range(patience):  # noqa: SIM110
            if add_atomically(counters, _FINISHED, 0) == chunks:
                return True
        return False

    # numba names cache files and symbols after this, and two kernels must not share either.
    kernel.__qualname__ = f"kernel_{tag}"
    return numba.njit(_SIGNATURE, nogil=True, cache=is_cached)(kernel)
