"""A rollout whose instances are split among threads, each with its own copy of the policy."""

import dataclasses
import queue
from collections.abc import Callable
from typing import Any

from mindspore_envs.batch.engine import Ids
from mindspore_envs.batch.rollouts import RolloutPlan, RolloutRunner
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.compiled.kernel_calls import KernelCall
from mindspore_envs.core.system import usable_cores
from mindspore_envs.core.thread_pool import ThreadPool


@dataclasses.dataclass
class BatchSlice:
    """Some rows of a batch, as a `Steppable`. Its two functions release the GIL as they work."""

    rows: slice
    spec: Spec
    table: Table
    step: Callable[[Ids], None]
    step_without_info: Callable[[Ids], None]
    kernel: KernelCall | None
    moving: Any = ...


class RolloutThreads:
    """The threads that each take a share of an engine's rollout."""

    def __init__(self, is_wanted: Callable[[], bool]) -> None:
        self._thread_pool, self._is_wanted = ThreadPool(), is_wanted
        self._may_go_on = True

    def load(
        self, plan: RolloutPlan, shares: list[BatchSlice], threads: int, check: Callable[[], None]
    ) -> RolloutRunner:
        """Bind a copy of the plan to each share, and return the runner of them all.

        `check` is called before each rollout.
        """
        buffer = plan.form().allocate(shares[-1].rows.stop)
        cores = usable_cores() if len(shares) == 1 else 1
        runs = [
            plan.bind(x, buffer.part(x.rows), x.rows.start, cores, self._heartbeat, x.kernel)
            for x in shares
        ]
        return _ThreadedRunner(buffer, runs, min(threads, len(runs)), self, check)

    def _heartbeat(self) -> bool:
        return self._may_go_on and self._is_wanted()

    def roll_out(self, runs: list[RolloutRunner], threads: int, request: Any) -> None:
        waiting = iter(runs)
        failures: list[Exception] = []
        finished: queue.SimpleQueue[None] = queue.SimpleQueue()

        def work() -> None:
            for run in waiting:
                try:
                    if not failures:
                        run.roll_out(request)
                except Exception as error:
                    failures.append(error)
                    self._may_go_on = False
                finally:
                    finished.put(None)

        self._may_go_on = True
        self._thread_pool.offer(work, threads - 1)
        work()
        # To wait for the threads themselves would wake each one that has finished.
        for _ in runs:
            finished.get()
        if failures:
            raise failures[0]

    def halt(self) -> None:
        """Return once no thread is still at work on a rollout that was cut short."""
        self._may_go_on = False
        self._thread_pool.wait()

    def close(self) -> None:
        self._thread_pool.close()


@dataclasses.dataclass
class _ThreadedRunner:
    buffer: TrajectoryBuffer
    runs: list[RolloutRunner]
    num_threads: int
    threads: RolloutThreads
    check: Callable[[], None]

    def roll_out(self, request: Any) -> None:
        self.check()
        self.threads.roll_out(self.runs, self.num_threads, request)
