"""Walking nests: dicts, tuples and lists with arrays or tensors at the leaves."""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Nest = Any


class Fresh(dict[str, Nest]):
    """A dict of results whose arrays nothing else refers to, so that they need not be copied."""


def map_leaves(function: Callable[..., Any], nest: Nest, *others: Nest) -> Nest:
    """Apply `function` to the matching leaves of nests that have one structure."""
    if isinstance(nest, dict):
        return {
            key: map_leaves(function, part, *[other[key] for other in others])
            for key, part in nest.items()
        }
    if isinstance(nest, (tuple, list)):
        parts = [map_leaves(function, *group) for group in zip(nest, *others, strict=True)]
        if isinstance(nest, list):
            return parts
        return type(nest)(*parts) if hasattr(nest, "_fields") else tuple(parts)
    return function(nest, *others)


def leaves(nest: Nest) -> list[Any]:
    """Return the leaves of a nest, depth first, in the order of its keys."""
    if isinstance(nest, dict):
        nest = tuple(nest.values())
    elif not isinstance(nest, (tuple, list)):
        return [nest]
    found = []
    for part in nest:
        if isinstance(part, (dict, tuple, list)):
            found += leaves(part)
        else:
            found.append(part)
    return found


def own_copy(value: Any) -> Any:
    """Copy a value's plain containers and arrays. Other objects in it stay shared."""
    if type(value) is dict:
        return {key: own_copy(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(own_copy, value))
    is_plain = type(value) in (np.ndarray, set, bytearray, collections.deque)
    return value.copy() if is_plain else value


def blank(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return read-only zeros that take no memory, to stand for values that are not known yet."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def differs(first: Array, second: Array, rank: int) -> Array:
    """Say, for each index of the first `rank` axes, whether any value differs. NaN equals NaN."""
    unequal = np.asarray(first != second)
    if not unequal.any():
        return np.zeros(first.shape[:rank], bool)
    unequal &= (first == first) | (second == second)
    return unequal.any(tuple(range(rank, first.ndim)))
