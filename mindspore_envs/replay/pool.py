"""Storage for values of which a buffer holds a varying number."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mindspore_envs.core.arguments import check_memory
from mindspore_envs.core.nests import Array

# Each search for free rows costs a pass over the buffer, so it frees this share of it at once.
_SPARE_SHARE, _LEAST_SPARE = 1 / 64, 64
# From this share of the capacity on, the transitions so far show what a full buffer will need.
_TELLING_SHARE = 1 / 64
_HEADROOM = 1 + 1 / 16
_MOVED_BYTES = 2**26
_NO_INDICES = np.zeros(0, np.int32)


class Filling(NamedTuple):
    """How full a buffer is: its transitions, counting those being added, and its capacity."""

    transitions: int
    capacity: int


class Pool:
    """A growing store of rows, found by index. A row that nothing refers to is used again.

    It begins with `size` rows of zeros. `for_newest` is how many the newest transitions may need,
    however few others there are.
    """

    def __init__(self, blanks: list[Array], size: int, for_newest: int) -> None:
        self.columns = [np.zeros((size, *cell.shape), cell.dtype) for cell in blanks]
        self._row_bytes, self._for_newest = sum(cell.nbytes for cell in blanks), for_newest
        self._free = _NO_INDICES

    def __len__(self) -> int:
        return len(self.columns[0])

    def at(self, indices: Array) -> list[Array]:
        return [column.take(indices, 0) for column in self.columns]

    def claim(self, count: int, in_use: Callable[[], Array], filling: Filling) -> Array:
        """Return the indices of `count` free rows. `in_use()` gives all that are referred to."""
        if count > len(self._free):
            self._find_free(count, self._marked(in_use()), filling)
        indices, self._free = self._free[:count], self._free[count:]
        return indices

    def _marked(self, indices: Array) -> Array:
        is_used = np.zeros(len(self), bool)
        is_used[indices] = True
        return is_used

    def _find_free(self, count: int, is_used: Array, filling: Filling) -> None:
        used = np.count_nonzero(is_used) + count
        spare = int(max(used, filling.transitions) * _SPARE_SHARE) + _LEAST_SPARE
        if used + spare > len(self):
            self._grow(self._size_for(used, spare, filling))
        # Only the lowest indices are given out, so that memory is touched as it is needed.
        wanted = count + spare
        unused = np.flatnonzero(~is_used)[:wanted]
        added = np.arange(len(is_used), len(is_used) + wanted - len(unused))
        self._free = np.concatenate([unused, added]).astype(np.int32)

    def _size_for(self, used: int, spare: int, filling: Filling) -> int:
        share = min(1, filling.transitions / filling.capacity)
        if share < _TELLING_SHARE:
            return 2 * (used + spare)
        when_full = max(used, (used - self._for_newest) / share + self._for_newest)
        return int(
            when_full * _HEADROOM + max(spare, filling.capacity * _SPARE_SHARE + _LEAST_SPARE)
        )

    def _grow(self, size: int) -> None:
        what = "At the rate at which it has been filling, this buffer"
        check_memory(size * self._row_bytes, what, "Nothing was added. Lower capacity.")
        if size >= 2**31:
            raise ValueError(f"{what} would hold {size:,} frames, too many. Lower capacity.")
        larger = [np.zeros((size, *column.shape[1:]), column.dtype) for column in self.columns]
        moves = list(zip(self.columns, larger, strict=True))
        self.columns = larger
        _move(moves)

    def saved(self, in_use: Array) -> tuple[list[Array], Array]:
        """Return copies of the rows in use, and for each old index its new one among them."""
        is_used = self._marked(in_use)
        return self.at(np.flatnonzero(is_used)), is_used.cumsum(dtype=np.int32) - 1

    def restore(self, rows: list[Array]) -> None:
        size = int(len(rows[0]) * _HEADROOM)
        self.columns.clear()  # First, since there may not be room for both.
        self.columns = [np.zeros((size, *part.shape[1:]), part.dtype) for part in rows]
        for column, part in zip(self.columns, rows, strict=True):
            column[: len(part)] = part
        self._free = _NO_INDICES


def _move(moves: list[tuple[Array, Array]]) -> None:
    """Copy each source array into its larger target.

    The source shrinks as it is copied, since two copies may not fit in memory.
    """
    for source, target in moves:
        if not source.flags.owndata:  # One that was unpickled cannot shrink.
            target[: len(source)] = source
            continue
        while len(source):
            kept = max(0, len(source) - 1 - _MOVED_BYTES // source[:1].nbytes)
            target[kept : len(source)] = source[kept:]
            source.resize((kept, *source.shape[1:]), refcheck=False)
