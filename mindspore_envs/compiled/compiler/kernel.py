"""Running the episode logic over a batch: compiled, on one thread or several, or interpreted."""

import functools
from collections.abc import Callable
from time import perf_counter, sleep
from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.compiled.compiler import episodes
from mindspore_envs.compiled.compiler.building import ALONE, FOLLOWING, YIELD
from mindspore_envs.compiled.compiler.rows import Group
from mindspore_envs.compiled.global_generators import DrawWatch
from mindspore_envs.compiled.kernel_calls import KernelCall, address_of
from mindspore_envs.compiled.remedies import remedy_for
from mindspore_envs.core.errors import failure_from
from mindspore_envs.core.nests import Array
from mindspore_envs.core.system import yield_address
from mindspore_envs.core.thread_pool import ThreadPool

# Few enough rows to be still in the cache when those that ended are reset.
_CHUNK = 1024
_CHUNKS_PER_THREAD = 4
# Waking a thread costs a good part of this, so each is given at least so much work.
_SHARE_SECONDS = 100e-6
_SLOW_SECONDS, _QUICK_SECONDS = 250e-6, 60e-6
_TRIAL_STEPS = 3
_NO_IDS = np.zeros(0, np.int64)
_SCRATCH = 1 + _CHUNK
_SPINS = 20_000
# Costly instances are shared this many times sooner, and more finely.
_KEENNESS = 4


class _Job(NamedTuple):
    task: int
    chunk_size: int
    ids: Array
    counters: Array
    following: Array
    failures: list[Exception]


@functools.cache
def _chunk_size_from(start: int) -> int:
    """Return the largest chunk size for which a chunk begins at this row."""
    return next(size for size in range(_CHUNK, 0, -1) if not start % size)


class _Runner:
    # Turns an exception, its instance and the activity into the error that a user sees.
    describe: Callable[[Exception, int, str], Exception] = staticmethod(failure_from)

    def failure(self, error: Exception, cursor: Array, task: int) -> Exception:
        activity = "step" if task & episodes.STEP else "reset" if task else "observe"
        return self.describe(error, int(cursor[0]), activity)


class Interpreter(_Runner):
    def __init__(self, env: object, batch: Group, size: int) -> None:
        self._batch, self._size, self._draws = batch, size, DrawWatch(env)

    def __call__(self, task: int, ids: Array | None) -> None:
        self._draws.run(self._run, task, ids)

    def over(self, task: int, rows: range) -> None:
        self._run(task, np.array(rows))

    def _run(self, task: int, ids: Array | None) -> None:
        cursor, chosen = np.zeros((2, 1), np.int64)
        try:
            with np.errstate(all="ignore"):  # As in a kernel, where the random stream wraps round.
                for index in range(self._size) if ids is None else ids.tolist():
                    episodes.run(self._batch, task, index, index + 1, cursor, chosen)
        except Exception as error:
            if remedy := remedy_for(cause := str(error).partition("\n")[0]):
                error.args = (f"{cause.rstrip('.:')}. {remedy}",)
            raise self.failure(error, cursor, task) from error

    def wait(self) -> None:
        pass

    def close(self) -> None:
        pass


