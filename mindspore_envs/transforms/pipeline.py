"""An environment's ordered list of transforms, and the one way in which rows pass through it."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from mindspore_envs.batch.moves import Transition
from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.spaces.field import Shape
from mindspore_envs.spaces.layout import Layout
from mindspore_envs.transforms.base import Memory, Normalizer, Rows, Transform
from mindspore_envs.transforms.moments import Moments, as_moments

_Result = TypeVar("_Result")
_OBSERVATIONS = ("observation", "next_observation")
_only_row = operator.itemgetter((0, ...))


class Pipeline:
    """Takes results through `transforms`, the innermost first, and keeps their memory.

    Its statistics belong to Parameters, and are good only within a call of `using`. Inputs are
    borrowed, and never changed. A preview gives the same shapes, and changes nothing. `shown` is
    the layout of the observations that it gives, if a transform changes their structure.
    """

    def __init__(
        self,
        transforms: Sequence[Transform],
        layout: Layout,
        batch_shape: Shape,
        autoreset: bool,
        is_preview: bool = False,
        shown: Layout | None = None,
    ) -> None:
        self._shown = shown or layout
        self.transforms, self.layout, self.batch_shape = tuple(transforms), layout, batch_shape
        self.statistics = [tuple(map(Moments.of_nothing, each.shapes)) for each in transforms]
        self.reads = {key for transform in transforms for key in transform.reads}
        self._flags = self.reads - {"next_observation"}
        self._autoreset, self._is_preview = autoreset, is_preview

    def preview(self) -> "Pipeline":
        arguments = self.transforms, self.layout, self.batch_shape, self._autoreset
        return Pipeline(*arguments, True, self._shown)

    def using(
        self, method: Callable[..., _Result], values: Sequence[Array], *arguments: Any
    ) -> tuple[_Result, tuple[Array, ...]]:
        """Call `method` under the statistics in `values`, and return its result and the new ones.

        Both are flat, with four arrays for each `Moments`.
        """
        given = iter(as_moments(values))
        self.statistics = [tuple([next(given) for _ in each.shapes]) for each in self.transforms]
        try:
            if method != self.on_restore:  # A checkpoint may be loaded after a state.
                for transform, statistics in zip(self.transforms, self.statistics, strict=True):
                    transform.check(statistics)
            result = method(*arguments)
            return result, tuple([x for each in self.statistics for part in each for x in part])
        finally:
            self.statistics = []

    def is_settled(self, rows: int) -> bool:
        """Whether each normaliser that learns has started, and has counted this many rows."""
        return all(
            moments.size >= max(rows, transform.warmup + 1)
            for transform, statistics in zip(self.transforms, self.statistics, strict=True)
            if isinstance(transform, Normalizer)
            for index, moments in enumerate(statistics)
            if transform.learns(index)
        )

    def check_branching(self) -> None:
        """Raise unless each transform may take an instance that is restored for a new episode."""
        for transform in self.transforms:
            transform.check_branching()

    def _through(self, rows: Rows, ids: Any, learns_first: bool = True) -> Rows:
        """Pass the rows of the instances `ids`, or of all, through each transform."""
        if self._is_preview and ids is not None:
            ids = np.zeros_like(ids)
        for at, transform in enumerate(self.transforms):
            memory, before = transform.memory, self.statistics[at]
            if ids is not None:
                memory = {key: column[ids] for key, column in memory.items()}
            if self._is_preview:
                rows = transform.apply(rows, before, memory)[0]
                continue
            keeper = transform if isinstance(transform, Normalizer) and transform.raw else None
            if keeper and rows.done is not None:
                keeper.raw = keeper.raw_of(rows, memory)
            self.statistics[at], learnt = transform.learn(rows, before, memory)
            rows, seen = transform.apply(
                rows, self.statistics[at] if learns_first else before, memory
            )
            if keeper and keeper.keeps_shown and rows.done is not None:
                keeper.shown = keeper.raw_of(rows, memory, True) if len(rows.done) == 1 else {}
            _remember(transform, learnt | seen, ids)
        return rows

    def _unmoved(self, observation: Nest, starts: Any) -> Rows:
        fields = [np.asarray(field)[None] for field in self.layout.split(observation)]
        return Rows(fields, np.asarray(starts, bool)[None])

    def _only_step(self, rows: Rows) -> Nest:
        return self._shown.join(map(_only_row, rows.observation))

    def on_reset(self, observation: Nest, ids: Any) -> Nest:
        ids = None if ids is None else np.asarray(ids)
        starts = np.ones(self.batch_shape if ids is None else ids.shape, bool)
        return self._only_step(self._through(self._unmoved(observation, starts), ids))

    def on_reset_where(self, observation: Nest, mask: Any) -> Nest:
        """Transform what `reset_where` gave. The rows outside `mask` are standardised again too."""
        return self._only_step(self._through(self._unmoved(observation, mask), None))

    def on_restore(self, observation: Nest, saved: Sequence[Memory]) -> Nest:
        """Restore each transform's `saved` memory, and transform the restored observation.

        A transform of which nothing was saved starts afresh. Nothing is counted.
        """
        rows = self._unmoved(observation, np.ones(self.batch_shape, bool))
        for transform, statistics, memory in zip(
            self.transforms, self.statistics, saved, strict=True
        ):
            if memory:
                resumed, latest = transform.resume(rows, statistics, memory)
            else:
                memory = {key: np.zeros_like(column) for key, column in transform.memory.items()}
                resumed, latest = transform.apply(rows, statistics, memory)
            _remember(transform, memory | latest, None)
            rows = rows._replace(observation=resumed.observation)
        return self._only_step(rows)

    def on_step(self, results: Sequence[Nest], ids: Any = None) -> Transition:
        """Learn from the results of a step, or of `recv`, and then change them."""
        observation, reward, done, info = results
        valid, shown = info.get("valid"), self._shown
        if valid is None:
            index, ids = None, None if ids is None else np.asarray(ids)
            as_it_came: Any = _only_row
        else:
            index, ids = (None, valid), info["env_id"][valid]
            as_it_came = functools.partial(_padded, valid)
        rows = self._through(self._moved(results, index, np.count_nonzero(done) > 0), ids)
        observation = shown.join(map(as_it_came, rows.observation))
        final = shown.join(map(as_it_came, rows.final)) if rows.final else observation
        reward = as_it_came(rows.reward)
        return Transition(observation, reward, done, info | {"next_observation": final})

    def on_rollout(self, results: Transition) -> Transition:
        """Transform time-major results as the policy saw them, and only then learn from them.

        The policy has not yet seen the results of a rollout of one step, so those are learnt first.
        """
        has_finals = "next_observation" in results.info
        rows = self._through(self._moved(results, ..., has_finals), None, len(results.done) == 1)
        final = {"next_observation": self._shown.join(rows.final)} if rows.final else {}
        observation = self._shown.join(rows.observation)
        return Transition(observation, rows.reward, results.done, results.info | final)

    def on_sample(self, batch: dict[str, Nest]) -> dict[str, Nest]:
        """Change stored transitions, whose observations are lists of fields. Nothing is counted."""
        seen, following = ([x[None] for x in batch[key]] for key in _OBSERVATIONS)
        rows = Rows(seen, reward=batch["reward"][None], final=following)
        for transform, statistics in zip(self.transforms, self.statistics, strict=True):
            rows = transform.apply(rows, statistics, {})[0]
        shown = [[x[0] for x in fields or ()] for fields in (rows.observation, rows.final)]
        return batch | dict(zip(_OBSERVATIONS, shown, strict=True)) | {"reward": rows.reward[0]}

    def _moved(self, results: Sequence[Nest], index: Any, with_finals: bool) -> Rows:
        """Turn results into `Rows`. `index` makes an array time-major, and drops padding."""
        observation, reward, done, info = results
        done, final = np.asarray(done, bool)[index], None
        if with_finals:
            final = [field[index] for field in self.layout.split(info["next_observation"])]
        return Rows(
            [field[index] for field in self.layout.split(observation)],
            done if self._autoreset else np.zeros_like(done),
            done,
            reward[index],
            final,
            {key: info[key][index] for key in self._flags if key in info},
        )


def _padded(valid: Array, values: Array) -> Array:
    """Return the rows of one step, with zeros in place of those that are not `valid`."""
    padded = np.zeros((len(valid), *values.shape[2:]), values.dtype)
    padded[valid] = values[0]
    return padded


def _remember(transform: Transform, memory: Memory, ids: Any) -> None:
    for key, values in memory.items():
        transform.memory[key][... if ids is None else ids] = values
