"""Converting between a simulator's PyTorch tensors and NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from mindspore_envs.core.errors import Misfit
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.spaces.field import Field, GymSpace
from mindspore_envs.spaces.layout import parts_of, space_of, unbounded


def to_host(tensor: Any) -> Array:
    """Return a tensor as a NumPy array.

    On the CPU it shares the tensor's memory, which the simulator will write again.
    """
    if not isinstance(tensor, torch.Tensor):
        return np.asarray(tensor)
    # NumPy has no bfloat16.
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def to_device(nest: Nest, device: Any) -> Nest:
    return map_leaves(lambda array: torch.as_tensor(array, device=device), nest)


def fetched(nest: Nest, value: Any, rows: torch.Tensor | None = None) -> Nest:
    """Return as arrays the parts of `value` that `nest` declares, with only `rows` if given."""
    if isinstance(nest, Field):
        return to_host(value if rows is None else value[rows.to(value.device)])
    if isinstance(nest, tuple):
        return tuple(fetched(*pair, rows) for pair in zip(nest, value, strict=True))
    if not isinstance(value, Mapping) or not nest.keys() <= set(value.keys()):
        came = list(value.keys()) if isinstance(value, Mapping) else type(value).__name__
        raise Misfit(f"A dict with the keys {list(nest)} was declared, and it gave {came}.")
    return {key: fetched(part, value[key], rows) for key, part in nest.items()}


def space_like(batch: Any) -> GymSpace:
    """Return one instance's space, inferred from a batch, for a simulator that declares none."""
    if isinstance(batch, Mapping):
        return space_of({key: space_like(part) for key, part in batch.items()})
    array = to_host(batch)
    return unbounded(array.dtype, array.shape[1:])


def without_empty_parts(space: GymSpace) -> GymSpace:
    """Return the space without the parts that have no elements.

    No tensor can hold such a part, and ManiSkill's tasks declare some.
    """
    if not isinstance(space, spaces.Dict):
        return space
    parts = {key: without_empty_parts(part) for key, part in space.spaces.items()}
    return space_of({key: part for key, part in parts.items() if not _is_empty(part)})


def _is_empty(space: GymSpace) -> bool:
    return parts_of(space) == {} or 0 in (space.shape or ())
