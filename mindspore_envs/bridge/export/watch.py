"""Noticing that an export no longer stands for the user's network.

An export takes its weights anew at every rollout, and holds all else fixed.
"""

import functools
import time
from collections.abc import Sequence
from operator import is_
from typing import Any

from mindspore import nn

from mindspore_envs.bridge.export.check import CheckedExport, Refusal
from mindspore_envs.bridge.export.comparing import agree
from mindspore_envs.bridge.export.flat import keeping_modes
from mindspore_envs.bridge.export.tracing import Trace
from mindspore_envs.bridge.runtime import wait_for_graphs
from mindspore_envs.core.nests import Array

# The numbers are compared at least this often, in seconds, and more often while that takes only
# this share of the time. Set-up code changes the most, so the first calls are all compared.
_LONGEST_GAP, _SHARE_OF_TIME, _FIRST_CALLS = 0.8, 0.01, 3


@functools.cache
def _mindspores_attributes() -> frozenset[str]:
    return frozenset(vars(nn.Cell()))


class Watch:
    """A cheap check of which objects some Cells hold, and now and then one of their numbers."""

    def __init__(self, cells: Sequence[nn.Cell], refuse: Refusal) -> None:
        self._cells, self._refuse = cells, refuse
        self._members, self._attributes = self._present_members(), self._present_attributes()
        self._exports: list[CheckedExport] = []
        self._sensitive: list[nn.Cell] = []
        self._calls, self._due = 0, 0.0

    def add(self, export: CheckedExport) -> None:
        """Watch this export's numbers too."""
        self._exports.append(export)
        with export.under_trial_weights():
            sensitive = _cells_whose_mode_matters(export.trace)
        for cell in sensitive:
            # A compiled rollout can return before it has run, and must see the mode at its call.
            vars(cell)["add_flags"] = functools.partial(_add_flags_after_graphs, cell)
        self._sensitive += sensitive

    def _present_members(self) -> list[Any]:
        held = [(vars(cell)["_cells"], vars(cell)["_params"]) for cell in self._cells]
        return [member for pair in held for members in pair for member in members.values()]

    def _present_attributes(self) -> list[dict[str, Any]]:
        base = _mindspores_attributes()
        return [{key: vars(x)[key] for key in vars(x).keys() - base} for x in self._cells]

    def has_other_members(self) -> bool:
        """Whether a Cell now holds other Cells or Parameters, which needs another export."""
        members = self._present_members()
        return len(members) != len(self._members) or not all(map(is_, members, self._members))

    def check_values(self, now: bool = False) -> None:
        """Raise if a Python value has changed the network's numbers. `now` compares them surely."""
        self.check_mode()
        start, self._calls = time.monotonic(), self._calls + 1
        changed = self._changed_attributes()
        if not (changed or now or self._calls <= _FIRST_CALLS or start >= self._due):
            return
        # The second test is the exact one, but it lends the network other weights for a moment.
        for export in self._exports:
            if (changed or not export.gives_the_same()) and not export.network_is_unchanged():
                self._due = 0.0
                raise self._refuse(
                    f"{' or '.join(changed) or 'a Python value that the policy reads'} has changed "
                    "since the policy was exported. Build a new Rollout, or keep a value that "
                    "changes in a Parameter, and set it with ops.assign."
                )
        self._attributes, end = self._present_attributes(), time.monotonic()
        self._due = end + min(_LONGEST_GAP, (end - start) / _SHARE_OF_TIME)

    def _changed_attributes(self) -> list[str]:
        names = []
        for cell, before, now in zip(
            self._cells, self._attributes, self._present_attributes(), strict=True
        ):
            keys = [key for key in now if key not in before or now[key] is not before[key]]
            names += [f"{type(cell).__name__}.{key}" for key in keys if key != "add_flags"]
        return names

    def check_mode(self) -> None:
        """Raise if a layer that was exported outside training mode, and minds that, is in it."""
        for cell in self._sensitive:
            if cell.training:
                raise self._refuse(
                    f"the network's {type(cell).__name__} is now in training mode, and was "
                    "exported outside it. Call set_train(False) before each rollout."
                )


def _cells_whose_mode_matters(trace: Trace) -> list[nn.Cell]:
    cells, inputs = trace.cells, trace.examples(trace.rows)

    def outputs_training(training: list[nn.Cell]) -> list[Array] | None:
        for cell in cells:
            cell.add_flags(training=any(cell is chosen for chosen in training))
        try:
            return trace.run(inputs).arrays
        except Exception:  # BatchNorm, for one, refuses a single row in training mode.
            return None

    def matter(training: list[nn.Cell]) -> bool:
        expected, got = outputs_training([]), outputs_training(training)
        return expected is None or got is None or not agree(expected, got)

    with keeping_modes(*cells):
        if not matter(cells):
            return []
        return [cell for cell in cells if matter([cell])] or cells


def _add_flags_after_graphs(cell: nn.Cell, **flags: Any) -> nn.Cell:
    wait_for_graphs()
    return type(cell).add_flags(cell, **flags)
