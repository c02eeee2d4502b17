"""The arrays through which actions reach an engine and results leave it."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from mindspore_envs.batch.moves import Transition
from mindspore_envs.batch.spec import Spec
from mindspore_envs.core.arguments import check_memory
from mindspore_envs.core.nests import Array, Nest, blank, leaves, map_leaves
from mindspore_envs.spaces.field import Shape
from mindspore_envs.spaces.info import standard_info

_CACHE_LINE = 64


def private_memory(size: int) -> Array:
    """Allocate at least `size` zeroed bytes that are not shared, aligned to a cache line."""
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :]


def allocate_like(blanks: Nest, allocate: Callable[[int], Any] = private_memory) -> Nest:
    """Allocate arrays with the shapes and dtypes of `blanks`, all in one block of memory."""
    offsets = [0]
    for array in leaves(blanks):
        # The spare line keeps columns whose lengths are powers of two from sharing cache sets.
        offsets.append(offsets[-1] + (array.nbytes // _CACHE_LINE + 1) * _CACHE_LINE)
    memory, starts = allocate(offsets[-1]), iter(offsets)
    return map_leaves(
        lambda array: np.ndarray(array.shape, array.dtype, memory, next(starts)), blanks
    )


def allocate_columns(row: Nest, size: int, allocate: Callable[[int], Any] = private_memory) -> Nest:
    """Allocate a zeroed column of `size` rows for each array in `row`, in one block of memory."""
    _check_fits(row, size)
    blanks = map_leaves(lambda cell: blank((size, *cell.shape), cell.dtype), row)
    return allocate_like(blanks, allocate)


def _check_fits(row: Nest, size: int) -> None:
    needed = size * sum(cell.nbytes for cell in leaves(row))
    check_memory(needed, f"A batch of {size:,} instances", "Lower num_envs.")


def blank_results(spec: Spec, batch_shape: Shape) -> Transition:
    observation, reward = spec.observation.blank(batch_shape), spec.reward.blank(batch_shape)
    flag = blank(batch_shape, bool)
    info = standard_info(observation, reward, flag, blank(batch_shape, np.int32))
    info |= {key: layout.blank(batch_shape) for key, layout in spec.declared_layouts.items()}
    return Transition(observation, reward, flag, info)


def check_room(spec: Spec, size: int) -> None:
    """Refuse a batch whose results would not fit, before its instances are built."""
    _check_fits(blank_results(spec, ()), size)


class Table:
    """The actions and results of a batch, with a row for each instance, in one block of memory.

    `allocate` provides that block. `results` holds nests, and the other attributes are flat views
    of them for the engines to write to.
    """

    def __init__(
        self, spec: Spec, size: int, allocate: Callable[[int], Any] = private_memory
    ) -> None:
        row = (spec.action.blank(()), blank_results(spec, ()))
        self._name_columns(*allocate_columns(row, size, allocate))

    def _name_columns(self, action: Nest, results: Transition) -> None:
        self.results = results
        self.result_columns: list[Array] = leaves(results)
        self.action: list[Array] = leaves(action)
        self.observation: list[Array] = leaves(results.observation)
        self.reward, self.done, self.info = results.reward, results.done, results.info
        self.next_observation: list[Array] = leaves(self.info["next_observation"])

    def part(self, rows: slice) -> "Table":
        """Return a table that is a view of some rows of this one."""
        part = copy.copy(self)
        part._name_columns(*map_leaves(lambda column: column[rows], (self.action, self.results)))
        return part


def copy_rows(targets: list[Array], sources: list[Array], rows: Any) -> None:
    for target, source in zip(targets, sources, strict=True):
        target[rows] = source[rows]
