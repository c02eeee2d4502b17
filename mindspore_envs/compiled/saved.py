"""The saved form of a compiled batch: a dict of plain arrays, as `numpy.savez` stores it."""

import contextlib
import dataclasses
import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array

FORMAT_VERSION = 1


def header_for(env: Any) -> dict[str, Array]:
    config = json.dumps(
        dataclasses.asdict(env.config),
        sort_keys=True,
        default=lambda value: value.tolist() if isinstance(value, np.ndarray) else repr(value),
    )
    entries = {
        "format_version": FORMAT_VERSION,
        "environment": type(env).__name__,
        "config": config,
    }
    return {key: np.array(value) for key, value in entries.items()}


def read(source: Any, header: dict[str, Array], columns: dict[str, Array]) -> dict[str, Array]:
    """The arrays for `columns` from a mapping or a file, all checked before any is used."""
    if isinstance(source, (str, os.PathLike)):
        # Room for the same values in the widest dtype.
        limit = sum(
            8 * array.size + 4 * array.nbytes + 2**16 for array in (header | columns).values()
        )
        source = _load(source, limit)
    if not isinstance(source, Mapping):
        raise TypeError(f"state must be get_state's dict or an .npz file, got {source!r:.60}.")
    if "format_version" not in source:
        raise ValueError("This is not a saved state: it has no format_version.")
    for key, expected in header.items():
        if not np.array_equal(source.get(key, ()), expected):
            raise ValueError(
                f"The state's {key} is {source.get(key)}, and this environment needs {expected}. "
                + ("Upgrade mindspore_envs." if key == "format_version" else "Build one to match.")
            )
    if unshared := set(source) ^ {*header, *columns}:
        raise ValueError(f"The state and this environment differ in {sorted(unshared)}.")
    return {key: _fitted(key, np.asarray(source[key]), column) for key, column in columns.items()}


def _load(path: Any, limit: int) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= limit:
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
    except (zipfile.BadZipFile, ValueError, EOFError, MemoryError) as error:
        raise ValueError(f"{path} is not an .npz file of plain arrays: {error}") from None
    raise ValueError(f"{path} holds {size:,} bytes: it is not the state of a batch of this size.")


def _fitted(key: str, array: Array, column: Array) -> Array:
    if array.shape != column.shape:
        raise ValueError(
            f"The state's {key} has shape {array.shape}, and this environment needs "
            f"{column.shape}. Build one with the same num_envs."
        )
    if array.dtype.kind in "biuf":
        with contextlib.suppress(FloatingPointError), np.errstate(all="raise", under="ignore"):
            fitted = array.astype(column.dtype)
            if column.dtype.kind == "f" or np.array_equal(fitted, array):
                return fitted
    raise ValueError(f"The state's {key} holds values that {column.dtype} cannot represent.")
