"""A rollout whose instances are split among threads, each with its own copy of the policy."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

from mindspore_envs.batch.engine import Ids
from mindspore_envs.batch.rollouts import RolloutPlan, RolloutRunner
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.compiled.compiler.thread_pool import ThreadPool


@dataclasses.dataclass
class BatchSlice:
    """The `Steps` of some rows. Its two functions release the GIL while they work."""

    rows: slice
    spec: Spec
    table: Table
    step: Callable[[Ids], None]
    step_without_info: Callable[[Ids], None]
    moving: Any = ...


class RolloutThreads:
    """The threads that each take a share of an engine's rollout."""

    def __init__(self, is_wanted: Callable[[], bool]) -> None:
        self._thread_pool, self._is_wanted = ThreadPool(), is_wanted
        self._may_go_on = True

    def load(
        self, plan: RolloutPlan, shares: list[Any], size: int, check: Callable[[], None]
    ) -> RolloutRunner:
        buffer = plan.form().allocate(size)
        runs = [
            plan.bind(share, buffer.part(share.rows), share.rows.start, 1, self._heartbeat)
            for share in shares
        ]
        return _ThreadedRunner(buffer, runs, self, check)

    def _heartbeat(self) -> bool:
        return self._may_go_on and self._is_wanted()

    def roll_out(self, runs: list[RolloutRunner], request: Any) -> None:
        waiting = collections.deque(runs)
        failures: list[Exception] = []

        def work() -> None:
            try:
                waiting.popleft().roll_out(request)
            except Exception as error:
                failures.append(error)
                self._may_go_on = False

        self._may_go_on = True
        self._thread_pool.offer(work, len(runs) - 1)
        work()
        self._thread_pool.wait()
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
    threads: RolloutThreads
    check: Callable[[], None]

    def roll_out(self, request: Any) -> None:
        self.check()
        self.threads.roll_out(self.runs, request)
