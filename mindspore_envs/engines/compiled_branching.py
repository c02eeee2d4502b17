"""Copying the instances of a compiled batch into the rows of a snapshot, and back."""

import functools
import json
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from mindspore_envs.batch.engine import Branching, Ids, rows_of
from mindspore_envs.batch.table import Table, copy_rows
from mindspore_envs.compiled.random import scramble
from mindspore_envs.core import snapshots
from mindspore_envs.core.nests import Array, blank
from mindspore_envs.spaces.agents import AGENT_INFO
from mindspore_envs.spaces.info import RESERVED_INFO

if TYPE_CHECKING:
    from mindspore_envs.compiled.physics.simulation import Simulation

# The generator stays with its instance, and a snapshot's endings say whether a game is over.
_LEFT_OUT = ("stream", "seed", "has_seed", "is_over", "status")
_ENDINGS = ("terminated", "truncated")
# A snapshot's row has room only for a checksum of its source. This remembers what the latest
# checksums stood for, so that a refusal can name what differs.
_MEANINGS: dict[int, dict[str, object]] = {}
_MOST_MEANINGS = 32


def _checksum(*texts: object) -> int:
    """Return a checksum of these texts. It is never 0, which marks a blank row.

    Users store it with snapshots, so the formula must never change.
    """
    return zlib.crc32("\n".join(map(str, texts)).encode()) % (2**31 - 1) + 1


class CompiledBranching(Branching):
    """Takes and restores the snapshots of a compiled batch.

    `columns` and `header` are those of a saved state in format 1. `observe` writes the observations
    of some instances into the table.
    """

    def __init__(
        self,
        table: Table,
        columns: dict[str, Array],
        header: Callable[[], dict[str, Array]],
        observe: Callable[[Ids], None],
        max_steps: int,
        physics: "Simulation | None",
    ) -> None:
        self._table, self._columns, self._header = table, columns, header
        self._observe, self._max_steps, self._physics = observe, max_steps, physics
        self._copied = {key: column for key, column in columns.items() if key not in _LEFT_OUT}
        self._reported = {key: f"state.{key}" for key in table.info if key not in RESERVED_INFO}
        self._reported |= {"episode_return": "total", "episode_length": "steps"}
        self.form = {key: blank(x.shape[1:], x.dtype) for key, x in self._copied.items()}
        self.form |= dict.fromkeys(_ENDINGS, blank((), bool)) | {"source": blank((), np.int32)}

    @functools.cached_property
    def _format_1_source(self) -> int:
        header = self._header()
        return _checksum(header["config"], header["environment"])

    @functools.cached_property
    def _meaning(self) -> dict[str, object]:
        header = self._header()
        config = json.loads(str(header["config"]))
        if self._physics:
            del config["self.model"]
            config |= self._physics.facts_in_use
        return {"class": str(header["environment"]), **config}

    @functools.cached_property
    def source(self) -> int:
        """The number by which a row of a snapshot names its environment, config and model."""
        meaning = self._meaning
        text = json.dumps(meaning, sort_keys=True)
        source = _checksum(text) if self._physics else self._format_1_source
        _MEANINGS[source] = meaning
        for oldest in list(_MEANINGS)[:-_MOST_MEANINGS]:
            _MEANINGS.pop(oldest, None)
        return source

    def accepted(self, snapshot: dict[str, Array], rows: Array) -> dict[str, Array]:
        others = snapshots.foreign_rows(snapshot, rows, self.source)
        if not len(others):
            return snapshot
        for row in snapshots.foreign_rows(snapshot, others, self._format_1_source)[:1]:
            own = self._meaning
            theirs = _MEANINGS.get(int(snapshot["source"][row]), own)
            names = [name for name in own | theirs if own.get(name) != theirs.get(name)]
            raise snapshots.foreign(row, names[:1] if "class" in names else names)
        return self._physics.from_format_1(snapshot) if self._physics else snapshot

    def snapshot(self, ids: Ids, has_ended: Array) -> dict[str, Array]:
        rows = rows_of(ids)
        return (
            {key: column[rows] for key, column in self._copied.items()}
            | {key: self._table.info[key][rows] & has_ended for key in _ENDINGS}
            | {"source": np.full(len(has_ended), self.source, np.int32)}
        )

    def restore(self, snapshot: dict[str, Array], rows: Array, ids: Ids, has_ended: Array) -> None:
        self._take_up_seeds(ids)
        for key, column in self._copied.items():
            if ids is None:
                # The rows are checked. Under its default mode, `take` would copy twice.
                snapshot[key].take(rows, 0, column, "wrap")
            else:
                column[ids] = snapshot[key].take(rows, 0)
        if "is_over" in self._columns:
            self._columns["is_over"][rows_of(ids)] = has_ended
        self._observe(ids)
        if np.count_nonzero(has_ended):
            ended = np.flatnonzero(has_ended) if ids is None else ids[has_ended]
            self._show_ended(ended, *[snapshot[key][rows[has_ended]] for key in _ENDINGS])

    def _take_up_seeds(self, ids: Ids) -> None:
        """Start new random streams for those of these instances that have a seed waiting.

        The streams differ from a reset's, or a branch would draw what an instance with the same
        seed draws.
        """
        columns, rows = self._columns, rows_of(ids)
        if np.count_nonzero(has_seed := columns["has_seed"][rows]):
            streams = scramble(~scramble(columns["seed"][rows]))
            columns["stream"][rows] = np.where(has_seed, streams, columns["stream"][rows])
            columns["has_seed"][rows] = False

    def resume_ended(self, ids: Array) -> None:
        """Mark these restored instances as ended: truncated at the time limit, or else terminated.

        A saved state says no more about how an episode ended.
        """
        is_late = self._columns["steps"][ids] >= self._max_steps
        self._show_ended(ids, ~is_late, is_late)

    def _show_ended(self, ids: Array, terminated: Array, truncated: Array) -> None:
        """Write into the table the results that a step of these ended instances gives."""
        table, info = self._table, self._table.info
        table.done[ids] = True
        info["terminated"][ids], info["truncated"][ids] = terminated, truncated
        copy_rows(table.next_observation, table.observation, ids)
        for key, name in self._reported.items():
            info[key][ids] = self._columns[name][ids]
        self._clear_events(ids)

    def stand_still(self, ids: Array) -> None:
        # Only the first such step changes an instance's results.
        info = self._table.info
        is_first = info["episode_over"].take(ids)
        if "restarted" in info:
            is_first |= info["restarted"].take(ids)
        self._clear_events(ids[is_first])

    def _clear_events(self, ids: Array) -> None:
        self._table.reward[ids] = 0
        for key in ("episode_over", "restarted", *AGENT_INFO):
            if key in self._table.info:
                self._table.info[key][ids] = False
