"""The caller's side of a rollout that runs beside the instances."""

import dataclasses
import functools
import weakref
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
from mindspore_envs.policy.recorder import TOO_LONG, Row, TimeSeries, trajectory_of
from mindspore_envs.policy.sampling import advanced, position
from mindspore_envs.transforms.moments import Moments, in_threes
from mindspore_envs.transforms.pipeline import Pipeline
from mindspore_envs.transforms.raw import RawValues


class Collector:
    """Hands a policy its weights and first observation, and shapes what comes back.

    Workers cannot share what they see until the rollout ends, so statistics hold still in it. That
    is sound only once they rest on a rollout's worth of rows. Until then it goes a step at a time.

    `check` raises if the exported network no longer stands for the user's. A rollout that was sent
    is given up once `owner` is gone.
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
        owner: object,
    ) -> None:
        self._owner = weakref.ref(owner)
        self._driver, self._pipeline, self._raw, self._check = driver, pipeline, raw, check
        self._num_steps, self._keep, self._rank = num_steps, keep, policy.rank
        needed = {*keep, *pipeline.reads}
        if driver.unseen_info & needed:
            needed.add("episode_over")
        results = blank_results(driver.spec, ())
        info = {key: value for key, value in results.info.items() if key in needed}
        plan = PolicyPlan(policy, pipeline.transforms, num_steps, results._replace(info=info))
        size = driver.size * sum(column.nbytes for column in leaves(plan.form().record))
        check_memory(2 * size, "This trajectory", TOO_LONG)
        self._whole = self._one_step = _Loaded(driver, plan)
        if num_steps > 1 and any(pipeline.statistics):
            self._one_step = _Loaded(driver, dataclasses.replace(plan, num_steps=1))

    def collect(self, values: Sequence[Array], *arguments: Nest) -> tuple[Nest, tuple[Array, ...]]:
        """`values` are the Actor's stream and the pipeline's statistics. The new ones come last."""
        self._driver.check_idle()
        self._check()
        stream, *statistics = values
        result, learnt = self._pipeline.using(self._collect, statistics, stream, *arguments)
        return result, (advanced(stream, self._num_steps), *learnt)

    def send(self, values: Sequence[Array], *arguments: Nest) -> tuple[None, tuple[Array, ...]]:
        """Start `collect`. Only the stream moves now."""
        self._driver.check_idle()
        self._check()
        stream, *statistics = map_leaves(np.copy, list(values))
        self._pipeline.using(lambda: None, statistics)  # It refuses what it cannot work with.
        work = functools.partial(self._sent, statistics, stream, *map_leaves(np.copy, arguments))
        self._driver.send_rollout(work, self._owner())
        return None, (advanced(stream, self._num_steps), *values[1:])

    def _sent(self, statistics: list[Array], *arguments: Nest) -> Nest:
        return statistics, *self._pipeline.using(self._collect, statistics, *arguments)

    def recv(self, values: Sequence[Array]) -> tuple[Nest, tuple[Array, ...]]:
        """`values` are the statistics, which may have been loaded or added to since `send`."""
        before, result, after = self._driver.recv_rollout(self._owner())
        sets = map(Moments.joined, *map(in_threes, (values, before, after)))
        return result, tuple(leaves(list(sets)))

    def _collect(self, stream: Array, observation: Nest, state: Nest, weights: Any) -> Nest:
        """Gives the last observation, the last state's tensors, and the trajectory."""
        if self._pipeline.is_settled(self._num_steps * self._driver.size):
            return self._roll_out(self._whole, stream, observation, state, weights)
        steps = TimeSeries(self._num_steps)
        for time in range(self._num_steps):
            *carried, step = self._roll_out(
                self._one_step, advanced(stream, time), observation, state, weights
            )
            step = map_leaves(lambda column: column[0, ...], step)
            if not time:
                steps.fit(step)
            steps.write(time, step)
            observation, state = map_leaves(np.copy, carried)
        return observation, state, steps.nest

    def _roll_out(
        self, loaded: "_Loaded", stream: Array, observation: Nest, state: Nest, weights: Any
    ) -> Nest:
        pipeline, rows = self._pipeline, ... if self._driver.batched else None
        memory = [
            {key: x[rows] for key, x in each.memory.items()} if each.changes_observations else {}
            for each in pipeline.transforms
        ]
        seed, calls = position(stream, self._rank)
        request = RolloutRequest(seed, calls, pipeline.statistics, memory)
        self._driver.roll_out(loaded.runner, [*weights, *leaves(observation), *state], request)
        recorded: Transition = loaded.record["results"]
        later = map_leaves(_later, recorded.observation)
        results = pipeline.on_rollout(recorded._replace(observation=later))
        seen = map_leaves(_before_each_step, observation, results.observation, recorded.observation)
        # With what the pipeline has just learnt, as the next rollout's other observations will be.
        last = map_leaves(lambda column: column[-1, ...], recorded.observation)
        last = pipeline.on_reset_where(last, np.zeros(pipeline.batch_shape, bool))
        return self._shaped(loaded, last, seen, results, self._raw.latest())

    def preview(self, observation: Nest, state: tuple[Array, ...], weights: Any) -> Nest:
        seen = map_leaves(lambda x: blank((self._num_steps, *x.shape), x.dtype), observation)
        results = self._whole.record["results"]
        results = results._replace(info=results.info | {"next_observation": seen})
        raw = self._raw.blanks(self._num_steps)
        return self._shaped(self._whole, observation, seen, results, raw)

    def _shaped(
        self, loaded: "_Loaded", last: Nest, seen: Nest, results: Transition, raw: Nest
    ) -> Nest:
        record, join = loaded.record, self._driver.spec.action.join
        extras = {"choice": join(record["choice"]), "log_prob": record["log_prob"]}
        action, kept = join(record["action"]), [results.info[k] for k in self._keep]
        rows = Row(action, extras | record["extras"], results.reward, results.done, kept)
        return last, tuple(loaded.end), trajectory_of(seen, rows, self._keep, raw)


class _Loaded:
    """A plan that the engine holds, and its results with the batch axis that the caller has."""

    def __init__(self, driver: Driver, plan: PolicyPlan) -> None:
        self.runner = driver.load(plan)
        self.end: list[Array] = self.runner.buffer.end
        self.record: Nest = self.runner.buffer.record
        if not driver.batched:
            self.end = [array[0, ...] for array in self.end]
            self.record = map_leaves(lambda column: column[:, 0], self.record)


def _later(column: Array) -> Array:
    return column[1:]


def _before_each_step(first: Array, after_each_step: Array, recorded: Array) -> Array:
    # Where no transform has changed it, it needs no copy.
    if np.may_share_memory(after_each_step, recorded):
        recorded[0] = first
        return recorded[:-1]
    return np.concatenate([first[None], after_each_step[:-1]])
