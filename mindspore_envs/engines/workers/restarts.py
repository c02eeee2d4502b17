"""The rows that report lost episodes, and how a pool keeps what it needs to write them."""

import dataclasses
from typing import Any

import numpy as np

from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table, copy_rows
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.core.nests import Array, leaves, map_leaves
from mindspore_envs.spaces.layout import unbounded


def with_restarts(spec: Spec) -> Spec:
    """Return the spec with `restarted` added to its info."""
    return dataclasses.replace(spec, declared={**spec.declared, "restarted": unbounded(bool)})


def report_lost(spec: Spec, table: Table, rows: Any) -> None:
    """Truncate the lost episodes where they were last seen. None was played to its end."""
    info = table.info
    copy_rows(table.next_observation, table.observation, rows)
    cleared = ["terminated", "episode_over", *spec.declared]
    for column in leaves([table.reward, *map(info.get, cleared)]):
        column[rows] = 0
    for column in (table.done, info["truncated"], info["restarted"]):
        column[rows] = True


class ConfirmedRows:
    """A second table, which takes rows from the workers' only when a job has succeeded.

    A worker that dies may leave its own rows half-written.
    """

    def __init__(self, worker_table: Table, spec: Spec, size: int, autoreset: bool) -> None:
        self.spec = with_restarts(spec)
        self.table = Table(self.spec, size)
        self._worker_table = worker_table
        self._shared_columns = leaves(
            map_leaves(lambda _, column: column, worker_table.results, self.table.results)
        )
        self._autoreset = autoreset

    def copy_actions(self, rows: Any) -> None:
        copy_rows(self._worker_table.action, self.table.action, rows)

    def take(self, job_name: str, rows: Any) -> None:
        """Copy the results of a "step", "reset" or "restart" job that has succeeded."""
        if job_name == "step":
            copy_rows(self._shared_columns, self._worker_table.result_columns, rows)
            self.table.info["restarted"][rows] = False
        elif job_name == "reset":
            copy_rows(self.table.observation, self._worker_table.observation, rows)
            self.table.info["episode_over"][rows] = True
        else:
            self._take_restart(rows)

    def take_totals(self, totals: list[tuple[Array, int]]) -> None:
        """Record the return and the length of each episode that `set_state` has restored."""
        info = self.table.info
        info["episode_return"][...], info["episode_length"][...] = zip(*totals, strict=True)
        info["episode_over"][...] = info["restarted"][...] = False

    def take_rollout(self, buffer: TrajectoryBuffer, rows: Array, lost: Array) -> None:
        """Confirm a rollout's results, and write a truncation as the `lost` rows' first step.

        The worker reset those instances in place of that step.
        """
        recorded, table = buffer.record["results"], self.table
        if "restarted" in recorded.info:
            recorded.info["restarted"][:, rows] = False
        self._take_restart(lost)
        targets = leaves([recorded.reward, recorded.done, recorded.info])
        sources = leaves([table.reward, table.done, *map(table.info.get, recorded.info)])
        copy_rows([column[0] for column in targets], sources, lost)
        self.take("step", rows if len(recorded.done) > 1 else np.setdiff1d(rows, lost))

    def _take_restart(self, rows: Any) -> None:
        table, info = self.table, self.table.info
        # The totals belong to the lost episode only if that had taken a step.
        had_ended = rows[(info["episode_over"] | info["restarted"])[rows]]
        info["episode_return"][had_ended] = info["episode_length"][had_ended] = 0
        report_lost(self.spec, table, rows)
        if self._autoreset:
            copy_rows(table.observation, self._worker_table.observation, rows)
