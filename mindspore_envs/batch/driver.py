"""The checks and bookkeeping that stand between a caller and any engine."""

import collections
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from mindspore_envs.batch.engine import Engine, Ids, rows_of
from mindspore_envs.batch.host import Step, Transition
from mindspore_envs.batch.ids import check_ids, check_mask, lead_of
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.preview import Preview
from mindspore_envs.core.errors import EnvFailure, WorkerLost
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.core.seeds import seeds_for

# The first three numbers are part of a saved state.
READY, UNSTARTED, ENDED, BUSY, FAILED = range(5)
_WHY_NOT = {
    UNSTARTED: "it has not been reset yet. Call reset first",
    ENDED: "its episode is over. Call reset, or build the environment with autoreset=True",
    BUSY: "it is busy with an earlier send. Call recv first",
    FAILED: "an earlier call failed part-way. Call reset first",
}
_IN_USE = "This environment is in another call. Use it from one thread at a time."


class Driver:
    """The `Host` of an engine.

    A caller's mistake is refused here, before the engine hears of the call.
    """

    def __init__(self, engine: Engine, options: Options) -> None:
        self.spec = engine.spec
        self.size = engine.size
        self.batched = options.num_envs is not None
        self.autoreset = options.resets_itself
        self._engine: Engine | None = engine
        self._close_engine = weakref.finalize(self, _close_if_ours, engine, os.getpid())
        self._lead: tuple[int, ...] = (self.size,) if self.batched else ()
        self._wait_num = options.wait_num or self.size
        self._wait_timeout = options.wait_timeout
        self._status = np.full(self.size, UNSTARTED, np.int8)
        self._all_ready = False
        self._in_flight = 0
        self._arrived: collections.deque[int] = collections.deque()
        self._in_use = threading.Lock()
        self._results: Any = engine.table.results
        if not self.batched:
            self._results = map_leaves(lambda column: column[0, ...], self._results)
        self._step_results: Any = self._results.without_info()
        self.preview = Preview(self.spec, self._lead, self._wait_num)
        if not engine.starts_seeded and (self.batched or options.seed is not None):
            self.seed(options.seed)

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            raise ValueError("This environment is closed. Build a new one with make.")
        return self._engine

    def close(self) -> None:
        self._engine = self._results = self._step_results = None
        self._close_engine()

    def seed(self, seed: Any) -> None:
        self.engine.seed(seeds_for(seed, self.size))

    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        engine, ids = self.engine, self._check_ids(ids)
        if not isinstance(options, (dict, type(None))):
            raise TypeError(f"options must be a dict, got {options!r}.")
        engine.check_reset(ids, options)
        self._move(self._reset, engine, ids, options)
        return self._select(self._results.observation, ids)

    def reset_where(self, mask: Any) -> Nest:
        _, mask = self.engine, check_mask(mask, self.size)
        unusable = ~mask & np.isin(self._status, (UNSTARTED, FAILED))
        if unusable.any():
            row = int(unusable.argmax())
            raise ValueError(f"Instance {row} has no observation: {_WHY_NOT[self._status[row]]}.")
        # Every row is returned, so none may be half-written.
        self._move(self._wait_until, lambda: not self._in_flight)
        if mask.any():
            self.reset(None if mask.all() else np.flatnonzero(mask))
        return self._results.observation

    def _reset(self, engine: Engine, ids: Ids, options: dict[str, Any] | None) -> None:
        rows = rows_of(ids)
        stale = (
            {row for row in engine.listed(ids) if self._status[row] == BUSY}
            if (self._in_flight or self._arrived)
            else set()
        )
        if stale:
            self._wait_until(lambda: stale.issubset(self._arrived))
            self._arrived = collections.deque(row for row in self._arrived if row not in stale)
        engine.reset(ids, options)
        self._set_status(rows, READY)

    def step_with_info(self, action: Nest, ids: Any = None) -> Transition:
        return self._step(self.engine.step, self._results, action, ids)

    def step(self, action: Nest, ids: Any = None) -> Step:
        return self._step(self.engine.step_without_info, self._step_results, action, ids)

    def _step(self, step: Callable[[Ids], None], results: Nest, action: Nest, ids: Any) -> Nest:
        if ids is not None:
            ids = self._check_ids(ids)
        self._move(step, ids, actions=self._checked_actions(action, ids))
        if not self.autoreset and np.count_nonzero(done := self.engine.table.done):
            rows = rows_of(ids)
            self._set_status(rows, done[rows] * ENDED)
        return results if ids is None else self._select(results, ids)

    def send(self, action: Nest, ids: Any = None) -> None:
        engine = self.engine
        ids = self._check_ids(ids, padded=True)
        if ids is not None and (real := ids < self.size).sum() < len(ids):
            parts = self.spec.action.check_form(action, ids.shape)
            action, ids = self.spec.action.join(part[real] for part in parts), ids[real]
            if not len(ids):
                return
        self._move(engine.send, ids, actions=self._checked_actions(action, ids))
        self._in_flight += self.size if ids is None else len(ids)
        self._set_status(rows_of(ids), BUSY)

    def recv(self) -> Transition:
        engine = self.engine
        if not self._in_flight and not self._arrived:
            raise ValueError("recv has nothing to wait for. Call send first.")
        self._move(self._wait_for_batch)
        count = min(self._wait_num, len(self._arrived))
        ids = np.array([self._arrived.popleft() for _ in range(count)], np.int32)
        self._set_status(ids, READY if self.autoreset else engine.table.done[ids] * ENDED)

        def padded(column: Array, filler: int = 0) -> Array:
            missing = self._wait_num - count
            if not missing:
                return column
            return np.concatenate(
                [column, np.full((missing, *column.shape[1:]), filler, column.dtype)]
            )

        results = map_leaves(lambda column: padded(column[ids]), self._results)
        results.info.update(env_id=padded(ids, self.size), valid=padded(np.ones(count, bool)))
        return results

    def _wait_for_batch(self) -> None:
        self._wait_until(
            lambda: len(self._arrived) >= self._wait_num or not self._in_flight, self._wait_timeout
        )
        self._wait_until(lambda: bool(self._arrived))

    def _wait_until(self, satisfied: Callable[[], bool], timeout: float | None = None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        while not satisfied() and timeout != 0:
            if deadline is not None:
                timeout = max(0.0, deadline - time.monotonic())
            finished = self.engine.collect(timeout)
            self._in_flight -= len(finished)
            self._arrived.extend(finished)

    def _checked_actions(self, action: Nest, ids: Ids) -> list[Array]:
        lead = self._lead
        if ids is not None:
            lead = ids.shape
            if len(ids) < self.size:
                self.engine.check_subset()
        actions = self.spec.action.check_action(action, lead)
        if not self._all_ready and self._status[rows_of(ids)].any():
            row = next(row for row in self.engine.listed(ids) if self._status[row])
            raise ValueError(f"Instance {row} cannot step: {_WHY_NOT[self._status[row]]}.")
        if self.spec.team.obeys_mask:
            env_ids = np.arange(self.size)[rows_of(ids)]
            seen = self._select(self.engine.table.results.observation, ids)
            self.spec.team.check_available(actions[0].reshape(len(env_ids), -1), seen, env_ids)
        return actions

    def _move(
        self, operation: Callable[..., None], *args: Any, actions: list[Array] | None = None
    ) -> None:
        """Run something that moves instances. `actions` go to the rows that `args[0]` names."""
        if not self._in_use.acquire(False):
            raise ValueError(_IN_USE)
        try:
            if actions:
                rows = rows_of(args[0])
                for index, column in enumerate(self.engine.table.action):
                    column[rows] = actions[index]
            operation(*args)
        except BaseException:
            self._give_up()
            raise
        finally:
            self._in_use.release()

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return self._without_moving(self.engine.call, name, args, kwargs)

    def get_attr(self, name: str) -> list[Any]:
        return self._without_moving(self.engine.get_attr, name)

    def set_attr(self, name: str, value: Any, ids: Any) -> None:
        self._without_moving(self.engine.set_attr, name, value, self._check_ids(ids))

    def render(self) -> list[Any]:
        return self._without_moving(self.engine.render)

    def render_mode(self) -> str | None:
        return self._without_moving(self.engine.render_mode)

    def _without_moving(self, operation: Callable[..., Any], *args: Any) -> Any:
        if not self._in_use.acquire(False):
            raise ValueError(_IN_USE)
        try:
            return operation(*args)
        except BaseException as error:
            # The wait may have met the failure of an earlier `send`.
            is_harmless = isinstance(error, Exception) and not isinstance(error, WorkerLost)
            if not is_harmless or (self._in_flight and isinstance(error, EnvFailure)):
                self._give_up()
            raise
        finally:
            self._in_use.release()

    def get_state(self) -> dict[str, Array]:
        for status in (BUSY, FAILED):
            if status in self._status:
                raise ValueError(f"An instance has no state to save: {_WHY_NOT[status]}.")
        return self._without_moving(self.engine.get_state, self._status)

    def set_state(self, state: Any) -> Nest:
        checked = self._without_moving(self.engine.check_state, state, self._status)
        if not np.isin(checked["status"], (READY, UNSTARTED, ENDED)).all():
            raise ValueError("The state's status must hold only 0, 1 and 2.")
        if self.autoreset and ENDED in checked["status"]:
            raise ValueError("The state has episodes that are over. Build with autoreset=False.")
        self._give_up()
        self._move(self.engine.set_state, checked, self._status)
        self._set_status(rows_of(None), checked["status"])
        return self._results.observation

    def _give_up(self) -> None:
        """Some instances may have moved with their results lost, so none goes on as it is."""
        self._set_status(rows_of(None), FAILED)
        self._in_flight = 0
        self._arrived.clear()
        self.engine.abandon()

    def _set_status(self, rows: Any, status: Any) -> None:
        self._status[rows] = status
        self._all_ready = not np.count_nonzero(self._status)

    def _select(self, results: Nest, ids: Ids) -> Nest:
        return results if ids is None else map_leaves(lambda column: column[ids], results)

    def _check_ids(self, ids: Any, padded: bool = False) -> Ids:
        lead_of(ids, self._lead)
        return None if ids is None else check_ids(ids, self.size, padded)


def _close_if_ours(engine: Engine, owner: int) -> None:
    """A forked child, such as a data loader, must not close its parent's workers when it ends."""
    if os.getpid() == owner:
        engine.close()
