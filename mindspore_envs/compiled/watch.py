"""Noticing an edit to an array whose values a kernel holds."""

from mindspore_envs.core.errors import EnvFailure
from mindspore_envs.core.nests import Array

# Comparing this much takes well under a microsecond.
_BYTES_PER_STEP = 8192


class ArrayWatch:
    """Raises if an array that a kernel holds as a constant has been edited.

    The arrays are the user's own, and may have other uses, so they are compared, not locked.
    """

    def __init__(self, arrays: list[tuple[str, Array]]) -> None:
        self._entries = [
            (name, array, array.tobytes(), 1 + array.nbytes // _BYTES_PER_STEP)
            for name, array in arrays
            if array.flags.writeable or not array.flags.owndata
        ]
        self.is_needed = bool(self._entries)
        self._steps = 0

    def check_all(self) -> None:
        self._steps = -1
        self.check_due()

    def check_due(self, count: int = 1) -> None:
        """Compare the small arrays, and each large one whose turn comes in `count` more steps."""
        self._steps = steps = self._steps + count
        for name, array, original, period in self._entries:
            if steps % period < count and array.tobytes() != original:
                raise EnvFailure(
                    f"{name} was edited after make, and compiled code holds its old values. Build "
                    "a new environment, or undo the edit and reset. What changes belongs in the "
                    "state."
                )
