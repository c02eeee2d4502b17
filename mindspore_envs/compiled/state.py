"""What changes in an episode of a compiled environment."""

import dataclasses
import typing
from typing import Any, TypeVar

import numpy as np

from mindspore_envs.core.nests import Array

Value = TypeVar("Value")


class EnvState:
    """Declares the fields of one instance's state; the library stores them and builds no object.

    A scalar is annotated `float`, `int`, `bool` or a NumPy type. An array takes its shape and dtype
    from its default, as in `grid: np.ndarray = np.zeros((5, 5), np.int8)`. Each episode starts from
    the defaults, or zero, before `reset` runs, except for the fields that are `persistent`.
    """


@dataclasses.dataclass
class _Persistent:
    default: Any


def persistent(default: Value) -> Value:
    """Declares a field of an `EnvState` that outlives episodes: `level: int = persistent(1)`.

    Each instance has its own value, which `env.set_attr` and `env.get_attr` reach by its name.
    """
    return typing.cast(Value, _Persistent(default))


def persistent_names(state_class: type[EnvState]) -> list[str]:
    return _names_of(state_class, _Persistent)


def _names_of(state_class: type[EnvState], kinds: Any) -> list[str]:
    return [name for name in dir(state_class) if isinstance(getattr(state_class, name), kinds)]


def defaults_of(state_class: type[EnvState]) -> dict[str, Array]:
    defaults = {}
    annotations = typing.get_type_hints(state_class)
    unannotated = _names_of(state_class, (np.ndarray, _Persistent))
    for name in dict.fromkeys([*annotations, *unannotated]):
        kind, default = annotations.get(name), getattr(state_class, name, 0)
        if isinstance(default, _Persistent):
            kind, default = kind or type(default.default), default.default
        if isinstance(default, np.ndarray):
            value = default.copy()
        elif kind in (float, int, bool) or kind in np.sctypeDict.values():
            value = np.array(default, np.int64 if kind is int else kind)
        else:
            value = np.array(None)
        if value.dtype.kind not in "biuf" or value.dtype.type in (np.float16, np.longdouble):
            raise TypeError(
                f"{state_class.__name__}.{name} must be a float, int, bool or NumPy number, or "
                f"have an array of numbers as its default, such as np.zeros(3). It is {kind}."
            )
        defaults[name] = value
    return defaults
