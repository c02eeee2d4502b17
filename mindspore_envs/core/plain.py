"""Plain values as JSON and back, with their tuples and arrays, and with no pickle."""

import base64
import collections
import json
import random
from typing import Any

import numpy as np

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_CONTAINERS: dict[str, Any] = {
    kind.__name__: kind for kind in (list, tuple, dict, set, frozenset, collections.deque)
}
_DEEPEST = 32


def to_text(value: Any) -> str:
    return json.dumps(_tagged(value, _DEEPEST))


def from_text(text: str | bytes) -> Any:
    return json.loads(text, object_hook=_untagged)


def generator_state(generator: Any) -> tuple[str, Any]:
    if isinstance(generator, np.random.Generator):
        return "Generator", generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return "RandomState", generator.get_state(legacy=False)
    return "Random", generator.getstate()


def generator_from(saved: tuple[str, Any]) -> Any:
    kind, state = saved
    generator: Any = random.Random(0)
    if kind != "Random":
        if state["bit_generator"] not in _BIT_GENERATORS:
            raise ValueError(f"A generator must be one of {_BIT_GENERATORS}.")
        bits = getattr(np.random, state["bit_generator"])(0)
        generator = (np.random.Generator if kind == "Generator" else np.random.RandomState)(bits)
    _set_generator(generator, state)
    return generator


def copy_generator(source: Any, target: Any) -> bool:
    """Give `target` the state of `source` if they are of one kind, and return whether they are."""
    if not isinstance(target, type(source)):
        return False
    state, present = generator_state(source)[1], generator_state(target)[1]
    if isinstance(state, dict) and state["bit_generator"] != present["bit_generator"]:
        return False
    _set_generator(target, state)
    return True


def _set_generator(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.setstate(state)


def _tagged(value: Any, depth: int) -> Any:
    if not depth:
        raise TypeError(f"A value that is saved may be nested at most {_DEEPEST} deep.")
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biuf":
        kind = "array" if isinstance(value, np.ndarray) else "number"
        return {kind: [value.dtype.str, value.shape, value.ravel().tolist()]}
    if type(value) in (type(None), bool, int, float, str):
        return value
    if type(value) is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, GENERATORS):
        return {"generator": _tagged(generator_state(value), depth - 1)}
    if type(value) in _CONTAINERS.values():
        parts = value.items() if isinstance(value, dict) else value
        return {type(value).__name__: [_tagged(part, depth - 1) for part in parts]}
    raise TypeError(
        f"A {type(value).__name__} cannot be saved without pickle. With resumable=True, keep to "
        "numbers, text, NumPy arrays, and lists, tuples, sets and dicts of them."
    )


def _untagged(tagged: dict[str, Any]) -> Any:
    ((kind, parts),) = tagged.items()
    if kind in ("array", "number"):
        dtype, shape, values = parts
        if np.dtype(dtype).kind not in "biuf":
            raise ValueError(f"An array must hold numbers, and this one holds {dtype}.")
        array = np.array(values, dtype).reshape(shape)
        return array if kind == "array" else array[()]
    if kind == "bytes":
        return base64.b64decode(parts)
    return generator_from(parts) if kind == "generator" else _CONTAINERS[kind](parts)
