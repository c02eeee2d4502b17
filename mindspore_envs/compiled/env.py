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
    """The base class of compiled environments: the rules of one instance, in plain Python.

    `make` compiles it with numba into one loop over a batch, and adds the time limit and autoreset.

    Subclass `CompiledEnv[MyConfig, MyState]`, give it `observation_space` and `action_space` as
    attributes or properties, and write `reset`, `step` and `observe`. These may read `self.config`
    and other attributes, and call other methods, `super()` and plain functions: all that numba can
    compile. To add fields to an environment `Base`, subclass its config or its state, and then
    `Base, CompiledEnv[MyConfig, MyState]`.

    Args:
        config: An instance of its `EnvConfig` class; by default, one with that class's defaults.
        jit: With `False`, the same code runs in the interpreter, for a debugger.
        changes: Fields of the config to replace. Gymnasium's `render_mode="rgb_array"` may be among
            them, and changes nothing.

    Attributes:
        config: Its config, which cannot be assigned.
        observation_space: The Gymnasium space of one instance's observation.
        action_space: The Gymnasium space of one instance's action.
        render_fps: The frames a second that `to_gymnasium` reports, for videos.

    Raises:
        TypeError: `config` is of another class, or `changes` names no field of it.
        dataclasses.FrozenInstanceError: An attribute is assigned after `make` has taken it.

    Example:
        >>> class WalkState(EnvState):
        ...     place: int
        >>> class Walk(CompiledEnv[EnvConfig, WalkState]):
        ...     observation_space = spaces.Box(-3, 3, ())
        ...     action_space = spaces.Discrete(2)
        ...
        ...     def reset(self, state, rng):
        ...         state.place = 0
        ...
        ...     def step(self, state, action, rng):
        ...         state.place += 1 if action else -1
        ...         return float(state.place == 3), abs(state.place) == 3
        ...
        ...     def observe(self, state):
        ...         return state.place
        >>> env = make(Walk(jit=False), num_envs=2)  # Leave jit out to compile it.
        >>> _ = env.reset()
        >>> env.step([0, 1])[0].tolist()
        [-1.0, 1.0]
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
        # Gymnasium's argument, so that one `env_kwargs` serves every backend.
        is_setting = "render_mode" in {x.name for x in dataclasses.fields(self._config_class)}
        if not is_setting and changes.pop("render_mode", None) not in (None, "rgb_array"):
            raise ValueError('A compiled environment renders only in the mode "rgb_array".')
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
        """Set up one instance for a new episode. A subclass must define this.

        Args:
            state: The instance's `EnvState`, to change in place. Its fields are at their defaults,
                apart from the `persistent` ones.
            rng: The instance's `Random`, which is the only source of random numbers allowed.

        Example:
            >>> class Tilted(envs.CartPole):
            ...     def reset(self, state, rng):
            ...         state.angle = 0.125
            >>> make(Tilted(jit=False)).reset().tolist()
            [0.0, 0.0, 0.125, 0.0]
        """

    @abc.abstractmethod
    def step(self, state: State, action: Any, rng: Random) -> tuple[Any, ...]:
        """Move one instance by one step. A subclass must define this.

        Args:
            state: The instance's `EnvState`, to change in place.
            action: A number for a Discrete space, and otherwise an array in the space's shape.
                Index a nested action by its keys.
            rng: The instance's `Random`.

        Returns:
            `(reward, terminated)`, a number and a flag, or `(reward, terminated, truncated)`. The
            library adds the truncation at `config.max_steps`.

        Example:
            >>> class PushCost(envs.CartPole):
            ...     def step(self, state, action, rng):
            ...         reward, fell = super().step(state, action, rng)
            ...         return reward - 0.25 * action, fell
            >>> env = make(PushCost(jit=False), 2)
            >>> _ = env.reset()
            >>> env.step([0, 1])[1].tolist()
            [1.0, 0.75]
        """

    @abc.abstractmethod
    def observe(self, *args: Any, **kwargs: Any) -> Any:
        """Say what the agent sees of one instance. A subclass must define `observe(self, state)`.

        It has no `rng`, because a restored state must show the same observation again.

        Args:
            args: The instance's `state`. In a `CompiledGame` with agents, an agent's index follows
                it.
            kwargs: The library passes none.

        Returns:
            A number, a tuple of numbers or an array, in the shape of `observation_space`. It is
            stored in that space's dtype. For a Dict space it is a dict of those, whose keys are
            string literals.

        Example:
            >>> class AngleOnly(envs.CartPole):
            ...     observation_space = spaces.Box(-np.inf, np.inf, (2,))
            ...
            ...     def observe(self, state):
            ...         return state.angle, state.spin
            >>> make(AngleOnly(jit=False), 3).reset().shape
            (3, 2)
        """

    def render(self, state: State) -> Array:
        """Draw one instance, for `Environment.render`. This is optional, and is never compiled.

        Args:
            state: The instance's `EnvState`.

        Returns:
            An RGB image: a uint8 array of shape `(height, width, 3)`.

        Raises:
            ValueError: The subclass does not define it.

        Example:
            >>> class Lamp(envs.CartPole):
            ...     def render(self, state):
            ...         return np.full((8, 8, 3), 255 * (state.angle > 0), np.uint8)
            >>> env = make(Lamp(jit=False))
            >>> _ = env.reset()
            >>> env.render().shape
            (8, 8, 3)
        """
        raise ValueError(f"{type(self).__name__} does not define render.")


def state_class_of(env: CompiledEnv[Any, Any]) -> type[EnvState]:
    return env._state_class


def resize_fields(env: CompiledEnv[Any, Any], **lengths: int) -> None:
    """Set the lengths of arrays in one environment's state, where its class could not know them."""
    defaults = {name: np.zeros(length) for name, length in lengths.items()}
    vars(env)["_state_class"] = type(env._state_class.__name__, (env._state_class,), defaults)


def is_jitted(env: CompiledEnv[Any, Any]) -> bool:
    return env._jit


def mark_in_use(env: CompiledEnv[Any, Any], names: Iterable[str]) -> None:
    """Freeze an environment whose attributes a kernel now holds as constants.

    No attribute can be assigned from now on, and the arrays among `names` cannot be edited. The
    environment gets read-only views, so the arrays stay writable for whoever else has them.
    """
    for name in names:
        value = inspect.getattr_static(env, name, None)
        if (locked := with_leaves(_read_only_view, value)) is not value:
            vars(env)[name] = locked
    vars(env)["_is_in_use"] = True


def with_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """Apply `change` to a value, inside tuples too. If nothing changes, return the same object."""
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
