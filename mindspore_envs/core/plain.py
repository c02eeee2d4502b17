"""Plain values as JSON and back, with their tuples and arrays, and with no pickle."""

import json
from typing import Any

import numpy as np

_DEEPEST = 32


def to_text(value: Any) -> str:
    return json.dumps(_tagged(value, _DEEPEST))


def from_text(text: str | bytes) -> Any:
    return json.loads(text, object_hook=_untagged)


def _tagged(value: Any, depth: int) -> Any:
    if not depth:
        raise TypeError(f"A value that is saved may be nested at most {_DEEPEST} deep.")
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biuf":
        kind = "array" if isinstance(value, np.ndarray) else "number"
        return {kind: [value.dtype.str, value.shape, value.ravel().tolist()]}
    if type(value) in (type(None), bool, int, float, str):
        return value
    if type(value) in (list, tuple, dict):
        parts = value.items() if isinstance(value, dict) else value
        return {type(value).__name__: [_tagged(part, depth - 1) for part in parts]}
    raise TypeError(
        f"A {type(value).__name__} cannot be saved without pickle. With resumable=True, keep to "
        "numbers, text, NumPy arrays, and lists, tuples and dicts of them."
    )


def _untagged(tagged: dict[str, Any]) -> Any:
    ((kind, parts),) = tagged.items()
    if kind in ("array", "number"):
        dtype, shape, values = parts
        if np.dtype(dtype).kind not in "biuf":
            raise ValueError(f"An array must hold numbers, and this one holds {dtype}.")
        array = np.array(values, dtype).reshape(shape)
        return array if kind == "array" else array[()]
    return {"list": list, "tuple": tuple, "dict": dict}[kind](parts)
