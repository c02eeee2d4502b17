"""Workers as actors on the Ray cluster that the user has joined."""

import collections
import pickle
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import ray

from mindspore_envs.batch.engine import Engine, Ids, rows_of
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.core.nests import Array, leaves
from mindspore_envs.engines.workers.link import Job, Link, WorkerGone
from mindspore_envs.engines.workers.pool import Pool
from mindspore_envs.engines.workers.shard import Shard
from mindspore_envs.engines.workers.worker import Worker, pack

_CLOSING_SECONDS = 2.0
# How long an actor may wait for a place on a cluster that has no room for it.
_PLACING_SECONDS = 30.0
_RESERVED_BYTES = 2**20


def open_engine(source: Any, options: Options) -> Engine:
    if not ray.is_initialized():
        raise ValueError(
            'backend="ray" runs on the cluster that you have joined, and there is none. Call '
            'ray.init() for one on this machine, or ray.init(address="auto"), before make.'
        )
    return RayPool(source, options)


def _columns_moved_by(name: str, table: Table) -> list[Array]:
    return table.result_columns if name == "step" else table.observation


# Ray spends more on each array than on its bytes, so all travel as one string.
def _joined_bytes(arrays: list[Array]) -> bytes:
    return b"".join([np.ascontiguousarray(array).data.cast("B") for array in arrays])


def _split_bytes(data: bytes, likes: list[Array]) -> Iterator[Array]:
    offset = 0
    for like in likes:
        yield np.ndarray(like.shape, like.dtype, data, offset)
        offset += like.nbytes


def _fill(arrays: list[Array], data: bytes) -> None:
    for array, values in zip(arrays, _split_bytes(data, arrays), strict=True):
        array[...] = values


class _Actor(Worker):
    def report(self) -> bool:
        return self.is_ready

    def answer(self, name: str, ids: Ids, payload: Any) -> tuple[Any, Exception | None]:
        """Run one job, and return `(reply, error)`. Even a rollout takes one message each way."""
        try:
            if name == "step":
                for column, actions in zip(self.engine.table.action, payload, strict=True):
                    column[rows_of(ids)] = actions
                self.engine.step(ids)
            elif name == "roll_out":
                number, inputs, arguments = payload
                buffer = self.runs[number].buffer
                _fill(buffer.inputs, inputs)
                self.execute(name, arguments)
                return _joined_bytes(
                    leaves([buffer.outputs, self.engine.table.result_columns])
                ), None
            else:
                reply = self.execute(name, payload)
                if name not in ("reset", "restart"):
                    return pack(reply, "The result"), None
        except Exception as error:
            return None, error
        columns = _columns_moved_by(name, self.engine.table)
        return _joined_bytes([column[rows_of(ids)] for column in columns]), None


class RayPool(Pool):
    def __init__(self, source: Any, options: Options) -> None:
        self._actor_class = ray.remote(_Actor)
        self._nodes: dict[Shard, str] = {}
        super().__init__(source, options, max(1, int(ray.cluster_resources().get("CPU", 1))))

    def _connect(self, shard: Shard) -> Link:
        self._nodes.pop(shard, None)
        load = collections.Counter(self._nodes.values())
        cores = {
            node["NodeID"]: node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]
        }
        self._nodes[shard] = min(cores, key=lambda node: (load[node] + 0.5) / (cores[node] or 1e-9))
        strategy = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        # Reserving no CPU lets every actor start at once, on a full or a shrunken cluster too.
        # Ray places an actor that reserves nothing at random, hence the token of memory.
        placed = self._actor_class.options(
            num_cpus=0,
            memory=_RESERVED_BYTES,
            scheduling_strategy=strategy(self._nodes[shard], soft=True),
        )
        return RayLink(placed.remote(shard.rows.start), shard, self)

    def _open_worker_table(self, spec: Spec) -> Table:
        return Table(spec, self.size)

    def _open_buffer(self, form: TrajectoryBuffer) -> TrajectoryBuffer:
        return form.allocate(self.size)

    def _ready(self, shards: list[Shard], timeout: float) -> list[Shard]:
        links: dict[Shard, Any] = {shard: shard.link for shard in shards}
        by_reply = {link.replies[0]: shard for shard, link in links.items()}
        ready, waiting = ray.wait(list(by_reply), timeout=min(timeout, _PLACING_SECONDS))
        if not ready:
            return [shard for shard, link in links.items() if link.has_no_place()]
        if waiting:
            ready += ray.wait(waiting, num_returns=len(waiting), timeout=0)[0]
        return [by_reply[reply] for reply in ready]

    def close(self) -> None:
        # After `ray.shutdown` the actors are gone, and any call would start a new cluster.
        if ray.is_initialized():
            super().close()
        self.shards.clear()
        self._nodes.clear()


