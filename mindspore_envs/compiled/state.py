"""What changes in an episode of a compiled environment."""

import dataclasses
import typing
from typing import Any, TypeVar

import numpy as np

from mindspore_envs.core.nests import Array

Value = TypeVar("Value")


class EnvState:
    """The base class that declares the fields of one compiled instance's state.

    The library stores each field in an array with a row for each instance, and builds no object of
    this class. A scalar is annotated `float`, `int` or `bool`, which are float64, int64 and bool,
    or with a NumPy type. An array takes its shape and dtype from its default. Each episode starts
    from the defaults, or zero, before `reset` runs, except for the fields that are `persistent`.

    Raises:
        TypeError: From `make`, if a field is neither a number nor an array of numbers.

    Example:
        >>> class TrailState(envs.CartPoleState):
        ...     lives: int = 3
        ...     trail: np.ndarray = np.zeros((5, 2), np.float32)
        >>> class Trail(envs.CartPole, CompiledEnv[envs.CartPoleConfig, TrailState]):
        ...     pass
        >>> env = make(Trail(jit=False), 2)
        >>> _ = env.reset()
        >>> env.get_state()["state.lives"], env.get_state()["state.trail"].shape
        (array([3, 3]), (2, 5, 2))
    """


@dataclasses.dataclass
class _Persistent:
    default: Any


def persistent(default: Value) -> Value:
    """Declare a field of an `EnvState` that keeps its value from one episode to the next.

    Each instance has its own value, which `Environment.set_attr` and `Environment.get_attr` reach
    by the field's name, without compiling again.

    Args:
        default: The first value: a number, a flag or an array.

    Returns:
        A marker, to use as the field's default.

    Example:
        >>> class TiltState(envs.CartPoleState):
        ...     tilt: float = persistent(0.0)
        >>> class Tilted(envs.CartPole, CompiledEnv[envs.CartPoleConfig, TiltState]):
        ...     def reset(self, state, rng):
        ...         state.angle = state.tilt
        >>> env = make(Tilted(jit=False), 2)
        >>> env.set_attr("tilt", 0.125, ids=[1])
        >>> env.reset()[:, 2].tolist()
        [0.0, 0.125]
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
