"""What the engines over simulators that batch themselves have in common."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mindspore_envs.batch.engine import Engine
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table, copy_rows
from mindspore_envs.core.errors import failure_from
from mindspore_envs.core.nests import Array, Nest, leaves
from mindspore_envs.spaces.layout import GymSpace, Layout


class BatchingEngine(Engine):
    """Checks whole batches of outputs into the table, and keeps the episode totals."""

    def __init__(
        self, observation_space: GymSpace, action_space: GymSpace, options: Options
    ) -> None:
        super().__init__(options.size)
        self.spec = Spec(observation_space, action_space, (), options.info or {}, options.narrow)
        self.table = Table(self.spec, self.size)
        self._autoreset = options.resets_itself
        self._every_id = np.arange(self.size, dtype=np.int32)
        self._returns = np.zeros(self.size)
        self._lengths = np.zeros(self.size, np.int32)
        self._writes_info = True

    @contextlib.contextmanager
    def _reporting(self, activity: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise failure_from(error, None, activity) from error

    def _write(self, layout: Layout, columns: list[Array], rows: Any, batch: Nest) -> None:
        parts = layout.check_output(batch, self._every_id[rows].shape)
        for column, part in zip(columns, parts, strict=True):
            column[rows] = part

    def _write_observation(self, rows: Any, batch: Nest) -> None:
        self._write(self.spec.observation, self.table.observation, rows, batch)

    def _write_step(self, rows: Any, results: Any, paid: Any = None, over: Any = None) -> None:
        """`paid` and `over` are the game's own reward and end, where the source changes them."""
        observation, reward, terminated, truncated, extra = results
        table, info = self.table, self.table.info
        self._write_observation(rows, observation)
        self._write(self.spec.reward, [table.reward], rows, reward)
        table.done[rows] = done = np.logical_or(terminated, truncated)
        over = done if over is None else over
        self._returns[rows] += reward if paid is None else paid
        self._lengths[rows] += 1
        if self._writes_info:
            copy_rows(table.next_observation, table.observation, rows)
            info["terminated"][rows], info["truncated"][rows] = terminated, truncated
            info["episode_over"][rows] = over
            info["episode_return"][rows] = self._returns[rows]
            info["episode_length"][rows] = self._lengths[rows]
            self._write_declared(rows, extra)
        if np.count_nonzero(over):
            self._clear_totals(self._every_id[rows][over != 0])

    def _write_declared(self, rows: Any, extra: Mapping[str, Any]) -> None:
        for key, layout in self.spec.declared_layouts.items():
            columns = leaves(self.table.info[key])
            if key in extra:
                self._write(layout, columns, rows, _without_masks(extra[key]))
            else:
                for column in columns:
                    column[rows] = 0

    def _clear_totals(self, rows: Any) -> None:
        self._returns[rows] = self._lengths[rows] = 0


def _without_masks(value: Any) -> Any:
    """Gymnasium puts a mask named `_key` beside each key of a batched info dict."""
    if not isinstance(value, Mapping):
        return value
    return {key: _without_masks(part) for key, part in value.items() if key[:1] != "_"}
