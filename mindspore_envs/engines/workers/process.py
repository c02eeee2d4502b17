"""Workers in processes of this machine, with the table in shared memory."""

import contextlib
import functools
import os
import pickle
import secrets
import signal
import subprocess
import sys
import time
from multiprocessing import Pipe
from typing import Any

import numpy as np

from mindspore_envs.batch.engine import Engine
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.core import system
from mindspore_envs.engines.workers.link import Job, Link, WorkerGone
from mindspore_envs.engines.workers.pool import Pool
from mindspore_envs.engines.workers.process_worker import (
    CURSOR,
    ECHO,
    HALT,
    PROGRESS_BYTES,
    STEP,
    STEP_BEGAN,
)
from mindspore_envs.engines.workers.shard import Shard

# A fresh interpreter: a fork would inherit MindSpore's threads, and `multiprocessing`'s spawn
# would run the user's script again.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:-1];"
    "from mindspore_envs.engines.workers.process_worker import serve;"
    "serve(sys.argv[-1], *sys.argv[1].split())"
)
# A simulator's own child can hold a dead worker's pipe open, so silence is checked this often.
_LIVENESS_SECONDS = 1.0
_EXIT_SECONDS = 2.0
_THREAD_COUNTS = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL")]


def _worker_environment() -> dict[str, str]:
    """Return a worker's environment variables: one maths thread, unless the user chose a number."""
    threads = os.environ.get("OMP_NUM_THREADS", "1")
    return dict.fromkeys(_THREAD_COUNTS, threads) | dict(os.environ)


def open_engine(source: Any, options: Options) -> Engine:
    return ProcessPool(source, options)


class ProcessPool(Pool):
    def __init__(self, source: Any, options: Options) -> None:
        self._memory, self._buffers = system.SharedMemory("table"), system.SharedMemory("buffers")
        self._cores = system.usable_cores()
        super().__init__(source, options, self._cores)

    def _connect(self, shard: Shard) -> Link:
        return ProcessLink(
            [self._memory.key, self._buffers.key],
            shard.rows.start,
            self.size,
            len(self.shards) <= self._cores,
        )

    def _open_worker_table(self, spec: Spec) -> Table:
        return Table(spec, self.size, functools.partial(system.map_shared, self._memory.key))

    def _open_buffer(self, form: TrajectoryBuffer) -> TrajectoryBuffer:
        return form.allocate(self.size, functools.partial(system.map_shared, self._buffers.key))

    def _ready(self, shards: list[Shard], timeout: float) -> list[Shard]:
        by_pipe = {}
        for shard in shards:
            link: Any = shard.link
            by_pipe[link.replies] = shard
        if pipes := system.readable(by_pipe, min(timeout, _LIVENESS_SECONDS)):
            return [by_pipe[pipe] for pipe in pipes]
        links: dict[Shard, Any] = {shard: shard.link for shard in shards}
        return [shard for shard, link in links.items() if link.has_died()]

    def close(self) -> None:
        with contextlib.closing(self._memory), contextlib.closing(self._buffers):
            super().close()


class ProcessLink(Link):
    """The connection to a worker process: two pipes, and shared memory for its progress."""

    def __init__(self, memories: list[str], first_id: int, batch_size: int, may_spin: bool) -> None:
        commands, self._commands = Pipe(duplex=False)
        self.replies, replies = Pipe(duplex=False)
        self._is_dead = self._is_half_sent = False
        with commands, replies, contextlib.closing(system.SharedMemory("progress")) as progress:
            self._progress = memoryview(system.map_shared(progress.key, PROGRESS_BYTES)).cast("q")
            keys = [progress.key, *memories]
            numbers = [commands.fileno(), replies.fileno(), first_id, batch_size, int(may_spin)]
            settings = " ".join(map(str, [*numbers, *keys]))
            self._child = system.Child(
                [sys.executable, "-c", _BOOT, settings, *map(str, sys.path)],
                [commands, replies],
                keys,
                stdin=subprocess.DEVNULL,
                env=_worker_environment(),
            )
        self._process = self._child.process

    def post(self, job: Job) -> None:
        if job.name != "step":
            if job.name == "roll_out":
                self._progress[HALT] = False
            message = pickle.dumps((job.name, job.packed_arguments()))
        else:
            message = system.BLANK if job.ids is None else STEP + job.ids.astype(np.int32).tobytes()
        self._send(message)

    def _send(self, message: bytes) -> None:
        self._is_half_sent = len(message) > system.ATOMIC_BYTES // 2
        try:  # noqa: SIM105
            self._commands.send_bytes(message)
        except BrokenPipeError:
            pass
        self._is_half_sent = False

    def resync(self, seconds: float) -> bool:
        if self._is_half_sent or self._is_dead:
            return False
        # A reply may have been read in part, so this reads bytes rather than messages.
        token, tail, deadline = secrets.token_bytes(16), b"", time.monotonic() + seconds
        self._send(ECHO + token)
        with contextlib.suppress(EOFError, BrokenPipeError):
            while tail != token and self.replies.poll(max(0.0, deadline - time.monotonic())):
                tail = (tail + system.read_some(self.replies))[-len(token) :]
        return tail == token

    def disown(self) -> None:
        self._commands.close()
        self.replies.close()
        self._child.disown()

    def has_died(self) -> bool:
        self._is_dead = self._process.poll() is not None
        return self._is_dead

    def receive(self, job: Job) -> Any:
        try:
            if self._is_dead and not self.replies.poll():
                raise EOFError
            message = self.replies.recv_bytes()
        except (EOFError, OSError):
            raise self._exit_reason() from None
        if message == system.BLANK:
            return None
        reply, error = pickle.loads(message)
        if error:
            raise error
        return reply

    def _exit_reason(self) -> WorkerGone:
        try:
            code = self._process.wait(2 * _EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return WorkerGone("closed its pipe")
        if code < 0:
            return WorkerGone(f"was ended by signal {-code} ({signal.strsignal(-code)})", -code)
        # Windows reports a crash as a large code, which is known by its hexadecimal form.
        return WorkerGone(f"exited with code {code if code < 2**31 else hex(code)}")

    def cursor(self) -> int | None:
        return self._progress[CURSOR]

    def step_began(self, job: Job, job_began: float, step_timeout: float) -> float:
        return max(job_began, self._progress[STEP_BEGAN] / 1e9)

    def halt(self) -> None:
        self._progress[HALT] = True

    def stop(self) -> None:
        self._is_dead = True
        self._child.ask_to_stop()  # It closes its instances on the way out, if it still can.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._child.kill()
        self._process.wait()
        self.disown()
