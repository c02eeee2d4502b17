"""One call at a time, and noticing a call that never finished."""

import sys
from types import FrameType

_IN_USE = "This environment is in another call. Use it from one thread at a time."


class CallGuard:
    """A lock that an interrupt cannot leave locked.

    No `finally` is safe from Ctrl-C, so none is relied on. A call leaves its frame here, and takes
    it away when it ends in good order. A frame that is still here, and on no thread's stack,
    belongs to a call that was cut short.
    """

    def __init__(self) -> None:
        self._holder: dict[None, FrameType] = {}

    def enter(self) -> bool:
        """Take the guard for the calling function. Returns whether the last call was cut short."""
        caller = sys._getframe(1)
        holder = self._holder.setdefault(None, caller)
        if holder is caller:
            return False
        if _is_running(holder):
            raise ValueError(_IN_USE)
        self._holder[None] = caller
        return True

    def leave(self) -> None:
        self._holder.clear()

    def is_left_open(self) -> bool:
        return any(not _is_running(holder) for holder in list(self._holder.values()))


def _is_running(wanted: FrameType) -> bool:
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            if frame is wanted:
                return True
            frame = frame.f_back
    return False
