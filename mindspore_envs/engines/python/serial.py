"""Python instances stepped one after another. A worker is this engine on a slice of a batch."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from mindspore_envs.batch.engine import Engine, Ids, rows_of
from mindspore_envs.batch.episodes import EpisodeEngine
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.table import Table
from mindspore_envs.core.errors import EnvFailure, NotResumed
from mindspore_envs.core.nests import Array, leaves, own_copy
from mindspore_envs.engines.python.carried import undoer_for
from mindspore_envs.engines.python.instances import Instances
from mindspore_envs.engines.python.journal import Journal, Record, name_of, states_of
from mindspore_envs.engines.python.meter import CONTINUE_GAME
from mindspore_envs.engines.python.replaying import global_generators_kept, play_again
from mindspore_envs.engines.python.resuming import Resumable
from mindspore_envs.engines.python.sources import factories_for
from mindspore_envs.spaces.field import Field, fits_float32

_LARGEST_REWARD = float(np.finfo(np.float32).max)
# Up to this size, a call costs more than another pass over an observation's values.
_SMALL_OBSERVATION = 2048
# A wrapper that has this attribute ends episodes while the source's own game goes on.
_GAME_GOES_ON = "game_goes_on"


def open_engine(source: Any, options: Options) -> Engine:
    options.refuse_worker_options()
    engine = SerialEngine(Instances(factories_for(source, options), options), options)
    engine.enable_saving(options)
    return engine


class SerialEngine(EpisodeEngine, Resumable):
    """The engine that steps Python instances in a loop, and writes their results into the table."""

    survives_fork = True

    def __init__(self, instances: Instances, options: Options) -> None:
        super().__init__(len(instances.envs), options.resets_itself)
        self._options = options
        # The instances that `try_replay` has brought to a saved state.
        self._replayed: SerialEngine | None = None
        # A function that restores the objects which those instances share with the running ones.
        self._undo_replay: Callable[[], None] | None = None
        self.instances = instances
        self.uses_tensors = any(adapter.uses_tensors for adapter in instances.adapters())
        self.declare(instances.spec)
        self.use_table(self.table)
        for row, meter in enumerate(instances.meters):
            meter.count_in(self.totals, row)

    def use_table(self, table: Table) -> None:
        self.table = table
        self._journal = None
        if self._options.resumable:
            self._journal = Journal(self.instances.envs, self.spec.action, self.spec.reward_shape)
        # Small float64 observations wait here, and are checked and narrowed all at once.
        field = self.spec.observation.nest
        is_small = isinstance(field, Field) and math.prod(field.shape) <= _SMALL_OBSERVATION
        self._wide = None
        if is_small and field.is_narrowed_float:
            self._wide = np.zeros((self.size, *field.shape), np.float64)
        self._observed = table.observation if self._wide is None else [self._wide]
        # Assigning to a view that exists takes half as long as assigning to a row.
        self._first_cells = [self._observed[0][row, ...] for row in range(self.size)]
        self._declared = [
            (key, layout, leaves(table.info[key]))
            for key, layout in self.spec.declared_layouts.items()
        ]

    def check_reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        self.check_can_be_saved(options)

    def reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        if options and CONTINUE_GAME in options:
            self.start_next(self.every_id[rows_of(ids)])
            return
        instances = self.instances
        self.totals.clear(rows_of(ids))
        for row in self.listed(ids):
            instances.cursor[0] = row
            env, seed = instances.envs[row], self.seeds.get(row)
            try:
                old_style_seed = getattr(env.unwrapped, "seed", None)
                if seed is not None and callable(old_style_seed):
                    old_style_seed(seed)
                if instances.meters and env.has_wrapper_attr(_GAME_GOES_ON):
                    env.set_wrapper_attr(_GAME_GOES_ON, False)
                self._reset_one(row, seed=seed, options=own_copy(options))
            except Exception as error:
                raise instances.failure(error, "reset") from error
            self.seeds.pop(row, None)

    def _reset_one(self, row: int, **arguments: Any) -> None:
        if self._journal and not arguments and self._game_goes_on(row):
            self._journal.note_next_life(row)
        elif self._journal:
            self._journal.begin(row, **arguments)
        result = self.instances.envs[row].reset(**arguments)
        if not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise TypeError(f"reset must return (observation, info), got {result!r:.80}")
        observation, _ = result
        self.spec.observation.write(self.table.observation, row, observation)

    def step(self, ids: Ids) -> None:
        rows, listed = rows_of(ids), self.listed(ids)
        if self._journal:
            self._journal.note_step(rows, self.table.action)
        actions = self.spec.action.for_instances(self.table.action, rows)
        rewards, endings = self._step_each(listed, actions)
        if self._wide is not None:
            self._narrow(self._wide, rows, listed)
        if self._journal:
            self._journal.paid[rows] += rewards
        terminated: Any = False
        truncated: Any = False
        if endings:
            terminated, truncated = np.zeros(len(listed), bool), np.zeros(len(listed), bool)
            for index, is_terminated, is_truncated in endings:
                terminated[index], truncated[index] = is_terminated, is_truncated
        over: Any = None
        if not self.instances.meters:
            self.totals.add(rows, rewards)
        elif self.autoreset:
            over = False  # Until a reset is seen to reach the source.
        elif endings:
            over = (terminated | truncated) & [not self._game_goes_on(row) for row in listed]
        self.finish_step(rows, rewards, terminated, truncated, over)

    def _step_each(self, rows: list[int], actions: Any) -> tuple[Array, list[Any]]:
        """Step these instances, and return their rewards and endings. This is the hot loop.

        An ending is `(index in rows, terminated, truncated)`. Each observation is stored at once,
        since instances may share a buffer.
        """
        envs, cursor, declared = self.instances.envs, self.instances.cursor, self._declared
        columns, cells = self._observed, self._first_cells
        column_dtype = columns[0].dtype
        write, (shape, dtype) = self.spec.observation.write, self.spec.observation.plain_form
        largest = 0.0 if self.spec.reward_shape else _LARGEST_REWARD
        least = -largest
        rewards: list[Any] = []
        endings = []
        try:
            for row, action in zip(rows, actions, strict=False):
                cursor[0] = row
                observed, reward, terminated, truncated, extra = envs[row].step(action)
                if (
                    type(observed) is ndarray
                    and (observed.dtype is column_dtype or observed.dtype is dtype)
                    and observed.shape == shape
                ):
                    cells[row][...] = observed
                else:
                    write(columns, row, observed)
                if not (isinstance(reward, float) and least < reward < largest):
                    reward = self._checked_reward(reward)
                if declared:
                    self._write_declared(row, extra)
                if terminated or truncated:
                    endings.append((len(rewards), bool(terminated), bool(truncated)))
                rewards.append(reward)
        except Exception as error:
            raise self.instances.failure(error, "step") from error
        return np.array(rewards, np.float64), endings

    def _narrow(self, wide: Array, rows: Any, listed: list[int]) -> None:
        """Copy float64 observations into the table's float32, or blame one that does not fit."""
        values = wide[rows]
        if fits_float32(values):
            self.table.observation[0][rows] = values
            return
        for row in listed:
            self.instances.cursor[0] = row
            try:
                self.spec.observation.write(self.table.observation, row, wide[row, ...])
            except Exception as error:
                raise self.instances.failure(error, "step") from error

    def _checked_reward(self, reward: Any) -> Any:
        if not self.spec.reward_shape and type(reward) is int and abs(reward) < _LARGEST_REWARD:
            return reward
        if not self.spec.reward_shape and np.shape(reward) == (1,):
            reward = reward[0]
        return self.spec.check_reward(reward).copy()

    def _write_declared(self, row: int, extra: dict[str, Any]) -> None:
        self.keys_seen.update(extra)
        for key, layout, columns in self._declared:
            if key in extra:
                layout.write(columns, row, extra[key])
            else:
                for column in columns:
                    column[row] = 0

    def _game_goes_on(self, row: int) -> bool:
        env = self.instances.envs[row]
        return env.has_wrapper_attr(_GAME_GOES_ON) and env.get_wrapper_attr(_GAME_GOES_ON)

    def start_next(self, ended: Array) -> None:
        instances, info = self.instances, self.table.info
        for row in ended.tolist():
            instances.cursor[0] = row
            meter = instances.meters[row] if instances.meters else None
            if meter:
                meter.totals_at_reset = None
            try:
                self._reset_one(row)
            except Exception as error:
                raise instances.failure(error, "reset") from error
            if meter and meter.totals_at_reset:
                info["episode_over"][row] = True
                info["episode_return"][row], info["episode_length"][row] = meter.totals_at_reset

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], ids: Ids) -> list[Any]:
        return self.instances.call(name, args, kwargs, self.listed(ids))

    def get_attr(self, name: str) -> list[Any]:
        return self.instances.get_attr(name)

    def require_attr(self, name: str, ids: Ids) -> None:
        self.instances.require_attr(name, self.listed(ids))

    def set_attr(self, name: str, value: Any, ids: Ids) -> None:
        self.check_can_be_saved(value)
        if self._journal:
            self.require_attr(name, ids)
            for row in self.listed(ids):
                self._journal.note_setting(row, name, value)
        self.instances.set_attr(name, value, self.listed(ids))

    def frames(self, ids: Ids) -> list[Any]:
        return self.call("render", (), {}, ids)

    def descriptions(self) -> list[tuple[str, dict[str, str]]]:
        assert self._journal
        for adapter in self.instances.adapters():
            if adapter.why_not_resumable:
                raise ValueError(adapter.why_not_resumable)
        pairs = zip(self.instances.envs, self._journal.attributes, strict=True)
        return [(name_of(env), attributes.arguments) for env, attributes in pairs]

    def waiting_seeds(self) -> dict[int, int]:
        return self.seeds

    def records(self) -> list[Record]:
        assert self._journal
        return [
            Record(
                self._journal.episode_of(row),
                self._journal.actions_of(row, self.instances.first_id + row),
                [column[row] for column in self.table.observation],
                (self.totals.returns[row], self.totals.lengths[row]),
                states_of(env),
                self._journal.paid[row],
                self._journal.attributes[row].checksums(),
                [key for key in self.spec.declared_layouts if key in self.keys_seen],
            )
            for row, env in enumerate(self.instances.envs)
        ]

    def try_replay(self, records: list[Record]) -> None:
        assert self._journal
        self.drop_replay()
        running = self._journal.changeable()
        with global_generators_kept():
            try:
                self._replayed = new = SerialEngine(self.instances.built_again(), self._options)
                new.spec, new.autoreset = self.spec, False
                new.use_table(Table(self.spec, self.size))
                assert new._journal
                shared = running.keys() & new._journal.changeable().keys()
                self._undo_replay = undoer_for([running[key] for key in shared])
                for row, record in enumerate(records):
                    play_again(new, new._journal, row, record)
                    new.keys_seen.update(record.info_keys)
            except Exception as error:
                self.drop_replay()
                facts = vars(error) if isinstance(error, EnvFailure) else {}
                raise NotResumed(f"The state was not restored. {error}", **facts) from error

    def drop_replay(self) -> None:
        new, undo = self._replayed, self._undo_replay
        self._replayed = self._undo_replay = None
        if undo:
            undo()
        if new:
            with contextlib.suppress(EnvFailure):  # It would hide why they are dropped.
                new.close()

    def adopt_replay(self, records: list[Record], waiting_seeds: dict[int, int]) -> None:
        if not (new := self._replayed):
            raise EnvFailure("A worker was lost during set_state. Call set_state again.")
        self.instances, new.instances = new.instances, self.instances
        self._journal, self.totals, self.seeds = new._journal, new.totals, waiting_seeds
        self.keys_seen |= new.keys_seen
        for column, values in zip(self.table.observation, new.table.observation, strict=True):
            column[...] = values
        self._undo_replay = None
        self.drop_replay()

    def close(self) -> None:
        self.drop_replay()
        self.instances.close()