class RayLink(Link):
    def __init__(self, actor: Any, shard: Shard, pool: Pool) -> None:
        self._actor = actor
        self._shard = shard
        self._pool = pool
        self.replies: collections.deque[Any] = collections.deque()
        self._first_reply, self._asked_at = actor.report.remote(), time.monotonic()
        self._is_unplaced = False

    def _has_started(self) -> bool:
        return bool(ray.wait([self._first_reply], timeout=0)[0])

    def has_no_place(self) -> bool:
        """Return whether the actor has waited too long to start, on a cluster with no room for it.

        Where there is room, a slow start is no fault, since Ray may be installing packages.
        """
        self._is_unplaced = (
            time.monotonic() - self._asked_at >= _PLACING_SECONDS
            and not self._has_started()
            and ray.available_resources().get("memory", 0) < _RESERVED_BYTES
        )
        return self._is_unplaced

    def post(self, job: Job) -> None:
        if not ray.is_initialized():
            raise ValueError(
                "Ray was shut down, and these actors with it. Build a new environment."
            )
        payload: Any
        if job.name == "step":
            payload = [
                column[self._shard.in_batch(job.ids)] for column in self._pool.worker_table.action
            ]
        elif job.name == "roll_out":
            inputs = _joined_bytes(job.run.buffer.part(self._shard.rows).inputs)
            payload = job.run.number, inputs, job.packed_arguments()
        else:
            payload = job.packed_arguments()
        self.replies.append(self._actor.answer.remote(job.name, job.ids, payload))

    def receive(self, job: Job) -> Any:
        if self._is_unplaced:
            raise WorkerGone(
                f"found no place on the cluster in {_PLACING_SECONDS:g} s. It needs 1 MiB of Ray's "
                'resource "memory", and all of that is reserved. End the tasks or actors that hold '
                "it, or add a node"
            )
        try:
            reply, error = ray.get(self.replies.popleft())
        except ray.exceptions.RayError as loss:
            raise WorkerGone(f"was lost: {' '.join(str(loss).split()).rstrip('.')}") from None
        if error:
            raise error
        if not job.moves_instances:
            return pickle.loads(reply)
        if job.name != "roll_out":
            rows = self._shard.in_batch(job.ids)
            columns = _columns_moved_by(job.name, self._pool.worker_table)
            likes = [column[: len(rows)] for column in columns]
            for column, values in zip(columns, _split_bytes(reply, likes), strict=True):
                column[rows] = values
        else:
            buffer = job.run.buffer.part(self._shard.rows)
            table = self._pool.worker_table.part(self._shard.rows)
            _fill(leaves([buffer.outputs, table.result_columns]), reply)
        return None

    def step_began(self, job: Job, job_began: float, step_timeout: float) -> float:
        """Return the time at which the last step would begin if every earlier one took its limit.

        An actor sends nothing during a rollout, so no more is known.
        """
        return job_began + (job.run.num_steps - 1) * step_timeout

    def resync(self, seconds: float) -> bool:
        self.replies.clear()
        try:
            return ray.is_initialized() and ray.get(self._actor.report.remote(), timeout=seconds)
        except ray.exceptions.RayError:
            return False

    def stop(self) -> None:
        if ray.is_initialized():
            if self._has_started():
                ray.wait([self._actor.close.remote()], timeout=_CLOSING_SECONDS)
            ray.kill(self._actor)
