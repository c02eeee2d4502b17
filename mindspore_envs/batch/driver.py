"""The checks and bookkeeping that stand between a caller and any engine."""

import collections
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from mindspore_envs.batch.background import Background
from mindspore_envs.batch.engine import EVERY_ROW, Engine, Ids, refuse_branching, rows_of
from mindspore_envs.batch.engine_handle import EngineHandle
from mindspore_envs.batch.ids import batch_shape_of, check_ids, check_mask
from mindspore_envs.batch.moves import Step, Transition
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.preview import Preview
from mindspore_envs.batch.rollouts import RolloutPlan, RolloutRunner
from mindspore_envs.batch.status import (
    BRANCH,
    BUSY,
    ENDED,
    FAILED,
    READY,
    UNSTARTED,
    WHY_NOT,
    Status,
)
from mindspore_envs.core import snapshots
from mindspore_envs.core.errors import EnvFailure, NotResumed, WorkerLost
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.core.seeds import seeds_for

_Result = TypeVar("_Result")
_SENT = "A Rollout is collecting from this environment. Call its recv first."


class Driver:
    """The NumPy object behind an environment cell. It checks each call and passes it to an engine.

    It implements `Moves`, and tracks which instances may be stepped. A caller's mistake is refused
    here, before the engine hears of the call. Every call goes through `_call`, which is the one
    place that deals with failures and interrupts.
    """

    def __init__(self, engine: Engine, options: Options) -> None:
        self.spec = engine.spec
        self.size, self.backend = engine.size, options.backend
        self.batched = options.num_envs is not None
        self.autoreset = options.resets_itself
        self._handle = EngineHandle(engine, self)
        self._batch_shape: tuple[int, ...] = (self.size,) if self.batched else ()
        self._wait_num = options.wait_num or self.size
        self._wait_timeout = options.wait_timeout
        self._status = Status(self.size)
        # Set once a call has passed its checks: an error after that may leave instances moved.
        self._is_moving = False
        self._results: Any = engine.table.results
        if not self.batched:
            self._results = map_leaves(lambda column: column[0, ...], self._results)
        self._step_results: Any = self._results.without_info()
        form = engine.branching.form if engine.branching else None
        self.preview = Preview(self.spec, self._batch_shape, self._wait_num, form)
        # The declared keys that must have come by the end of the first episode.
        self.unseen_info = set(options.info or ()) - set(options.optional_info or ())
        if self.unseen_info:
            self.unseen_info -= engine.info_keys_seen()
        if not engine.starts_seeded and (self.batched or options.seed is not None):
            self.seed(options.seed)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "An environment cannot be copied or pickled, and nor can a Cell that holds one. Build "
            "another with make, and copy only the network. A network that needs an ObsNormEnv's "
            "statistics can hold env.statistics, which does copy."
        )

    @property
    def engine(self) -> Engine:
        return self._handle.engine or self._handle.refuse()

    def close(self) -> None:
        self._results = self._step_results = None
        self._handle.end()

    def _call(self, operation: Callable[..., _Result], *args: Any) -> _Result:
        """Run `operation(engine, *args)` as the only call under way.

        If the last call was interrupted, the engine is recovered first. If this one fails after
        instances may have moved, all are marked as failed, and must be reset.
        """
        handle = self._handle
        engine = handle.engine or handle.refuse()
        if handle.background and not handle.background.is_this_thread():
            self._leave_background(engine, handle.background)
        if handle.guard.enter():
            self._status.fail()
            engine.recover()
        self._is_moving = False
        try:
            result = operation(engine, *args)
        except Exception as error:
            # A wait for something else may have met the failure of an earlier `send`.
            has_failed = isinstance(error, EnvFailure) and not isinstance(error, NotResumed)
            met_failure = self._status.in_flight and has_failed
            if self._is_moving or met_failure or isinstance(error, WorkerLost):
                self._status.fail()
                if not isinstance(error, EnvFailure):
                    raise  # Not the engine's own report, so it counts as an interrupt.
                engine.abandon()
            handle.guard.leave()
            raise
        handle.guard.leave()
        return result

    def _leave_background(self, engine: Engine, background: Background) -> None:
        """Refuse a call while a sent rollout runs, or halt one that nobody can receive any more."""
        if not background.is_abandoned():
            raise ValueError(_SENT)
        background.halt(engine)
        self._status.fail()
        self._handle.background = None

    def check_idle(self) -> None:
        """Raise `ValueError` if a rollout that was sent is still under way."""
        if self._handle.background:
            self._call(lambda engine: None)

    def send_rollout(self, work: Callable[[], Any], owner: object) -> None:
        """Run `work`, which calls `roll_out`, on a thread.

        Other calls are refused until `recv_rollout`.
        """
        self._call(lambda engine: self._status.check_ready(None))
        self._handle.background = background = Background(owner, self._handle.threads)
        background.start(work)
        if self.engine.uses_tensors:
            background.let_end()

    def recv_rollout(self, owner: object) -> Any:
        """Wait for the rollout that `owner` sent, and return what its `work` returned."""
        background = self._handle.background if self._handle.engine else self._handle.refuse()
        if not (background and background.belongs_to(owner)):
            raise ValueError("This Rollout has nothing to receive. Call its send first.")
        background.wait()
        self._handle.background = None
        return background.result()

    def seed(self, seed: Any) -> None:
        self._call(lambda engine: engine.seed(seeds_for(seed, self.size)))

    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        return self._call(self._reset, ids, options)

    def _reset(self, engine: Engine, ids: Any, options: dict[str, Any] | None) -> Nest:
        ids, status = self._check_ids(ids), self._status
        if not isinstance(options, (dict, type(None))):
            raise TypeError(f"options must be a dict, got {options!r}.")
        engine.check_reset(ids, options)
        self._is_moving = True
        self._drop_sent(engine, ids)
        engine.reset(ids, options)
        status.is_branch[rows_of(ids)] = False
        status.set(rows_of(ids), READY)
        return _select(self._results.observation, ids)

    def _drop_sent(self, engine: Engine, ids: Ids) -> None:
        """Wait for any steps that were sent to these instances, and discard their results."""
        status = self._status
        if status.in_flight or status.arrived:
            stale = {row for row in engine.listed(ids) if status.codes[row] == BUSY}
            self._wait_until(engine, lambda: stale.issubset(status.arrived))
            status.arrived = collections.deque(row for row in status.arrived if row not in stale)

    def reset_where(self, mask: Any) -> Nest:
        return self._call(self._reset_where, mask)

    def _reset_where(self, engine: Engine, mask: Any) -> Nest:
        mask, status = check_mask(mask, self.size), self._status
        for row in np.flatnonzero(~mask & np.isin(status.codes, (UNSTARTED, FAILED))):
            raise ValueError(f"Instance {row} has no observation: {WHY_NOT[status.codes[row]]}.")
        # Every row is returned, so none may be half-written.
        self._wait_until(engine, lambda: not status.in_flight)
        if mask.any():
            self._reset(engine, None if mask.all() else np.flatnonzero(mask), None)
        return self._results.observation

    def step_with_info(self, action: Nest, ids: Any = None) -> Transition:
        return self._call(self._step, True, action, ids)

    def step(self, action: Nest, ids: Any = None) -> Step:
        return self._call(self._step, False, action, ids)

    def _step(self, engine: Engine, with_info: bool, action: Nest, ids: Any) -> Any:
        if ids is not None:
            ids = self._check_ids(ids)
        if self._status.all_ready or not self._step_branches(engine, action, ids):
            self._hand_over(engine, action, ids)
            if with_info:
                engine.step(ids)
            else:
                engine.step_without_info(ids)
        if not self.autoreset and np.count_nonzero(done := engine.table.done):
            rows = rows_of(ids)
            self._status.set(rows, done[rows] * ENDED)
        if self.unseen_info:
            self._check_info_came(engine, engine.table.info["episode_over"][rows_of(ids)])
        results = self._results if with_info else self._step_results
        return results if ids is None else _select(results, ids)

    def _step_branches(self, engine: Engine, action: Nest, ids: Ids) -> bool:
        """Take a step in which some instances are ended branches, and return whether any was.

        The ended branches stand still, and the engine steps the others as a subset. If there is no
        ended branch, nothing is done.
        """
        has_ended, layout = self._status.ended_branches(ids), self.spec.action
        if has_ended is None or not engine.branching:
            return False
        batch_shape, running = batch_shape_of(ids, self._batch_shape), np.flatnonzero(~has_ended)
        parts, ended = layout.check_form(action, batch_shape), np.flatnonzero(has_ended)
        if len(running):
            # With the unused actions replaced, an error names the index that the caller knows.
            parts = [part.copy() for part in parts]
            for field, part in zip(layout.fields, parts, strict=True):
                part[ended] = np.minimum(np.maximum(field.low, 0), field.high)
                field.check_action(part, batch_shape)
            moving = running if ids is None else ids[running]
            self._hand_over(engine, layout.join([part.take(running, 0) for part in parts]), moving)
            engine.step(moving)
        engine.branching.stand_still(ended if ids is None else ids[ended])
        return True

    def _check_info_came(self, engine: Engine, is_over: Any) -> None:
        """Raise if an episode is over, and a declared info key has still never been given.

        Some keys come only at an episode's end, so none counts as missing before then.
        """
        if not np.count_nonzero(is_over):
            return
        seen = engine.info_keys_seen()
        self.unseen_info -= seen
        if self.unseen_info:
            key = min(self.unseen_info)
            raise EnvFailure(
                f"info declares {key!r}, and no step of a whole episode gave it. The keys seen are "
                f"{sorted(seen)}. Correct the name, or, if an episode may lack that key, move it "
                f"from make's info to `optional_info={{{key!r}: ...}}`."
            )

    def _hand_over(self, engine: Engine, action: Nest, ids: Ids) -> None:
        """Check the actions and that their instances may step, and write them into the table."""
        batch_shape, rows = self._batch_shape, rows_of(ids)
        if ids is not None:
            batch_shape = ids.shape
            if len(ids) < self.size:
                engine.check_subset()
        actions = self.spec.action.check_action(action, batch_shape)
        self._status.check_ready(ids)
        if self.spec.team.obeys_mask:
            env_ids = np.arange(self.size)[rows]
            seen = _select(engine.table.results.observation, ids)
            self.spec.check_available(actions, seen, env_ids)
        self._is_moving = True
        for index, column in enumerate(engine.table.action):
            column[rows] = actions[index]

    def load(self, plan: RolloutPlan) -> RolloutRunner:
        """Put a policy beside the instances, ready for `roll_out`."""
        return self._call(lambda engine: engine.load(plan))

    def roll_out(self, run: RolloutRunner, inputs: list[Array], request: Any) -> None:
        """Run a whole rollout from `inputs`, and leave its results in `run.buffer`."""
        self._call(self._roll_out, run, inputs, request)

    def _roll_out(
        self, engine: Engine, run: RolloutRunner, inputs: list[Array], request: Any
    ) -> None:
        self._status.check_ready(None)
        self._is_moving = True
        for array, value in zip(run.buffer.inputs, inputs, strict=True):
            array[...] = value
        run.roll_out(request)
        if engine.is_halted:
            raise InterruptedError
        if self.unseen_info:
            self._check_info_came(engine, run.buffer.record["results"].info.get("episode_over", ()))

    def send(self, action: Nest, ids: Any = None) -> None:
        self._call(self._send, action, ids)

    def _send(self, engine: Engine, action: Nest, ids: Any) -> None:
        ids = self._check_ids(ids, padded=True)
        if ids is not None and (real := ids < self.size).sum() < len(ids):
            parts = self.spec.action.check_form(action, ids.shape)
            action, ids = self.spec.action.join(part[real] for part in parts), ids[real]
            if not len(ids):
                return
        if self._status.all_ready or not self._step_branches(engine, action, ids):
            self._hand_over(engine, action, ids)
            engine.send(ids)
        else:
            engine.finished += engine.listed(ids)
        self._status.in_flight += self.size if ids is None else len(ids)
        self._status.set(rows_of(ids), BUSY)

    def recv(self) -> Transition:
        return self._call(self._recv)

    def _recv(self, engine: Engine) -> Transition:
        status, wanted = self._status, self._wait_num
        if not status.in_flight and not status.arrived:
            raise ValueError("recv has nothing to wait for. Call send first.")
        self._is_moving = True
        self._wait_until(
            engine,
            lambda: len(status.arrived) >= wanted or not status.in_flight,
            self._wait_timeout,
        )
        self._wait_until(engine, lambda: bool(status.arrived))
        count = min(wanted, len(status.arrived))
        ids = np.array([status.arrived.popleft() for _ in range(count)], np.int32)
        status.set(ids, READY if self.autoreset else engine.table.done[ids] * ENDED)
        if self.unseen_info:
            self._check_info_came(engine, engine.table.info["episode_over"][ids])

        def padded(column: Array, filler: int = 0) -> Array:
            if count == wanted:
                return column
            padding = np.full((wanted - count, *column.shape[1:]), filler, column.dtype)
            return np.concatenate([column, padding])

        results = map_leaves(lambda column: padded(column[ids]), self._results)
        results.info.update(env_id=padded(ids, self.size), valid=padded(np.ones(count, bool)))
        return results

    def _wait_until(
        self, engine: Engine, satisfied: Callable[[], bool], timeout: float | None = None
    ) -> None:
        """Collect finished steps from the engine until `satisfied()` holds or `timeout` passes."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not satisfied() and timeout != 0:
            if deadline is not None:
                timeout = max(0.0, deadline - time.monotonic())
            finished = engine.collect(timeout)
            self._status.in_flight -= len(finished)
            self._status.arrived.extend(finished)

    def snapshot(self, ids: Any = None) -> dict[str, Array]:
        return self._call(self._snapshot, ids)

    def _snapshot(self, engine: Engine, ids: Any) -> dict[str, Array]:
        branching, ids = engine.branching or refuse_branching(), self._check_ids(ids)
        codes = self._status.codes[rows_of(ids)]
        has_ended = codes == ENDED
        if not self._status.all_ready:
            for at in np.flatnonzero((codes != READY) & ~has_ended):
                row = engine.listed(ids)[at]
                raise ValueError(f"Instance {row} has no snapshot: {WHY_NOT[codes[at]]}.")
        return branching.snapshot(ids, has_ended)

    def restore(self, snapshot: Any, rows: Any = None, ids: Any = None) -> Nest:
        return self._call(self._restore, snapshot, rows, ids)

    def _restore(self, engine: Engine, snapshot: Any, rows: Any, ids: Any) -> Nest:
        branching, ids = engine.branching or refuse_branching(), self._check_ids(ids)
        snapshot, count = snapshots.check_form(snapshot, branching.form)
        rows = snapshots.check_rows(rows, count, self.size if ids is None else len(ids))
        snapshot = branching.accepted(snapshot, rows)
        has_ended = snapshots.ended_at(snapshot, rows)
        if self.autoreset and np.count_nonzero(has_ended):
            raise ValueError(
                f"The episode in row {rows[has_ended.argmax()]} of the snapshot is over. Build "
                "the environment that restores it with autoreset=False."
            )
        self._is_moving = True
        self._drop_sent(engine, ids)
        branching.restore(snapshot, rows, ids, has_ended)
        self._status.is_branch[rows_of(ids)] = not self.autoreset
        self._status.set(rows_of(ids), has_ended * np.int8(ENDED))
        return _select(self._results.observation, ids)

    def call(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], ids: Any = None
    ) -> list[Any]:
        return self._call(lambda engine: engine.call(name, args, kwargs, self._check_ids(ids)))

    def get_attr(self, name: str) -> list[Any]:
        return self._call(lambda engine: engine.get_attr(name))

    def set_attr(self, name: str, value: Any, ids: Any) -> None:
        self._call(lambda engine: engine.set_attr(name, value, self._check_ids(ids)))

    def set_each(self, name: str, values: Any, ids: Any) -> None:
        """Set an attribute to a different value on each of these instances."""
        self._call(self._set_each, name, values, ids)

    def _set_each(self, engine: Engine, name: str, values: Any, ids: Any) -> None:
        rows = engine.listed(self._check_ids(ids))
        is_listed = isinstance(values, (list, tuple, range)) or np.ndim(values) > 0
        if not is_listed or len(values) != len(rows):
            raise ValueError(
                f"each=True needs a list of {len(rows)} values, one for each instance, got "
                f"{values!r:.80}. Leave each out to give them all one value."
            )
        # Setting a value on no instance checks it, so a bad one is refused before any is set.
        for value in values:
            engine.set_attr(name, value, np.zeros(0, np.int64))
        for row, value in zip(rows, values, strict=True):
            engine.set_attr(name, value, np.array([row]))

    def render(self, ids: Any) -> list[Any]:
        return self._call(lambda engine: engine.render(self._check_ids(ids)))

    def render_mode(self) -> str | None:
        return self._call(lambda engine: engine.render_mode())

    def render_fps(self) -> float | None:
        return self._call(lambda engine: engine.render_fps())

    def get_state(self) -> dict[str, Array]:
        return self._call(self._get_state)

    def _get_state(self, engine: Engine) -> dict[str, Array]:
        for code in (BUSY, FAILED):
            if code in self._status.codes:
                raise ValueError(f"An instance has no state to save: {WHY_NOT[code]}.")
        return engine.get_state(self._status.codes + self._status.is_branch * np.int8(BRANCH))

    def set_state(self, state: Any) -> Nest:
        return self._call(self._set_state, state)

    def _set_state(self, engine: Engine, state: Any) -> Nest:
        checked = engine.check_state(state, self._status.codes)
        is_branch = np.isin(checked["status"], (BRANCH + READY, BRANCH + ENDED))
        codes = checked["status"] - is_branch * (BRANCH if engine.branching else 0)
        if not np.isin(codes, (READY, UNSTARTED, ENDED)).all():
            raise ValueError(
                "The state's status must hold only 0, 1 and 2, or a branch's 10 and 12."
            )
        if self.autoreset and ENDED in codes:
            raise ValueError("The state has episodes that are over. Build with autoreset=False.")
        engine.try_state(checked)
        self._is_moving = True
        self._status.fail()
        engine.abandon()
        engine.set_state(checked, self._status.codes)
        if engine.branching:
            engine.branching.resume_ended(np.flatnonzero(codes == ENDED))
        self._status.is_branch[:] = is_branch & (not self.autoreset)
        self._status.set(EVERY_ROW, codes)
        return self._results.observation

    def _check_ids(self, ids: Any, padded: bool = False) -> Ids:
        batch_shape_of(ids, self._batch_shape)
        return None if ids is None else check_ids(ids, self.size, padded)


def _select(results: Nest, ids: Ids) -> Nest:
    """Return the rows of each result that belong to `ids`."""
    return results if ids is None else map_leaves(lambda column: column.take(ids, 0), results)
