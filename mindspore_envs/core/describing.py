"""Values as text that is the same in every process, to tell one set-up from another."""

import enum
import functools
import hashlib
import inspect
import numbers
import os
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from mindspore_envs.core.plain import GENERATORS, generator_state

_Result = TypeVar("_Result")
_DEEPEST, _LONGEST_TEXT, _LONGEST_LIST = 24, 200, 64
# Their objects are handles, such as windows, locks and networks, and not an environment's data.
_OPAQUE_PACKAGES = frozenset(
    {"numpy", "mindspore", "torch", "jax", "jaxlib", "numba", "mujoco", "pygame", "matplotlib"}
    | {"OpenGL", "glfw", "PIL", "ray", *sys.stdlib_module_names} - {"__main__", "argparse"}
)


def cached_by_class(function: Callable[[type], _Result]) -> Callable[[type], _Result]:
    """Apply `functools.cache`, whose own annotations do not take a class as hashable."""
    return functools.cache(function)


@cached_by_class
def has_open_attributes(kind: type) -> bool:
    """Whether objects of this class are data that `vars` shows."""
    is_opaque = kind.__module__.partition(".")[0] in _OPAQUE_PACKAGES
    is_code = issubclass(kind, (type, enum.Enum))
    is_data = bool(kind.__dictoffset__) and not (is_opaque or is_code)
    return is_data or kind is types.SimpleNamespace


def described(value: Any, skipped: Iterable[int] = (), with_generators: bool = False) -> str:
    """Return a short text for a value, which is the same in every process.

    A list and an array of the same numbers give the same text. An object whose id is in `skipped`
    is described by its type alone.
    """
    return _Describer(set(skipped), with_generators).text(value, _DEEPEST)


def facts_of_fields(title: str, fields: Iterable[Any]) -> dict[str, str]:
    """Return the dtype, shape and bounds of each field of a layout as text, for a saved state."""
    forms = {
        x.name: f"{x.dtype}{list(x.shape)} from {_bound(x.low)} to {_bound(x.high)}" for x in fields
    }
    return {f"{title} space": described(list(forms)), **forms}


def _bound(bound: Any) -> str:
    values = np.ravel(bound)
    return described(values[0] if values.size and (values == values[0]).all() else values)


class _Describer:
    def __init__(self, skipped: set[int], with_generators: bool) -> None:
        self._skipped, self._with_generators = skipped, with_generators
        # Each object is kept, or a later one might take its address.
        self._seen: dict[int, Any] = {}

    def text(self, value: Any, depth: int) -> str:
        text = self._whole_text(value, depth - 1) if depth else "..."
        if len(text) <= _LONGEST_TEXT:
            return text
        return f"{text[: _LONGEST_TEXT - 20]}...{hashlib.sha256(text.encode()).hexdigest()[:16]}"

    def _whole_text(self, value: Any, depth: int) -> str:
        if isinstance(value, (np.ndarray, np.generic)):
            if value.size > _LONGEST_LIST and value.dtype.kind in "biuf":
                return _large_array(np.asarray(value))
            value = value.tolist()
        if isinstance(value, enum.Enum):
            value = value.value
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if value is None or isinstance(value, (numbers.Number, str, bytes, range, np.dtype)):
            return repr(value)
        if isinstance(value, os.PathLike):
            return repr(os.fspath(value))
        if isinstance(value, type):
            return value.__name__
        if isinstance(value, GENERATORS) and self._with_generators:
            return self.text(generator_state(value), depth)
        if isinstance(value, (list, tuple, deque)):
            if len(value) > _LONGEST_LIST and all(isinstance(x, (int, float)) for x in value):
                return _large_array(np.array(value, float))
            return f"[{', '.join(self._part(item, depth) for item in value)}]"
        if isinstance(value, (set, frozenset)):
            return f"{{{', '.join(sorted(described(item, self._skipped) for item in value))}}}"
        if isinstance(value, Mapping):
            pairs = sorted([(self.text(k, depth), x) for k, x in value.items()], key=lambda x: x[0])
            return f"{{{', '.join(f'{key}: {self._part(x, depth)}' for key, x in pairs)}}}"
        return self._object(value, depth)

    def _part(self, value: Any, depth: int) -> str:
        """Describe an item of a container, without recursing for ever if it holds itself."""
        if not isinstance(value, (list, dict)):
            return self.text(value, depth)
        if id(value) in self._skipped:
            return "..."
        self._skipped.add(id(value))
        text = self.text(value, depth)
        self._skipped.remove(id(value))
        return text

    def _object(self, value: Any, depth: int) -> str:
        name = type(value).__name__
        if id(value) in self._skipped or id(value) in self._seen:
            return name
        self._seen[id(value)] = value
        if isinstance(value, functools.partial):
            return self.text([value.func, value.args, value.keywords], depth)
        if inspect.isfunction(value):
            return value.__name__ + self.text(_numbers_in(value), depth)
        if has_open_attributes(type(value)):
            return name + self.text(vars(value), depth)
        return str(value.__name__) if inspect.isroutine(value) or name == "ufunc" else name


def _large_array(array: Any) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(array, float).tobytes()).hexdigest()[:16]
    return f"array{list(array.shape)} {digest}"


def _numbers_in(function: Any) -> list[Any]:
    """Return the numbers in a function. Lambdas share a name, and mostly differ in these."""
    held = inspect.getclosurevars(function).nonlocals.values()
    values = [*function.__code__.co_consts, *(function.__defaults__ or ()), *held]
    return [value for value in values if isinstance(value, (numbers.Real, np.ndarray))]
