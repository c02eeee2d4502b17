"""Workers in processes of this machine, with the table in shared memory."""

import contextlib
import ctypes
import mmap
import os
import pickle
import secrets
import select
import signal
import subprocess
import sys
import time
from multiprocessing import Pipe
from typing import IO, Any

import numpy as np

from mindspore_envs.batch.engine import Engine
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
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
    "import sys; sys.path[:] = sys.argv[2:];"
    "from mindspore_envs.engines.workers.process_worker import serve;"
    "serve(*map(int, sys.argv[1].split()))"
)
# A simulator's own child can hold a dead worker's pipe open, so silence is checked this often.
_LIVENESS_SECONDS = 1.0
_EXIT_SECONDS = 2.0
_MFD_CLOEXEC = 1
_THREAD_COUNTS = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL")]


def _worker_environment() -> dict[str, str]:
    """One maths thread a worker, unless the user has chosen a number."""
    threads = os.environ.get("OMP_NUM_THREADS", "1")
    return dict.fromkeys(_THREAD_COUNTS, threads) | dict(os.environ)


def _shared_file(name: str) -> IO[bytes]:
    """Anonymous memory: the kernel frees it with its last user, however that one ends."""
    # conda's builds of Python lack `os.memfd_create`.
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor = libc.memfd_create(f"mindspore_envs {name}".encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return open(descriptor, "r+b", 0)


def _mapped(file: IO[bytes], size: int) -> mmap.mmap:
    file.truncate(max(size, os.fstat(file.fileno()).st_size))
    return mmap.mmap(file.fileno(), size)


def open_engine(source: Any, options: Options) -> Engine:
    return ProcessPool(source, options)


class ProcessPool(Pool):
    def __init__(self, source: Any, options: Options) -> None:
        self._memory, self._buffers = _shared_file("table"), _shared_file("buffers")
        self._cores = len(os.sched_getaffinity(0))
        super().__init__(source, options, self._cores)

    def _connect(self, shard: Shard) -> Link:
        return ProcessLink(
            [self._memory.fileno(), self._buffers.fileno()],
            shard.rows.start,
            self.size,
            len(self.shards) <= self._cores,
        )

    def _open_worker_table(self, spec: Spec) -> Table:
        return Table(spec, self.size, lambda size: _mapped(self._memory, size))

    def _open_buffer(self, form: TrajectoryBuffer) -> TrajectoryBuffer:
        return form.allocate(self.size, lambda size: _mapped(self._buffers, size))

    def _ready(self, shards: list[Shard], timeout: float) -> list[Shard]:
        poller, by_pipe = select.poll(), {}
        for shard in shards:
            link: Any = shard.link
            by_pipe[link.reply_pipe] = shard
            poller.register(link.reply_pipe, select.POLLIN)
        if events := poller.poll(1000 * min(timeout, _LIVENESS_SECONDS)):
            return [by_pipe[pipe] for pipe, _ in events]
        links: dict[Shard, Any] = {shard: shard.link for shard in shards}
        return [shard for shard, link in links.items() if link.has_died()]

    def close(self) -> None:
        with self._memory, self._buffers:
            super().close()


class ProcessLink(Link):
    def __init__(self, memories: list[int], first_id: int, batch_size: int, may_spin: bool) -> None:
        commands, self._commands = Pipe(duplex=False)
        self._replies, replies = Pipe(duplex=False)
        parent_pipe, self._parent_pipe = Pipe(duplex=False)
        self.reply_pipe = self._replies.fileno()
        self._is_dead = self._is_half_sent = False
        with commands, replies, parent_pipe, _shared_file("progress") as progress:
            self._progress = memoryview(_mapped(progress, PROGRESS_BYTES)).cast("q")
            files = [end.fileno() for end in (commands, replies, parent_pipe, progress)] + memories
            numbers = " ".join(map(str, [*files, first_id, batch_size, int(may_spin)]))
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, numbers, *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                env=_worker_environment(),
                pass_fds=files,
                start_new_session=True,
            )

    def post(self, job: Job) -> None:
        if job.name != "step":
            if job.name == "roll_out":
                self._progress[HALT] = False
            message = pickle.dumps((job.name, job.packed_arguments()))
        else:
            message = b"" if job.ids is None else STEP + job.ids.astype(np.int32).tobytes()
        self._send(message)

    def _send(self, message: bytes) -> None:
        # A short write reaches a pipe whole or not at all.
        self._is_half_sent = len(message) > select.PIPE_BUF // 2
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
        while tail != token:
            has_more = self._replies.poll(max(0.0, deadline - time.monotonic()))
            if not (data := os.read(self.reply_pipe, 2**16) if has_more else b""):
                return False
            tail = (tail + data)[-len(token) :]
        return True

    def disown(self) -> None:
        # While any process holds `_parent_pipe` open, the worker outlives its parent.
        for pipe in (self._commands, self._replies, self._parent_pipe):
            pipe.close()

    def has_died(self) -> bool:
        self._is_dead = self._process.poll() is not None
        return self._is_dead

    def receive(self, job: Job) -> Any:
        try:
            if self._is_dead and not self._replies.poll():
                raise EOFError
            message = self._replies.recv_bytes()
        except (EOFError, OSError):
            raise self._exit_reason() from None
        if not message:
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
        return WorkerGone(f"exited with code {code}")

    def cursor(self) -> int | None:
        return self._progress[CURSOR]

    def step_began(self, job: Job, job_began: float, step_timeout: float) -> float:
        return max(job_began, self._progress[STEP_BEGAN] / 1e9)

    def halt(self) -> None:
        self._progress[HALT] = True

    def stop(self) -> None:
        self._is_dead = True
        self._process.terminate()  # It closes its instances on the way out, if it still can.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self.disown()
