"""Workers as actors on the Ray cluster that the user has joined."""

import collections
import math
import pickle
from typing import Any

import numpy as np
import ray

from mindspore_envs.batch.engine import Engine, Ids, rows_of
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.core.nests import Array
from mindspore_envs.engines.workers.lane import Lane
from mindspore_envs.engines.workers.link import Gone, Job, Link
from mindspore_envs.engines.workers.pool import Pool
from mindspore_envs.engines.workers.worker import Worker, pack

_CLOSING_SECONDS = 2.0


def open_engine(source: Any, options: Options) -> Engine:
    if not ray.is_initialized():
        raise ValueError(
            'backend="ray" runs on the cluster that you have joined, and there is none. Call '
            'ray.init() for one on this machine, or ray.init(address="auto"), before make.'
        )
    return RayPool(source, options)


def _columns_moved_by(name: str, table: Table) -> list[Array]:
    return table.result_columns if name == "step" else table.observation


class _Actor(Worker):
    def report(self) -> bool:
        return self.is_ready

    def answer(self, name: str, ids: Ids, payload: Any) -> tuple[Any, Exception | None]:
        """One message each way. A step's payload is its actions, and its reply the rows."""
        try:
            if name == "step":
                for column, actions in zip(self.engine.table.action, payload, strict=True):
                    column[rows_of(ids)] = actions
                self.engine.step(ids)
            else:
                reply = self.obey(name, payload)
                if name not in ("reset", "restart"):
                    return pack(reply, "The result"), None
        except Exception as error:
            return None, error
        # Ray spends more on each array than on its bytes, so all travel as one string.
        columns = _columns_moved_by(name, self.engine.table)
        return b"".join([column[rows_of(ids)].tobytes() for column in columns]), None


class RayPool(Pool):
    def __init__(self, source: Any, options: Options) -> None:
        self._actor_class = ray.remote(_Actor)
        self._nodes: dict[Lane, str] = {}
        super().__init__(source, options, max(1, int(ray.cluster_resources().get("CPU", 1))))

    def _connect(self, lane: Lane) -> Link:
        self._nodes.pop(lane, None)
        load = collections.Counter(self._nodes.values())
        cores = {
            node["NodeID"]: node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]
        }
        self._nodes[lane] = min(cores, key=lambda node: (load[node] + 0.5) / (cores[node] or 1e-9))
        place = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        # Reserving no CPU lets every actor start at once, on a full or a shrunken cluster too.
        # Ray places an actor that reserves nothing at random, hence the token of memory.
        placed = self._actor_class.options(
            num_cpus=0, memory=2**20, scheduling_strategy=place(self._nodes[lane], soft=True)
        )
        return RayLink(placed.remote(lane.rows.start), lane, self)

    def _open_inbox(self, spec: Spec) -> Table:
        return Table(spec, self.size)

    def _ready(self, lanes: list[Lane], timeout: float) -> list[Lane]:
        links: dict[Lane, Any] = {lane: lane.link for lane in lanes}
        by_reply = {link.replies[0]: lane for lane, link in links.items()}
        ready, waiting = ray.wait(list(by_reply), timeout=None if timeout == math.inf else timeout)
        if ready and waiting:
            ready += ray.wait(waiting, num_returns=len(waiting), timeout=0)[0]
        return [by_reply[reply] for reply in ready]

    def close(self) -> None:
        # After `ray.shutdown` the actors are gone, and any call would start a new cluster.
        if ray.is_initialized():
            super().close()
        self.lanes.clear()
        self._nodes.clear()


class RayLink(Link):
    def __init__(self, actor: Any, lane: Lane, pool: Pool) -> None:
        self._actor = actor
        self._lane = lane
        self._pool = pool
        self.replies: collections.deque[Any] = collections.deque()

    def post(self, job: Job) -> None:
        if not ray.is_initialized():
            raise ValueError(
                "Ray was shut down, and these actors with it. Build a new environment."
            )
        payload: Any
        if job.name == "step":
            payload = [column[self._lane.in_batch(job.ids)] for column in self._pool.inbox.action]
        else:
            payload = job.packed_arguments()
        self.replies.append(self._actor.answer.remote(job.name, job.ids, payload))

    def receive(self, job: Job) -> Any:
        try:
            reply, error = ray.get(self.replies.popleft())
        except ray.exceptions.RayError as loss:
            raise Gone(f"was lost: {' '.join(str(loss).split()).rstrip('.')}") from None
        if error:
            raise error
        if not job.moves_instances:
            return pickle.loads(reply)
        rows, offset = self._lane.in_batch(job.ids), 0
        for column in _columns_moved_by(job.name, self._pool.inbox):
            values: Array = np.ndarray((len(rows), *column.shape[1:]), column.dtype, reply, offset)
            column[rows] = values
            offset += values.nbytes
        return None

    def resync(self, seconds: float) -> bool:
        self.replies.clear()
        try:
            return ray.is_initialized() and ray.get(self._actor.report.remote(), timeout=seconds)
        except ray.exceptions.RayError:
            return False

    def stop(self) -> None:
        if ray.is_initialized():
            ray.wait([self._actor.close.remote()], timeout=_CLOSING_SECONDS)
            ray.kill(self._actor)
