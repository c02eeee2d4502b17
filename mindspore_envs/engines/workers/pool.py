"""A batch that is split among workers. A subclass chooses how jobs reach them."""

import abc
import collections
import contextlib
import dataclasses
import itertools
import logging
import math
import time
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from mindspore_envs.batch.engine import Ids
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.rollouts import RolloutPlan, RolloutRunner
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.core.errors import EnvFailure, NotResumed, WorkerLost
from mindspore_envs.core.interrupts import stop_if_asked_twice
from mindspore_envs.core.seeds import Seeds
from mindspore_envs.engines.python.journal import Record
from mindspore_envs.engines.python.resuming import Resumable
from mindspore_envs.engines.python.sources import factories_for
from mindspore_envs.engines.workers.link import Job, Link, WorkerGone
from mindspore_envs.engines.workers.restarts import ConfirmedRows
from mindspore_envs.engines.workers.shard import Shard
from mindspore_envs.engines.workers.worker import pack

_log = logging.getLogger("mindspore_envs")
# The time for steps in flight to end, at a close or after an interrupt, and for instances to close.
_FINISHING_SECONDS = 2.0
_CLOSING_SECONDS = 30.0
# How often a wait checks whether it has been asked to stop.
_HALTING_SECONDS = 0.2
# How long a step listens to its first worker alone.
_FIRST_REPLY_SECONDS = 0.002


@dataclasses.dataclass(eq=False)
class _PoolRunner:
    """A `RolloutRunner` whose plan every worker holds, under `number`."""

    pool: "Pool"
    number: int
    num_steps: int
    buffer: TrajectoryBuffer

    def roll_out(self, request: Any) -> None:
        self.pool.roll_out(self, request)


