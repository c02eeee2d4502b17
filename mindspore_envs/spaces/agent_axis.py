"""Several agents' spaces as one with a leading agent axis, and one agent's space from that."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.spaces.field import Field, GymSpace
from mindspore_envs.spaces.layout import Layout, parts_of, space_of

# The `wrappers` of `make` come too late: they see the agents already stacked.
_IN_THE_FACTORY = "with a PettingZoo wrapper in the factory"


class AgentStack:
    """Converts between several agents' own values and padded arrays with a row for each agent."""

    def __init__(self, own_spaces: list[GymSpace], name: str) -> None:
        for space in own_spaces:
            _check_has_tensor_form(space, name)
        self.layouts = [Layout(space, name, narrow=False) for space in own_spaces]
        forms = [layout.map(lambda _: 0) for layout in self.layouts]
        if any(form != forms[0] for form in forms):
            raise ValueError(
                f"The agents' {name} spaces must have the same keys, got {own_spaces}. Make them "
                f"so {_IN_THE_FACTORY}."
            )
        is_output = name == "observation"
        nests = [layout.nest for layout in self.layouts]
        self.space = space_of(map_leaves(lambda *fields: _stacked(fields, is_output), *nests))
        self.whole = Layout(self.space, name, narrow=False)

    @property
    def one_space(self) -> GymSpace:
        """The smallest space that holds any one agent's padded row."""
        return space_of(self.whole.map(one_agents))

    def join(self, values: Mapping[int, Nest]) -> Nest:
        columns = [
            field.low.copy() if field.is_discrete else np.zeros(field.shape, field.dtype)
            for field in self.whole.fields
        ]
        for row, value in values.items():
            layout = self.layouts[row]
            # Agents may declare the same keys in different orders.
            for column, part in zip(
                self._in_order(layout, columns), layout.check_output(value), strict=True
            ):
                column[(row, *_corner(part.shape))] = part
        return self.whole.join(columns)

    def _in_order(self, layout: Layout, columns: list[Array]) -> list[Array]:
        return columns if len(columns) == 1 else layout.split(self.whole.join(columns))

    def part(self, whole: Nest, row: int) -> Nest:
        layout = self.layouts[row]
        return layout.join(
            column[(row, *_corner(field.shape))].astype(field.dtype)
            for field, column in zip(layout.fields, layout.split(whole), strict=True)
        )


def _check_has_tensor_form(space: GymSpace, name: str) -> None:
    parts = parts_of(space)
    if parts is not None:
        for part in parts.values() if isinstance(parts, dict) else parts:
            _check_has_tensor_form(part, name)
    elif not isinstance(
        space, (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    ):
        raise TypeError(
            f"An agent's {name} has a {type(space).__name__} space, which has no fixed tensor "
            f"form. Encode it or leave it out {_IN_THE_FACTORY}."
        )


def _corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Return the slices at which an agent's own values lie in its padded row."""
    return tuple(slice(length) for length in shape)


def _stacked(fields: Sequence[Field], holds_zeros: bool) -> GymSpace:
    """Return the space of one field of all the agents, each padded to the largest.

    With `holds_zeros`, a Box's bounds are widened to admit the padding.
    """
    first = fields[0]
    if any(
        (type(field.space), len(field.shape)) != (type(first.space), len(first.shape))
        for field in fields
    ):
        raise ValueError(
            f"The agents' {first.name} spaces must be of one kind and rank to share a tensor, got "
            f"{[field.space for field in fields]}. Make them so {_IN_THE_FACTORY}."
        )
    shape = (len(fields), *map(max, zip(*[field.shape for field in fields], strict=True)))
    dtype: Any = np.result_type(*[field.dtype for field in fields])
    low = np.full(shape, min(field.low.min() for field in fields), dtype)
    high = np.full(shape, max(field.high.max() for field in fields), dtype)
    for agent, field in enumerate(fields):
        own = (agent, *_corner(field.shape))
        low[own], high[own] = field.low, field.high
    if holds_zeros and not first.is_discrete:
        low, high = np.minimum(low, dtype.type(0)), np.maximum(high, dtype.type(0))
    return _like(first.space, low, high)


def one_agents(field: Field) -> GymSpace:
    """Return the smallest space that holds any one agent's row of a field with an agent axis."""
    exact = Field(field.space, field.name, narrow=False)
    return _like(field.space, np.asarray(exact.low.min(0)), np.asarray(exact.high.max(0)))


def _like(kind: GymSpace, low: Array, high: Array) -> GymSpace:
    dtype: Any = low.dtype
    if isinstance(kind, spaces.Box):
        return spaces.Box(low, high, dtype=dtype)
    if isinstance(kind, spaces.MultiBinary):
        return spaces.MultiBinary(low.shape[0] if low.ndim == 1 else low.shape)
    if not low.ndim:
        return spaces.Discrete(int(high - low + 1), start=int(low))
    return spaces.MultiDiscrete(high - low + 1, dtype, start=low)


def masks_of(field: Any) -> tuple[Any, Any]:
    """Return two masks with a row for each agent: its actions, and only the first of them.

    Both are `None` unless the field is Discrete or MultiDiscrete.
    """
    if not isinstance(field, Field) or field.categories is None:
        return None, None
    shared = Field(one_agents(field), field.name, narrow=False)
    ends = zip(shared.low.ravel(), shared.high.ravel(), strict=True)
    values = np.concatenate([np.arange(low, high + 1) for low, high in ends])
    low, high = (
        np.repeat(bound.reshape(len(bound), -1), shared.categories, axis=1)  # type: ignore[arg-type]
        for bound in (field.low, field.high)
    )
    return (low <= values) & (values <= high), values == low
