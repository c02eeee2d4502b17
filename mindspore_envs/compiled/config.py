"""What is fixed when a compiled environment is built."""

import dataclasses
import numbers
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from mindspore_envs.core.arguments import whole_number

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:
    dataclass_transform = lambda **_: lambda cls: cls  # noqa: E731

_KINDS = {"float": (numbers.Real, float), "int": (numbers.Integral, int), "bool": (bool, bool)}


def refuse_change(owner: Any, name: str, value: Any = None) -> NoReturn:
    raise dataclasses.FrozenInstanceError(
        f"{name} is fixed: compiled code holds its value. Build a new environment, with "
        "dataclasses.replace(config, ...) for a changed config. Keep a value that changes in a "
        "field of the EnvState."
    )


@dataclass_transform(frozen_default=True)
@dataclasses.dataclass(frozen=True)
class EnvConfig:
    """The constants of a compiled environment. A subclass is a frozen dataclass, undecorated.

    A field may be a number, a flag, a string, a tuple, an array or another `EnvConfig`. Lists
    become tuples, and arrays become read-only copies. A kernel reads the floats as it runs, also
    those in tuples and inner configs, so other values of them need no new kernel. Pass any fields
    as keywords.

    Attributes:
        max_steps: The length at which an episode is truncated.

    Raises:
        TypeError: A field that is annotated `float`, `int` or `bool` is given something else.
        ValueError: `max_steps` is below 1, or not below `2**31`.
        dataclasses.FrozenInstanceError: A field is assigned after the config is built.

    Example:
        >>> class BallConfig(EnvConfig):
        ...     max_steps: int = 100
        ...     gravity: float = 9.8
        >>> BallConfig(gravity=1.6)
        BallConfig(max_steps=100, gravity=1.6)
    """

    max_steps: int = 1000

    def __init_subclass__(cls) -> None:
        # Without its annotation, a new default for an inherited field would be ignored.
        inherited = {field.name: field.type for field in dataclasses.fields(cls)}
        renewed = {name: kind for name, kind in inherited.items() if name in vars(cls)}
        cls.__annotations__ = renewed | cls.__annotations__
        dataclasses.dataclass(frozen=True)(cls)
        del cls.__setattr__, cls.__delattr__  # So that a user's own decorator does no harm.

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        cls.__setattr__ = cls.__delattr__ = refuse_change  # type: ignore[method-assign]
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _unchangeable(getattr(self, field.name))
            kind = getattr(field.type, "__name__", field.type)
            if kind in _KINDS:
                if not isinstance(value, _KINDS[kind][0]):
                    raise TypeError(f"{field.name} must be of type {kind}, got {value!r}.")
                value = _KINDS[kind][1](value)
            object.__setattr__(self, field.name, value)
        if whole_number("max_steps", self.max_steps) >= 2**31:
            raise ValueError(f"max_steps must be below 2**31, got {self.max_steps}.")


def data_fields(owner: Any) -> list[str]:
    """Return the attributes of a config or an environment whose floats a kernel reads as data."""
    if isinstance(owner, EnvConfig):
        return [field.name for field in dataclasses.fields(owner) if hasattr(owner, field.name)]
    return ["config"]


def floats_in(value: Any) -> list[float]:
    """Return the floats of a config or of a field's value, in the order that a kernel expects."""
    if isinstance(value, EnvConfig):
        value = tuple(getattr(value, name) for name in data_fields(value))
    if isinstance(value, tuple):
        return [number for part in value for number in floats_in(part)]
    return [value] if type(value) is float else []


def _unchangeable(value: Any) -> Any:
    if isinstance(value, list) or type(value) is tuple:
        return tuple(map(_unchangeable, value))
    if isinstance(value, np.ndarray):
        value = value.copy()
        value.flags.writeable = False
    return value.item() if isinstance(value, np.generic) else value
