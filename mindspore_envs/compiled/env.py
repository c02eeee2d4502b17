"""The class that an author of a compiled environment fills in."""

import abc
import dataclasses
import inspect
import typing
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from mindspore_envs.compiled.config import EnvConfig, refuse_change
from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.nests import Array

Config = TypeVar("Config", bound=EnvConfig)
State = TypeVar("State", bound=EnvState)


class CompiledEnv(abc.ABC, Generic[Config, State]):
    """One instance of an environment in scalar Python. `make` compiles it into a batch.

    Subclass `CompiledEnv[MyConfig, MyState]`, give it `observation_space` and `action_space` as
    attributes or properties, and write `reset`, `step` and `observe`. These may read `self.config`
    and other attributes, and call other methods, `super()` and plain functions: all that numba can
    compile. To add fields to an environment `Base`, subclass its config or its state, and then
    `Base, CompiledEnv[MyConfig, MyState]`.

    Args:
        config: The config class's defaults if left out.
        jit: `False` runs the same code in the interpreter, for a debugger.
        changes: Fields of the config to replace.

    Attributes:
        render_fps: The frames a second that `to_gymnasium` reports, for videos.
    """

    config: Config
    observation_space: Any
    action_space: Any
    render_fps: float = 30
    _jit: bool
    _config_class: ClassVar[Any] = EnvConfig
    _state_class: ClassVar[Any] = EnvState

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for base in vars(cls).get("__orig_bases__", ()):
            for argument in typing.get_args(base):
                if isinstance(argument, type) and issubclass(argument, EnvConfig):
                    cls._config_class = argument
                elif isinstance(argument, type) and issubclass(argument, EnvState):
                    cls._state_class = argument

    def __init__(self, config: Config | None = None, *, jit: bool = True, **changes: Any) -> None:
        if config is None:
            config = self._config_class(**changes)
        elif not isinstance(config, self._config_class):
            raise TypeError(f"config must be a {self._config_class.__name__}, got {config!r}.")
        vars(self).update(config=dataclasses.replace(config, **changes), _jit=jit)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "config" or vars(self).get("_is_in_use"):
            refuse_change(self, name)
        super().__setattr__(name, value)

    @abc.abstractmethod
    def reset(self, state: State, rng: Random) -> None:
        """Set the fields of `state` for a new episode."""

    @abc.abstractmethod
    def step(self, state: State, action: Any, rng: Random) -> tuple[Any, ...]:
        """Change `state` in place, and return `(reward, terminated)`, or those and `truncated`.

        The action is a number for Discrete, and an array for Box; index a nested one by its keys.
        """

    @abc.abstractmethod
    def observe(self, *args: Any, **kwargs: Any) -> Any:
        """Takes `state`, and returns a number, a tuple of numbers or an array.

        For a Dict space it returns a dict of those.
        """

    def render(self, state: State) -> Array:
        """An RGB image. This is optional, and never compiled."""
        raise ValueError(f"{type(self).__name__} does not define render.")


def state_class_of(env: CompiledEnv[Any, Any]) -> type[EnvState]:
    return env._state_class


def resize_fields(env: CompiledEnv[Any, Any], **lengths: int) -> None:
    """Give one environment's state arrays whose lengths its class could not know."""
    defaults = {name: np.zeros(length) for name, length in lengths.items()}
    vars(env)["_state_class"] = type(env._state_class.__name__, (env._state_class,), defaults)


def is_jitted(env: CompiledEnv[Any, Any]) -> bool:
    return env._jit


def mark_in_use(env: CompiledEnv[Any, Any], names: Iterable[str]) -> None:
    """A kernel holds its attributes from now on: none can be assigned, nor those named edited.

    The instance gets read-only views, so the arrays stay writable for whoever else has them.
    """
    for name in names:
        value = inspect.getattr_static(env, name, None)
        if (locked := with_leaves(_read_only_view, value)) is not value:
            vars(env)[name] = locked
    vars(env)["_is_in_use"] = True


def with_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `change` applied, inside tuples too. If that changes nothing, it is itself."""
    if not isinstance(value, tuple):
        return change(value)
    parts = [with_leaves(change, part) for part in value]
    if all(new is old for new, old in zip(parts, value, strict=True)):
        return value
    return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)


def _read_only_view(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    view = value.view()
    view.flags.writeable = False
    return view
