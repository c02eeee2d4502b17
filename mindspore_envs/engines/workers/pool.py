"""A batch split over workers, whatever carries their jobs."""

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
from mindspore_envs.batch.play import Run, Script
from mindspore_envs.batch.sheet import Sheet
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.core.errors import EnvFailure, WorkerLost
from mindspore_envs.core.seeds import Seeds
from mindspore_envs.engines.python.journal import Record
from mindspore_envs.engines.python.resuming import Resumable
from mindspore_envs.engines.python.sources import factories_for
from mindspore_envs.engines.workers.lane import Lane
from mindspore_envs.engines.workers.link import Gone, Job, Link
from mindspore_envs.engines.workers.restarts import LastGood
from mindspore_envs.engines.workers.worker import Plan, pack

_log = logging.getLogger("mindspore_envs")
# The time for steps in flight to end, at a close or after an interrupt, and for instances to close.
_FINISHING_SECONDS = 2.0
_CLOSING_SECONDS = 30.0


@dataclasses.dataclass(eq=False)
class _PoolRun:
    """A `Run` whose script every worker holds, under `number`."""

    pool: "Pool"
    number: int
    num_steps: int
    sheet: Sheet

    def play(self, cue: Any) -> None:
        self.pool.play(self, cue)


class Pool(Resumable):
    """Workers read actions from `inbox` and leave results there. Without restarts it is `table`."""

    inbox: Table

    def __init__(self, source: Any, options: Options, usable_cores: int) -> None:
        super().__init__(options.size)
        count = min(options.num_workers or usable_cores, self.size)
        factories = factories_for(source, options)
        bounds = [-(-self.size * index // count) for index in range(count + 1)]
        self.lanes = []
        for rows in map(range, bounds, bounds[1:]):
            plan = Plan(factories[rows.start : rows.stop], options, rows.start)
            self.lanes.append(Lane(rows, pack(plan, "source and wrappers"), options.step_timeout))
        self._owners = [lane for lane in self.lanes for _ in lane.env_ids]
        self._runs: weakref.WeakValueDictionary[int, _PoolRun] = weakref.WeakValueDictionary()
        self._run_numbers = itertools.count()
        self._restarts_left = 0
        self._last_good: LastGood | None = None
        try:
            self._start(options)
        except BaseException:
            with contextlib.suppress(Exception):
                self.close()
            raise

    @abc.abstractmethod
    def _connect(self, lane: Lane) -> Link:
        """Start a worker, without waiting for it."""

    @abc.abstractmethod
    def _open_inbox(self, spec: Spec) -> Table: ...

    @abc.abstractmethod
    def _open_sheet(self, form: Sheet) -> Sheet:
        """Where the results of a rollout arrive. Sheets may share their memory."""

    @abc.abstractmethod
    def _ready(self, lanes: list[Lane], timeout: float) -> list[Lane]:
        """Those whose oldest job has a reply, or whose worker is gone. It may return early."""

    def _start(self, options: Options) -> None:
        for lane in self.lanes:
            lane.link = self._connect(lane)
        builds = [(lane, Job("build", arguments=(lane.packed_plan,))) for lane in self.lanes]
        self.spec = self._worker_spec = self._run(builds)[0]
        self.table = self.inbox = self._open_inbox(self.spec)
        self._run([(lane, Job("join", arguments=(self.spec,))) for lane in self.lanes])
        if options.max_restarts:
            self._restarts_left = options.max_restarts
            self._last_good = LastGood(self.inbox, self.spec, self.size, options.resets_itself)
            self.spec, self.table = self._last_good.spec, self._last_good.table
        self.offer_state(options)

    def _split(self, ids: Ids) -> list[tuple[Lane, Ids]]:
        if ids is None:
            return [(lane, None) for lane in self.lanes]
        groups = collections.defaultdict(list)
        for row in ids.tolist():
            lane = self._owners[row]
            groups[lane].append(row - lane.rows.start)
        return [
            (lane, None if len(rows) == len(lane.env_ids) else np.array(rows))
            for lane, rows in groups.items()
        ]

    def seed(self, seeds: Seeds) -> None:
        for lane in self.lanes:
            lane.seed(seeds[lane.rows])

    def check_reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        pack(options, "options")
        self.check_can_be_saved(options)

    def reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        self._run([(lane, Job("reset", rows, (options,))) for lane, rows in self._split(ids)])

    def step(self, ids: Ids) -> None:
        self._wait_for(self._start_steps(ids, is_sent=False))

    def send(self, ids: Ids) -> None:
        self._start_steps(ids, is_sent=True)

    def _start_steps(self, ids: Ids, is_sent: bool) -> list[Lane]:
        parts = self._split(ids)
        for lane, rows in parts:
            if self._last_good:
                self._last_good.lend_actions(lane.in_batch(rows))
            lane.post(Job("step", rows, is_sent=is_sent))
        return [lane for lane, _ in parts]

    @property
    def largest_share(self) -> int:
        return max(len(lane.env_ids) for lane in self.lanes)

    def load(self, script: Script) -> Run:
        sheet = self._open_sheet(script.form())
        run = _PoolRun(self, next(self._run_numbers), script.num_steps, sheet)
        kept = {key: value for key, value in self.lanes[0].scripts.items() if key in self._runs}
        scripts = kept | {run.number: pack(script, "The policy")}
        self._run([(lane, Job("load", arguments=(scripts,))) for lane in self.lanes])
        self._runs[run.number] = run
        for lane in self.lanes:
            lane.scripts = scripts
        return run

    def play(self, run: _PoolRun, cue: Any) -> None:
        self._run([(lane, Job("play", None, (run.number, cue), run=run)) for lane in self.lanes])

    def collect(self, timeout: float | None) -> list[int]:
        if not self.finished:
            self._pump(self.lanes, math.inf if timeout is None else timeout)
        return super().collect(timeout)

    def abandon(self) -> None:
        super().abandon()
        for lane in self.lanes:
            lane.abandon()

    def recover(self) -> None:
        self.abandon()
        for lane in self.lanes:
            lane.recover(_FINISHING_SECONDS)

    def disown(self) -> None:
        for lane in self.lanes:
            if lane.link:
                lane.link.disown()

    def _run(self, jobs: list[tuple[Lane, Job]]) -> list[Any]:
        for lane, job in jobs:
            self._post(lane, [job])
        self._wait_for([lane for lane, _ in jobs])
        for _, job in jobs:
            if job.error:
                raise job.error
        return [job.reply for _, job in jobs]

    def _post(self, lane: Lane, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if not lane.link:
                lane.revive(self._connect(lane), self._worker_spec)
            lane.post(job)

    def _wait_for(self, lanes: list[Lane]) -> None:
        while lanes:
            self._pump(lanes, math.inf)
            lanes = [lane for lane in lanes if lane.jobs]

    def _pump(self, lanes: list[Lane], timeout: float) -> None:
        """Take the replies that have come, waiting up to `timeout` for the first."""
        lanes = [lane for lane in lanes if lane.jobs]
        now = time.monotonic()
        timeout = max(0.0, min(timeout, *[lane.deadline - now for lane in lanes]))
        ready = self._ready(lanes, timeout)
        for lane in ready:
            self._receive(lane)
        for lane in lanes:
            # `now` is from before the wait, so this worker was asked after its time was up.
            if lane not in ready and lane.is_late(now):
                self._replace_worker(
                    lane, lane.describe(Gone("gave no answer within step_timeout"))
                )

    def _receive(self, lane: Lane) -> None:
        job = lane.jobs[0]
        try:
            job.reply = lane.receive()
        except Gone as gone:
            self._replace_worker(lane, lane.describe(gone))
        except Exception as error:
            if job.name == "rebuild":
                problem = f"A worker could not be rebuilt. {error}"
                self._replace_worker(lane, WorkerLost(problem, **vars(error)))
            elif isinstance(error, EnvFailure) and self._may_restart(job):
                self._replace_worker(lane, error)
            else:
                lane.drop_oldest()
                job.error = error
                if job.moves_instances and not job.is_abandoned:
                    raise
        else:
            if job.moves_instances and not job.is_abandoned:
                if self._last_good and job.run:
                    lost = lane.env_ids[list(job.seeds or ())]
                    self._last_good.take_rollout(job.run.sheet, lane.env_ids, lost)
                elif self._last_good:
                    self._last_good.take(job.name, lane.in_batch(job.ids))
                if job.is_sent:
                    self.finished += lane.in_batch(job.ids).tolist()

    def _may_restart(self, job: Job) -> bool:
        return job.moves_instances and bool(self._restarts_left) and not job.is_abandoned

    def _replace_worker(self, lane: Lane, failure: Exception) -> None:
        """Replace a worker and repeat its jobs, or raise if that is not allowed."""
        matters = not lane.jobs[0].is_abandoned
        undone = lane.stop()
        if matters:
            if not self._restarts_left:
                if self._last_good and isinstance(failure, EnvFailure):
                    failure.args = (f"max_restarts is used up. {failure}",)
                raise failure
            self._restarts_left -= 1
            _log.warning("Restarting a worker (%d restarts left). %s", self._restarts_left, failure)
        self._post(lane, undone)

    def _ask_all(self, *arguments: Any) -> list[Any]:
        jobs = [(lane, Job("ask", arguments=arguments)) for lane in self.lanes]
        return [value for values in self._run(jobs) for value in values]

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        pack((args, kwargs), "The arguments")
        return self._ask_all("call", name, args, kwargs)

    def get_attr(self, name: str) -> list[Any]:
        return self._ask_all("get_attr", name)

    def set_attr(self, name: str, value: Any, ids: Ids) -> None:
        self.check_can_be_saved(value)
        packed_value, parts = pack(value, "value"), self._split(ids)
        self._run([(lane, Job("ask", None, ("require_attr", name, rows))) for lane, rows in parts])
        changes = {
            lane: {(name, row): packed_value for row in lane.listed(rows)} for lane, rows in parts
        }
        self._run([(lane, Job("apply", arguments=(changes[lane],))) for lane in changes])
        for lane, settings in changes.items():
            lane.settings |= settings

    def frames(self, ids: Ids) -> list[Any]:
        parts = self._split(ids)
        replies = self._run([(lane, Job("ask", None, ("frames", rows))) for lane, rows in parts])
        drawn = {
            env_id: frame
            for (lane, rows), frames in zip(parts, replies, strict=True)
            for env_id, frame in zip(lane.in_batch(rows).tolist(), frames, strict=True)
        }
        return [drawn[env_id] for env_id in self.listed(ids)]

    def descriptions(self) -> list[tuple[str, list[str]]]:
        return self._ask_all("descriptions")

    def records(self) -> list[Record]:
        return self._ask_all("records")

    def waiting_seeds(self) -> dict[int, int]:
        return {
            lane.rows.start + row: seed for lane in self.lanes for row, seed in lane.waiting_seeds()
        }

    def replay(self, records: list[Record], waiting_seeds: dict[int, int]) -> None:
        # A lane that has lost its worker gets one first, since that marks its instances as lost.
        self.descriptions()
        for lane in self.lanes:
            settings = {
                (name, row): pack(value, "value")
                for row, record in enumerate(records[lane.rows])
                for name, value in record.episode.last_settings().items()
            }
            lane.resume(waiting_seeds, settings)
        self._run(
            [(lane, Job("ask", None, ("replay", records[lane.rows], {}))) for lane in self.lanes]
        )
        for table in (self.table, self.inbox):
            for at, column in enumerate(table.observation):
                column[...] = [record.observation[at] for record in records]

    def close(self) -> None:
        self.abandon()
        self._restarts_left = 0
        closing = {lane: Job("close") for lane in self.lanes if lane.link}
        started = time.monotonic()
        try:
            for lane, job in closing.items():
                lane.post(job)
            while waiting := [lane for lane in closing if lane.jobs]:
                for lane in waiting:
                    is_closing = lane.jobs[0] is closing[lane]
                    lane.deadline = started + (
                        _CLOSING_SECONDS if is_closing else _FINISHING_SECONDS
                    )
                    lane.jobs[-1].is_abandoned = True
                with contextlib.suppress(WorkerLost):
                    self._pump(waiting, math.inf)
        finally:
            for lane in self.lanes:
                lane.stop()
        for job in closing.values():
            if job.error:
                raise job.error
