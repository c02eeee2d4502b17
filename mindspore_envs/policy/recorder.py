"""Storing a trajectory on the host, so that a graph carries none of it round its loop."""

from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.batch.host import Moves
from mindspore_envs.core.arguments import check_memory
from mindspore_envs.core.nests import Array, Nest, blank, leaves, map_leaves
from mindspore_envs.transforms.raw import RAW, RawValues

TOO_LONG = "Lower num_steps, or name fewer keys in keep."


class TimeSeries:
    """A nest of time-major arrays, written one step at a time. Its memory is reused."""

    def __init__(self, num_steps: int) -> None:
        self.num_steps = num_steps
        self.nest: Nest = None
        self._form = ""

    def blank(self, step: Nest) -> Nest:
        blanks = map_leaves(
            lambda leaf: blank((self.num_steps, *np.shape(leaf)), np.asarray(leaf).dtype), step
        )
        # Once here, and once in the tensors that are returned.
        needed = 2 * sum(column.nbytes for column in leaves(blanks))
        check_memory(needed, "This trajectory", TOO_LONG)
        return blanks

    def fit(self, step: Nest) -> None:
        form = repr(map_leaves(lambda leaf: (np.shape(leaf), np.asarray(leaf).dtype), step))
        if form != self._form:
            self.nest = map_leaves(lambda part: np.empty(part.shape, part.dtype), self.blank(step))
            self._form = form

    def write(self, time: int, step: Nest) -> None:
        _write(self.nest, time, step)


def _write(columns: Nest, time: int, step: Nest) -> None:
    if type(columns) is np.ndarray:
        columns[time] = step
    elif isinstance(columns, dict):
        if columns.keys() != step.keys():
            raise ValueError(
                f"A policy must give the same keys at every step: it gave {list(columns)}, and "
                f"then {list(step)}."
            )
        for key, part in columns.items():
            _write(part, time, step[key])
    else:
        for part, value in zip(columns, step, strict=True):
            _write(part, time, value)


def _only_step(column: Array) -> Array:
    return column[0, ...]


class Row(NamedTuple):
    """One step of a trajectory, apart from its observation. `kept` is the chosen info."""

    action: Nest
    extras: Nest
    reward: Nest
    done: Nest
    kept: Any


class Recorder:
    """Stores the steps that it is handed: an observation, and the fields of a `Row`."""

    def __init__(self, num_steps: int, keep: tuple[str, ...], raw: RawValues) -> None:
        self.keep = keep
        self._raw_values, self._raw = raw, TimeSeries(num_steps)
        self._raw.fit(map_leaves(_only_step, raw.blanks(1)))
        self.observations = TimeSeries(num_steps)
        self.rows = TimeSeries(num_steps)
        self.time = 0

    def begin(self, observation: Nest, row: Row) -> None:
        self.time = 0
        self.observations.fit(observation)
        self.rows.fit(row)

    def store(self, is_first: bool, observation: Nest, *row: Nest) -> Nest:
        if is_first:
            self.begin(observation, Row(*row))
        self.observations.write(self.time, observation)
        self.write_row(row)

    def write_row(self, row: Nest) -> None:
        self.rows.write(self.time, row)
        if self._raw.nest:
            self._raw.write(self.time, map_leaves(_only_step, self._raw_values.latest()))
        self.time += 1

    def preview_store(self, is_first: bool, observation: Nest, *row: Nest) -> Nest:
        return None

    def park(self, arrays: tuple[Array, ...]) -> None:
        """Hold the observation and the policy's state from one turn of the loop to the next."""
        self._parked = tuple(array.copy() for array in arrays)

    def unpark(self, like: tuple[Array, ...]) -> tuple[Array, ...]:
        return self._parked

    def preview_unpark(self, like: tuple[Array, ...]) -> tuple[Array, ...]:
        return like

    def fetch(self, first_step: Nest) -> Nest:
        return trajectory_of(self.observations.nest, self.rows.nest, self.keep, self._raw.nest)

    def preview_fetch(self, first_step: Nest) -> Nest:
        observation, *row = first_step
        return trajectory_of(
            self.observations.blank(observation),
            self.rows.blank(Row(*row)),
            self.keep,
            self._raw.nest,
        )


class SteppingRecorder(Recorder):
    """Takes the steps itself: one operator each, and rewards and info stay out of the graph.

    It is handed the action and extras, and the observation only in the first step.
    """

    def __init__(
        self, num_steps: int, keep: tuple[str, ...], raw: RawValues, moves: Moves, preview: Moves
    ) -> None:
        super().__init__(num_steps, keep, raw)
        self._moves, self._preview = moves, preview

    def _stepped(self, moves: Moves, action: Nest, extras: Nest) -> tuple[Nest, Row]:
        observation, reward, done, info = moves.step_with_info(action)
        return observation, Row(action, extras, reward, done, [info[key] for key in self.keep])

    def store(self, is_first: bool, observation: Nest, *row: Nest) -> Nest:
        if is_first:
            self.begin(*self._stepped(self._preview, *row))
            self.observations.write(0, observation)
        following, whole = self._stepped(self._moves, *row)
        self.write_row(whole)
        if self.time < self.observations.num_steps:
            self.observations.write(self.time, following)
        return following, whole.done

    def preview_store(self, is_first: bool, observation: Nest, *row: Nest) -> Nest:
        following, whole = self._stepped(self._preview, *row)
        return following, whole.done

    def preview_fetch(self, first_step: Nest) -> Nest:
        _, action, extras, _ = first_step
        observation, row = self._stepped(self._preview, action, extras)
        return super().preview_fetch((observation, *row))


def trajectory_of(
    observations: Nest, rows: Row, keep: tuple[str, ...], raw: dict[str, Array]
) -> dict[str, Nest]:
    return {
        "observation": observations,
        "action": rows.action,
        "reward": rows.reward,
        "done": rows.done,
        "info": dict(zip(keep, rows.kept, strict=True)),
        "extras": rows.extras,
    } | ({RAW: raw} if raw else {})
