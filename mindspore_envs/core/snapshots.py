"""A snapshot: one flat dict of arrays with any number of rows, each of which is an instance."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array

# For each field of a snapshot, an array like one of its rows.
Form = dict[str, Array]
_TESTS_PER_GATHER = 4
_SAME_SOURCE = "Take it from an environment that was built with the same source and env_kwargs."


def check_form(snapshot: Any, form: Form) -> tuple[dict[str, Array], int]:
    """Check a snapshot's keys, shapes and dtypes, and return its arrays and its number of rows."""
    if not isinstance(snapshot, Mapping):
        raise TypeError(f"snapshot must be a dict that snapshot() gave, got {snapshot!r:.60}.")
    if snapshot.keys() != form.keys():
        lacking = [key for key in form if key not in snapshot]
        unknown = [key for key in snapshot if key not in form]
        raise ValueError(
            f"The snapshot is not one of this environment: it lacks {lacking}, and has the unknown "
            f"fields {unknown}. {_SAME_SOURCE}"
        )
    arrays = {key: np.asarray(snapshot[key]) for key in form}
    batch_shape = arrays["source"].shape
    if len(batch_shape) != 1:
        raise ValueError(
            f"Each field of a snapshot must have one axis of rows, and 'source' has shape "
            f"{batch_shape}. Join snapshots with ops.cat, and cut them with a slice or a vector of "
            "rows."
        )
    for key, row in form.items():
        array = arrays[key]
        if array.shape != batch_shape + row.shape:
            raise ValueError(
                f"The snapshot's {key!r} has shape {array.shape}, and must have "
                f"{batch_shape + row.shape}. Give every field the same rows. {_SAME_SOURCE}"
            )
        if array.dtype != row.dtype:
            raise TypeError(
                f"The snapshot's {key!r} is {array.dtype}, and must be {row.dtype}. Cast it with "
                "astype."
            )
    return arrays, batch_shape[0]


def check_rows_form(rows: Any, count: int, instances: int) -> Array:
    """Check the shape and dtype of `rows`, and return one for each instance or one for all.

    `count` is the snapshot's number of rows.
    """
    if rows is None:
        if count != instances:
            raise ValueError(
                f"The snapshot has {count} rows, for {instances} instances. Pass rows to say which "
                "row each instance gets, such as rows=0 for the first."
            )
        return np.arange(count)
    array = np.asarray(rows)
    if array.shape not in ((), (instances,)):
        raise ValueError(
            f"rows must be one number, or have shape {(instances,)}: a row for each instance that "
            f"is restored. Got shape {array.shape}."
        )
    if array.dtype.kind not in "iu":
        raise TypeError(f"rows must be integers, got {array.dtype}.")
    return array


def check_rows(rows: Any, count: int, instances: int) -> Array:
    """Check that `rows` lie in the snapshot, and return a vector with one for each instance."""
    array = check_rows_form(rows, count, instances)
    # `min` and `max` take several times as long to start.
    least, most = array.item(array.argmin()), array.item(array.argmax())
    if least < 0 or most >= count:
        raise ValueError(
            f"The snapshot has {count} rows, numbered from 0, and rows asks for "
            f"{least if least < 0 else most}."
        )
    return array.astype(np.intp, copy=False) if array.ndim else np.full(instances, most, np.intp)


def foreign_rows(snapshot: dict[str, Array], rows: Array, source: int) -> Array:
    """Return those of `rows` that come from another environment than `source`.

    Only the rows that are asked for count, so a table of snapshots may have blank ones.
    """
    is_foreign = _flags_at(rows, np.not_equal, snapshot["source"], source)
    return rows[is_foreign] if np.count_nonzero(is_foreign) else rows[:0]


def foreign(row: int, differences: list[str]) -> ValueError:
    finding = f": they differ in {', '.join(differences)}" if differences else ""
    return ValueError(
        f"Row {row} of the snapshot is from another environment or config"
        f"{finding or ', or has another MuJoCo model, or was never filled'}. {_SAME_SOURCE}"
    )


def ended_at(snapshot: dict[str, Array], rows: Array) -> Array:
    return _flags_at(rows, np.bitwise_or, snapshot["terminated"], snapshot["truncated"])


def _flags_at(rows: Array, test: np.ufunc, column: Array, other: Any) -> Array:
    """Return `test(column, other)[rows]`, gathering first only if there are few rows.

    Gathering a row costs as much as testing several.
    """
    if len(column) > _TESTS_PER_GATHER * len(rows):
        return test(column[rows], other[rows] if np.ndim(other) else other)
    flags = test(column, other)
    return flags.take(rows) if np.count_nonzero(flags) else np.zeros(len(rows), bool)
