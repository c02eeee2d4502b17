"""The engine over any `gymnasium.vector.VectorEnv`, whichever way it starts new episodes."""

import copy
import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorObservationWrapper
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from mindspore_envs.batch.engine import EVERY_ROW, Ids, rows_of
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.spec import Spec, declared_reward_shape
from mindspore_envs.core.errors import failure_from
from mindspore_envs.core.nests import Array, Nest, own_copy
from mindspore_envs.core.seeds import Seeds, seeds_for
from mindspore_envs.engines.native.base import (
    NativeEngine,
    SourceStep,
    refuse_absent_info,
    value_at,
)
from mindspore_envs.engines.native.declarations import (
    declares_mask,
    mode_of,
    overrides,
    why_not_by_mask,
)
from mindspore_envs.engines.native.wrapper_stack import ResetOptions, WrapperStack

_NUMBERS = (int, float, np.bool_, np.number, np.ndarray)


class VectorEngine(NativeEngine):
    """The engine for a VectorEnv, and the base of those for particular kinds.

    A source that resets in the next step would spend that step on the reset, as a *filler step*. So
    its ended rows are reset by mask first.

    `layers` are the wrappers from the outside in, and then the simulator. A subclass knows one
    kind of simulator. All refusals come before the source is changed, so they leave it usable.
    """

    # Whether a reset by mask is known to leave the simulator's other rows alone.
    honours_mask = False
    # The keys of the simulator's info, if they are the same at every step.
    info_keys: Collection[str] | None = None

    def __init__(self, layers: list[Any], options: Options, mode: Any = None) -> None:
        self._source, self.simulator = layers[0], layers[-1]
        mode = mode or mode_of(layers)
        self._resets_in_step = mode == AutoresetMode.SAME_STEP
        self._why_not_by_mask = why_not_by_mask(layers, self.honours_mask)
        if self._why_not_by_mask and options.resets_itself and not self._resets_in_step:
            raise ValueError(
                "Each episode starts here with a reset of its own row and no filler step, and "
                f'{self._why_not_by_mask} Or build the VectorEnv with autoreset_mode="SameStep", '
                "or give make a factory of single environments with wrappers=[...]."
            )
        if options.seed is not None:
            self.check_seeds(seeds_for(options.seed, options.size))
        adds_info = (isinstance(one, RecordEpisodeStatistics) or overrides(one) for one in layers)
        if self.info_keys is not None and not any(adds_info):
            refuse_absent_info(options, self.info_keys)
        spaces = self._source.single_observation_space, self._source.single_action_space
        observed, acted = map(self.true_space, spaces)
        shape = declared_reward_shape(layers, options.reward_shape)
        super().__init__(Spec(observed, acted, shape, options.info or {}, options.narrow), options)
        # A wrapper on observations may rightly show the running rows otherwise than before.
        is_observed = any(isinstance(layer, VectorObservationWrapper) for layer in layers)
        self._checks_mask = declares_mask(self.simulator) and not is_observed
        self._has_started = self.has_failed = False
        # The keys of the last step's info before any wrapper added to it.
        self._own_keys: Collection[str] = ()
        # Where rewards are clipped or episodes are lives: the game's own rewards, and its endings.
        self.scores: list[Array] = []
        self.over: Array | None = None
        if options.info or self._resets_in_step:
            self.simulator._add_info = functools.partial(_add_unspoilt, self.simulator._add_info)
        self._has_filler = mode == AutoresetMode.NEXT_STEP
        self._stack = WrapperStack(layers, self.reset_simulator, self.step_simulator)

    def true_space(self, space: Any) -> Any:
        """Return one of the source's spaces, with any false bounds of the simulator's corrected."""
        return space

    def check_seeds(self, seeds: Seeds) -> None:
        """Raise `ValueError` for seeds that the simulator cannot take."""

    def seed_argument(self, seeds: list[int | None], mask: Array) -> Any:
        """Return seeds that are not consecutive, in the form that the simulator's `reset` takes."""
        return seeds

    def reset_simulator(self, seed: Any, options: ResetOptions, replaces_filler: bool) -> Any:
        """Reset the simulator itself, beneath any wrappers.

        With `replaces_filler`, do to the ended rows what the next step would have done.
        """
        return self.simulator.reset(seed=seed, options=options)

    def step_simulator(self, actions: Nest) -> Any:
        results = self.simulator.step(actions)
        if self.spec.declared and isinstance(results[4], dict):
            self._own_keys = tuple(results[4])
        return results

    def seed(self, seeds: Seeds) -> None:
        self.check_seeds(seeds)
        super().seed(seeds)

    def check_subset(self) -> None:
        raise ValueError(
            "A VectorEnv steps all its instances together, so ids cannot name only some. For "
            'subsets, give make a factory and backend="serial" or "process".'
        )

    def check_reset(self, ids: Ids, options: ResetOptions) -> None:
        is_partial = ids is not None and len(ids) < self.size
        if is_partial and not self._has_started:
            raise ValueError("A VectorEnv's first reset must be of all its instances.")
        if is_partial and self._why_not_by_mask:
            raise ValueError(f"{self._why_not_by_mask} Or reset all the instances.")
        if "reset_mask" in (options or {}):
            raise ValueError("Leave reset_mask out of options. Call reset_where(mask) instead.")

    def reset(self, ids: Ids, options: ResetOptions) -> None:
        mask = np.zeros(self.size, bool)
        # After a failure no row goes on as it is, and only a whole reset mends every layer.
        mask[EVERY_ROW if self.has_failed else rows_of(ids)] = True
        seeds = [self.seeds.get(row) if mask[row] else None for row in range(self.size)]
        first = seeds[0]
        is_one_seed = seeds == [None if first is None else first + row for row in range(self.size)]
        seed = first if is_one_seed else self.seed_argument(seeds, mask)
        with self.reporting("reset"):
            self._reset_where(mask, seed, options)
        self.seeds = {row: seed for row, seed in self.seeds.items() if not mask[row]}
        self.totals.clear(mask)
        self._has_started, self.has_failed = True, False

    def _reset_where(
        self, mask: Array, seed: Any, options: ResetOptions, replaces_filler: bool = False
    ) -> None:
        batch = self._stack.reset(None if mask.all() else mask, seed, options, replaces_filler)
        parts = self.spec.observation.check_output(batch, (self.size,))
        for column, part in zip(self.table.observation, parts, strict=True):
            if self._checks_mask:
                self._check_left_alone(mask, column, part)
            column[mask] = part[mask]

    def _check_left_alone(self, mask: Array, column: Array, part: Array) -> None:
        # Rows that ended and wait for their own reset may rightly differ from the source's.
        running = ~mask & (self.autoreset | ~self.table.done)
        if not np.array_equal(column[running], part[running].astype(column.dtype), True):
            raise ValueError(
                'This VectorEnv declares honours_reset_mask, but ignores options["reset_mask"]: '
                "other rows changed too. Have its reset leave them as they are."
            )

    def step(self, ids: Ids, with_info: bool = True) -> None:
        self.scores.clear()
        self._starts = None
        try:
            actions = self.spec.action.for_source(self.table.action, EVERY_ROW)
            results = SourceStep(*self._stack.step(actions))
            # A wrapper may have taken several steps for this one.
            self.write_step(EVERY_ROW, results, sum(self.scores) if self.scores else None)
            terminated = np.asarray(results.terminated, bool)
            truncated = np.asarray(results.truncated, bool)
            if self.spec.declared:
                self.note_keys(results.info)
                if with_info:
                    self.write_declared(EVERY_ROW, results.info)
            if self._resets_in_step and (with_info or not self.autoreset):
                self._starts = results.observation
                for row in np.flatnonzero(terminated | truncated).tolist():
                    self._write_ending(row, results.info)
        except Exception as error:
            raise failure_from(error, None, "step") from error
        self.finish_step(EVERY_ROW, results.reward, terminated, truncated, self.over, with_info)

    def step_without_info(self, ids: Ids) -> None:
        self.step(ids, with_info=False)

    def _write_ending(self, row: int, info: Any) -> None:
        """Write an ended row's final observation and info, which the source's reset displaced."""
        final = value_at(info, "final_obs", row)
        if final is None:
            raise ValueError(
                'A VectorEnv that resets in the same step must give info["final_obs"] at an ending.'
            )
        self.spec.observation.write(self.table.observation, row, final)
        final_info = value_at(info, "final_info", row) if self.spec.declared else None
        if final_info is None:
            return
        for key in self.spec.declared:
            # Outside `final_info`, only the keys that wrappers add are about this step.
            if key in final_info or key in self._own_keys:
                self.write_info_row(key, row, final_info.get(key))

    def start_next(self, ended: Array) -> None:
        try:
            if not self._resets_in_step:
                self._reset_where(self.table.done, None, None, self._has_filler)
            elif self._starts is not None:
                self.write_observation(EVERY_ROW, self._starts)
        except Exception as error:
            raise failure_from(error, None, "reset") from error

    def abandon(self) -> None:
        super().abandon()
        self.has_failed = True

    def refuse_some(self, ids: Ids) -> None:
        if ids is not None:
            raise ValueError(
                "A VectorEnv can call a method only of all its instances. To call some, give make "
                "the factories of the instances in its place."
            )

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], ids: Ids) -> list[Any]:
        if not hasattr(self.simulator, "call"):
            return super().call(name, args, kwargs, ids)
        self.refuse_some(ids)
        return list(self.simulator.call(name, *args, **kwargs))

    def get_attr(self, name: str) -> list[Any]:
        return list(getattr(self.simulator, "get_attr", super().get_attr)(name))

    def set_attr(self, name: str, value: Any, ids: Ids) -> None:
        if not hasattr(self.simulator, "set_attr"):
            return super().set_attr(name, value, ids)
        values = self.get_attr(name)
        for row in self.listed(ids):
            values[row] = own_copy(value)
        self.simulator.set_attr(name, values)

    def require_attr(self, name: str, ids: Ids) -> None:
        found = self.call("has_wrapper_attr", (name,), {}, None)
        for row in self.listed(ids):
            if not found[row]:
                raise AttributeError(f"Instance {row} has no attribute {name!r}.")

    def render_mode(self) -> str | None:
        return self._source.render_mode

    def render_fps(self) -> float | None:
        return self._source.metadata.get("render_fps") or super().render_fps()

    def render(self, ids: Ids) -> list[Any]:
        if not self.render_mode():
            raise ValueError('render needs a VectorEnv built with render_mode="rgb_array".')
        frames = self._source.render()  # It can draw only all its instances.
        return list(frames) if ids is None else [frames[row] for row in ids]

    def close(self) -> None:
        self._source.close()


def _add_unspoilt(
    add: Callable[..., Any], columns: dict[str, Any], info: dict[str, Any], row: int
) -> Any:
    """Add one instance's info to the batch's with Gymnasium's `add`, without losing values.

    Gymnasium gives a column the type of its first value, and casts later ones to it. So the column
    is widened first.
    """
    for key, value in info.items():
        column = columns.get(key)
        if isinstance(column, np.ndarray) and isinstance(value, _NUMBERS):
            dtype = np.asarray(value).dtype
            if dtype != column.dtype and {dtype.kind, column.dtype.kind} <= set("biuf"):
                columns[key] = column.astype(np.promote_types(column.dtype, dtype))
    if "final_obs" in info:  # An instance that reuses an array overwrites it as it resets.
        info = {**info, "final_obs": copy.deepcopy(info["final_obs"])}
    return add(columns, info, row)
