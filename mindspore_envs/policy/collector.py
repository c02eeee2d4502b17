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
from mindspore_envs.policy.sampling import advanced
from mindspore_envs.transforms.pipeline import Pipeline
from mindspore_envs.transforms.raw import RawValues


class Collector:
    """Hands a policy its weights and first observation, and shapes what comes back.

    `check` raises if the exported network no longer stands for the user's.
    """

    def __init__(
        self,
        driver: Driver,
        pipeline: Pipeline,
        policy: Policy,
        num_steps: int,
        keep: tuple[str, ...],
        raw: RawValues,
        check: Callable[[], None],
    ) -> None:
        self._driver, self._pipeline, self._raw, self._check = driver, pipeline, raw, check
        self._num_steps, self._keep = num_steps, keep
        needed = {*keep, *pipeline.reads}
        results = blank_results(driver.spec, ())
        info = {key: value for key, value in results.info.items() if key in needed}
        plan = PolicyPlan(policy, pipeline.transforms, num_steps, results._replace(info=info))
        size = driver.size * sum(column.nbytes for column in leaves(plan.form().record))
        check_memory(2 * size, "This trajectory", TOO_LONG)
        self._run = driver.load(plan)
        buffer = self._run.buffer
        self._end: list[Array] = buffer.end
        self._record: Nest = buffer.record
        if not driver.batched:
            self._end = [array[0, ...] for array in buffer.end]
            self._record = map_leaves(lambda column: column[:, 0], buffer.record)

    def collect(self, values: Sequence[Array], *arguments: Nest) -> tuple[Nest, tuple[Array, ...]]:
        """`values` are the Actor's stream and the pipeline's statistics. The new ones come last."""
        stream, *statistics = values
        result, learnt = self._pipeline.using(self._collect, statistics, stream, *arguments)
        return result, (advanced(stream, self._num_steps), *learnt)

    def _collect(self, stream: Array, observation: Nest, state: Nest, weights: Any) -> Nest:
        """Gives the last observation, the last state's tensors, and the trajectory."""
        self._check()
        pipeline, rows = self._pipeline, ... if self._driver.batched else None
        memory = [
            {key: x[rows] for key, x in each.memory.items()} if each.changes_observations else {}
            for each in pipeline.transforms
        ]
        seed, calls = stream.tolist()
        request = RolloutRequest(seed, calls, pipeline.statistics, memory)
        self._driver.roll_out(self._run, [*weights, *leaves(observation), *state], request)
        recorded: Transition = self._record["results"]
        later = map_leaves(_later, recorded.observation)
        results = pipeline.on_rollout(recorded._replace(observation=later))
        seen = map_leaves(_before_each_step, observation, results.observation, recorded.observation)
        # With what the pipeline has just learnt, as the next rollout's other observations will be.
        last = map_leaves(lambda column: column[-1, ...], recorded.observation)
        last = pipeline.on_reset_where(last, np.zeros(pipeline.batch_shape, bool))
        return self._shaped(last, seen, results, self._raw.latest())

    def preview(self, observation: Nest, state: tuple[Array, ...], weights: Any) -> Nest:
        seen = map_leaves(lambda x: blank((self._num_steps, *x.shape), x.dtype), observation)
        results = self._record["results"]
        info = results.info | {"next_observation": seen}
        raw = self._raw.blanks(self._num_steps)
        return self._shaped(observation, seen, results._replace(info=info), raw)

    def _shaped(self, last: Nest, seen: Nest, results: Transition, raw: Nest) -> Nest:
        record, join = self._record, self._driver.spec.action.join
        extras = {"choice": join(record["choice"]), "log_prob": record["log_prob"]}
        action, kept = join(record["action"]), [results.info[k] for k in self._keep]
        rows = Row(action, extras | record["extras"], results.reward, results.done, kept)
        return last, tuple(self._end), trajectory_of(seen, rows, self._keep, raw)


def _later(column: Array) -> Array:
    return column[1:]


def _before_each_step(first: Array, after_each_step: Array, recorded: Array) -> Array:
    if np.may_share_memory(
        after_each_step, recorded
    ):  # No transform changed it, so it needs no copy.
        recorded[0] = first
        return recorded[:-1]
    return np.concatenate([first[None], after_each_step[:-1]])
