"""Storing a trajectory on the host, so that a graph carries none of it round its loop."""

import numpy as np

from mindspore_envs.batch.driver import Driver
from mindspore_envs.core.arguments import check_memory
from mindspore_envs.core.nests import Array, Nest, blank, leaves, map_leaves
from mindspore_envs.host.stage import Staged


class Track:
    """A nest of time-major arrays, written one step at a time. Its memory is reused."""

    def __init__(self, num_steps: int) -> None:
        self.num_steps = num_steps
        self.nest: Nest = None
        self._form = ""
        self._columns: list[Array] = []

    def blank(self, step: Nest) -> Nest:
        blanks = map_leaves(
            lambda leaf: blank((self.num_steps, *np.shape(leaf)), np.asarray(leaf).dtype), step
        )
        # Once here, and once in the tensors that are returned.
        needed = 2 * sum(column.nbytes for column in leaves(blanks))
        check_memory(needed, "This trajectory", "Lower num_steps, or name fewer keys in keep.")
        return blanks

    def fit(self, step: Nest) -> None:
        form = repr(map_leaves(lambda leaf: (np.shape(leaf), np.asarray(leaf).dtype), step))
        if form != self._form:
            self.nest = map_leaves(lambda part: np.empty(part.shape, part.dtype), self.blank(step))
            self._form, self._columns = form, leaves(self.nest)

    def write(self, time: int, step: Nest) -> None:
        for column, leaf in zip(self._columns, leaves(step), strict=True):
            column[time] = leaf


class Recorder:
    """Stores the steps that it is handed.

    A step is `(observation, action, extras, outcome)`, and its outcome `(reward, done, kept info)`.
    """

    def __init__(self, num_steps: int, keep: tuple[str, ...]) -> None:
        self._keep = keep
        self._observations = Track(num_steps)
        self._rest = Track(num_steps)
        self._time = 0

    def _begin(self, step: Nest) -> None:
        self._time = 0
        self._observations.fit(step[0])
        self._rest.fit(step[1:])

    def store(self, is_first: bool, step: Nest) -> Nest:
        if is_first:
            self._begin(step)
        self._observations.write(self._time, step[0])
        self._rest.write(self._time, step[1:])
        self._time += 1

    def preview_store(self, is_first: bool, step: Nest) -> Nest:
        return None

    def park(self, arrays: tuple[Array, ...]) -> None:
        """Hold the observation and the policy's state from one turn of the loop to the next."""
        self._parked = tuple(array.copy() for array in arrays)

    def unpark(self, like: tuple[Array, ...]) -> tuple[Array, ...]:
        return self._parked

    def fetch(self, first_step: Nest) -> Nest:
        return self._trajectory(self._observations.nest, self._rest.nest)

    def preview_fetch(self, first_step: Nest) -> Nest:
        return self._trajectory(
            self._observations.blank(first_step[0]), self._rest.blank(first_step[1:])
        )

    def _trajectory(self, observations: Nest, rest: Nest) -> Nest:
        action, extras, (reward, done, kept) = rest
        return {
            "observation": observations,
            "action": action,
            "reward": reward,
            "done": done,
            "info": dict(zip(self._keep, kept, strict=True)),
            "extras": extras,
        }


class SteppingRecorder(Recorder):
    """Takes the steps itself: one operator each, and rewards and info stay out of the graph.

    It is handed `(observation, action, extras)`, the observation only in the first step.
    """

    def __init__(self, num_steps: int, keep: tuple[str, ...], driver: Driver | Staged) -> None:
        super().__init__(num_steps, keep)
        self._driver = driver

    def _completed(self, step: Nest, results: Nest) -> Nest:
        observation, reward, done, info = results
        return observation, step[1], step[2], (reward, done, [info[key] for key in self._keep])

    def _blank_step(self, step: Nest) -> Nest:
        return self._completed(step, self._driver.preview_step_with_info(step[1]))

    def store(self, is_first: bool, step: Nest) -> Nest:
        if is_first:
            self._begin(self._blank_step(step))
            self._observations.write(0, step[0])
        results = self._driver.step_with_info(step[1])
        self._rest.write(self._time, self._completed(step, results)[1:])
        self._time += 1
        if self._time < self._observations.num_steps:
            self._observations.write(self._time, results[0])
        return results[0], results[2]

    def preview_store(self, is_first: bool, step: Nest) -> Nest:
        observation, _, done = self._driver.preview_step(step[1])
        return observation, done

    def preview_fetch(self, first_step: Nest) -> Nest:
        return super().preview_fetch(self._blank_step(first_step))
