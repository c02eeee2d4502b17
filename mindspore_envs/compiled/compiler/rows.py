"""Columns of a batch seen as objects, a row at a time. `row_types` compiles the same behaviour."""

import dataclasses
import inspect
from typing import Any

import numpy as np

from mindspore_envs.compiled.env import CompiledEnv
from mindspore_envs.core.errors import Misfit
from mindspore_envs.core.nests import Array


@dataclasses.dataclass(eq=False)
class Group:
    """Named columns and inner groups. Its rows also have the methods and constants of `owner`."""

    name: str
    members: dict[Any, "Array | Group"]
    owner: Any = None

    def columns(self) -> list[Array]:
        return [
            column
            for member in self.members.values()
            for column in (member.columns() if isinstance(member, Group) else [member])
        ]


def row_at(batch: Group, index: int) -> Any:
    return Row(batch, index)


def group_of(name: str, nest: Any) -> "Array | Group":
    if isinstance(nest, np.ndarray):
        return nest
    parts = nest.items() if isinstance(nest, dict) else enumerate(nest)
    return Group(name, {key: group_of(f"{name}[{key!r}]", part) for key, part in parts})


def wrong_shape(name: Any, shape: tuple[int, ...], came: Any) -> str:
    return f"{name} must have shape {shape}, got {came}."


class Row:
    def __init__(self, group: Group, index: int) -> None:
        vars(self).update(_group=group, _index=index)

    def __getitem__(self, key: Any) -> Any:
        member = self._group.members[key]
        if isinstance(member, Group):
            return (
                member.owner if isinstance(member.owner, CompiledEnv) else Row(member, self._index)
            )
        value = member[self._index]
        return value if member.ndim > 1 or member.dtype == np.uint64 else value.item()

    def __getattr__(self, name: str) -> Any:
        if name in self._group.members:
            return self[name]
        value = getattr(self._group.owner, name)
        is_method = inspect.isfunction(inspect.getattr_static(self._group.owner, name))
        return value.__get__(self) if is_method else value

    def __setattr__(self, name: Any, value: Any) -> None:
        if name not in self._group.members:
            raise AttributeError(f"{self._group.name} has no field {name!r}.")
        member = self._group.members[name]
        if isinstance(member, Group):
            keys = list(member.members)
            parts = [value[key] for key in keys] if isinstance(value, Row) else value
            if not isinstance(parts, (tuple, list)) or len(parts) != len(keys):
                raise Misfit(f"{member.name} must be a tuple of its parts {keys}, in that order.")
            for key, part in zip(keys, parts, strict=True):
                Row(member, self._index).__setattr__(key, part)
        elif np.shape(value) != member.shape[1:]:
            raise Misfit(wrong_shape(name, member.shape[1:], np.shape(value)))
        elif np.asarray(value).dtype.kind == "f" and member.dtype.kind != "f":
            raise Misfit(f"{name} holds {member.dtype}, and was given a float. Use int().")
        else:
            member[self._index] = value

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={self[key]!r}" for key in self._group.members)
        return f"{self._group.name}({fields})"