class Kernel(_Runner):
    """Runs a compiled kernel over a batch, in chunks that threads may share.

    Threads take chunks as they come free, so one that wakes late or runs slow holds nobody up.

    Unless `always_threaded`, up to `threads` are used for as long as steps are slow enough. If one
    instance `is_costly`, as a physics simulation is, a subset of the batch is shared too, and
    threads stay awake for a moment after a step, since waking takes as long as an instance does.
    """

    def __init__(
        self,
        function: Any,
        batch: Group,
        size: int,
        threads: int,
        always_threaded: bool,
        is_costly: bool = False,
    ) -> None:
        # The batch owns the memory at these addresses.
        self.function, self._batch, self._size = function, batch, size
        self._addresses = np.array([column.ctypes.data for column in batch.columns()], np.int64)
        self._scratch, self._counters = np.zeros(_SCRATCH, np.int64), np.zeros(2, np.int64)
        self._thread_pool = ThreadPool()
        self._most_threads, self._is_costly = threads, is_costly
        self._keenness = _KEENNESS if is_costly else 1
        self._following = np.zeros(4 if is_costly else 2, np.int64)
        self._threads = threads if always_threaded else 1
        self._adapts = self._threads < threads
        # The times of the latest steps in a row that called for another number of threads.
        self._trials: list[float] = []

    def __call__(self, task: int, ids: Array | None) -> None:
        started = perf_counter()
        rows = _NO_IDS if ids is None else ids
        can_share = task != episodes.OBSERVE if self._is_costly else ids is None
        if self._threads > 1 and can_share:
            self._share(task, rows)
        else:
            counters, scratch = self._counters, self._scratch
            try:
                self.function(
                    self._addresses, task, self._size, _CHUNK, rows, counters, scratch, 0, ALONE
                )
            except Exception as error:
                raise self.failure(error, scratch, task) from None
        seconds = (perf_counter() - started) * self._keenness
        may_change = seconds > _SLOW_SECONDS or self._threads > 1 or self._trials
        if may_change and self._adapts and can_share and task & episodes.STEP:
            self._adapt(seconds)

    def over(self, task: int, rows: range) -> None:
        """Do a task for these rows on the calling thread. Others may do other rows meanwhile."""
        chunk_size, scratch = _chunk_size_from(rows.start), np.empty(_SCRATCH, np.int64)
        counters = np.array([rows.start // chunk_size, 0], np.int64)
        try:
            self.function(
                self._addresses, task, rows.stop, chunk_size, _NO_IDS, counters, scratch, 0, 0
            )
        except Exception as error:
            raise self.failure(error, scratch, task) from None

    def call_over(self, tasks: tuple[int, int], rows: range) -> KernelCall:
        """Describe `over` to a loop of machine code."""
        chunk_size, scratch = _chunk_size_from(rows.start), np.zeros(_SCRATCH, np.int64)
        can_share = len(rows) == self._size and self._most_threads > 1
        return KernelCall(
            address_of(self.function),
            tasks,
            (self._addresses, rows.stop, chunk_size, _NO_IDS, np.zeros(2, np.int64), scratch),
            rows.start // chunk_size,
            lambda error, task: self.failure(error, scratch, task),
            lambda seconds: (
                can_share and (self._threads > 1 or seconds * self._keenness > _SLOW_SECONDS)
            ),
        )

    def _adapt(self, seconds: float) -> None:
        if self._threads_for(seconds) == self._threads:
            self._trials = []
            return
        self._trials.append(seconds)
        if len(self._trials) >= _TRIAL_STEPS:
            # A busy machine makes steps slower, never quicker.
            self._threads, self._trials = self._threads_for(min(self._trials)), []

    def _threads_for(self, seconds: float) -> int:
        if seconds > _SLOW_SECONDS:
            return min(self._most_threads, int(self._threads * seconds / _SHARE_SECONDS))
        return 1 if seconds < _QUICK_SECONDS else self._threads

    def _share(self, task: int, ids: Array) -> None:
        chunks = self._threads * _CHUNKS_PER_THREAD * self._keenness
        # Each call has its own counters, which a helper that comes too late finds used up.
        following = np.zeros(len(self._following), np.int64)
        counters, self._following = self._following, following
        if self._is_costly:
            counters[FOLLOWING], counters[YIELD] = following.ctypes.data, yield_address()
        job = _Job(task, min(_CHUNK, -(-self._size // chunks)), ids, counters, following, [])
        self._thread_pool.offer(functools.partial(self._work, job, 0), self._threads - 1)
        while not self._work(job, _SPINS):
            sleep(1e-4)
        if job.failures:
            raise job.failures[0]

    def _work(self, job: _Job, spins: int) -> bool:
        """Do chunks until none is left. Returns whether all threads have finished theirs."""
        task, chunk_size, ids, counters, _, failures = job
        addresses, size, failed = self._addresses, self._size, 0
        scratch = np.empty(_SCRATCH, np.int64)
        while True:
            try:
                return self.function(
                    addresses, task, size, chunk_size, ids, counters, scratch, failed, spins
                )
            except Exception as error:
                failed = 1
                if not failures:
                    failures.append(self.failure(error, scratch, task))

    def wait(self) -> None:
        """Return once no thread is still at work on a call that was cut short."""
        self._thread_pool.wait()

    def close(self) -> None:
        self._thread_pool.close()
