"""The caller's side of a rollout that runs beside the instances."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mindspore_envs.batch.driver import Driver
from mindspore_envs.batch.host import Transition
from mindspore_envs.batch.table import blank_results
from mindspore_envs.core.arguments import check_memory
from mindspore_envs.core.nests import Array, Nest, blank, leaves, map_leaves
from mindspore_envs.policy.loop import Policy, RolloutRequest
from mindspore_envs.policy.plan import PolicyPlan
from mindspore_envs.policy.recorder import TOO_LONG, Row, trajectory_of
from mindspore_envs.policy.sampling import Stream
from mindspore_envs.transforms.base import Stage
from mindspore_envs.transforms.raw import Normalizers


class Collector:
    """Hands a policy its weights and first observation, and shapes what comes back.

    Args:
        stages: From the inside out.
        join_action: Makes the action's nest from a list of its fields.
        check: Raises if the exported network no longer stands for the user's.
    """

    def __init__(
        self,
        driver: Driver,
        stages: Sequence[Stage],
        policy: Policy,
        stream: Stream,
        num_steps: int,
        keep: tuple[str, ...],
        normalizers: Normalizers,
        join_action: Callable[[list[Array]], Nest],
        check: Callable[[], None],
    ) -> None:
        self._driver, self._stages, self._stream = driver, stages, stream
        self._num_steps, self._keep = num_steps, keep
        self._normalizers, self._blank_raw = normalizers, normalizers.blanks((num_steps,))
        self._join_action, self._check = join_action, check
        needed = {*keep, *(key for stage in stages for key in stage.reads)}
        results = blank_results(driver.spec, ())
        info = {key: value for key, value in results.info.items() if key in needed}
        plan = PolicyPlan(policy, num_steps, results._replace(info=info))
        size = driver.size * sum(column.nbytes for column in leaves(plan.form().record))
        check_memory(2 * size, "This trajectory", TOO_LONG)
        self._run = driver.load(plan)
        buffer = self._run.buffer
        self._end: list[Array] = buffer.end
        self._record: Nest = buffer.record
        if not driver.batched:
            self._end = [array[0, ...] for array in buffer.end]
            self._record = map_leaves(lambda column: column[:, 0], buffer.record)

    def collect(self, observation: Nest, state: tuple[Array, ...], weights: Any) -> Nest:
        """Gives the last observation, the last state's tensors, and the trajectory."""
        self._check()
        request = RolloutRequest(*self._stream.position(), [stage.lens() for stage in self._stages])
        self._driver.roll_out(self._run, [*weights, *leaves(observation), *state], request)
        self._stream.advance(self._num_steps)
        recorded: Transition = self._record["results"]
        results = recorded._replace(observation=map_leaves(_later, recorded.observation))
        for stage in self._stages:
            results = stage.on_rollout(results)
        seen = map_leaves(_before_each_step, observation, results.observation, recorded.observation)
        # With what the stages have just learnt, as the next rollout's other observations will be.
        last = map_leaves(lambda column: column[-1, ...], recorded.observation)
        for stage in self._stages:
            last = stage.after_rollout(last)
        return self._shaped(last, seen, results, self._normalizers.latest())

    def preview(self, observation: Nest, state: tuple[Array, ...], weights: Any) -> Nest:
        seen = map_leaves(lambda x: blank((self._num_steps, *x.shape), x.dtype), observation)
        results = self._record["results"]
        info = results.info | {"next_observation": seen}
        return self._shaped(observation, seen, results._replace(info=info), self._blank_raw)

    def _shaped(self, last: Nest, seen: Nest, results: Transition, raw: Nest) -> Nest:
        record = self._record
        extras = {"choice": self._join_action(record["choice"]), "log_prob": record["log_prob"]}
        action, kept = self._join_action(record["action"]), [results.info[k] for k in self._keep]
        rows = Row(action, extras | record["extras"], results.reward, results.done, kept)
        return last, tuple(self._end), trajectory_of(seen, rows, self._keep, raw)


def _later(column: Array) -> Array:
    return column[1:]


def _before_each_step(first: Array, after_each_step: Array, recorded: Array) -> Array:
    if np.may_share_memory(after_each_step, recorded):  # No stage changed it, so it needs no copy.
        recorded[0] = first
        return recorded[:-1]
    return np.concatenate([first[None], after_each_step[:-1]])
