"""The arguments of `Random`'s methods in plain forms. `compiler/intrinsics.py` compiles these."""

import operator
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array

SIZE_RULE = "size must be an integer or a tuple of integers. Give rng.choice its chances as p=."
DTYPE_RULE = "The dtype of rng.integers must be an integer type or bool."


def population(options: Any) -> Array:
    """Return the items to draw from as an array. A count stands for the integers below it."""
    return np.asarray(options) if np.ndim(options) else np.arange(operator.index(options))


def shape_of(size: Any, first: Any, second: Any) -> Any:
    """Return the shape of a draw with these parameters, or None for a single number."""
    if size is None:
        return np.broadcast_shapes(np.shape(first), np.shape(second)) or None
    try:
        return tuple(map(operator.index, size if np.ndim(size) else (size,)))
    except TypeError:
        raise TypeError(SIZE_RULE) from None


def reals(value: Any) -> Any:
    """Convert a parameter to a float or an array of floats. A single float32 stays one."""
    array = np.asarray(value)
    return array[()] if not array.ndim and array.dtype.kind == "f" else array.astype(float)[()]


def bounds(value: Any) -> Any:
    """Convert a bound to an integer or an array of integers."""
    if not np.ndim(value):
        return int(value)
    array = np.asarray(value)
    return array if array.dtype == np.uint64 else array.astype(np.int64)


def as_word(integer: Any) -> Any:
    return np.uint64(int(integer) % 2**64)


def as_dtype(word: Any, dtype: Any) -> Any:
    return word.astype(dtype)


def limits_of(dtype: Any) -> tuple[int, np.uint64]:
    if np.dtype(dtype).kind not in "biu":
        raise TypeError(DTYPE_RULE)
    if np.dtype(dtype).kind == "b":
        return 0, np.uint64(1)
    return np.iinfo(dtype).min, np.uint64(np.iinfo(dtype).max)
