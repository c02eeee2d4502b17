"""Saved state: one flat dict of plain arrays, as `numpy.savez` stores it."""

import contextlib
import json
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array

# What a wrapper cell adds to the state of the environment inside it has keys that begin so.
WRAPPER = "wrapper."
_UNSET = "no value"


def header(**facts: Any) -> dict[str, Array]:
    """Return a state's header: its format's version, and facts about what it came from."""
    return {key: np.array(value) for key, value in ({"format_version": 1} | facts).items()}


def with_setup(facts: Mapping[str, Array], setup: Mapping[str, str]) -> dict[str, Array]:
    """Return a header of format 2, which adds what the saved object was built with."""
    return dict(facts) | header(format_version=2, setup=json.dumps(setup))


def check_setup(saved: Any, own: Any) -> None:
    """Raise `ValueError` if a saved setup differs from this object's.

    A name that only one of them has is passed over, since a newer dependency may have more
    arguments.
    """
    try:
        then, now = dict(json.loads(str(saved))), json.loads(str(own))
    except (ValueError, TypeError, RecursionError):
        raise ValueError("The state's setup is damaged. Use an earlier save.") from None
    names = [name for name, value in now.items() if then.get(name, value) != value]
    if names:
        name, more = names[0], f" They also differ in {', '.join(names[1:]):.600}."
        first = _difference(name, then[name], now[name])
        raise ValueError(f"{first}{more if names[1:] else ''} Build one to match.")


def _difference(name: str, then: Any, now: Any) -> str:
    """Return a sentence on how two facts differ. If they are JSON objects, it names the entries."""
    with contextlib.suppress(ValueError, RecursionError):
        pair = json.loads(str(then)), json.loads(str(now))
        if all(isinstance(each, dict) for each in pair) and (found := list(_entries("", *pair))):
            found.sort(key=lambda entry: _UNSET in entry)
            listed = [f"{key} is {a:.200}, and this one needs {b:.200}" for key, a, b in found[:3]]
            return f"In the state's {name}, {'; '.join(listed)}."
    return f"The state's {name} is {then!s:.300}, and this one needs {now!s:.300}."


def _entries(path: str, then: Any, now: Any) -> Iterator[tuple[str, str, str]]:
    """Yield the path and both values of each part that differs."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then | now:
            inner = f"{path}[{key!r}]" if path else key
            yield from _entries(inner, then.get(key, _UNSET), now.get(key, _UNSET))
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for at, parts in enumerate(zip(then, now, strict=True)):
            yield from _entries(f"{path}[{at}]", *parts)
    elif repr(then) != repr(now):
        yield path, str(then), str(now)


def is_file(source: Any) -> bool:
    return isinstance(source, (str, os.PathLike, np.lib.npyio.NpzFile))


def room_for(arrays: Iterable[Array]) -> int:
    """Return the most bytes that a file could need for such arrays, in the widest dtype."""
    return sum(8 * array.size + 4 * array.nbytes + 2**16 for array in arrays)


def entries(source: Any, is_wanted: Callable[[str], bool], limit: int) -> dict[str, Any]:
    """Read the wanted entries of a mapping or a file. A file's may take up to `limit` bytes."""
    if isinstance(source, np.lib.npyio.NpzFile) and source.zip:
        return _load(source.zip.fp, source.zip.filename or "The file", is_wanted, limit)
    if isinstance(source, (str, os.PathLike)):
        with open(source, "rb") as file:
            return _load(file, source, is_wanted, limit)
    if not isinstance(source, Mapping):
        raise TypeError(f"state must be get_state's dict or an .npz file, got {source!r:.60}.")
    return {key: source[key] for key in source if is_wanted(str(key))}


def _load(file: Any, title: Any, is_wanted: Callable[[str], bool], limit: int) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(file) as archive:
            _check_directory(archive, file)
            members = {x.filename.removesuffix(".npy"): x for x in archive.infolist()}
            wanted = {key: member for key, member in members.items() if is_wanted(key)}
            size = sum(member.file_size for member in wanted.values())
            if size <= limit:
                return {key: _array_in(archive, member) for key, member in wanted.items()}
    except Exception as error:  # Damage comes out of zipfile, zlib and NumPy as almost anything.
        raise ValueError(
            f"{title} is damaged, or is not an .npz file of plain arrays: {error!s:.200}. Use an "
            "earlier save."
        ) from None
    raise ValueError(f"{title} holds {size:,} bytes: it is not the state of a batch of this size.")


