"""A driver's hold on its engine, which ends at `close`, when it is dropped, or at a fork."""

import ctypes
import weakref
from typing import NoReturn

from mindspore_envs.batch.background import Background
from mindspore_envs.batch.engine import Engine
from mindspore_envs.batch.guard import CallGuard
from mindspore_envs.core.system import after_fork
from mindspore_envs.core.thread_pool import ThreadPool

CLOSED = "This environment is closed. Build a new one with make."
_FORKED = (
    "This environment belongs to the process that built it, and this one is a fork of that. "
    "Build another with make in this process."
)
_handles: "weakref.WeakSet[EngineHandle]" = weakref.WeakSet()


class EngineHandle:
    """Holds an engine, and closes it when `end` is called or `owner` is garbage-collected."""

    def __init__(self, engine: Engine, owner: object) -> None:
        self.engine: Engine | None = engine
        self.guard = CallGuard()
        self.background: Background | None = None
        self.threads = ThreadPool()
        self._why_ended = CLOSED
        self._is_ours = True
        self.end = weakref.finalize(owner, self._close)
        _handles.add(self)

    def refuse(self) -> NoReturn:
        raise ValueError(self._why_ended)

    def _close(self) -> None:
        engine, self.engine = self.engine, None
        # A forked child, such as a data loader, must not close what its parent still uses.
        if engine and self._is_ours:
            try:
                if self.background:
                    self.background.halt(engine)
                    self.background = None
                if self.guard.is_left_open():
                    engine.recover()
            finally:
                self.threads.close()
                self.guard.leave()
                engine.close()

    def after_fork(self) -> None:
        self._is_ours, self.background = False, None
        if self.engine and not self.engine.survives_fork:
            engine, self.engine, self._why_ended = self.engine, None, _FORKED
            # Never freed, even at exit: a native destructor would join threads that are not here.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
            engine.disown()


def _after_fork() -> None:
    for handle in list(_handles):
        handle.after_fork()


after_fork(_after_fork)
