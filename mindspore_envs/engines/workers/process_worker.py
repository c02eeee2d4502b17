"""The main loop of a worker process."""

import contextlib
import functools
import pickle
import signal
import sys
import time

import numpy as np

from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.core import system
from mindspore_envs.engines.workers.worker import Worker, pack

# A command is blank (step all), STEP and int32 ids (step those), ECHO and a token, or a pickle.
STEP, ECHO = b"s", b"e"
# A worker and its pool share three integers: the instance that is running, the time in nanoseconds
# at which a rollout began its current step, and whether the pool wants that rollout halted.
CURSOR, STEP_BEGAN, HALT = range(3)
PROGRESS_BYTES = 3 * 8
# Long enough for the slower worker to finish, and for a graph to come round to its next step.
_SPIN_SECONDS = 1e-3


class _SharedMemoryWorker(Worker):
    def __init__(
        self, first_id: int, batch_size: int, progress: str, memory: str, buffers: str
    ) -> None:
        self._progress = memoryview(system.map_shared(progress, PROGRESS_BYTES)).cast("q")
        super().__init__(first_id, self._progress)
        self._memory, self._buffers = memory, buffers
        self._batch_size = batch_size

    def open_table(self, spec: Spec) -> Table:
        whole = Table(spec, self._batch_size, functools.partial(system.map_shared, self._memory))
        return whole.part(self._own_rows())

    def open_buffer(self, form: TrajectoryBuffer) -> TrajectoryBuffer:
        whole = form.allocate(self._batch_size, functools.partial(system.map_shared, self._buffers))
        return whole.part(self._own_rows())

    def _own_rows(self) -> slice:
        return slice(self.first_id, self.first_id + self.engine.size)

    def heartbeat(self) -> bool:
        self._progress[STEP_BEGAN] = time.monotonic_ns()
        return not self._progress[HALT]

    def close(self) -> None:
        signal.signal(system.STOP_SIGNAL, signal.SIG_IGN)
        super().close()

    def answer(self, message: bytes) -> bytes:
        try:
            if message == system.BLANK:
                self.engine.step(None)
            elif message.startswith(STEP):
                self.engine.step(np.frombuffer(message[1:], np.int32))
            elif message.startswith(ECHO):
                return message if self.is_ready else system.BLANK
            elif (reply := self.execute(*pickle.loads(message))) is not None:
                return pack((reply, None), "The result")
        except Exception as error:
            return pickle.dumps((None, error))
        return system.BLANK


def _spin(commands: system.PipeEnd) -> None:
    """Poll for the next command for a moment, before the caller blocks on the pipe.

    Waking a sleeping core can cost as much as a step. The core is yielded to whoever else wants it.
    """
    deadline = time.perf_counter() + _SPIN_SECONDS
    while not system.readable((commands,), 0) and time.perf_counter() < deadline:
        system.yield_core()


def serve(parent: str, *settings: str) -> None:
    """Answer the pool's commands until it closes this worker, or goes away."""
    system.die_with_parent(parent)
    del sys.argv[1:]
    signal.signal(system.STOP_SIGNAL, lambda *_: sys.exit(128 + system.STOP_SIGNAL))
    commands, replies, first_id, batch_size, may_spin = map(int, settings[:5])
    inbound = system.open_pipe(commands, writable=False)
    outbound = system.open_pipe(replies, readable=False)
    worker = _SharedMemoryWorker(first_id, batch_size, *settings[5:])
    try:
        with contextlib.suppress(EOFError, BrokenPipeError):
            while True:
                outbound.send_bytes(worker.answer(inbound.recv_bytes()))
                if worker.is_closed:
                    return
                if may_spin:
                    _spin(inbound)
    finally:
        worker.close()
