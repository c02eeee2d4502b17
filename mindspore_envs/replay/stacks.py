"""Storing stacks of frames as the indices of their frames, each of which is stored once."""

from collections.abc import Callable

import numpy as np

from mindspore_envs.core.nests import Array, blank
from mindspore_envs.replay.pool import Filling, Pool

# A longer axis is an image's height, and a smaller frame is hardly larger than its index.
_MOST_FRAMES, _LEAST_FRAME_BYTES = 32, 64
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (2, 4, 8)}


def unequal(first: Array, second: Array, rank: int) -> Array:
    """Return, for each index of the first `rank` axes, whether the two arrays differ in any bit."""
    if first.dtype.kind == "f":
        bits = _UNSIGNED[first.itemsize]
        first, second = first.view(bits), second.view(bits)
    differences = first != second
    flags, count = np.zeros(first.shape[:rank], bool), np.count_nonzero(differences)
    if count > flags.size:
        return differences.reshape(*flags.shape, -1).any(-1)
    if count:  # `any` is slow over many short rows.
        flags.put(np.flatnonzero(differences) // (first.size // flags.size), True)
    return flags


def may_be_stack(field: Array, axis: int) -> bool:
    """Return whether a field looks enough like a stack for a search for shared frames to pay.

    A wrong guess loses nothing of the data, since only equal frames are ever shared.
    """
    length = field.shape[axis] if axis < field.ndim else 0
    return 2 <= length <= _MOST_FRAMES and field.nbytes // length >= _LEAST_FRAME_BYTES


class Stacks:
    """Stores the frames of one field, whose stacks have them along `axis`, oldest first.

    Attributes:
        indices: A blank like the indices of one stack's frames.
    """

    def __init__(self, field: Array, axis: int, width: int) -> None:
        self._axis, self.indices = axis, blank(field.shape[axis : axis + 1], np.int32)
        self.frame = np.moveaxis(field, axis, 0)[0, ...]
        # Until there are steps, the indices that wait for them are all 0.
        self.pool = Pool([self.frame], 1, len(self.indices) * width)

    def unpacked(self, indices: Array) -> Array:
        stacks = self.pool.columns[0].take(indices, 0)
        return np.moveaxis(stacks, 1, 1 + self._axis) if self._axis else stacks

    def packed(
        self,
        seen: Array,
        following: Array,
        starts: Array,
        waiting: Array,
        in_use: Callable[[], Array],
        filling: Filling,
    ) -> tuple[Array, Array]:
        """Store the new frames of some steps, and return their indices for both observations.

        `starts` marks each step that does not begin where the one before it led. In the first row,
        a step that does begin there takes its indices from `waiting`.
        """
        if self._axis:
            seen, following = (np.moveaxis(x, 2 + self._axis, 2) for x in (seen, following))
        # Its axes are time, the instance, which of the two observations, and the frame.
        is_new = np.zeros((*starts.shape, 2, len(self.indices)), bool)
        is_new[:, :, 1] = unequal(seen[:, :, 1:], following[:, :, :-1], 2)[..., None]
        is_new[:, :, 1, -1] = True
        is_new[:, :, 0, 0] = starts
        if np.count_nonzero(starts):  # An episode's first stack mostly repeats one frame.
            first = seen[starts]
            is_new[:, :, 0, 1:][starts] = unequal(first[:, 1:], first[:, :-1], 2)
        indices = np.zeros(is_new.shape, np.int32)
        indices[is_new] = self.pool.claim(np.count_nonzero(is_new), in_use, filling)
        for side, stacks in enumerate([seen, following]):
            chosen = is_new[:, :, side]
            self.pool.columns[0][indices[:, :, side][chosen]] = stacks[chosen]

        is_shown = is_new.copy()
        is_shown[:, :, 0] = starts[..., None]
        goes_on = ~starts[0]
        indices[0, goes_on, 0] = waiting[goes_on]
        is_new[0, goes_on, 0] = is_shown[0, goes_on, 0] = True
        windows = _windows(*(x.swapaxes(0, 1) for x in (indices, is_new, is_shown))).swapaxes(0, 1)
        return windows[:, :, 0], windows[:, :, 1]


def _windows(indices: Array, has_index: Array, is_shown: Array) -> Array:
    """Return the indices of each stack's frames, which are the latest that were shown.

    A frame that was shown and has no index of its own repeats the one before it.
    """
    shown = indices[has_index][has_index[is_shown].cumsum() - 1]
    ends = is_shown.sum(-1).cumsum().reshape(*indices.shape[:-1], 1)
    return shown[ends + np.arange(-indices.shape[-1], 0)]
