"""A rollout whose instances are split among threads, each with its own copy of the policy."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

from mindspore_envs.batch.engine import Ids
from mindspore_envs.batch.play import Run, Script
from mindspore_envs.batch.sheet import Sheet
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.compiled.compiler.helpers import Helpers


@dataclasses.dataclass
class Share:
    """The `Steps` of some rows. Its two functions release the GIL while they work."""

    rows: slice
    spec: Spec
    table: Table
    step: Callable[[Ids], None]
    step_without_info: Callable[[Ids], None]


class Players:
    """The threads that play an engine's shares."""

    def __init__(self) -> None:
        self._helpers = Helpers()
        self._may_go_on = True

    def load(self, script: Script, shares: list[Any], size: int, check: Callable[[], None]) -> Run:
        sheet = script.form().allocate(size)
        runs = [
            script.rehearse(share, sheet.part(share.rows), share.rows.start, 1, self._pulse)
            for share in shares
        ]
        return _ThreadedRun(sheet, runs, self, check)

    def _pulse(self) -> bool:
        return self._may_go_on

    def play(self, runs: list[Run], cue: Any) -> None:
        waiting = collections.deque(runs)
        failures: list[Exception] = []

        def work() -> None:
            try:
                waiting.popleft().play(cue)
            except Exception as error:
                failures.append(error)
                self._may_go_on = False

        self._may_go_on = True
        self._helpers.offer(work, len(runs) - 1)
        work()
        self._helpers.wait()
        if failures:
            raise failures[0]

    def halt(self) -> None:
        """Return once no thread is still at work on a rollout that was cut short."""
        self._may_go_on = False
        self._helpers.wait()

    def close(self) -> None:
        self._helpers.close()


@dataclasses.dataclass
class _ThreadedRun:
    sheet: Sheet
    runs: list[Run]
    players: Players
    check: Callable[[], None]

    def play(self, cue: Any) -> None:
        self.check()
        self.players.play(self.runs, cue)
