"""Several agents' spaces as one with a leading agent axis, and one agent's space from that."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.field import Field, GymSpace


def corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Where an agent's own values lie in its padded row."""
    return tuple(slice(length) for length in shape)


def stacked(fields: Sequence[Field], holds_zeros: bool) -> GymSpace:
    """One field of each agent, padded to the largest. With `holds_zeros`, a Box admits padding."""
    first = fields[0]
    if any(
        (type(field.space), len(field.shape)) != (type(first.space), len(first.shape))
        for field in fields
    ):
        raise ValueError(
            f"The agents' {first.name} spaces must be of one kind and rank to share a tensor, got "
            f"{[field.space for field in fields]}. Wrap the environment to make them so."
        )
    shape = (len(fields), *map(max, zip(*[field.shape for field in fields], strict=True)))
    dtype: Any = np.result_type(*[field.dtype for field in fields])
    low = np.full(shape, min(field.low.min() for field in fields), dtype)
    high = np.full(shape, max(field.high.max() for field in fields), dtype)
    for agent, field in enumerate(fields):
        own = (agent, *corner(field.shape))
        low[own], high[own] = field.low, field.high
    if holds_zeros and not first.is_discrete:
        low, high = np.minimum(low, dtype.type(0)), np.maximum(high, dtype.type(0))
    return _like(first.space, low, high)


def one_agents(field: Field) -> GymSpace:
    """The smallest space that holds each row of a field with an agent axis."""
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
