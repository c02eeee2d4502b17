"""Nested Gymnasium spaces as flat typed arrays, and back."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from numpy.typing import DTypeLike

from mindspore_envs.core.errors import Misfit
from mindspore_envs.core.nests import Array, Nest, blank, leaves, map_leaves
from mindspore_envs.spaces.field import Field, GymSpace, Shape

# The graph compiler allows six levels, and a trajectory puts three around an observation.
MAX_DEPTH = 3
MAX_FIELDS = 256


class Layout:
    """The fields of a space, in a fixed order, and the nest that they form."""

    def __init__(self, space: GymSpace, name: str, narrow: bool = True) -> None:
        self.space = space
        self.name = name
        self.fields: list[Field] = []
        self.nest = self._lay_out(space, name, narrow, depth=0)
        # An array of this shape and dtype is a whole value, and needs no further check.
        is_plain = isinstance(self.nest, Field)
        self.plain_form = (self.nest.shape, self.nest.dtype) if is_plain else (None, None)

    def _lay_out(self, space: GymSpace, name: str, narrow: bool, depth: int) -> Nest:
        if depth > MAX_DEPTH or len(self.fields) == MAX_FIELDS:
            raise ValueError(
                f"{self.name} may nest {MAX_DEPTH} deep and have {MAX_FIELDS} fields; {name} is "
                "past that. Join fields with gymnasium.wrappers.FlattenObservation."
            )
        parts = parts_of(space)
        if parts is None:
            self.fields.append(Field(space, name, narrow))
            return self.fields[-1]
        if not parts:
            raise ValueError(f"{name} is an empty {type(space).__name__}. Leave it out.")
        if isinstance(parts, tuple):
            return tuple(
                self._lay_out(part, f"{name}[{index}]", narrow, depth + 1)
                for index, part in enumerate(parts)
            )
        return {
            key: self._lay_out(part, f"{name}[{key!r}]", narrow, depth + 1)
            for key, part in parts.items()
        }

    def map(self, function: Callable[[Field], Any]) -> Nest:
        return map_leaves(function, self.nest)

    def blank(self, batch_shape: Shape) -> Nest:
        return self.map(lambda field: blank(batch_shape + field.shape, field.dtype))

    def split(self, value: Nest) -> list[Any]:
        """Check a nested value's structure, and return its part for each field."""
        return [value] if type(self.nest) is Field else _split(self.nest, value, self.name)

    def join(self, values: Iterable[Any]) -> Nest:
        """Build the nested value from a part for each field."""
        remaining = iter(values)
        return next(remaining) if type(self.nest) is Field else self.map(lambda _: next(remaining))

    def check_form(self, value: Nest, batch_shape: Shape) -> list[Array]:
        parts = zip(self.fields, self.split(value), strict=True)
        return [field.check_form(part, batch_shape) for field, part in parts]

    def check_action(self, value: Nest, batch_shape: Shape) -> list[Array]:
        if type(self.nest) is Field:
            return [self.nest.check_action(value, batch_shape)]
        parts = zip(self.fields, self.split(value), strict=True)
        return [field.check_action(part, batch_shape) for field, part in parts]

    def check_output(self, value: Nest, batch_shape: Shape = ()) -> list[Array]:
        parts = zip(self.fields, self.split(value), strict=True)
        return [field.check_output(part, batch_shape) for field, part in parts]

    def write(self, columns: list[Array], row: int, value: Nest) -> None:
        """Check one instance's output and store it in a row of `columns`."""
        if type(self.nest) is Field:
            columns[0][row] = self.nest.check_output(value)
        else:
            for column, part in zip(columns, self.check_output(value), strict=True):
                column[row] = part

    def for_source(self, columns: list[Array], rows: Any) -> Nest:
        """Return copies of some rows of `columns` as one nest, in the simulator's own dtypes."""
        parts = zip(self.fields, columns, strict=True)
        return self.join([column[rows].astype(field.source_dtype) for field, column in parts])

    def for_instances(self, columns: list[Array], rows: Any) -> Any:
        """Return what `for_source` does, as a sequence with one value for each row."""
        if type(self.nest) is Field:
            return columns[0][rows].astype(self.nest.source_dtype)
        return [self.join(row) for row in zip(*leaves(self.for_source(columns, rows)), strict=True)]


def parts_of(space: GymSpace) -> dict[str, GymSpace] | tuple[GymSpace, ...] | None:
    """Return the parts of a Dict or Tuple space, or `None` for any other."""
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return tuple(space.spaces) if isinstance(space, spaces.Tuple) else None


def space_of(parts: Nest) -> GymSpace:
    """Build the Dict or Tuple space of a nest of spaces, keeping the order of its keys."""
    if isinstance(parts, dict):
        return spaces.Dict([(key, space_of(part)) for key, part in parts.items()])
    if isinstance(parts, tuple):
        return spaces.Tuple([space_of(part) for part in parts])
    return parts


def repeated(space: GymSpace, count: int) -> GymSpace:
    """Add a leading axis to each field. Gymnasium's `batch_space` would sort a Dict's keys."""
    parts = parts_of(space)
    if parts is None:
        return batch_space(space, count)
    return space_of(map_leaves(lambda part: repeated(part, count), parts))


def unbounded(dtype: DTypeLike, shape: Shape = ()) -> spaces.Box:
    """Return the Box of all values of a dtype."""
    kind: Any = np.dtype(dtype)
    if kind.kind in "iu":
        return spaces.Box(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind)
    return (
        spaces.Box(0, 1, shape, kind)
        if kind == np.bool_
        else spaces.Box(-np.inf, np.inf, shape, kind)
    )


def _split(nest: Nest, value: Nest, name: str) -> list[Any]:
    if isinstance(nest, Field):
        return [value]
    keys: Iterable[Any]
    if isinstance(nest, dict):
        if not isinstance(value, Mapping) or value.keys() != nest.keys():
            came = f"the keys {list(value)}" if isinstance(value, Mapping) else type(value).__name__
            raise Misfit(f"{name} must be a dict with the keys {list(nest)}, got {came}.")
        keys = nest
    else:
        is_sequence = isinstance(value, (tuple, list))
        if not is_sequence or len(value) != len(nest):
            came = f"{len(value)} parts" if is_sequence else type(value).__name__
            raise Misfit(f"{name} must be a tuple of {len(nest)} parts, got {came}.")
        keys = range(len(nest))
    return [leaf for key in keys for leaf in _split(nest[key], value[key], f"{name}[{key!r}]")]
