"""One slice of a pool's batch: its queue of jobs, and what a new worker for it must know."""

import collections
import math
import time
from typing import Any

import numpy as np

from mindspore_envs.batch.engine import Ids
from mindspore_envs.batch.spec import Spec
from mindspore_envs.core.errors import WorkerLost
from mindspore_envs.core.nests import Array
from mindspore_envs.core.seeds import Seeds, derived_seed, seeds_for
from mindspore_envs.engines.workers.link import Job, Link, WorkerGone
from mindspore_envs.engines.workers.worker import RolloutPlans, Settings, restore_traceback

_ACTIVITIES = {
    "ask": "call",
    "build": "construction",
    "rebuild": "construction",
    "load": "the loading of a policy",
    "roll_out": "a rollout",
}


class Shard:
    """The pool's record of one worker: its rows, its queue of jobs, and their deadline.

    It also keeps the seeds, settings and policies that a replacement for the worker would need.
    """

    def __init__(self, rows: range, packed_sources: bytes, step_timeout: float | None) -> None:
        self.rows = slice(rows.start, rows.stop)
        self.env_ids = np.array(rows)
        self.packed_sources = packed_sources
        self.link: Link | None = None
        self.jobs: collections.deque[Job] = collections.deque()
        self.deadline = self._began = math.inf
        self.settings: Settings = {}
        self.plans: RolloutPlans = {}
        self._step_timeout = step_timeout
        self._base_seeds = seeds_for(None, len(rows))
        self._rebuilds = 0
        self._given_seeds: dict[int, int] = {}
        self._fresh_seeds: dict[int, int] = {}
        # Instances whose episodes died with a worker, and whose next step must say so.
        self._lost: set[int] = set()

    def listed(self, ids: Ids) -> list[int]:
        return list(range(len(self.env_ids))) if ids is None else ids.tolist()

    def in_batch(self, ids: Ids) -> Array:
        """Convert ids that count from this shard's first instance into ids in the whole batch."""
        return self.env_ids if ids is None else self.env_ids[ids]

    def seed(self, seeds: Seeds) -> None:
        self._base_seeds, self._rebuilds = seeds, 0
        self._given_seeds = dict(enumerate(seeds))

    def waiting_seeds(self) -> dict[int, int]:
        """Return the seeds that the next explicit resets will use, by id in the batch."""
        return {self.rows.start + row: seed for row, seed in self._given_seeds.items()}

    def resume(self, batch_seeds: dict[int, int], settings: Settings) -> None:
        """Take over a saved state's settings, and its waiting seeds by id in the batch."""
        ids = enumerate(self.env_ids.tolist())
        self._given_seeds = {row: batch_seeds[at] for row, at in ids if at in batch_seeds}
        self._fresh_seeds, self._lost, self.settings = {}, set(), settings

    def post(self, job: Job) -> None:
        """Send a job to the worker. An instance that was lost is restarted in place of its step."""
        if job.name == "step" and self._lost:
            rows = self.listed(job.ids)
            lost = [row for row in rows if row in self._lost]
            if lost:
                self.post(Job("restart", np.array(lost), is_sent=job.is_sent))
                if len(lost) == len(rows):
                    return
                job.ids = np.setdiff1d(rows, lost)
        elif job.name == "roll_out":
            job.seeds = {row: self._fresh_seeds[row] for row in sorted(self._lost)}
            self._lost.clear()
        elif job.name in ("reset", "restart"):
            rows = self.listed(job.ids)
            self._lost.difference_update(rows)
            seeds = self._fresh_seeds | (self._given_seeds if job.name == "reset" else {})
            job.seeds = {row: seeds[row] for row in rows if row in seeds}
        assert self.link
        self.jobs.append(job)
        self.link.post(job)
        if len(self.jobs) == 1:
            self._start_clock()

    def _start_clock(self) -> None:
        is_timed = self._step_timeout and self.jobs and self.jobs[0].moves_instances
        self._began = time.monotonic()
        self.deadline = self._began + (self._step_timeout or 0) if is_timed else math.inf

    def is_late(self, now: float) -> bool:
        """Return whether the oldest job is overdue. A rollout has `step_timeout` for each step."""
        if self.deadline > now:
            return False
        job = self.jobs[0]
        if job.name == "roll_out" and not job.is_abandoned and self.link and self._step_timeout:
            began = self.link.step_began(job, self._began, self._step_timeout)
            self.deadline = began + self._step_timeout
        return self.deadline <= now

    def receive(self) -> Any:
        """Return the reply to the oldest job. The job leaves the queue only if it succeeded."""
        assert self.link
        job = self.jobs[0]
        try:
            reply = self.link.receive(job)
        except Exception as error:
            restore_traceback(error)
            raise
        for row in job.seeds or ():
            self._fresh_seeds.pop(row, None)
            if job.name == "reset" and not job.is_abandoned:
                self._given_seeds.pop(row, None)
        self.drop_oldest()
        return reply

    def drop_oldest(self) -> None:
        self.jobs.popleft()
        self._start_clock()

    def describe(self, gone: WorkerGone) -> WorkerLost:
        """Return the error for a worker that is gone, which names the instance and the activity."""
        assert self.link
        job, cursor = self.jobs[0], self.link.cursor()
        rows = self.listed(job.ids)
        env_id = int(self.env_ids[cursor if cursor in rows else rows[0]])
        first, last = self.env_ids[[0, -1]]
        shared = f", which ran instances {first} to {last}," if last > first else ""
        activity = _ACTIVITIES.get(job.name, job.name)
        remedy = (
            " Call reset to rebuild it, or pass max_restarts to go on by itself."
            if job.moves_instances
            else ""
        )
        return WorkerLost(
            f"Instance {env_id} failed in {activity}: its worker{shared} {gone}.{remedy}",
            env_id,
            signal=gone.signal,
        )

    def stop(self) -> list[Job]:
        """End the worker. Returns the jobs that it left undone and that still matter."""
        if self.link:
            self.link.stop()
        self.link = None
        undone = [job for job in self.jobs if not job.is_abandoned and job.name != "rebuild"]
        self.jobs.clear()
        self.deadline = math.inf
        return undone

    def abandon(self) -> None:
        for job in self.jobs:
            job.is_abandoned = job.name != "rebuild"
        if self.link:
            self.link.halt()

    def recover(self, seconds: float) -> None:
        """Forget every job. A worker that does not answer is ended, and built anew when needed."""
        self.jobs.clear()
        self.deadline = math.inf
        if self.link and not self.link.resync(seconds):
            self.stop()

    def rebuild(self, link: Link, spec: Spec) -> None:
        self.link = link
        self._rebuilds += 1
        self._lost = set(self.listed(None))
        self._fresh_seeds = {
            row: derived_seed(seed, 1 + self._rebuilds) for row, seed in enumerate(self._base_seeds)
        }
        self.post(Job("rebuild", arguments=(self.packed_sources, spec, self.settings, self.plans)))
