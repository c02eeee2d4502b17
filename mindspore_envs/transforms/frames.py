"""Stacking each instance's latest observations."""

from typing import Any

import numpy as np

from mindspore_envs.batch.host import Transition
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.spaces.layout import Layout
from mindspore_envs.transforms.base import Stage, differs, index_of, rows_in
from mindspore_envs.transforms.lens import Lens


class _Pile:
    """The frames of one field, oldest first. Their axis stands before the last `rank` axes."""

    def __init__(self, frames: Array, rank: int) -> None:
        self.frames, self.rank = frames, rank

    def at(self, index: Any) -> tuple[Any, ...]:
        return (..., index, *[slice(None)] * self.rank)

    def repeated(self, frame: Array) -> Array:
        axis = -1 - self.rank
        return np.repeat(np.asarray(frame)[self.at(None)], self.frames.shape[axis], axis)

    def pushed(self, frame: Array, rows: Any = ...) -> Array:
        kept = self.frames[rows][self.at(slice(1, None))]
        return np.concatenate([kept, np.asarray(frame)[self.at(None)]], -1 - self.rank)

    def advance(self, frame: Array, starts: Array, rows: Any = ...) -> Array:
        """Where an episode `starts`, the frame is its first."""
        frames = self.pushed(frame, rows)
        if np.count_nonzero(starts):
            frames[starts] = self.repeated(frame[starts])
        self.frames[rows] = frames
        return frames


class _Stacking(Lens):
    def __init__(self, piles: dict[int, _Pile]) -> None:
        self._piles = piles

    def for_rows(self, rows: slice) -> Lens:
        piles = self._piles.items()
        return _Stacking({at: _Pile(pile.frames[rows].copy(), pile.rank) for at, pile in piles})

    def after_step(self, observation: list[Array], done: Array) -> list[Array]:
        fields = list(observation)
        for at, pile in self._piles.items():
            fields[at] = pile.advance(fields[at], done)
        return fields


class FrameStage(Stage):
    """`frames` has room for each field that is stacked, by its number in the layout."""

    title = "frames"

    def __init__(
        self, layout: Layout, frames: dict[int, Array], batched: bool, autoreset: bool
    ) -> None:
        self._layout, self._batched, self._autoreset = layout, batched, autoreset
        self._piles = {at: _Pile(room, len(layout.fields[at].shape)) for at, room in frames.items()}

    def _changed(self, change: Any, observation: Nest) -> Nest:
        fields = self._layout.split(observation)
        changed = {at: change(pile, fields[at]) for at, pile in self._piles.items()}
        return self._layout.join(changed.get(at, field) for at, field in enumerate(fields))

    def _start(self, observation: Nest, starts: Any) -> Nest:
        """Takes and gives all rows."""

        def start(pile: _Pile, frame: Array) -> Array:
            pile.frames[starts] = pile.repeated(frame[starts])
            return pile.frames.copy()

        return self._changed(start, observation)

    def show(self, observation: Nest) -> Nest:
        return self._changed(_Pile.repeated, observation)

    def on_reset(self, observation: Nest, rows: Any) -> Nest:
        def start(pile: _Pile, frame: Array) -> Array:
            pile.frames[index_of(rows)] = frames = pile.repeated(frame)
            return frames

        return self._changed(start, observation)

    def on_reset_where(self, observation: Nest, mask: Any) -> Nest:
        return self._start(observation, np.asarray(mask, bool))

    def on_step(self, results: Transition, rows: Any) -> Transition:
        instances, real = rows_in(results, rows)
        starts = np.asarray(np.logical_and(results.done, self._autoreset))[real]

        def padded(frames: Array) -> Array:
            if real is ...:
                return frames
            whole = np.zeros((len(real), *frames.shape[1:]), frames.dtype)
            whole[real] = frames
            return whole

        info = dict(results.info)
        if "next_observation" in info:
            info["next_observation"] = self._changed(
                lambda pile, frame: padded(pile.pushed(frame[real], instances)),
                info["next_observation"],
            )
        shown = self._changed(
            lambda pile, frame: padded(pile.advance(frame[real], starts, instances)),
            results.observation,
        )
        return results._replace(observation=shown, info=info)

    def lens(self) -> Lens:
        rows = ... if self._batched else None
        return _Stacking(
            {at: _Pile(pile.frames[rows], pile.rank) for at, pile in self._piles.items()}
        )

    def on_rollout(self, results: Transition) -> Transition:
        final = {key: value for key, value in results.info.items() if key == "next_observation"}
        needed, length = results._replace(info=final), len(results.done)
        whole: Any = None
        for time in range(length):
            step = self.on_step(map_leaves(lambda x, time=time: x[time, ...], needed), None)
            whole = whole or map_leaves(lambda x: np.empty((length, *x.shape), x.dtype), step)
            map_leaves(lambda column, x, time=time: column.__setitem__(time, x), whole, step)
        return whole._replace(info=results.info | whole.info)

    def after_rollout(self, observation: Nest) -> Nest:
        def renew(pile: _Pile, frame: Array) -> Array:
            pile.frames[pile.at(-1)] = frame
            return pile.frames.copy()

        return self._changed(renew, observation)

    def memory(self) -> dict[str, Array]:
        return {self._layout.fields[at].name: pile.frames for at, pile in self._piles.items()}

    def on_restore(self, observation: Nest, has_memory: bool) -> Nest:
        """An instance whose saved state was edited starts a new stack."""
        fields = self._layout.split(observation)
        is_edited = [
            differs(pile.frames[pile.at(-1)], fields[at], self._batched)
            for at, pile in self._piles.items()
        ]
        return self._start(observation, np.logical_or.reduce(is_edited) if has_memory else ...)
