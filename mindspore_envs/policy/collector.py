"""The caller's side of a rollout that runs beside the instances."""

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.batch.driver import Driver
from mindspore_envs.batch.moves import Transition
from mindspore_envs.batch.table import blank_results
from mindspore_envs.core.arguments import check_memory
from mindspore_envs.core.nests import Array, Nest, blank, leaves, map_leaves
from mindspore_envs.policy.hooks import Hook
from mindspore_envs.policy.plan import PolicyPlan, over_time, record_of
from mindspore_envs.policy.recorder import TOO_LONG, StepRecord, TimeSeries, trajectory_of
from mindspore_envs.policy.sampling import advanced, position
from mindspore_envs.policy.step import ExportedStep
from mindspore_envs.transforms.frames import StackFrames
from mindspore_envs.transforms.moments import Moments, as_moments
from mindspore_envs.transforms.pipeline import Pipeline
from mindspore_envs.transforms.raw import RawValues


class Recording(NamedTuple):
    """What a Rollout records: how many steps, which keys of info, and the normalisers' inputs."""

    num_steps: int
    keep: tuple[str, ...]
    raw: RawValues


class Weights(NamedTuple):
    """The values of the Parameters that one rollout reads.

    Attributes:
        step: The weights of the exported step, and then of its scoring.
        hooks: The weights of each `Hook` in the pipeline.
        settings: For each draw, the Parameters of its head that have limits.
    """

    step: Sequence[Array]
    hooks: Sequence[Sequence[Array]]
    settings: Sequence[Sequence[Array]]


