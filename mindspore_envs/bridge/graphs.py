"""What `jit` needs to know of the graphs that MindSpore compiles for it, and how it runs them."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from mindspore import nn

from mindspore_envs.bridge.patches.internals import PIPELINE, api, restore_pipeline
from mindspore_envs.core.system import after_fork


class _Turn:
    """A context in which one thread compiles or runs a graph, and waits for it without spinning.

    MindSpore has one current graph for all threads, and reads the variable at each call. The
    variable bypasses `os.environ`, which keeps the user's own setting and is what workers get.
    """

    def __init__(self) -> None:
        self._lock, self._depth = threading.RLock(), 0

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1
        os.putenv(PIPELINE, os.environ.get(PIPELINE, "0"))

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        if not self._depth:
            restore_pipeline()
        self._lock.release()

    def leave_to_parent(self) -> None:
        """Start afresh in a forked child, which has no thread that would end the turn."""
        _Turn.__init__(self)
        restore_pipeline()


turn = _Turn()
after_fork(turn.leave_to_parent)


def is_differentiating() -> bool:
    """Whether Python is running a function whose gradient is being taken."""
    return api._pynative_executor.requires_grad()


class _NotedMode:
    """A stand-in for the attribute `training` of Cells, which notes those that one thread asks."""

    def __init__(self, modes: dict[nn.Cell, bool]) -> None:
        self._modes, self._thread = modes, threading.get_ident()

    def __get__(self, cell: Any, owner: Any = None) -> Any:
        if cell is None or "training" not in vars(cell):
            raise AttributeError("training")
        if threading.get_ident() == self._thread:
            self._modes[cell] = vars(cell)["training"]
        return vars(cell)["training"]

    def __set__(self, cell: nn.Cell, mode: bool) -> None:
        vars(cell)["training"] = mode


@contextlib.contextmanager
def noting_modes() -> Iterator[dict[nn.Cell, bool]]:
    """Collect each Cell whose training mode the compiler reads, however it reaches that Cell."""
    modes: dict[nn.Cell, bool] = {}
    outer = vars(nn.Cell).get("training")
    nn.Cell.training = _NotedMode(modes)
    try:
        yield modes
    finally:
        if outer is None:
            del nn.Cell.training
        else:
            nn.Cell.training = outer
        # An export during the call may have changed a mode and put it back.
        modes.update({cell: vars(cell)["training"] for cell in modes})
