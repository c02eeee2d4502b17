"""The main loop of a worker process."""

import contextlib
import fcntl
import mmap
import os
import pickle
import select
import signal
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.engines.workers.worker import Worker, pack

# A command is empty (step all), STEP and int32 ids (step those), ECHO and a token, or a pickle.
STEP, ECHO = b"s", b"e"
# A worker and its pool share three integers: the instance that is running, the time in nanoseconds
# at which a rollout began its current step, and whether the pool wants that rollout left.
CURSOR, STEP_BEGAN, HALT = range(3)
PROGRESS_BYTES = 3 * 8
_SPIN_SECONDS = 300e-6


class _SharedMemoryWorker(Worker):
    def __init__(
        self, progress: int, memory: int, buffers: int, first_id: int, batch_size: int
    ) -> None:
        self._progress = memoryview(mmap.mmap(progress, PROGRESS_BYTES)).cast("q")
        super().__init__(first_id, self._progress)
        self._memory, self._buffers = memory, buffers
        self._batch_size = batch_size

    def open_table(self, spec: Spec) -> Table:
        whole = Table(spec, self._batch_size, lambda size: mmap.mmap(self._memory, size))
        return whole.part(self._own_rows())

    def open_buffer(self, form: TrajectoryBuffer) -> TrajectoryBuffer:
        whole = form.allocate(self._batch_size, lambda size: mmap.mmap(self._buffers, size))
        return whole.part(self._own_rows())

    def _own_rows(self) -> slice:
        return slice(self.first_id, self.first_id + self.engine.size)

    def heartbeat(self) -> bool:
        self._progress[STEP_BEGAN] = time.monotonic_ns()
        return not self._progress[HALT]

    def close(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        super().close()

    def answer(self, message: bytes) -> bytes:
        try:
            if not message:
                self.engine.step(None)
            elif message.startswith(STEP):
                self.engine.step(np.frombuffer(message[1:], np.int32))
            elif message.startswith(ECHO):
                return message if self.is_ready else b""
            elif (reply := self.execute(*pickle.loads(message))) is not None:
                return pack((reply, None), "The result")
        except Exception as error:
            return pickle.dumps((None, error))
        return b""


def _die_with_parent(parent_pipe: int) -> None:
    """Have the kernel kill this process group when the parent's end of the pipe closes.

    That needs no thread and no Python, so it also ends a simulator that hangs in native code.
    """
    fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(parent_pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)


def _spin(poller: Any) -> None:
    """Waking a sleeping core can cost as much as a step. Whoever else wants this one gets it."""
    deadline = time.monotonic() + _SPIN_SECONDS
    while not poller.poll(0) and time.monotonic() < deadline:
        os.sched_yield()


def serve(commands: int, replies: int, parent_pipe: int, *settings: int) -> None:
    _die_with_parent(parent_pipe)
    del sys.argv[1:]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    inbound, outbound = Connection(commands, writable=False), Connection(replies, readable=False)
    *shared, may_spin = settings
    worker, poller = _SharedMemoryWorker(*shared), select.poll()
    poller.register(commands, select.POLLIN)
    try:
        with contextlib.suppress(EOFError, BrokenPipeError):
            while True:
                outbound.send_bytes(worker.answer(inbound.recv_bytes()))
                if worker.is_closed:
                    return
                if may_spin:
                    _spin(poller)
    finally:
        worker.close()
