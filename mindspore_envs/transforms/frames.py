"""Stacking each instance's latest observations."""

from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array, differs
from mindspore_envs.spaces.field import Field, Shape
from mindspore_envs.transforms.base import Memory, Rows, Statistics, Transform


class StackFrames(Transform):
    """The transform of `FrameStackEnv`.

    Its memory is the stack of each field, oldest first, on the axis before the field's own.
    `fields` maps the index of each stacked field to that field and its batch shape.
    """

    title = "frames"
    changes_observations = True

    def __init__(self, fields: dict[int, tuple[Field, Shape]], n_frames: int) -> None:
        self._fields = {at: field for at, (field, _) in fields.items()}
        super().__init__(
            {
                field.name: np.zeros((*batch_shape, n_frames, *field.shape), field.dtype)
                for field, batch_shape in fields.values()
            }
        )

    def apply(self, rows: Rows, statistics: Statistics, memory: Memory) -> tuple[Rows, Memory]:
        observation, final, latest = list(rows.observation), rows.final and list(rows.final), {}
        for at, field in self._fields.items():
            stack, frames, newest = memory[field.name], rows.observation[at], _frames(field, -1)
            older = _frames(field, slice(-1))
            kept = older if rows.done is None else _frames(field, slice(1, None))
            observation[at] = stacks = np.empty((len(frames), *stack.shape), stack.dtype)
            stacks[newest] = frames
            if final and rows.final:
                final[at] = np.empty_like(stacks)
                final[at][newest] = rows.final[at]
            for time, starts in enumerate(rows.starts):
                stacks[time][older] = stack[kept]
                if final:
                    final[at][time][older] = stack[kept]
                stack = stacks[time]
                if np.count_nonzero(starts):
                    stack[starts] = frames[time, ...][starts][_frames(field, None)]
            latest[field.name] = stack
        return rows._replace(observation=observation, final=final), latest

    def check_branching(self) -> None:
        raise ValueError(
            "A snapshot holds no earlier frames, so FrameStackEnv cannot restore one. Restore an "
            "environment without it, or keep the frames in the compiled environment's own state."
        )

    def over_episode(self, observation: list[Array], is_batched: bool) -> list[Array]:
        """Return the stacks that one instance is shown in an episode. No field has a batch axis."""
        starts = np.arange(len(observation[0])) == 0
        unread = {key: x[0] if is_batched else x for key, x in self.memory.items()}
        return self.apply(Rows(observation, starts, starts), (), unread)[0].observation

    def resume(self, rows: Rows, statistics: Statistics, saved: Memory) -> tuple[Rows, Memory]:
        """Go on with the saved stacks. An instance whose state was edited starts a new one."""
        rank = rows.starts.ndim
        is_edited: list[Array] = [
            differs(saved[field.name][None][_frames(field, -1)], rows.observation[at], rank)
            for at, field in self._fields.items()
        ]
        return self.apply(rows._replace(starts=np.logical_or.reduce(is_edited)), statistics, saved)


def _frames(field: Field, index: Any) -> tuple[Any, ...]:
    """Return the NumPy index that applies `index` to the axis of frames."""
    return (..., index, *[slice(None)] * len(field.shape))
