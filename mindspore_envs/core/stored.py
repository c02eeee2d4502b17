"""Saved state: one flat dict of plain arrays, as `numpy.savez` stores it."""

import contextlib
import os
import zipfile
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array

# What a wrapper cell adds to the state of the environment inside it has keys that begin so.
WRAPPER = "wrapper."


def header(**facts: Any) -> dict[str, Array]:
    """What a state says of its format, and of the thing that it came from."""
    return {key: np.array(value) for key, value in ({"format_version": 1} | facts).items()}


def room_for(arrays: Iterable[Array]) -> int:
    """The most bytes that a file needs for such arrays, in the widest dtype."""
    return sum(8 * array.size + 4 * array.nbytes + 2**16 for array in arrays)


def entries(source: Any, is_wanted: Callable[[str], bool], limit: int) -> dict[str, Any]:
    """Some entries of a mapping or a file. Those of a file may take up to `limit` bytes."""
    if isinstance(source, (str, os.PathLike)):
        return _load(source, is_wanted, limit)
    if not isinstance(source, Mapping):
        raise TypeError(f"state must be get_state's dict or an .npz file, got {source!r:.60}.")
    return {key: source[key] for key in source if is_wanted(str(key))}


def _load(path: Any, is_wanted: Callable[[str], bool], limit: int) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(each.file_size for each in archive.infolist() if is_wanted(each.filename))
        if size <= limit:
            with np.load(path, allow_pickle=False) as arrays:
                return {key: arrays[key] for key in arrays if is_wanted(key)}
    except (zipfile.BadZipFile, ValueError, EOFError, MemoryError) as error:
        raise ValueError(f"{path} is not an .npz file of plain arrays: {error}") from None
    raise ValueError(f"{path} holds {size:,} bytes: it is not the state of a batch of this size.")


def _check_header(found: Mapping[str, Any], facts: Mapping[str, Array]) -> None:
    if "format_version" not in found:
        raise ValueError("This is not a saved state: it has no format_version.")
    for key, expected in facts.items():
        if not np.array_equal(found.get(key, ()), expected):
            raise ValueError(
                f"The state's {key} is {found.get(key)}, and this one needs {expected}. "
                + ("Upgrade mindspore_envs." if key == "format_version" else "Build one to match.")
            )


def columns_from(
    found: Mapping[str, Any], columns: Mapping[str, Array], others: Iterable[str] = ()
) -> dict[str, Array]:
    """An array like each of `columns`. `found` must have just their keys, and the `others`."""
    if unshared := set(found) ^ {*others, *columns}:
        raise ValueError(f"The state and this one differ in {sorted(unshared)}.")
    remedy = "Build one with the same num_envs and other arguments."
    return {
        key: fitted(f"The state's {key}", np.asarray(found[key]), column, remedy)
        for key, column in columns.items()
    }


def opened(source: Any, facts: Mapping[str, Array], limit: int) -> dict[str, Any]:
    """All of a state but what wrapper cells added, if its header has these facts."""
    limit += room_for(facts.values())
    found = entries(source, lambda key: not key.startswith(WRAPPER), limit)
    _check_header(found, facts)
    return found


def read(source: Any, facts: Mapping[str, Array], columns: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays for `columns` from a mapping or a file, all checked before any is used."""
    return columns_from(opened(source, facts, room_for(columns.values())), columns, facts)


def count_in(found: Mapping[str, Any], key: str, most: int) -> int:
    """A number on which the shapes of other entries depend."""
    value = np.asarray(found.get(key, -1))
    if value.shape or value.dtype.kind not in "iu" or not 0 <= value <= most:
        raise ValueError(f"The state's {key} must be a number from 0 to {most:,}, got {value}.")
    return int(value)


def fitted(name: str, array: Array, model: Array, remedy: str) -> Array:
    if array.shape != model.shape:
        raise ValueError(f"{name} has shape {array.shape}, and must have {model.shape}. {remedy}")
    if array.dtype.kind in "biuf":
        with contextlib.suppress(FloatingPointError), np.errstate(all="raise", under="ignore"):
            cast = array.astype(model.dtype, copy=False)
            if model.dtype.kind == "f" or np.array_equal(cast, array):
                return cast
    raise ValueError(f"{name} holds values that {model.dtype} cannot represent.")
