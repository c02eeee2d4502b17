"""`max_restarts` for a compiled batch: which failures only lose an episode, and what is shown."""

import ctypes
import itertools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from mindspore_envs.batch.options import Options
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table, copy_rows
from mindspore_envs.compiled.compiler import episodes
from mindspore_envs.compiled.compiler.intrinsics import REFEREE
from mindspore_envs.compiled.compiler.kernel import Interpreter, Kernel
from mindspore_envs.core.errors import failure_from
from mindspore_envs.core.nests import Array
from mindspore_envs.engines.workers.restarts import report_lost

_log = logging.getLogger("mindspore_envs")
# A reset that fails so often in a row would use up any budget.
_MOST_RESETS = 10


class Referee:
    """Decides whether an instance's failure only loses its episode, or stops the batch.

    The kernel calls it on any thread when an instance has raised, and carries on if allowed. So a
    loop of machine code that calls the kernel need know nothing of lost episodes.

    Args:
        totals: The columns `steps` and `total` of the running episodes.
        lasting: The persistent fields of the state.
        faults: What the simulator has said of each instance that it failed to move.

    Attributes:
        columns: What the kernel's batch needs for this.
    """

    _run_over: Callable[[int, range], None]

    def __init__(
        self,
        spec: Spec,
        table: Table,
        options: Options,
        totals: dict[str, Array],
        lasting: dict[str, Array],
        faults: dict[int, str],
    ) -> None:
        self._spec, self._table, self._totals, self._faults = spec, table, totals, faults
        self._autoreset = options.resets_itself
        self._left = itertools.count(options.max_restarts - 1, -1)
        self._unexcused: set[int] = set()
        self._lasting = {name: x for name, x in lasting.items() if x.dtype.kind == "f"}
        self._kept = {name: np.zeros_like(column) for name, column in self._lasting.items()}
        self._function = REFEREE(self._excuses)
        address = np.array([ctypes.cast(self._function, ctypes.c_void_p).value], np.int64)
        self.columns: dict[str, Any] = {"referee": address, "kept": self._kept}

    def watch(self, run: Kernel | Interpreter) -> None:
        self._run_over, run.describe = run.over, self._describe

    def _describe(self, error: Exception, row: int, activity: str) -> Exception:
        failure = failure_from(error, row, activity)
        if row in self._unexcused:
            self._unexcused.discard(row)
            failure.args = (f"max_restarts is used up. {failure}",)
        return failure

    def _excuses(self, row: int, stage: int, failures: int) -> bool:
        """Return whether the kernel may go on after this row's failure, which uses up a restart."""
        cause, reward = self._faults.pop(row, None), self._table.reward
        if stage == episodes.STEP and not np.isfinite(reward[row]).all():
            cause, reward[row] = f"Its reward is {reward[row]}.", 0
        if not cause or stage == episodes.OBSERVE or failures + 1 >= _MOST_RESETS:
            return False
        if (left := next(self._left)) < 0:
            self._unexcused.add(row)
            return False
        _log.warning("Restarting instance %d (%d restarts left). %s", row, left, cause)
        return stage == episodes.RESET or self._lose(row)

    def _lose(self, row: int) -> bool:
        """Write the results of the step that failed, and say whether the kernel may go on."""
        table, info = self._table, self._table.info
        report_lost(self._spec, table, row)
        info["episode_return"][row] = self._totals["total"][row]
        info["episode_length"][row] = self._totals["steps"][row]
        for name, column in self._lasting.items():
            column[row] = np.where(np.isfinite(column[row]), column[row], self._kept[name][row])
        if not self._autoreset:
            # The kernel will not reset it, and a snapshot must not hold what is left of it.
            try:
                self._run_over(episodes.RESET, range(row, row + 1))
            except Exception:
                return False
            copy_rows(table.observation, table.next_observation, row)
        return True