def _check_directory(archive: zipfile.ZipFile, file: Any) -> None:
    """Check a zip file's directory against its entries.

    No checksum covers the directory, where damage can rename an entry or hide the later ones.
    """
    for member in archive.infolist():
        archive.open(member).close()  # This compares the name with the entry's own copy of it.
    file.seek(-22 - len(archive.comment), os.SEEK_END)
    count = int.from_bytes(file.read(22)[10:12], "little")
    if count != min(len(archive.infolist()), 0xFFFF):
        raise ValueError("entries are missing")


def _array_in(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with archive.open(member) as stream:
        array: Array = np.lib.format.read_array(stream, allow_pickle=False)
        if stream.read(1):  # The checksum is tested only at the end.
            raise ValueError(f"{member.filename} is longer than its array")
    return array


def _check_header(found: Mapping[str, Any], facts: Mapping[str, Array]) -> None:
    if "format_version" not in found:
        raise ValueError("This is not a saved state: it has no format_version.")
    for key, expected in facts.items():
        if key == "setup":
            check_setup(found.get(key), expected)
        elif not np.array_equal(found.get(key, ()), expected):
            remedy = "Upgrade mindspore_envs." if key == "format_version" else "Build one to match."
            raise ValueError(f"{_difference(key, found.get(key), expected)} {remedy}")


def columns_from(
    found: Mapping[str, Any], columns: Mapping[str, Array], others: Iterable[str] = ()
) -> dict[str, Array]:
    """Return the arrays of `found`, each checked against the one of that key in `columns`.

    `found` must have exactly the keys of `columns` and `others`.
    """
    if unshared := (set(found) - {"format_version"}) ^ {*others, *columns}:
        raise ValueError(f"The state and this one differ in {sorted(unshared)}.")
    remedy = "Build one with the same num_envs and other arguments."
    return {
        key: fitted(f"The state's {key}", np.asarray(found[key]), column, remedy)
        for key, column in columns.items()
    }


def opened(
    source: Any, facts: Mapping[str, Array], limit: int, earlier: Mapping[str, Array]
) -> dict[str, Any]:
    """Read a state, check its header, and return its other arrays and its `format_version`.

    The header must equal `facts`, or `earlier`, which is that of an older format.
    """
    limit += room_for(facts.values())
    found = entries(source, lambda key: not key.startswith(WRAPPER), limit)
    same = {key for key in earlier if np.array_equal(found.get(key, ()), earlier[key])}
    if same == set(earlier) or ("format_version" in same and "setup" in facts):
        facts = earlier
    _check_header(found, facts)
    return {key: found[key] for key in found if key not in facts or key == "format_version"}


def read(
    source: Any,
    facts: Mapping[str, Array],
    columns: Mapping[str, Array],
    earlier: Mapping[str, Array],
) -> dict[str, Array]:
    """Read the arrays for `columns` from a mapping or a file, and check them all."""
    return columns_from(opened(source, facts, room_for(columns.values()), earlier), columns)


def count_in(found: Mapping[str, Any], key: str, most: int) -> int:
    """Read and check a count, on which the shapes of other entries depend."""
    value = np.asarray(found.get(key, -1))
    if value.shape or value.dtype.kind not in "iu" or not 0 <= value <= most:
        raise ValueError(f"The state's {key} must be a number from 0 to {most:,}, got {value}.")
    return int(value)


def fitted(name: str, array: Array, model: Array, remedy: str) -> Array:
    """Return `array` in the dtype of `model`, if it has that shape and its values fit."""
    if array.shape != model.shape:
        raise ValueError(f"{name} has shape {array.shape}, and must have {model.shape}. {remedy}")
    if array.dtype.kind in "biuf":
        with contextlib.suppress(FloatingPointError), np.errstate(all="raise", under="ignore"):
            cast = array.astype(model.dtype, copy=False)
            if cast is array or model.dtype.kind == "f" or np.array_equal(cast, array):
                return cast
    raise ValueError(f"{name} holds values that {model.dtype} cannot represent.")
