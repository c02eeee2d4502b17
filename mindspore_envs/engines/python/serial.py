"""Python instances stepped one after another. All their episode logic is here."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy import ndarray

from mindspore_envs.adapters import as_gymnasium
from mindspore_envs.adapters.base import Adapter
from mindspore_envs.batch.engine import Engine, Ids, rows_of
from mindspore_envs.batch.options import Options, Seeds
from mindspore_envs.batch.spec import Spec, Team
from mindspore_envs.batch.table import Table, copy_rows
from mindspore_envs.core.errors import failure_from
from mindspore_envs.core.nests import Array, leaves
from mindspore_envs.engines.python.meter import Tally
from mindspore_envs.engines.python.sources import Factory, factories_for, refuse_shared

Instance = gymnasium.Env[Any, Any]
_LARGEST_REWARD = float(np.finfo(np.float32).max)


def open_engine(source: Any, options: Options) -> Engine:
    options.refuse_worker_options()
    return SerialEngine(factories_for(source, options), options)


class SerialEngine(Engine):
    """In a worker, `first_id` is where these instances begin in the whole batch.

    `cursor[0]` is the instance being moved; in shared memory, it tells who crashed.
    """

    def __init__(
        self, factories: Sequence[Factory], options: Options, first_id: int = 0, cursor: Any = None
    ) -> None:
        super().__init__(len(factories))
        self._first_id = first_id
        self._autoreset = options.resets_itself
        self._instances: list[Instance] = []
        self._tallies: list[Tally] = []
        self.seeds: dict[int, int] = {}
        self._cursor: Any = cursor or [0]
        try:
            self._build(factories, options)
        except BaseException:
            with contextlib.suppress(Exception):
                self.close()
            raise

    def _build(self, factories: Sequence[Factory], options: Options) -> None:
        sources = []
        for row, factory in enumerate(factories):
            self._cursor[0] = row
            try:
                sources.append(factory())
                self._instances.append(as_gymnasium(sources[-1]))
                if options.wrappers:
                    self._wrap(row, options.wrappers)
            except (ValueError, TypeError, ImportError):
                raise
            except Exception as error:
                raise failure_from(error, self._first_id + row, "construction") from error
            spec = _spec_of(self._instances[row], options)
            if row == 0:
                self.spec = spec
                self.use_table(Table(spec, self.size))
            self.spec.check_same(spec, self._first_id + row)
        refuse_shared(sources)
        self._returns = np.zeros((self.size, *self.spec.reward_shape))
        self._lengths = np.zeros(self.size, np.int32)

    def _wrap(self, row: int, wrappers: Sequence[Callable[..., Any]]) -> None:
        self._tallies.append(Tally(self._instances[row]))
        self._instances[row] = self._tallies[row]
        for wrapper in wrappers:
            wrapped = wrapper(self._instances[row])
            if not isinstance(wrapped, gymnasium.Env):
                raise TypeError(
                    f"The wrapper {wrapper!r} must return a gymnasium.Env, got "
                    f"{type(wrapped).__name__}."
                )
            self._instances[row] = wrapped

    def use_table(self, table: Table) -> None:
        self.table = table
        self._has_raised_flags = True
        self._declared = [
            (key, layout, leaves(table.info[key]))
            for key, layout in self.spec.declared_layouts.items()
        ]

    def seed(self, seeds: Seeds) -> None:
        self.seeds = dict(enumerate(seeds))

    def reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        for row in self.listed(ids):
            self._cursor[0] = row
            instance, seed = self._instances[row], self.seeds.get(row)
            try:
                old_style_seed = getattr(instance.unwrapped, "seed", None)
                if seed is not None and callable(old_style_seed):
                    old_style_seed(seed)
                if self._tallies and instance.has_wrapper_attr("game_goes_on"):
                    instance.set_wrapper_attr("game_goes_on", False)
                self._start_episode(row, seed=seed, options=options)
            except Exception as error:
                raise failure_from(error, self._first_id + row, "reset") from error
            self.seeds.pop(row, None)

    def _start_episode(self, row: int, **arguments: Any) -> None:
        result = self._instances[row].reset(**arguments)
        if not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise TypeError(f"reset must return (observation, info), got {result!r:.80}")
        self.spec.observation.write(self.table.observation, row, result[0])
        self._returns[row], self._lengths[row] = 0.0, 0

    def step(self, ids: Ids) -> None:
        table, rows, listed = self.table, rows_of(ids), self.listed(ids)
        rewards, ended = self._step_each(listed, self.spec.action.for_instances(table.action, rows))
        info = table.info
        table.reward[rows] = rewards
        if self._tallies:
            for row in listed:
                self._report_totals(row, self._tallies[row].paid, self._tallies[row].ran)
        else:
            self._returns[rows] += rewards
            self._lengths[rows] += 1
            info["episode_return"][rows] = self._returns[rows]
            info["episode_length"][rows] = self._lengths[rows]
        copy_rows(table.next_observation, table.observation, rows)
        if self._has_raised_flags:
            table.done[rows] = info["episode_over"][rows] = False
            info["terminated"][rows] = info["truncated"][rows] = False
            self._has_raised_flags = ids is not None
        for ending in ended:
            self._end_episode(*ending)

    def _step_each(self, rows: list[int], actions: Any) -> tuple[Array, list[Any]]:
        """The hot loop. Each observation is stored at once: instances may share a buffer."""
        instances, cursor, declared = self._instances, self._cursor, self._declared
        write, columns = self.spec.observation.write, self.table.observation
        column, (shape, dtype) = columns[0], self.spec.observation.plain_form
        largest = 0.0 if self.spec.reward_shape else _LARGEST_REWARD
        rewards, ended = [], []
        try:
            for row, action in zip(rows, actions, strict=False):
                cursor[0] = row
                observed, reward, terminated, truncated, extra = instances[row].step(action)
                if (
                    type(observed) is ndarray
                    and observed.dtype is dtype
                    and observed.shape == shape
                ):
                    column[row] = observed
                else:
                    write(columns, row, observed)
                if not (isinstance(reward, float) and -largest < reward < largest):
                    reward = self._checked_reward(reward)
                rewards.append(reward)
                if declared:
                    self._write_declared(row, extra)
                if terminated or truncated:
                    ended.append((row, bool(terminated), bool(truncated)))
        except Exception as error:
            raise failure_from(error, self._first_id + cursor[0], "step") from error
        return np.array(rewards, np.float64), ended

    def _checked_reward(self, reward: Any) -> Any:
        if not self.spec.reward_shape and type(reward) is int and abs(reward) < _LARGEST_REWARD:
            return reward
        if not self.spec.reward_shape and np.shape(reward) == (1,):
            reward = reward[0]
        return self.spec.reward.check_output(reward)[0].copy()

    def _report_totals(self, row: int, paid: Any, ran: int) -> None:
        column = self.table.info["episode_return"]
        if not isinstance(paid, float) and paid.size != column[row].size:
            paid = paid.sum()  # A wrapper has joined several objectives into one reward.
        column[row : row + 1] = paid
        self.table.info["episode_length"][row] = ran

    def _write_declared(self, row: int, extra: dict[str, Any]) -> None:
        for key, layout, columns in self._declared:
            if key in extra:
                layout.write(columns, row, extra[key])
            else:
                for column in columns:
                    column[row] = 0

    def _end_episode(self, row: int, terminated: bool, truncated: bool) -> None:
        info = self.table.info
        self._has_raised_flags = True
        self.table.done[row] = info["episode_over"][row] = True
        info["terminated"][row], info["truncated"][row] = terminated, truncated
        if not self._autoreset:
            if self._tallies and self._instances[row].has_wrapper_attr("game_goes_on"):
                info["episode_over"][row] = not self._instances[row].get_wrapper_attr(
                    "game_goes_on"
                )
            return
        self._cursor[0] = row
        tally = self._tallies[row] if self._tallies else None
        if tally:
            tally.closed = None
        try:
            self._start_episode(row)
        except Exception as error:
            raise failure_from(error, self._first_id + row, "reset") from error
        if tally and tally.closed:
            self._report_totals(row, *tally.closed)
        elif tally:  # The reset never reached the source, so its own episode goes on.
            info["episode_over"][row] = False

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        methods = self.get_attr(name)
        if not all(callable(method) for method in methods):
            raise TypeError(f"{name!r} is not a method. Read it with get_attr.")
        results = []
        for row, method in enumerate(methods):
            self._cursor[0] = row
            try:
                results.append(method(*args, **kwargs))
            except Exception as error:
                raise failure_from(error, self._first_id + row, name) from error
        return results

    def get_attr(self, name: str) -> list[Any]:
        self.require_attr(name, None)
        return [instance.get_wrapper_attr(name) for instance in self._instances]

    def set_attr(self, name: str, value: Any, ids: Ids) -> None:
        self.require_attr(name, ids)
        for row in self.listed(ids):
            self._instances[row].set_wrapper_attr(name, value)

    def require_attr(self, name: str, ids: Ids) -> None:
        for row in self.listed(ids):
            if not self._instances[row].has_wrapper_attr(name):
                raise AttributeError(f"Instance {self._first_id + row} has no attribute {name!r}.")

    def close(self) -> None:
        instances, self._instances = self._instances, []
        failures = []
        for row, instance in enumerate(instances):
            try:
                instance.close()
            except Exception as error:
                failures.append(failure_from(error, self._first_id + row, "close"))
        if failures:
            raise failures[0]


def _spec_of(instance: Instance, options: Options) -> Spec:
    for name in ("observation_space", "action_space"):
        if not hasattr(instance, name):
            raise TypeError(
                f"{type(instance.unwrapped).__name__} must set {name} when it is built."
            )
    has_rewards = instance.has_wrapper_attr("reward_space")
    team = instance.unwrapped.team if isinstance(instance.unwrapped, Adapter) else Team()
    return Spec(
        instance.observation_space,
        instance.action_space,
        instance.get_wrapper_attr("reward_space").shape if has_rewards else (),
        {**team.info, **(options.info or {})},
        options.narrow,
        team,
    )
