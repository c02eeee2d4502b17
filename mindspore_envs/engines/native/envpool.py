"""EnvPool's C++ simulators, from an id or from a pool that is built."""

import functools
import os
from collections.abc import Callable
from typing import Any

import envpool
import numpy as np

from mindspore_envs.batch.engine import EVERY_ROW, Engine, Ids
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.spec import Spec
from mindspore_envs.core.errors import failure_from
from mindspore_envs.core.nests import Array
from mindspore_envs.core.seeds import Seeds, seeds_for
from mindspore_envs.core.system import usable_cores
from mindspore_envs.engines.native.base import NativeEngine, SourceStep, refuse_absent_info
from mindspore_envs.engines.native.envpool_control import FIXED_SEEDS, NO_OPTIONS, PoolControl

_SET_BY_MAKE = ("num_envs", "batch_size", "num_threads", "seed", "env_seed")


def open_engine(source: Any, options: Options) -> Engine:
    options.refuse(
        "wrappers",
        "wait_timeout",
        "step_timeout",
        "max_restarts",
        why='EnvPool runs its instances in C++ threads; use backend="process"',
    )
    if not isinstance(source, str):
        if not hasattr(source, "all_env_ids"):
            raise TypeError(f'backend="envpool" takes an EnvPool id or pool, got {source!r:.80}.')
        options.refuse("env_kwargs", "num_workers", why="this pool is built; configure it first")
        return EnvPoolEngine(PoolControl(source), None, options)
    if source not in envpool.list_all_envs():
        raise ValueError(
            f"EnvPool has no environment {source!r}. envpool.list_all_envs() gives its ids, such "
            'as "CartPole-v1" and "Pong-v5".'
        )
    for name in set(_SET_BY_MAKE).intersection(options.env_kwargs or {}):
        raise ValueError(f"Leave {name} out of env_kwargs: make sets it from its own arguments.")
    build = functools.partial(_build_pool, source, options)
    return EnvPoolEngine(build(seeds_for(options.seed, options.size)), build, options)


def _check_seeds(seeds: Seeds) -> None:
    if max(seeds) >= 2**31:
        raise ValueError(f"EnvPool's seeds must be below 2**31, got {max(seeds)}.")


def _build_pool(env_id: str, options: Options, seeds: Seeds) -> PoolControl:
    _check_seeds(seeds)
    overlaps = options.wait_num not in (None, options.size)
    settings = options.env_kwargs or {}
    if type(envpool.make_spec(env_id, **settings)).__name__ == "VizdoomEnvSpec":
        # Its games start together and race to create this folder. The loser crashes the process.
        os.makedirs("_vizdoom", exist_ok=True)
    pool = envpool.make_gymnasium(
        env_id,
        num_envs=options.size,
        batch_size=1 if overlaps else options.size,
        num_threads=min(options.num_workers or usable_cores(), options.size),
        env_seed=list(seeds),
        **settings,
    )
    return PoolControl(pool, settings.get("max_episode_steps"))


class EnvPoolEngine(NativeEngine):
    """The engine for an EnvPool pool with no wrappers.

    With autoreset, an instance that ends is restarted at once, and its step counts as finished only
    when the new episode's first observation has come back.
    """

    starts_seeded = True

    def __init__(
        self, control: PoolControl, build: Callable[[Seeds], PoolControl] | None, options: Options
    ) -> None:
        batch_size = control.pool.config["batch_size"]
        if control.is_async and batch_size != 1:
            raise ValueError(
                f"A pool with batch_size={batch_size} cannot hand over fewer results "
                "than that. Build it with batch_size=1, and pass wait_num to make."
            )
        if build is None and options.seed is not None:
            raise ValueError(FIXED_SEEDS)
        refuse_absent_info(options, control.info_keys())
        spaces = control.pool.observation_space, control.pool.action_space
        super().__init__(Spec(*spaces, (), options.info or {}, options.narrow), options)
        self.keys_seen.update(self.spec.declared)  # A key that the pool lacks was refused above.
        self._control, self._build = control, build
        self._new_seeds: Seeds | None = None
        self._writes_info = True
        self._is_resetting = np.zeros(self.size, bool)
        self._sent: set[int] = set()

    def seed(self, seeds: Seeds) -> None:
        if self._build is None:
            raise ValueError(FIXED_SEEDS)
        _check_seeds(seeds)
        self._new_seeds = seeds

    def check_reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        if options:
            raise ValueError(NO_OPTIONS)
        if self._new_seeds and len(self.listed(ids)) < self.size:
            raise ValueError("EnvPool takes new seeds only in a reset of all its instances.")

    def reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        self._drain()
        if self._new_seeds and self._build:
            self._control, self._new_seeds = self._build(self._new_seeds), None
        rows = self.every_id if ids is None else ids
        self._control.start_resets(rows)
        self._is_resetting[rows] = True
        self.totals.clear(rows)
        self._drain()

    def step(self, ids: Ids) -> None:
        self._start(self.every_id if ids is None else ids)
        self._drain()

    def step_without_info(self, ids: Ids) -> None:
        # Results that are still owed belong to `recv`, which needs their info.
        self._writes_info = bool(self._control.owed)
        self.step(ids)
        self._writes_info = True

    def send(self, ids: Ids) -> None:
        rows = self.every_id if ids is None else ids
        self._start(rows)
        self._sent.update(rows.tolist())

    def _start(self, rows: Array) -> None:
        if not self._control.is_async:
            self._drain()  # Such a pool holds one batch at a time.
        self._control.send(self.spec.action.for_source(self.table.action, rows), rows)

    def collect(self, timeout: float | None) -> list[int]:
        if not self.finished:
            self._receive()
        return super().collect(timeout)

    def abandon(self) -> None:
        super().abandon()
        self._control.discard()
        self._sent.clear()
        self._is_resetting[:], self._writes_info = False, True

    def _drain(self) -> None:
        while self._control.owed:
            self._receive()

    def _receive(self) -> None:
        """Receive one batch of results, which holds either only resets or only steps."""
        results = self._control.receive()
        ids = results.info["env_id"]
        rows = EVERY_ROW if ids.tobytes() == self.every_id.tobytes() else ids
        try:
            if self._is_resetting[ids[0]]:
                self._is_resetting[rows] = False
                self.write_observation(rows, results.observation)
            else:
                self._take_step(rows, results)
        except Exception as error:
            raise failure_from(error, None, "step") from error
        if self._sent:
            arrived = [row for row in ids[~self._is_resetting[ids]].tolist() if row in self._sent]
            self._sent.difference_update(arrived)
            self.finished += arrived

    def _take_step(self, rows: Any, results: SourceStep) -> None:
        paid, over = self._control.true_outcome(results)
        self.write_step(rows, results, paid)
        if self._writes_info and self.spec.declared:
            self.write_declared(rows, results.info)
        self.finish_step(
            rows, results.reward, results.terminated, results.truncated, over, self._writes_info
        )

    def start_next(self, ended: Array) -> None:
        self._control.start_next(ended)
        self._is_resetting[ended] = True

    def render_mode(self) -> str | None:
        return self._control.pool.render_mode

    def render(self, ids: Ids) -> list[Any]:
        self._drain()
        try:
            return list(self._control.pool.render(self.every_id if ids is None else ids))
        except RuntimeError as error:
            raise ValueError(f"EnvPool cannot render: {error}.") from error

    def close(self) -> None:
        self._control.discard()
        self._control.pool.close()
        del self._control  # Its threads end only when it is freed.
