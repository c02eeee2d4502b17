"""A rollout that goes on in a thread of its own, between its `send` and its `recv`."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from mindspore_envs.batch.engine import Engine
from mindspore_envs.core.thread_pool import ThreadPool

# Waiting in short turns lets Ctrl-C through on every system.
_TURN_SECONDS = 0.1


class Background:
    """Runs some work on the first thread of `threads`, and keeps its result or its error.

    A new thread for each rollout would take one of malloc's arenas after another, and each of
    those keeps some memory.

    `owner` is whoever may ask for the result. It is held weakly, so that dropping it is noticed.
    """

    def __init__(self, owner: object, threads: ThreadPool) -> None:
        self._owner, self._threads = weakref.ref(owner), threads
        self._result: Any = None
        self._error: Exception | None = None
        self._is_awaited = False
        self._has_ended = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, work: Callable[[], Any]) -> None:
        self._threads.offer(functools.partial(self._run, work), 1)

    def _run(self, work: Callable[[], Any]) -> None:
        self._thread = threading.current_thread()
        try:
            self._result = work()
        except Exception as error:
            self._error = error
        finally:
            self._has_ended.set()

    def is_this_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def belongs_to(self, owner: object) -> bool:
        return self._owner() is owner

    def is_abandoned(self) -> bool:
        """Whether its owner is gone, or was interrupted while waiting for it."""
        return self._is_awaited or self._owner() is None

    def wait(self) -> None:
        """Wait for the work to end, in order to take its result."""
        self._is_awaited = True
        self.let_end()

    def let_end(self) -> None:
        """Wait for the work to end, and leave its result for a later `wait`."""
        if self._thread is None:
            # An interrupt may have come before the work was offered. Jobs run in their order.
            self._threads.offer(self._has_ended.set, 1)
        while not self._has_ended.wait(_TURN_SECONDS):
            pass

    def result(self) -> Any:
        if self._error:
            raise self._error
        return self._result

    def halt(self, engine: Engine) -> None:
        """Stop the rollout after its present step, and wait for that."""
        if not self.is_this_thread():
            engine.is_halted = True
            self.wait()
            engine.is_halted = False
