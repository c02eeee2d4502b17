"""Which instances may be stepped, and which have steps in flight."""

import collections
from typing import Any

import numpy as np

from mindspore_envs.batch.engine import EVERY_ROW, Ids, rows_of
from mindspore_envs.core.nests import Array

# The first three numbers are part of a saved state.
READY, UNSTARTED, ENDED, BUSY, FAILED = range(5)
# A saved state adds this to the code of a branch.
BRANCH = 10
WHY_NOT = {
    UNSTARTED: "it has not been reset yet. Call reset first",
    ENDED: "its episode is over. Call reset, or build the environment with autoreset=True",
    BUSY: "it is busy with an earlier send. Call recv first",
    FAILED: "an earlier call failed part-way. Call reset first",
}


class Status:
    """A code for each instance that says whether it may be stepped, and the queue for `recv`."""

    def __init__(self, size: int) -> None:
        self.codes = np.full(size, UNSTARTED, np.int8)
        # Restored since its last reset, without autoreset. It may be stepped after its end.
        self.is_branch = np.zeros(size, bool)
        self.in_flight = 0
        # Sent instances whose results wait for `recv`, oldest first.
        self.arrived: collections.deque[int] = collections.deque()
        self.all_ready = False

    def set(self, rows: Any, codes: Any) -> None:
        self.codes[rows] = codes
        self.all_ready = not np.count_nonzero(self.codes)

    def fail(self) -> None:
        """Mark every instance as needing a reset, since some results may have been lost."""
        self.set(EVERY_ROW, FAILED)
        self.in_flight = 0
        self.arrived.clear()

    def ended_branches(self, ids: Ids) -> Array | None:
        """Return which of these instances are branches that have ended, or `None` if none is."""
        rows = rows_of(ids)
        flags = (self.codes[rows] == ENDED) & self.is_branch[rows]
        return flags if np.count_nonzero(flags) else None

    def check_ready(self, ids: Ids) -> None:
        if not self.all_ready and self.codes[rows_of(ids)].any():
            rows = np.arange(len(self.codes))[rows_of(ids)]
            row = rows[self.codes[rows] != READY][0]
            raise ValueError(f"Instance {row} cannot step: {WHY_NOT[self.codes[row]]}.")
