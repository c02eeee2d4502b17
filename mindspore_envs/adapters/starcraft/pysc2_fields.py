"""The fields of a PySC2 observation that a user has picked, as arrays of fixed shape."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.field import Field, GymSpace, Shape
from mindspore_envs.spaces.layout import unbounded

# The spec lists these as arrays, but one is text and the other a function.
_NOT_NUMBERS = ("map_name", "_response_observation")
# The spec has no dtypes. Unit tags need 64 bits, and all else fits in 32.
_DTYPES = {
    "feature_units": np.int64,
    "raw_units": np.int64,
    "rgb_screen": np.uint8,
    "rgb_minimap": np.uint8,
}


class Fields:
    """The picked fields of one player's observation, with their spaces.

    In `spec`, a first length of 0 marks a field whose number of rows varies.
    """

    def __init__(
        self, spec: Mapping[str, Shape], fields: Iterable[str] | None, padded: Mapping[str, int]
    ) -> None:
        shapes = {name: tuple(shape) for name, shape in spec.items() if name not in _NOT_NUMBERS}
        varying = [name for name, shape in shapes.items() if shape[:1] == (0,)]
        fixed = [name for name in shapes if name not in varying]
        if isinstance(fields, (str, Mapping)):
            raise TypeError(f'fields must be a list of names, such as ["player"], got {fields!r}.')
        picked = fixed if fields is None else list(fields)
        for name in (*picked, *padded):
            if name not in shapes:
                raise ValueError(
                    f"This game has no numeric field {name!r}. With its interface format, fields "
                    f"may name {fixed}, and padded may name {varying}."
                )
            if name in varying and name not in padded:
                raise ValueError(
                    f"The length of {name!r} varies. Give the most rows that it may have, as in "
                    f"padded={{{name!r}: 64}}."
                )
            if name in fixed and name in padded:
                raise ValueError(f"{name!r} has a fixed shape. Name it in fields, not in padded.")
        self.rows = {name: whole_number(f"padded[{name!r}]", most) for name, most in padded.items()}
        shapes |= {name: (rows, *shapes[name][1:]) for name, rows in self.rows.items()}
        self._fields = {
            name: Field(unbounded(_DTYPES.get(name, np.int32), shapes[name]), name, narrow=False)
            for name in (*picked, *padded)
        }
        if not self._fields:
            raise ValueError(f"No field is picked. Name at least one of {fixed} in fields.")

    def spaces(self) -> dict[str, GymSpace]:
        parts = {}
        for name, field in self._fields.items():
            parts[name] = field.space
            if name in self.rows:
                parts[f"{name}_count"] = spaces.Box(0, self.rows[name], (), np.int32)
        return parts

    def read(self, observation: Mapping[str, Any]) -> dict[str, Array]:
        parts = {}
        for name, field in self._fields.items():
            value = np.asarray(observation[name])
            whole = self._padded(name, value) if name in self.rows else value
            parts[name] = np.array(field.check_output(whole))
            if name in self.rows:
                parts[f"{name}_count"] = np.array(len(value), np.int32)
        return parts

    def _padded(self, name: str, value: Array) -> Array:
        field, count = self._fields[name], len(value)
        if count > self.rows[name]:
            raise ValueError(
                f"{name} has {count} rows, and is padded to only {self.rows[name]}. Raise that "
                f"with PySC2Env(game, padded={{{name!r}: ...}})."
            )
        if not count:  # An empty field may lack its second axis.
            return np.zeros(field.shape, field.dtype)
        return np.pad(value, [(0, self.rows[name] - count)] + [(0, 0)] * (value.ndim - 1))