class Pool(Resumable):
    """The base of engines that split a batch among workers. It handles timeouts and restarts.

    Workers read actions from `worker_table`, and write results to it. Without restarts, that is
    `table` itself.
    """

    worker_table: Table

    def __init__(self, source: Any, options: Options, usable_cores: int) -> None:
        super().__init__(options.size)
        count = min(options.num_workers or usable_cores, self.size)
        factories = factories_for(source, options)
        bounds = [-(-self.size * index // count) for index in range(count + 1)]
        self.shards = []
        for rows in map(range, bounds, bounds[1:]):
            packed = pack((factories[rows.start : rows.stop], options), "source and wrappers")
            self.shards.append(Shard(rows, packed, options.step_timeout))
        self._owners = [shard for shard in self.shards for _ in shard.env_ids]
        self._runs: weakref.WeakValueDictionary[int, _PoolRunner] = weakref.WeakValueDictionary()
        self._run_numbers = itertools.count()
        self._restarts_left = 0
        self._confirmed: ConfirmedRows | None = None
        try:
            self._start(options)
        except BaseException:
            with contextlib.suppress(Exception):
                self.close()
            raise

    @abc.abstractmethod
    def _connect(self, shard: Shard) -> Link:
        """Start a worker, without waiting for it."""

    @abc.abstractmethod
    def _open_worker_table(self, spec: Spec) -> Table: ...

    @abc.abstractmethod
    def _open_buffer(self, form: TrajectoryBuffer) -> TrajectoryBuffer:
        """Allocate the buffer in which a rollout's results arrive. Buffers may share memory."""

    @abc.abstractmethod
    def _ready(self, shards: list[Shard], timeout: float) -> list[Shard]:
        """Return the shards whose oldest job has a reply, or whose worker is gone.

        It waits up to `timeout` seconds for one, and may return early with none.
        """

    def _start(self, options: Options) -> None:
        for shard in self.shards:
            shard.link = self._connect(shard)
        builds = [(shard, Job("build", arguments=(shard.packed_sources,))) for shard in self.shards]
        self.spec = self._worker_spec = self._run(builds)[0]
        self.table = self.worker_table = self._open_worker_table(self.spec)
        self._run([(shard, Job("join", arguments=(self.spec,))) for shard in self.shards])
        if options.max_restarts:
            self._restarts_left = options.max_restarts
            self._confirmed = ConfirmedRows(
                self.worker_table, self.spec, self.size, options.resets_itself
            )
            self.spec, self.table = self._confirmed.spec, self._confirmed.table
        self.enable_saving(options)

    def _split(self, ids: Ids) -> list[tuple[Shard, Ids]]:
        """Group ids by shard, counted from each shard's first instance. `None` means all."""
        if ids is None:
            return [(shard, None) for shard in self.shards]
        groups = collections.defaultdict(list)
        for row in ids.tolist():
            shard = self._owners[row]
            groups[shard].append(row - shard.rows.start)
        return [
            (shard, None if len(rows) == len(shard.env_ids) else np.array(rows))
            for shard, rows in groups.items()
        ]

    def seed(self, seeds: Seeds) -> None:
        for shard in self.shards:
            shard.seed(seeds[shard.rows])

    def check_reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        pack(options, "options")
        self.check_can_be_saved(options)

    def reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        self._run([(shard, Job("reset", rows, (options,))) for shard, rows in self._split(ids)])

    def step(self, ids: Ids) -> None:
        shards = self._start_steps(ids, is_sent=False)
        if len(shards) > 1:
            # Woken by whichever worker ends first, this thread may take the core of one that has
            # not. The first to be started is seldom the last to end.
            self._take_replies(shards[:1], _FIRST_REPLY_SECONDS)
        self._wait_for([shard for shard in shards if shard.jobs])

    def send(self, ids: Ids) -> None:
        self._start_steps(ids, is_sent=True)

    def _start_steps(self, ids: Ids, is_sent: bool) -> list[Shard]:
        parts = self._split(ids)
        for shard, rows in parts:
            if self._confirmed:
                self._confirmed.copy_actions(shard.in_batch(rows))
            shard.post(Job("step", rows, is_sent=is_sent))
        return [shard for shard, _ in parts]

    @property
    def largest_share(self) -> int:
        return max(len(shard.env_ids) for shard in self.shards)

    def load(self, plan: RolloutPlan) -> RolloutRunner:
        buffer = self._open_buffer(plan.form())
        run = _PoolRunner(self, next(self._run_numbers), plan.num_steps, buffer)
        kept = {key: value for key, value in self.shards[0].plans.items() if key in self._runs}
        plans = kept | {run.number: pack(plan, "The policy")}
        self._run([(shard, Job("load", arguments=(plans,))) for shard in self.shards])
        self._runs[run.number] = run
        for shard in self.shards:
            shard.plans = plans
        return run

    def roll_out(self, run: _PoolRunner, request: Any) -> None:
        self._run(
            [
                (shard, Job("roll_out", None, (run.number, request), run=run))
                for shard in self.shards
            ]
        )

    def collect(self, timeout: float | None) -> list[int]:
        if not self.finished:
            stop_if_asked_twice()
            seconds = _HALTING_SECONDS if timeout is None else min(timeout, _HALTING_SECONDS)
            self._take_replies(self.shards, seconds)
        return super().collect(timeout)

    def abandon(self) -> None:
        super().abandon()
        for shard in self.shards:
            shard.abandon()

    def recover(self) -> None:
        self.abandon()
        for shard in self.shards:
            shard.recover(_FINISHING_SECONDS)

    def disown(self) -> None:
        for shard in self.shards:
            if shard.link:
                shard.link.disown()

    def _run(self, jobs: list[tuple[Shard, Job]]) -> list[Any]:
        """Post these jobs, wait for them all, and return their replies or raise the first error."""
        for shard, job in jobs:
            self._post(shard, [job])
        self._wait_for([shard for shard, _ in jobs])
        for _, job in jobs:
            if job.error:
                raise job.error
        return [job.reply for _, job in jobs]

    def _post(self, shard: Shard, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if not shard.link:
                shard.rebuild(self._connect(shard), self._worker_spec)
            shard.post(job)

    def _wait_for(self, shards: list[Shard]) -> None:
        while shards:
            if self.is_halted:
                raise InterruptedError
            stop_if_asked_twice()
            self._take_replies(shards, _HALTING_SECONDS)
            shards = [shard for shard in shards if shard.jobs]

    def _take_replies(self, shards: list[Shard], timeout: float) -> None:
        """Take the replies that have come, waiting up to `timeout` for the first."""
        shards = [shard for shard in shards if shard.jobs]
        now = time.monotonic()
        timeout = max(0.0, min(timeout, *[shard.deadline - now for shard in shards]))
        ready = self._ready(shards, timeout)
        for shard in ready:
            self._receive(shard)
        for shard in shards:
            # `now` is from before the wait, so this worker was asked after its time was up.
            if shard not in ready and shard.is_late(now):
                self._replace_worker(
                    shard, shard.describe(WorkerGone("gave no answer within step_timeout"))
                )

    def _receive(self, shard: Shard) -> None:
        job = shard.jobs[0]
        try:
            job.reply = shard.receive()
        except WorkerGone as gone:
            self._replace_worker(shard, shard.describe(gone))
        except Exception as error:
            if job.name == "rebuild":
                problem = f"A worker could not be rebuilt. {error}"
                self._replace_worker(shard, WorkerLost(problem, **vars(error)))
            elif isinstance(error, EnvFailure) and self._may_restart(job):
                self._replace_worker(shard, error)
            else:
                shard.drop_oldest()
                job.error = error
                if job.moves_instances and not job.is_abandoned:
                    raise
        else:
            if job.moves_instances and not job.is_abandoned:
                if self._confirmed and job.run:
                    lost = shard.env_ids[list(job.seeds or ())]
                    self._confirmed.take_rollout(job.run.buffer, shard.env_ids, lost)
                elif self._confirmed:
                    self._confirmed.take(job.name, shard.in_batch(job.ids))
                if job.is_sent:
                    self.finished += shard.in_batch(job.ids).tolist()

    def _may_restart(self, job: Job) -> bool:
        return job.moves_instances and bool(self._restarts_left) and not job.is_abandoned

    def _replace_worker(self, shard: Shard, failure: Exception) -> None:
        """Replace a worker and repeat its jobs, or raise if that is not allowed."""
        matters = not shard.jobs[0].is_abandoned
        undone = shard.stop()
        if matters:
            if not self._restarts_left:
                if self._confirmed and isinstance(failure, EnvFailure):
                    failure.args = (f"max_restarts is used up. {failure}",)
                raise failure
            self._restarts_left -= 1
            _log.warning("Restarting a worker (%d restarts left). %s", self._restarts_left, failure)
        self._post(shard, undone)

    def _ask_all(self, *arguments: Any) -> list[Any]:
        jobs = [(shard, Job("ask", arguments=arguments)) for shard in self.shards]
        return [value for values in self._run(jobs) for value in values]

    def _ask_about(self, ids: Ids, *arguments: Any) -> list[Any]:
        """Call a method of the workers' engines, and return its value for each of `ids`.

        The method is named by the first argument, and takes the ids last.
        """
        parts = self._split(ids)
        replies = self._run(
            [(shard, Job("ask", None, (*arguments, rows))) for shard, rows in parts]
        )
        by_id = {
            env_id: value
            for (shard, rows), values in zip(parts, replies, strict=True)
            for env_id, value in zip(shard.in_batch(rows).tolist(), values, strict=True)
        }
        return [by_id[env_id] for env_id in self.listed(ids)]

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], ids: Ids) -> list[Any]:
        pack((args, kwargs), "The arguments")
        return self._ask_about(ids, "call", name, args, kwargs)

    def info_keys_seen(self) -> set[str]:
        return set(self._ask_all("info_keys_seen"))

    def get_attr(self, name: str) -> list[Any]:
        return self._ask_all("get_attr", name)

    def set_attr(self, name: str, value: Any, ids: Ids) -> None:
        self.check_can_be_saved(value)
        packed_value, parts = pack(value, "value"), self._split(ids)
        self._run(
            [(shard, Job("ask", None, ("require_attr", name, rows))) for shard, rows in parts]
        )
        changes = {
            shard: {(name, row): packed_value for row in shard.listed(rows)}
            for shard, rows in parts
        }
        self._run([(shard, Job("apply", arguments=(changes[shard],))) for shard in changes])
        for shard, settings in changes.items():
            shard.settings |= settings

    def frames(self, ids: Ids) -> list[Any]:
        return self._ask_about(ids, "frames")

    def descriptions(self) -> list[tuple[str, dict[str, str]]]:
        return self._ask_all("descriptions")

    def records(self) -> list[Record]:
        return self._ask_all("records")

    def waiting_seeds(self) -> dict[int, int]:
        return {key: seed for shard in self.shards for key, seed in shard.waiting_seeds().items()}

    def try_replay(self, records: list[Record]) -> None:
        try:
            self._run([(x, Job("ask", None, ("try_replay", records[x.rows]))) for x in self.shards])
        except NotResumed:
            self._run([(shard, Job("ask", None, ("drop_replay",))) for shard in self.shards])
            raise

    def adopt_replay(self, records: list[Record], waiting_seeds: dict[int, int]) -> None:
        for shard in self.shards:
            settings = {
                (name, row): pack(value, "value")
                for row, record in enumerate(records[shard.rows])
                for name, value in record.episode.last_settings().items()
            }
            shard.resume(waiting_seeds, settings)
        self._run([(shard, Job("ask", None, ("adopt_replay", [], {}))) for shard in self.shards])
        for table in (self.table, self.worker_table):
            for at, column in enumerate(table.observation):
                column[...] = [record.observation[at] for record in records]
        if self._confirmed:
            self._confirmed.take_totals([record.totals for record in records])

    def close(self) -> None:
        self.abandon()
        self._restarts_left = 0
        closing = {shard: Job("close") for shard in self.shards if shard.link}
        started = time.monotonic()
        try:
            for shard, job in closing.items():
                shard.post(job)
            while waiting := [shard for shard in closing if shard.jobs]:
                for shard in waiting:
                    is_closing = shard.jobs[0] is closing[shard]
                    shard.deadline = started + (
                        _CLOSING_SECONDS if is_closing else _FINISHING_SECONDS
                    )
                    shard.jobs[-1].is_abandoned = True
                with contextlib.suppress(WorkerLost):
                    self._take_replies(waiting, math.inf)
        finally:
            for shard in self.shards:
                shard.stop()
        for job in closing.values():
            if job.error:
                raise job.error
