"""Building Python instances, reaching into them, and closing them."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium

from mindspore_envs.adapters import as_gymnasium
from mindspore_envs.adapters.base import Adapter
from mindspore_envs.adapters.refusals import refuse_disguised_batch
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.spec import Spec, declared_reward_shape
from mindspore_envs.batch.table import check_room
from mindspore_envs.compiled.env import CompiledEnv
from mindspore_envs.core.errors import failure_from
from mindspore_envs.core.nests import own_copy
from mindspore_envs.engines.python.meter import ReshapedRewardMeter, SourceMeter
from mindspore_envs.engines.python.sources import Factory, refuse_shared
from mindspore_envs.spaces.agents import Team
from mindspore_envs.wrappers.video import assign_recorders

Instance = gymnasium.Env[Any, Any]


class Instances:
    """The Python instances of one engine, built from their factories and wrapped.

    In a worker, `first_id` is the id of the first in the whole batch. `cursor[0]` is the row of the
    instance that is running. If it lies in shared memory, the pool can tell which one crashed.
    """

    def __init__(
        self, factories: Sequence[Factory], options: Options, first_id: int = 0, cursor: Any = None
    ) -> None:
        self.first_id = first_id
        self._recipe = factories, options
        self.cursor: Any = cursor or [0]
        self.envs: list[Instance] = []
        # One for each instance if there are wrappers, else none.
        self.meters: list[SourceMeter] = []
        try:
            self._build(factories, options)
        except BaseException:
            with contextlib.suppress(Exception):
                self.close()
            raise

    def built_again(self) -> "Instances":
        """Build new instances from the same factories, and refuse one that is already running."""
        factories, options = self._recipe
        running = {id(each) for env in self.envs for each in simulators_in(env)}

        def build(factory: Factory) -> Any:
            source = factory()
            if id(getattr(source, "unwrapped", source)) in running:
                raise ValueError(
                    "set_state builds new instances, and the factory gave a running one. Pass a "
                    "factory that builds a new one at each call, or the environment itself."
                )
            return source

        builders = [functools.partial(build, factory) for factory in factories]
        instances = Instances(builders, options, self.first_id, self.cursor)
        instances._recipe = self._recipe
        return instances

    def adapters(self) -> list[Adapter]:
        return [env.unwrapped for env in self.envs if isinstance(env.unwrapped, Adapter)]

    def failure(self, error: Exception, activity: str) -> Exception:
        """Return `error` as the failure of the instance that was running."""
        return failure_from(error, self.first_id + self.cursor[0], activity)

    def _build(self, factories: Sequence[Factory], options: Options) -> None:
        sources = []
        for row, factory in enumerate(factories):
            self.cursor[0] = row
            try:
                sources.append(factory())
                self.envs.append(_one_instance(sources[-1]))
                if options.wrappers:
                    self._wrap(row, options)
            except (ValueError, TypeError, ImportError):
                raise
            except Exception as error:
                raise self.failure(error, "construction") from error
            refuse_disguised_batch(self.envs[row])
            # A recorder from a factory of its own has the name that the user gave it.
            own = [] if options.has_one_factory else layers_in(sources[-1])
            shared = [layer for layer in layers_in(self.envs[row]) if layer not in own]
            assign_recorders(shared, self.first_id + row, options.size)
            spec = _spec_of(self.envs[row], options)
            if row == 0:
                self.spec = spec
                check_room(spec, len(factories))
            self.spec.check_same(spec, self.first_id + row)
        refuse_shared(sources)

    def _wrap(self, row: int, options: Options) -> None:
        own_shape = declared_reward_shape(layers_in(self.envs[row]))
        self.meters.append(SourceMeter(self.envs[row]))
        self.envs[row] = self.meters[row]
        for wrapper in options.wrappers:
            self.envs[row] = outer = _wrapped(self.envs[row], wrapper)
            shape = declared_reward_shape(layers_in(outer), options.reward_shape)
            # Under a wrapper whose reward_space is one number, the source's entries are added up.
            is_summed = not shape and options.reward_shape is None
            if self.meters[row].may_be_reshaped or (shape != own_shape and not is_summed):
                self.envs[row] = ReshapedRewardMeter(outer, self.meters[row])

    def call(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], rows: Sequence[int]
    ) -> list[Any]:
        self.require_attr(name, rows)
        methods = [self.envs[row].get_wrapper_attr(name) for row in rows]
        if not all(callable(method) for method in methods):
            raise TypeError(f"{name!r} is not a method. Read it with get_attr.")
        results = []
        for row, method in zip(rows, methods, strict=True):
            self.cursor[0] = row
            try:
                results.append(method(*own_copy(args), **own_copy(kwargs)))
            except Exception as error:
                raise self.failure(error, name) from error
        return results

    def get_attr(self, name: str) -> list[Any]:
        self.require_attr(name, range(len(self.envs)))
        return [env.get_wrapper_attr(name) for env in self.envs]

    def set_attr(self, name: str, value: Any, rows: Sequence[int]) -> None:
        self.require_attr(name, rows)
        for row in rows:
            self.envs[row].set_wrapper_attr(name, own_copy(value))

    def require_attr(self, name: str, rows: Sequence[int]) -> None:
        for row in rows:
            if not self.envs[row].has_wrapper_attr(name):
                raise AttributeError(f"Instance {self.first_id + row} has no attribute {name!r}.")

    def close(self) -> None:
        envs, self.envs, self.meters = self.envs, [], []
        failures = []
        for row, env in enumerate(envs):
            try:
                env.close()
            except Exception as error:
                failures.append(failure_from(error, self.first_id + row, "close"))
        if failures:
            raise failures[0]


def layers_in(env: Any) -> list[Any]:
    """Return an environment's Gymnasium wrappers, outermost first, and then what is inside them."""
    layers = [env]
    while isinstance(layers[-1], gymnasium.Wrapper):
        layers.append(layers[-1].env)
    return layers


def simulators_in(env: Instance) -> list[Any]:
    """Return the unwrapped environment and, if that is an adapter, the simulator that it adapts."""
    base = env.unwrapped
    return (
        [base, getattr(base.source, "unwrapped", base.source)]
        if isinstance(base, Adapter)
        else [base]
    )


def _one_instance(source: Any) -> Instance:
    if isinstance(source, CompiledEnv):
        raise TypeError(
            f"A {type(source).__name__} is a batch on its own backend, so it cannot be one "
            "instance of another. Pass it to make as it is, not in a factory or a list."
        )
    return as_gymnasium(source)


def _wrapped(env: Instance, wrapper: Callable[..., Any]) -> Instance:
    wrapped = wrapper(env)
    if not isinstance(wrapped, gymnasium.Env):
        raise TypeError(
            f"The wrapper {wrapper!r} must return a gymnasium.Env, got {type(wrapped).__name__}. "
            "Apply another library's wrapper in the factory."
        )
    return wrapped


def _spec_of(instance: Instance, options: Options) -> Spec:
    for name in ("observation_space", "action_space"):
        if not hasattr(instance, name):
            raise TypeError(
                f"{type(instance.unwrapped).__name__} must set {name} when it is built."
            )
    team = instance.unwrapped.team if isinstance(instance.unwrapped, Adapter) else Team()
    return Spec(
        instance.observation_space,
        instance.action_space,
        declared_reward_shape(layers_in(instance), options.reward_shape),
        {**team.info, **(options.info or {})},
        options.narrow,
        team,
    )
