"""Noticing that a Python value within a network's reach has changed. An export holds it fixed."""

import dis
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, nn

from mindspore_envs.bridge.tensors import to_numpy

_PLAIN = (int, float, str, bytes, np.generic)
_LIBRARIES = ("mindspore", "mindspore_envs", "gymnasium", "numpy", "builtins", "logging")
_ABSENT = object()
_Reader = Callable[[], Any]


class NetworkValues:
    """The attributes of its cells, the variables that its functions name, and all that is in them.

    Parameters count only by identity, since an export takes their values at every call.
    """

    def __init__(self, network: nn.Cell) -> None:
        # MindSpore's own bookkeeping changes as a Cell runs.
        self._ignored = set(vars(nn.Cell())) - {"_cells", "_params"}
        self._watched: list[tuple[str, _Reader, Any]] = []
        seen: dict[int, Any] = {}
        waiting: list[tuple[str, Any]] = [("network", network)]
        while waiting:
            name, value = waiting.pop()
            if isinstance(value, _PLAIN) or id(value) in seen:
                continue
            seen[id(value)] = value
            for part_name, read in self._parts(name, value):
                self._watched.append((part_name, read, part := read()))
                waiting.append((part_name, part))

    def first_change(self) -> str | None:
        for name, read, before in self._watched:
            now = read()
            if now is not before and not (isinstance(now, _PLAIN) and _equal(now, before)):
                return name
        return None

    def _parts(self, name: str, value: Any) -> Iterator[tuple[str, _Reader]]:
        """A length comes before the items, which may be gone."""
        if isinstance(value, (np.ndarray, Tensor)):
            if not isinstance(value, Parameter):
                yield name, lambda: to_numpy(value).tobytes()
        elif isinstance(value, (list, tuple)):
            yield name, value.__len__
            for at in range(len(value)):
                yield f"{name}[{at}]", functools.partial(value.__getitem__, at)
        elif isinstance(value, dict):
            yield name, value.__len__
            yield from _entries(lambda key: f"{name}[{key!r}]", value, value)
        elif isinstance(value, types.MethodType):
            yield from _constants(name, [value.__self__, value.__func__])
        elif isinstance(value, functools.partial):
            yield from _constants(name, [value.func, value.args, value.keywords])
        elif isinstance(value, types.FunctionType):
            yield from _variables(value)
        elif isinstance(value, nn.Cell) or not (_is_from_library(value) or inspect.ismodule(value)):
            own = getattr(value, "__dict__", {})
            keys = [key for key in own if key not in self._ignored and key[:2] != "__"]
            yield from _entries(lambda key: f"{name}.{key}", own, keys)
            if not isinstance(value, type):
                classes = [kind for kind in type(value).__mro__ if not _is_from_library(kind)]
                yield from _constants(name, classes)
                # An attribute of the instance may come to hide one of its class.
                hidden = [key for kind in classes for key in vars(kind)]
                yield from _entries(lambda key: f"{name}.{key}", own, hidden)


def _entries(
    name_of: Callable[[Any], str], mapping: Mapping[Any, Any], keys: Any
) -> Iterator[tuple[str, _Reader]]:
    for key in list(keys):
        yield name_of(key), functools.partial(mapping.get, key, _ABSENT)


def _constants(name: str, values: list[Any]) -> Iterator[tuple[str, _Reader]]:
    """They cannot be replaced, but what is in them can."""
    return _entries(lambda _: name, dict(enumerate(values)), range(len(values)))


def _variables(function: Any) -> Iterator[tuple[str, _Reader]]:
    function = inspect.unwrap(function)
    if not isinstance(function, types.FunctionType) or _is_from_library(function):
        return
    yield from _entries(str, function.__globals__, _globals_in(function.__code__))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield name, functools.partial(_contents, cell)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value.
        return _ABSENT


def _globals_in(code: types.CodeType) -> set[str]:
    inner = [each for each in code.co_consts if isinstance(each, types.CodeType)]
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return own.union(*map(_globals_in, inner))


def _is_from_library(value: Any) -> bool:
    owner = value if isinstance(value, (type, types.FunctionType)) else type(value)
    return str(owner.__module__).partition(".")[0] in _LIBRARIES


def _equal(first: Any, second: Any) -> bool:
    return type(first) is type(second) and first == second
