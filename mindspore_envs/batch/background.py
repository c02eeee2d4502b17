"""A rollout that goes on in a thread of its own, between its `send` and its `recv`."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

from mindspore_envs.batch.engine import Engine

# Waiting in short turns lets Ctrl-C through on every system.
_TURN_SECONDS = 0.1


class Background:
    """Runs `work` on a thread, and keeps its result or its error.

    `owner` is whoever may ask for the result. It is held weakly, so that dropping it is noticed.
    """

    def __init__(self, work: Callable[[], Any], owner: object) -> None:
        self._owner = weakref.ref(owner)
        self._result: Any = None
        self._error: Exception | None = None
        self._is_awaited = False
        self._has_ended = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)

    def start(self) -> None:
        self._thread.start()

    def _run(self, work: Callable[[], Any]) -> None:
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
        # An interrupt may have come before the thread started.
        while not self._has_ended.wait(_TURN_SECONDS) and self._thread.ident:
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
