"""Checking the two ways to name instances: a list of ids, and a mask."""

from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.field import Shape


def _check_ids_form(ids: Any) -> Array:
    array = np.asarray(ids)
    if array.ndim != 1 or not array.size:
        raise ValueError(
            f"ids must be a list or vector of one or more instances, such as [0, 2]; "
            f"got shape {array.shape}."
        )
    if array.dtype.kind not in "iu":
        hint = " For a mask, use reset_where." if array.dtype == bool else ""
        raise TypeError(f"ids must be integers, got {array.dtype}.{hint}")
    return array


def batch_shape_of(ids: Any, batch_shape: Shape) -> Shape:
    """Return the batch shape of the arguments and results of a call about these instances."""
    if ids is None:
        return batch_shape
    if not batch_shape:
        raise ValueError("ids needs a batch, and this is one instance. Pass num_envs to make.")
    return _check_ids_form(ids).shape


def check_ids(ids: Any, size: int, padded: bool = False) -> Array:
    """Return `ids` as an int64 vector, after checking that they are in range and distinct.

    With `padded`, the id `size` is allowed too. It stands for a row that `recv` left empty.
    """
    array = _check_ids_form(ids)
    listed = array.tolist()
    real = [row for row in listed if row != size] if padded else listed
    if real and (min(real) < 0 or max(real) >= size):
        stray = min(real) if min(real) < 0 else max(real)
        raise ValueError(f"ids must lie between 0 and {size - 1}, got {stray}.")
    if len(set(real)) < len(real):
        repeated = int(np.bincount(real).argmax())
        raise ValueError(f"ids must not repeat, and {repeated} does. Name each instance once.")
    return array.astype(np.int64)


def check_mask(mask: Any, size: int) -> Array:
    array = np.asarray(mask)
    if array.shape != (size,):
        raise ValueError(
            f"mask must have shape {(size,)}, one flag an instance, got {array.shape}."
        )
    if array.dtype != bool and not np.isin(array, (0, 1)).all():
        raise TypeError(
            f"mask must hold only true and false, got {array.dtype} values past 0 and 1."
        )
    return array.astype(bool)
