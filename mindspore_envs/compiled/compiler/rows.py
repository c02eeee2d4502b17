"""Columns of a batch seen as objects, a row at a time. `row_types` compiles the same behaviour."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mindspore_envs.compiled.compiler.arithmetic.interpreted import plain, ruled, with_ruled_result
from mindspore_envs.compiled.config import floats_in
from mindspore_envs.compiled.env import CompiledEnv
from mindspore_envs.compiled.random import Random
from mindspore_envs.core.errors import Misfit
from mindspore_envs.core.nests import Array

# The member that holds the floats of an environment's config. All instances share its one row.
FLOATS = "the config's floats"


@dataclasses.dataclass(eq=False)
class Group:
    """Named columns and inner groups. Its rows also have the methods and constants of `owner`."""

    name: str
    members: dict[Any, "Array | Group"]
    owner: Any = None
    is_dict: bool = False
    # Arrays that all instances share, so a field that is assigned one takes a copy.
    constants: Sequence[Array] = ()
    # The fields that code is known to assign views to, such as reversed or transposed ones.
    strided: frozenset[str] = frozenset()
    # Whether code that a kernel calls writes to these columns by addresses of its own.
    has_other_writers: bool = False
    # The array columns that only such code may write to.
    read_only: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if isinstance(self.owner, CompiledEnv) and (floats := floats_in(self.owner.config)):
            self.members = self.members | {FLOATS: np.array([floats])}

    def columns(self) -> list[Array]:
        return [
            column
            for member in self.members.values()
            for column in (member.columns() if isinstance(member, Group) else [member])
        ]

    def form(self) -> Any:
        """Return all that compiled code assumes of the columns, and their methods' classes."""
        members = [
            (key, member.form() if isinstance(member, Group) else (member.dtype, member.shape[1:]))
            for key, member in self.members.items()
        ]
        kind = self.owner if isinstance(self.owner, type) else type(self.owner)
        classes = [base.__name__ for base in inspect.getmro(kind)]
        return classes, self.is_dict, self.has_other_writers, sorted(self.read_only), members

    def indices_in(self, names: Sequence[Any] | None, count: int, is_dict: bool) -> list[int]:
        """Return each member's index among the `count` parts of a dict, named tuple or tuple."""
        keys = list(self.members)
        if self.is_dict and names is not None and set(names) == set(keys):
            return [names.index(key) for key in keys]
        if not (self.is_dict or is_dict) and count == len(keys):
            return list(range(count))
        form = f"a dict with the keys {keys}" if self.is_dict else f"a tuple of {len(keys)} parts"
        came = f", got the keys {list(names or ())}" if is_dict else ""
        raise Misfit(f"{self.name} must be {form}{came}.")


def row_at(batch: "Group | Row", index: int) -> Any:
    """Return a row of a group. Given a row instead, `index` counts on from that row."""
    return Row(batch._group, batch._index + index) if isinstance(batch, Row) else Row(batch, index)


def open_state(state: Any) -> Any:
    """Return the state as the author's code sees it, where assigning an array rebinds it."""
    return _OpenState(state._group, state._index)


def given_action(action: Any) -> Any:
    """Return the action as the author's code sees it."""
    return _GivenRow(action._group, action._index) if isinstance(action, Row) else ruled(action)


def close_state(state: Any) -> None:
    """Copy the arrays that fields were bound to into their columns."""
    copies = {name: array.copy() for name, array in state._bound.items()}
    for name, array in copies.items():
        state._group.members[name][state._index] = array


def group_of(name: str, nest: Any) -> "Array | Group":
    if isinstance(nest, np.ndarray):
        return nest
    parts = nest.items() if isinstance(nest, dict) else enumerate(nest)
    members = {key: group_of(f"{name}[{key!r}]", part) for key, part in parts}
    return Group(name, members, is_dict=isinstance(nest, dict))


def wrong_shape(name: Any, shape: tuple[int, ...], came: Any, holds_arrays: bool) -> str:
    """Return the message for a value of the wrong shape, which may be a tuple that holds arrays."""
    remedy = " Join arrays with np.concatenate." if holds_arrays and len(shape) == 1 else ""
    return f"{name} must have shape {shape}, got {came}.{remedy}"


def _holds_arrays(value: Any) -> bool:
    return isinstance(value, (tuple, list)) and any(map(np.ndim, value))


def _shape_of(value: Any) -> Any:
    """Return a value's shape, or the shapes of its parts if they differ."""
    try:
        return np.shape(value)
    except ValueError:
        return [_shape_of(part) for part in value]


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
        is_method = inspect.isfunction(inspect.getattr_static(self._group.owner, name, None))
        if is_method and self._group.owner is Random and not name.startswith("_"):
            return with_ruled_result(value.__get__(self))
        return value.__get__(self) if is_method else value

    def __setattr__(self, name: Any, value: Any) -> None:
        if name not in self._group.members:
            raise AttributeError(f"{self._group.name} has no field {name!r}.")
        member, value = self._group.members[name], plain(value)
        if isinstance(member, Group):
            for key, part in zip(member.members, _parts_for(member, value), strict=True):
                Row(member, self._index).__setattr__(key, part)
        elif (shape := _shape_of(value)) != member.shape[1:]:
            raise Misfit(wrong_shape(name, member.shape[1:], shape, _holds_arrays(value)))
        elif np.asarray(value).dtype.kind == "f" and member.dtype.kind != "f":
            raise Misfit(f"{name} holds {member.dtype}, and was given a float. Use int().")
        else:
            self._store(name, member, value)

    def _store(self, name: Any, column: Array, value: Any) -> None:
        column[self._index] = np.asarray(value)  # Too large an integer then wraps, as in a kernel.

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={self[key]!r}" for key in self._group.members)
        return f"{self._group.name}({fields})"


class _GivenRow(Row):
    def __getitem__(self, key: Any) -> Any:
        return given_action(super().__getitem__(key))


class _OpenState(Row):
    _bound: dict[str, Array]

    def __init__(self, group: Group, index: int) -> None:
        super().__init__(group, index)
        vars(self).update(_bound={})

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """The state's own class, since `super()` in its methods accepts no other."""
        return self._group.owner

    def __getitem__(self, key: Any) -> Any:
        return ruled(self._bound[key] if key in self._bound else super().__getitem__(key))

    def _store(self, name: Any, column: Array, value: Any) -> None:
        if column.ndim == 1:
            super()._store(name, column, value)
            return
        can_be_bound = (
            type(value) is np.ndarray
            and value.dtype == column.dtype
            and value.flags.writeable
            and not any(np.may_share_memory(value, shared) for shared in self._group.constants)
        )
        self._bound[name] = value if can_be_bound else np.asarray(value).astype(column.dtype, "C")


def _parts_for(group: Group, value: Any) -> list[Any]:
    if isinstance(value, Row):
        return [value[key] for key in group.members]
    names: Any
    if isinstance(value, Mapping):
        names, parts = list(value), list(value.values())
    else:
        names = getattr(value, "_fields", None)
        parts = list(value) if isinstance(value, (tuple, list)) else []
    return [parts[at] for at in group.indices_in(names, len(parts), isinstance(value, Mapping))]
