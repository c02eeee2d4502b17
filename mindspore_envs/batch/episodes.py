"""The episode rules in NumPy: seeding, totals, final observations and autoreset.

Their one twin is in the compiler's `episodes`. The contract tests hold every engine to both.
"""

import abc
from typing import Any

import numpy as np

from mindspore_envs.batch.engine import EVERY_ROW, Engine
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table, copy_rows
from mindspore_envs.core.nests import Array
from mindspore_envs.core.seeds import Seeds
from mindspore_envs.spaces.field import Shape

# NumPy takes ten times as long to add a Python int to one of its own.
_ONE = np.int32(1)


class Totals:
    """The return and length of each instance's episode so far. `rows` is any NumPy index."""

    def __init__(self, batch_shape: Shape, reward_shape: Shape) -> None:
        self.returns = np.zeros(batch_shape + reward_shape)
        self.lengths = np.zeros(batch_shape, np.int32)

    def add(self, rows: Any, reward: Any) -> None:
        if rows is EVERY_ROW:  # Indexing would take longer than the sums.
            self.returns += reward
            self.lengths += _ONE
        else:
            self.returns[rows] += reward
            self.lengths[rows] += _ONE

    def clear(self, rows: Any) -> None:
        self.returns[rows] = self.lengths[rows] = 0

    def report(self, rows: Any, info: dict[str, Array]) -> None:
        info["episode_return"][rows] = self.returns[rows]
        info["episode_length"][rows] = self.lengths[rows]


class EpisodeEngine(Engine):
    """The base of engines that step their instances from Python. It applies the episode rules.

    For a step, a subclass writes the observations, adds what the source paid to `totals`, and calls
    `finish_step`. For an explicit reset, it uses up `seeds` and clears `totals`.
    """

    def __init__(self, size: int, autoreset: bool) -> None:
        super().__init__(size)
        self.autoreset = autoreset
        self.every_id = np.arange(size, dtype=np.int32)
        # Each waits for its instance's next explicit reset.
        self.seeds: dict[int, int] = {}
        self.keys_seen: set[Any] = set()

    def declare(self, spec: Spec) -> None:
        self.spec, self.table = spec, Table(spec, self.size)
        self.totals = Totals((self.size,), spec.reward_shape)

    def seed(self, seeds: Seeds) -> None:
        self.seeds = dict(enumerate(seeds))

    def info_keys_seen(self) -> set[str]:
        # Gymnasium puts a mask named `_key` beside each key of a batch's info.
        return set(map(str, self.keys_seen)) - {f"_{key}" for key in self.keys_seen}

    @abc.abstractmethod
    def start_next(self, ended: Array) -> None:
        """Begin the next episode of these instances, and write its first observation."""

    def finish_step(
        self,
        rows: Any,
        reward: Any,
        terminated: Any,
        truncated: Any,
        over: Any = None,
        with_info: bool = True,
    ) -> None:
        """Write a step's rewards, flags and totals into the table, and reset what has ended.

        `over` says whether the source's own episode ended, if a wrapper can make that differ from
        `done`.
        """
        table, info = self.table, self.table.info
        table.reward[rows] = reward
        table.done[rows] = done = terminated | truncated
        info["terminated"][rows], info["truncated"][rows] = terminated, truncated
        info["episode_over"][rows] = done if over is None else over
        self.totals.report(rows, info)
        if with_info:
            copy_rows(table.next_observation, table.observation, rows)
        if self.autoreset and done is not False:
            ended = self.every_id[rows][table.done[rows]]
            if len(ended):
                self.totals.clear(ended if over is None else ended[info["episode_over"][ended]])
                self.start_next(ended)