class Collector:
    """The operator of a rollout that runs beside the instances.

    It hands the exported policy its weights and its first observation, and applies the transforms
    to the trajectory that comes back.

    Workers cannot share what they see until the rollout ends, so the normalisers' statistics hold
    still during it. That is sound only once they rest on a rollout's worth of rows. Until then, the
    rollout is taken one step at a time.

    Args:
        decided: Blanks for one instance's `action`, `extras`, and perhaps `log_prob`.
        reward: A blank for one instance's reward, as the pipeline gives it.
        check: A function that raises if the export no longer matches the user's policy.
        owner: A rollout that was sent is given up once this is gone.
    """

    def __init__(
        self,
        driver: Driver,
        pipeline: Pipeline,
        recording: Recording,
        decided: dict[str, Nest],
        reward: Array,
        check: Callable[[], None],
        owner: object,
    ) -> None:
        self._owner = weakref.ref(owner)
        self._driver, self._pipeline, self._check, self._reward = driver, pipeline, check, reward
        self._num_steps, self._keep, self._raw = recording
        needed = {*self._keep, *pipeline.reads}
        if driver.unseen_info & needed:
            needed.add("episode_over")
        results = blank_results(driver.spec, ())
        info = {key: value for key, value in results.info.items() if key in needed}
        self._row = {"results": results._replace(info=info)} | decided
        columns = leaves(record_of(self._row, self._num_steps))
        check_memory(2 * driver.size * sum(x.nbytes for x in columns), "This trajectory", TOO_LONG)

    def load(self, step: ExportedStep, weights: list[Array], rank: int) -> None:
        """Give the export to the engine. `weights` are blanks. `preview` works without this."""
        plan = PolicyPlan(step, weights, self._row, self._num_steps)
        self._draws, self._rank = step.draws, rank
        self._num_streams = len({draw.stream for draw in step.draws})
        self._whole = self._one_step = _Loaded(self._driver, plan)
        if self._num_steps > 1 and any(self._pipeline.statistics):
            self._one_step = _Loaded(self._driver, dataclasses.replace(plan, num_steps=1))

    def collect(self, values: Sequence[Array], *arguments: Nest) -> tuple[Nest, tuple[Array, ...]]:
        """Run one rollout, and return its result and the new `values`.

        `values` are the Actors' streams, and then the pipeline's statistics.

        The arguments are the observation, the tensors of the state and the context, and `Weights`.
        """
        streams, statistics = self._checked(values, Weights(*arguments[-1]))
        result, learnt = self._pipeline.using(self._collect, statistics, streams, *arguments)
        return result, (*[advanced(stream, self._num_steps) for stream in streams], *learnt)

    def send(self, values: Sequence[Array], *arguments: Nest) -> tuple[None, tuple[Array, ...]]:
        """Start a rollout on a thread. The streams advance now, and the statistics at `recv`."""
        streams, statistics = map_leaves(np.copy, self._checked(values, Weights(*arguments[-1])))
        self._pipeline.using(lambda: None, statistics)  # It refuses what it cannot work with.
        work = functools.partial(self._sent, statistics, streams, *map_leaves(np.copy, arguments))
        self._driver.send_rollout(work, self._owner())
        return None, (*[advanced(x, self._num_steps) for x in streams], *values[len(streams) :])

    def _checked(self, values: Sequence[Array], weights: Weights) -> tuple[Any, Any]:
        """Raise unless a rollout can start, and split `values` into streams and statistics."""
        self._driver.check_idle()
        self._check()
        for draw, settings in zip(self._draws, weights.settings, strict=True):
            for limit, setting in zip(draw.part.limits, settings, strict=True):
                limit.check(setting)
        return values[: self._num_streams], values[self._num_streams :]

    def _sent(self, statistics: list[Array], *arguments: Nest) -> Nest:
        return statistics, *self._pipeline.using(self._collect, statistics, *arguments)

    def recv(self, values: Sequence[Array]) -> tuple[Nest, tuple[Array, ...]]:
        """Wait for the rollout that was sent, and return its result and the new statistics.

        `values` are the present statistics, which may have been loaded or added to since `send`.
        """
        before, result, after = self._driver.recv_rollout(self._owner())
        sets = map(Moments.joined, *map(as_moments, (values, before, after)))
        return result, tuple(leaves(list(sets)))

    def _collect(
        self, streams: list[Array], observation: Nest, state: Nest, context: Nest, weights: Any
    ) -> Nest:
        """Run the rollout. Return the last observation and state tensors, and the trajectory."""
        weights = Weights(*weights)
        hooks = [each for each in self._pipeline.transforms if isinstance(each, Hook)]
        for hook, values in zip(hooks, weights.hooks, strict=True):
            hook.weights = values
        if self._pipeline.is_settled(self._num_steps * self._driver.size):
            return self._roll_out(self._whole, streams, observation, state, context, weights)
        steps = TimeSeries(self._num_steps)
        for time in range(self._num_steps):
            now = [advanced(stream, time) for stream in streams]
            *carried, step = self._roll_out(
                self._one_step, now, observation, state, context, weights
            )
            step = map_leaves(lambda column: column[0, ...], step)
            if not time:
                steps.fit(step)
            steps.write(time, step)
            observation, state = map_leaves(np.copy, carried)
        return observation, state, steps.nest

    def _roll_out(
        self,
        loaded: "_Loaded",
        streams: list[Array],
        observation: Nest,
        state: Nest,
        context: Nest,
        weights: Weights,
    ) -> Nest:
        pipeline = self._pipeline
        frames = [x.memory.values() for x in pipeline.transforms if isinstance(x, StackFrames)]
        inputs = [*weights.step, *leaves(observation), *state, *context, *itertools.chain(*frames)]
        self._driver.roll_out(loaded.runner, inputs, [position(x, self._rank) for x in streams])
        recorded: Transition = loaded.record["results"]
        later = map_leaves(_later, recorded.observation)
        results = pipeline.on_rollout(recorded._replace(observation=later))
        columns = leaves(recorded.observation)
        seen = map_leaves(functools.partial(_shifted, columns), observation, results.observation)
        # Transform it with what the pipeline has just learnt, as the next rollout's other
        # observations will be.
        last = map_leaves(lambda column: column[-1, ...], recorded.observation)
        last = pipeline.on_reset_where(last, np.zeros(pipeline.batch_shape, bool))
        steps = self._trajectory(loaded.record, seen, results, self._raw.latest())
        return last, tuple(loaded.end), steps

    def preview(self, observation: Nest, state: tuple[Array, ...], *others: Nest) -> Nest:
        batch_shape, seen = self._pipeline.batch_shape, over_time(observation, self._num_steps)
        row = self._row | {"results": self._row["results"]._replace(reward=self._reward)}
        record = map_leaves(
            lambda x: blank((self._num_steps, *batch_shape, *x.shape), x.dtype), row
        )
        results = record["results"]
        results = results._replace(info=results.info | {"next_observation": seen})
        raw = self._raw.blanks(self._num_steps)
        return observation, state, self._trajectory(record, seen, results, raw)

    def _trajectory(self, record: Nest, seen: Nest, results: Transition, raw: Nest) -> Nest:
        extras, kept = record["extras"], [results.info[key] for key in self._keep]
        if "log_prob" in record:
            extras = {"choice": extras["choice"], "log_prob": record["log_prob"]} | extras
        rows = StepRecord(record["action"], extras, results.reward, results.done, kept)
        return self._raw.attached(trajectory_of(seen, rows, self._keep), raw)


class _Loaded:
    """A plan that the engine has loaded, and its results without a lone instance's batch axis."""

    def __init__(self, driver: Driver, plan: PolicyPlan) -> None:
        self.runner = driver.load(plan)
        self.end: list[Array] = self.runner.buffer.end
        self.record: Nest = self.runner.buffer.record
        if not driver.batched:
            self.end = [array[0, ...] for array in self.end]
            self.record = map_leaves(lambda column: column[:, 0], self.record)


def _later(column: Array) -> Array:
    return column[1:]


def _shifted(recorded: list[Array], first: Array, after_each_step: Array) -> Array:
    """Return a field's value before each step, from its first value and that after each step.

    If no transform has changed the field, this is a view of its recorded column, and not a copy.
    """
    for column in recorded:
        if column[1:].__array_interface__ == after_each_step.__array_interface__:
            column[0] = first
            return column[:-1]
    return np.concatenate([first[None], after_each_step[:-1]])
