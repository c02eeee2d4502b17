"""Any `gymnasium.vector.VectorEnv`, whichever way it starts new episodes."""

from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from mindspore_envs.batch.engine import EVERY_ROW, Engine, Ids, rows_of
from mindspore_envs.batch.options import Options
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.core.seeds import Seeds
from mindspore_envs.engines.native.base import NativeEngine, SourceStep, spec_of


def open_engine(source: Any, options: Options) -> Engine:
    options.refuse_worker_options()
    options.refuse("wrappers", "env_kwargs", why="this VectorEnv is built; configure it first")
    if getattr(source.unwrapped, "batch_size", source.num_envs) != source.num_envs:
        raise ValueError("This VectorEnv returns partial batches. Build it without batch_size.")
    if type(source) is SyncVectorEnv:
        # Its own same-step reset loses the final observation of an instance that reuses an array.
        source.autoreset_mode = AutoresetMode.DISABLED
    return VectorEngine(source, options)


class VectorEngine(NativeEngine):
    """A source that resets in the next step is reset by mask first, so it takes no filler step."""

    def __init__(self, source: Any, options: Options) -> None:
        super().__init__(spec_of(source, options), options)
        self._source = source
        # ALE's instances share one `metadata`, so their own attribute comes first.
        mode = getattr(source.unwrapped, "autoreset_mode", None)
        mode = mode or source.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._resets_in_step = AutoresetMode(mode) == AutoresetMode.SAME_STEP
        self._is_ale = type(source.unwrapped).__module__.startswith("ale_py")
        self._has_started = False

    def seed(self, seeds: Seeds) -> None:
        if isinstance(self._source.unwrapped, CartPoleVectorEnv) and not isinstance(seeds, range):
            raise ValueError("This VectorEnv has one generator for all. Give seed as one integer.")
        super().seed(seeds)

    def check_subset(self) -> None:
        raise ValueError(
            "A VectorEnv steps all its instances together, so ids cannot name only some. For "
            'subsets, give make a factory and backend="serial" or "process".'
        )

    def check_reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        if not self._has_started and len(self.listed(ids)) < self.size:
            raise ValueError("A VectorEnv's first reset must be of all its instances.")

    def reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        mask = np.zeros(self.size, bool)
        mask[rows_of(ids)] = True
        with self.reporting("reset"):
            self._reset_where(mask, self._take_seeds(mask), options)
        self.totals.clear(mask)
        self._has_started = True

    def _take_seeds(self, mask: Array) -> Any:
        seeds = [self.seeds.pop(row, None) if mask[row] else None for row in range(self.size)]
        first = seeds[0]
        if seeds.count(None) == self.size or (
            first is not None and seeds == list(range(first, first + self.size))
        ):
            return first
        if self._is_ale:
            return np.array([-1 if seed is None else seed for seed in seeds])[mask]
        return seeds

    def _reset_where(self, mask: Array, seed: Any = None, options: Any = None) -> None:
        if mask.all():
            self.write_observation(EVERY_ROW, self._source.reset(seed=seed, options=options)[0])
            return
        if type(self._source) is CartPoleVectorEnv:
            self.write_observation(mask, reset_cartpoles(self._source, mask))
            return
        options = {**(options or {}), "reset_mask": mask.copy()}
        batch = self._source.reset(seed=seed, options=options)[0]
        # Rows that ended and wait for their own reset may rightly differ from the source's.
        running = ~mask & (self.autoreset | ~self.table.done)
        parts = self.spec.observation.check_output(batch, (self.size,))
        for column, part in zip(self.table.observation, parts, strict=True):
            if not np.array_equal(column[running], part[running].astype(column.dtype), True):
                raise NotImplementedError(
                    'This VectorEnv ignores options["reset_mask"], so its episodes cannot start '
                    "without filler steps. Build it with autoreset_mode=SAME_STEP, or give make "
                    "a factory of single environments."
                )
            column[mask] = part[mask]

    def step(self, ids: Ids) -> None:
        with self.reporting("step"):
            actions = self.spec.action.for_source(self.table.action, EVERY_ROW)
            results = SourceStep(*self._source.step(actions))
            self.write_step(EVERY_ROW, results)
            terminated, truncated = (
                np.asarray(flags, bool) for flags in (results.terminated, results.truncated)
            )
            if self._resets_in_step:
                self._starts = results.observation
                self._write_endings(np.flatnonzero(terminated | truncated), results.info)
        self.finish_step(EVERY_ROW, results.reward, terminated, truncated)

    def _write_endings(self, rows: Array, extra: dict[str, Any]) -> None:
        for row in rows:
            self.spec.observation.write(self.table.observation, row, extra["final_obs"][row])
        if len(rows) and self.spec.declared and "final_info" in extra:
            self.write_declared(rows, _rows_of_info(extra["final_info"], rows))

    def start_next(self, ended: Array) -> None:
        with self.reporting("reset"):
            if self._resets_in_step:
                self.write_observation(EVERY_ROW, self._starts)
            else:
                self._reset_where(self.table.done)

    def _instances(self, method: str) -> Any:
        """Gymnasium's own vector environments hold instances; others get the base's error."""
        return getattr(self._source.unwrapped, method, None)

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        if not (call := self._instances("call")):
            return super().call(name, args, kwargs)
        return list(call(name, *args, **kwargs))

    def get_attr(self, name: str) -> list[Any]:
        get_attr = self._instances("get_attr") or super().get_attr
        return list(get_attr(name))

    def set_attr(self, name: str, value: Any, ids: Ids) -> None:
        values = self.get_attr(name)
        for row in self.listed(ids):
            values[row] = value
        self._source.unwrapped.set_attr(name, values)

    def render_mode(self) -> str | None:
        return self._source.render_mode

    def render(self) -> list[Any]:
        if not self.render_mode():
            raise ValueError('render needs a VectorEnv built with render_mode="rgb_array".')
        return list(self._source.render())

    def close(self) -> None:
        self._source.close()


def _rows_of_info(extra: dict[str, Any], rows: Array) -> Nest:
    return map_leaves(lambda column: column[rows], extra)


def reset_cartpoles(source: Any, mask: Array) -> Array:
    """Gymnasium's NumPy CartPole has no partial reset, but its state is public."""
    starts = source.np_random.uniform(source.low, source.high, (4, np.count_nonzero(mask)))
    source.state[:, mask], source.steps[mask], source.prev_done[mask] = starts, 0, False
    return starts.T
