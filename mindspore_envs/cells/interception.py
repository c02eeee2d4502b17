"""Intercepting an environment's resets and steps, to count its episodes or to log its steps.

An environment whose class writes only `step` still has to give an info. With nothing beneath it,
the info comes from counting its episodes. With another environment beneath it, the info comes from
a log of that one's steps. Either way the methods are replaced on the object, and not on its class,
so that a `super().step` inside them is counted only once.
"""

from typing import Any

from mindspore_envs.bridge.outline import concatenated
from mindspore_envs.bridge.tensors import as_variable
from mindspore_envs.cells.derived_info import EpisodeTotals, derived_info
from mindspore_envs.cells.step_log import LogReader, StepLog
from mindspore_envs.core.nests import Nest


class Interceptable:
    """A base of `Environment`, with the methods that can take the places of its public ones."""

    reset: Any
    reset_where: Any
    step: Any
    step_with_info: Any
    _totals: EpisodeTotals
    # The log of the steps beneath its own `step`, and the log that a wrapper keeps of this cell's.
    _log_beneath: Any = None
    _log: Any = None
    _reader: LogReader
    # The methods that were there before this object's own took their places.
    _own_reset: Any
    _own_reset_where: Any
    _own_step: Any
    _unlogged_reset: Any
    _unlogged_reset_where: Any
    _unlogged_step_with_info: Any

    def _counted_reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        observation = _with_given(self._own_reset, ids, options)
        self._totals.clear(ids)
        return observation

    def _counted_reset_where(self, mask: Any) -> Nest:
        observation = self._own_reset_where(mask)
        self._totals.clear(mask)
        return observation

    def _counted_step(self, action: Nest, ids: Any = None) -> Nest:
        return self._step_with_totals(action, ids)[:3]

    def _counted_step_with_info(self, action: Nest, ids: Any = None) -> Nest:
        results = self._step_with_totals(action, ids)
        observation, reward, done = results[:3]
        return observation, reward, done, derived_info(observation, done, results[3:])

    def _step_with_totals(self, action: Nest, ids: Any) -> Any:
        # Read first: a step that resets itself may call `reset`, which clears the totals.
        before = self._totals.read(ids)
        observation, reward, done = (
            self._own_step(action) if ids is None else self._own_step(action, ids)
        )
        return concatenated(
            (observation, reward, done), self._totals.add(before, reward, done, ids)
        )

    def _reading_step(self, action: Nest, ids: Any = None) -> Nest:
        self._log_beneath.begin()
        results = self._own_step(action) if ids is None else self._own_step(action, ids)
        self._reader.check()
        return results

    def _reading_step_with_info(self, action: Nest, ids: Any = None) -> Nest:
        self._log_beneath.begin()
        observation, reward, done = (
            self._own_step(action) if ids is None else self._own_step(action, ids)
        )
        return observation, reward, done, self._reader.info(observation, done, ids)

    def _logged_reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        observation = _with_given(self._unlogged_reset, ids, options)
        self._log.add_reset(ids)
        return observation

    def _logged_reset_where(self, mask: Any) -> Nest:
        observation = self._unlogged_reset_where(mask)
        self._log.add_reset(mask)
        return observation

    def _logged_step(self, action: Nest, ids: Any = None) -> Nest:
        return self._logged_step_with_info(action, ids)[:3]

    def _logged_step_with_info(self, action: Nest, ids: Any = None) -> Nest:
        results = _with_given(self._unlogged_step_with_info, action, ids)
        self._log.add(results[0], results[2], results[3], ids)
        return results


def count_episodes(env: Interceptable) -> None:
    """Make the environment count its episodes' totals, and derive its info from its `step`."""
    env._totals = EpisodeTotals(env)
    env._own_reset, env._own_reset_where = env.reset, env.reset_where
    env._own_step = env.step
    for name in ("reset", "reset_where", "step", "step_with_info"):
        setattr(env, name, getattr(env, f"_counted_{name}"))


def log_of(env: Interceptable) -> StepLog:
    """Return the log of the environment's steps and resets, and start one if there is none."""
    if env._log is None:
        env._log = StepLog(env)
        env._unlogged_reset, env._unlogged_reset_where = env.reset, env.reset_where
        env._unlogged_step_with_info = env.step_with_info
        names = ["reset", "reset_where", "step_with_info"]
        # A user's `step_with_info` may call the user's `step`, which must not call it back.
        if has_only_step(env) or not _is_users(env, "step"):
            names.append("step")
        for name in names:
            setattr(env, name, getattr(env, f"_logged_{name}"))
    return env._log


def read_info_from(log: StepLog, env: Interceptable, has_finals: bool) -> None:
    """Make the environment's `step_with_info` call its own `step`, with the info from `log`."""
    env._log_beneath, env._reader = log, LogReader(env, log, has_finals)
    env._own_step = env.step
    for name in ("step", "step_with_info"):
        setattr(env, name, getattr(env, f"_reading_{name}"))


def log_beneath(env: Interceptable) -> Any:
    """Return the `StepLog` from which the environment's info comes, or `None`."""
    return env._log_beneath


def after_reset(env: Interceptable, observation: Nest, rows: Any) -> Nest:
    """Log a reset beneath a subclass's own `step`, and return the observation for the caller.

    `rows` are the ids or the mask of the instances that were reset.
    """
    if env._log_beneath is not None:
        env._log_beneath.add_reset(rows)
    return as_variable(observation)


def has_only_step(env: Interceptable) -> bool:
    """Whether the environment's class overrode `step` later than `step_with_info`."""
    return defined_at(env, "step") < defined_at(env, "step_with_info")


def _is_users(env: Interceptable, method: str) -> bool:
    owner = type(env).__mro__[defined_at(env, method)]
    return not owner.__module__.startswith("mindspore_envs.")


def defined_at(env: Interceptable, method: str) -> int:
    """Return the position, in the class's MRO, of the first class that defines the method."""
    return next(at for at, base in enumerate(type(env).__mro__) if method in vars(base))


def _with_given(method: Any, first: Any, second: Any) -> Any:
    """Call a method with only the arguments that were given, since a user's may take no more."""
    if second is not None:
        return method(first, second)
    return method() if first is None else method(first)
