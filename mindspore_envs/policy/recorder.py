"""Storing a trajectory on the host, so that a graph carries none of it round its loop."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.batch.moves import Moves
from mindspore_envs.core.arguments import check_memory
from mindspore_envs.core.nests import Array, Nest, blank, leaves, map_leaves
from mindspore_envs.policy.sampling import NoiseSource, advanced
from mindspore_envs.policy.soundness import check_output
from mindspore_envs.spaces.field import Shape
from mindspore_envs.transforms.raw import RawValues

TOO_LONG = "Lower num_steps, or name fewer keys in keep."
_GOES_ON, _HAS_ENDED = np.ones((), bool), np.zeros((), bool)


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
        """Allocate the arrays for steps like this one, unless they already have its form."""
        form = repr(map_leaves(lambda leaf: (np.shape(leaf), np.asarray(leaf).dtype), step))
        if form != self._form:
            self.nest = map_leaves(lambda part: np.empty(part.shape, part.dtype), self.blank(step))
            self._form = form

    def write(self, time: int, step: Nest) -> None:
        _write(self.nest, time, step)


def _write(columns: Nest, time: int, step: Nest) -> None:
    if type(columns) is np.ndarray:
        columns[time, ...] = step
        return
    if isinstance(columns, dict):
        if columns.keys() != step.keys():
            raise ValueError(
                f"A policy must give the same keys at every step: it gave {list(columns)}, and "
                f"then {list(step)}."
            )
        columns, step = columns.values(), map(step.__getitem__, columns)
    for part, value in zip(columns, step, strict=True):
        if type(part) is np.ndarray:  # Most are, and a call for each would slow every step.
            part[time, ...] = value
        else:
            _write(part, time, value)


def _only_step(column: Array) -> Array:
    return column[0, ...]


class StepRecord(NamedTuple):
    """One step of a trajectory, apart from its observation. `kept` is the chosen info."""

    action: Nest
    extras: Nest
    reward: Nest
    done: Nest
    kept: Any


class Recorder:
    """Stores the steps that it is handed: an observation, and the fields of a `StepRecord`."""

    def __init__(self, num_steps: int, keep: tuple[str, ...], raw: RawValues) -> None:
        self.keep = keep
        self._raw_values, self._raw = raw, TimeSeries(num_steps)
        self._raw.fit(map_leaves(_only_step, raw.blanks(1)))
        self.observations = TimeSeries(num_steps)
        self.rows = TimeSeries(num_steps)
        self.time = 0
        # The step that the compiler saw last, which gives the trajectory's shapes.
        self.previewed: tuple[Nest, StepRecord]

    def begin(self, observation: Nest, state: Nest) -> Nest:
        """Start a trajectory, and return the arguments unchanged.

        That makes them ordinary tensors. If the loop began with constants or Parameters, the
        compiler would set its first step apart.
        """
        self.time = 0
        self.observations.fit(observation)
        self.observations.write(0, observation)
        return observation, state

    def preview_begin(self, observation: Nest, state: Nest) -> Nest:
        return observation, state

    def store(self, observation: Nest, *row: Nest) -> Nest:
        """Store a step, and return whether steps remain."""
        if not self.time:
            self.rows.fit(StepRecord(*row))
        self.observations.write(self.time, observation)
        return self.write_row(row)

    def write_row(self, row: Nest) -> Array:
        self.rows.write(self.time, row)
        if self._raw.nest:
            self._raw.write(self.time, self._raw_values.latest())  # NumPy drops their time axis.
        self.time += 1
        return _GOES_ON if self.time < self.rows.num_steps else _HAS_ENDED

    def preview_store(self, observation: Nest, *row: Nest) -> Nest:
        self.previewed = observation, StepRecord(*row)
        return _GOES_ON

    def fetch(self, last: Nest) -> Nest:
        """Return the trajectory.

        `last` is the loop's result. It is not read, but its form tells one call from another.
        """
        steps = trajectory_of(self.observations.nest, self.rows.nest, self.keep)
        return self._raw_values.attached(steps, self._raw.nest)

    def preview_fetch(self, last: Nest) -> Nest:
        observation, row = self.previewed
        steps = trajectory_of(self.observations.blank(observation), self.rows.blank(row), self.keep)
        return self._raw_values.attached(steps, self._raw.nest)


class SteppingRecorder(Recorder):
    """A `Recorder` that also steps the environment, so that a step needs only one operator.

    It is handed the action and the extras. Rewards and info never enter the graph's loop.
    """

    def __init__(
        self, num_steps: int, keep: tuple[str, ...], raw: RawValues, moves: Moves, preview: Moves
    ) -> None:
        super().__init__(num_steps, keep, raw)
        self._moves, self._preview = moves, preview

    def _stepped(self, moves: Moves, action: Nest, extras: Nest) -> tuple[Nest, StepRecord]:
        observation, reward, done, info = moves.step_with_info(action)
        return observation, StepRecord(
            action, extras, reward, done, [info[key] for key in self.keep]
        )

    def store(self, action: Nest, *extras: Nest) -> Nest:
        """Take a step and store it. Return the observation, `done`, and whether steps remain."""
        if not self.time:
            self.rows.fit(self._stepped(self._preview, action, *extras)[1])
        following, row = self._stepped(self._moves, action, *extras)
        goes_on = self.write_row(row)
        if goes_on is _GOES_ON:
            self.observations.write(self.time, following)
        return following, row.done, goes_on

    def preview_store(self, action: Nest, *extras: Nest) -> Nest:
        following, row = self.previewed = self._stepped(self._preview, action, *extras)
        return following, row.done, _GOES_ON


class DrawingRecorder(SteppingRecorder):
    """A `SteppingRecorder` that also draws a lone Actor's noise, and checks its heads' inputs.

    Each step comes with the noise for the next. In the extras that it is handed, `log_prob` is not
    worked out yet, and holds each head's input and its mask, which is `()` if there is none.

    Args:
        source: A function that returns the Actor's present `NoiseSource`.
        batch_shape: The leading axes of the Actor's rows.
    """

    def __init__(self, source: Callable[[], NoiseSource], batch_shape: Shape, *others: Any) -> None:
        super().__init__(*others)
        self._present_source, self._batch_shape = source, batch_shape

    def begin_drawing(self, values: Sequence[Array], settings: Nest, *start: Nest) -> Nest:
        """Start a trajectory as `begin` does, and also return the first step's noise.

        `values` holds the Actor's stream, which is advanced past all the steps at once.
        """
        self._source, self._stream = self._present_source(), values[0].copy()
        self._source.check_settings(settings)
        first = (*self.begin(*start), self._source.noise(self._stream, 0, self._batch_shape))
        return first, (advanced(self._stream, self.rows.num_steps),)

    def preview_begin_drawing(self, settings: Nest, *start: Nest) -> Nest:
        return *start, self._present_source().blanks(self._batch_shape)

    def store(self, action: Nest, *extras: Nest) -> Nest:
        for part, (output, mask) in zip(self._source.parts, extras[0]["log_prob"], strict=True):
            check_output(part.field, output, None if isinstance(mask, tuple) else mask)
        results = super().store(action, *extras)
        return *results, self._source.noise(self._stream, self.time, self._batch_shape)

    def preview_store(self, action: Nest, *extras: Nest) -> Nest:
        noise = self._present_source().blanks(self._batch_shape)
        return *super().preview_store(action, *extras), noise


def trajectory_of(observations: Nest, rows: StepRecord, keep: tuple[str, ...]) -> dict[str, Nest]:
    return {
        "observation": observations,
        "action": rows.action,
        "reward": rows.reward,
        "done": rows.done,
        "info": dict(zip(keep, rows.kept, strict=True)),
        "extras": rows.extras,
    }
