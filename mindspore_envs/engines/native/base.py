"""What the engines over simulators that batch themselves have in common."""

import contextlib
import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.batch.episodes import EpisodeEngine
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.spec import Spec
from mindspore_envs.core.errors import failure_from
from mindspore_envs.core.nests import Array, Nest, leaves
from mindspore_envs.spaces.layout import Layout

_CALL = operator.methodcaller("__call__")


class SourceStep(NamedTuple):
    """What a source's `step` gave, in Gymnasium's order."""

    observation: Nest
    reward: Array
    terminated: Array
    truncated: Array
    info: Any


def together(*calls: Callable[[], Any]) -> list[Any]:
    """Call built-in functions in turn. No bytecode runs between them, so no interrupt can land."""
    return list(map(_CALL, calls))


def refuse_absent_info(options: Options, keys: Collection[str]) -> None:
    """Raise if `options.info` declares a key that is not among `keys`.

    This serves a simulator whose info has the same keys at every step.
    """
    for key in options.info or {}:
        if key not in keys:
            raise ValueError(
                f"info declares {key!r}, which this simulator never gives. Choose from "
                f"{sorted(keys)}."
            )


class NativeEngine(EpisodeEngine):
    """The base of engines whose simulator returns whole batches, which it checks and stores."""

    def __init__(self, spec: Spec, options: Options) -> None:
        super().__init__(options.size, options.resets_itself)
        self.declare(spec)

    @contextlib.contextmanager
    def reporting(self, activity: str) -> Iterator[None]:
        """Turn any exception in the block into an `EnvFailure` that names `activity`."""
        try:
            yield
        except Exception as error:
            raise failure_from(error, None, activity) from error

    def _write(self, layout: Layout, columns: list[Array], rows: Any, batch: Nest) -> None:
        parts = layout.check_output(batch, self.every_id[rows].shape)
        for column, part in zip(columns, parts, strict=True):
            column[rows] = part

    def write_observation(self, rows: Any, batch: Nest) -> None:
        self._write(self.spec.observation, self.table.observation, rows, batch)

    def write_step(self, rows: Any, results: SourceStep, paid: Any = None) -> None:
        """Write a step's observations into the table, and add its rewards to the totals.

        `paid` is the game's own reward, if that differs from the one in `results`.
        """
        self.write_observation(rows, results.observation)
        self.spec.check_reward(results.reward, self.every_id[rows].shape)
        self.totals.add(rows, results.reward if paid is None else paid)

    def note_keys(self, info: Any) -> None:
        """Add the keys of a step's info to `keys_seen`. `info` is as for `write_declared`."""
        for each in [info] if isinstance(info, Mapping) else filter(None, info):
            self.keys_seen.update(each)
            self.note_keys(each.get("final_info", ()))

    def write_declared(self, rows: Any, info: Any) -> None:
        """Write the declared keys of a step's info into the table, with zeros where one is absent.

        `info` is a dict of columns, or a list with a dict for each of the rows.
        """
        for key, layout in self.spec.declared_layouts.items():
            if isinstance(info, Mapping) and _is_whole(info, key):
                self._write(layout, leaves(self.table.info[key]), rows, _without_masks(info[key]))
                continue
            for column in leaves(self.table.info[key]):
                column[rows] = 0
            ids = self.every_id[rows]
            for index in _rows_with(info, key, len(ids)):
                self.write_info_row(key, ids[index], value_at(info, key, index))

    def write_info_row(self, key: str, row: int, value: Nest | None) -> None:
        columns = leaves(self.table.info[key])
        if value is not None:
            self.spec.declared_layouts[key].write(columns, row, value)
            return
        for column in columns:
            column[row] = 0


def value_at(info: Any, key: str, row: int) -> Nest | None:
    """Return one instance's value for a key of a batch's info, or `None` if it gave none."""
    if not isinstance(info, Mapping):
        return info[row].get(key)
    if key not in info or (f"_{key}" in info and not info[f"_{key}"][row]):
        return None
    column = info[key]
    if isinstance(column, Mapping):
        parts = {name: value_at(column, name, row) for name in _without_masks(column)}
        return {name: part for name, part in parts.items() if part is not None}
    if isinstance(column, tuple):
        return tuple(value_at({key: part}, key, row) for part in column)
    return column[row]


def _rows_with(info: Any, key: str, count: int) -> Any:
    if not isinstance(info, Mapping):
        return range(count)
    return np.flatnonzero(info.get(f"_{key}", np.full(count, key in info)))


def _is_whole(info: Mapping[str, Any], key: str) -> bool:
    """Return whether every row has the key, as numbers. Gymnasium holds lists as objects."""
    return (
        key in info
        and bool(np.all(info.get(f"_{key}", True)))
        and all(getattr(leaf, "dtype", object) != np.dtype(object) for leaf in leaves(info[key]))
    )


def _without_masks(value: Any) -> Any:
    """Drop the mask named `_key` that Gymnasium puts beside each key of a batched info dict."""
    if not isinstance(value, Mapping):
        return value
    masks = {f"_{key}" for key in value}
    return {key: _without_masks(part) for key, part in value.items() if key not in masks}
