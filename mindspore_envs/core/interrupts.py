"""Ctrl-C: the first waits for a running graph or a change of state, and the second stops a graph.

Python runs a signal's handler only on the main thread, between two bytecodes. Our handler looks at
the stack that it has interrupted, and holds the signal back if a call there must end first. Such a
call therefore sets no flag, which would cost time and which an interrupt could leave set.

While the main thread waits inside MindSpore, no handler runs at all. A thread of ours hears the
signal through Python's wake-up socket instead, and acts on the second.
"""

import _signal  # The wrapper in `signal` takes a hundred times as long to name a handler.
import contextlib
import ctypes
import functools
import math
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NoReturn, TypeVar

from mindspore_envs.core.system import after_fork

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SIGINT = int(signal.SIGINT)
# The time that a graph has to stop. MindSpore itself takes three seconds to report an error.
_GRACE_SECONDS = 5.0
# How often the watcher looks, between a Ctrl-C and its answer.
_TURN_SECONDS = 0.05
_STATUS_OF_INTERRUPT = 130
_GIVING_UP = (
    b"\nKeyboardInterrupt: a graph did not stop after a second Ctrl-C, so the process ends. If a "
    b'simulator hangs, run it with backend="process" and a step_timeout.\n'
)


class _State:
    """What the handler, the watcher and the graphs know of each other."""

    def __init__(self) -> None:
        self.is_on = False
        self.threads_in_callback: set[int] = set()
        self.held: list[_Handler] = []
        # How often the program's own handler has been called.
        self.answers = 0
        # Graphs must stop for as long as `answers` has this value.
        self.stop_at = -1
        self.is_main_thread_asked = False
        self.watcher: _Watcher | None = None


_state = _State()


def turn_on(threads_in_callback: set[int]) -> None:
    """Start holding Ctrl-C back. The set names the threads on which a graph is calling Python."""
    _state.is_on, _state.threads_in_callback = True, threads_in_callback


def uninterrupted(function: _Function) -> _Function:
    """Make Ctrl-C wait for a function that changes state, however often it is pressed."""

    @functools.wraps(function)
    def change(*args: Any, **kwargs: Any) -> Any:
        if type(_signal.getsignal(_SIGINT)) is not _Handler:
            _take_over()
        try:
            return function(*args, **kwargs)
        finally:
            _finish()

    return change  # type: ignore[return-value]


def running_a_graph(function: _Function) -> _Function:
    """Make the first Ctrl-C wait for a function that runs a graph. The second does not wait."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if type(_signal.getsignal(_SIGINT)) is not _Handler:
            _take_over()
        try:
            return function(*args, **kwargs)
        finally:
            _finish()

    return run  # type: ignore[return-value]


def stop_if_asked_twice() -> None:
    """Raise `KeyboardInterrupt`, on any thread, if a second Ctrl-C cannot reach the main one."""
    if _state.stop_at == _state.answers:
        raise KeyboardInterrupt


def wait_for_other_threads() -> None:
    """At exit, wait for the graphs that other threads are running. Ctrl-C ends the process.

    MindSpore's own exit handler would wait for them while it holds the lock that they need.
    """
    try:
        running = _graph_calls()
        while running & _graph_calls():
            time.sleep(_TURN_SECONDS)
    except KeyboardInterrupt:
        _end_process()


class _Handler:
    """The handler of SIGINT, which stands in front of the program's own."""

    def __init__(self, own: Callable[[int, FrameType | None], Any]) -> None:
        self.own = own

    def __call__(self, number: int, frame: FrameType | None) -> None:
        _state.held.append(self)
        _answer_if_allowed(frame)


def _finish() -> None:
    if _state.held and threading.current_thread() is threading.main_thread():
        _answer_if_allowed(sys._getframe())


# Each decorator's wrapper has code of its own, by which a stack shows what is under way.
_CHANGE, _GRAPH = uninterrupted(_finish).__code__, running_a_graph(_finish).__code__


def _under_way(frame: FrameType | None) -> set[CodeType]:
    """Return the code objects on a stack, except a wrapper that is not inside its function."""
    codes = [each.f_code for each, _ in traceback.walk_stack(frame)] if frame else []
    calls = zip(codes[1:], codes, strict=False)
    return {caller for caller, called in calls if called is not _finish.__code__}


def _answer_if_allowed(frame: FrameType | None) -> None:
    under_way = _under_way(frame)
    if _CHANGE in under_way or (_GRAPH in under_way and len(_state.held) < 2):
        return
    held, _state.held = _state.held, []
    if held:
        _state.answers += 1
        held[-1].own(_SIGINT, frame)


def _take_over() -> None:
    """Put our handler in front of the present one. A notebook installs its own for every cell."""
    own = _signal.getsignal(_SIGINT)
    # Otherwise the program ignores the signal, or has chosen to be killed by it.
    if not _state.is_on or not callable(own) or type(own) is _Handler:
        return
    if threading.current_thread() is threading.main_thread():
        _state.watcher = _state.watcher or _Watcher()
        _state.watcher.listen()
        signal.signal(_SIGINT, _Handler(own))
    elif not _state.is_main_thread_asked:
        _state.is_main_thread_asked = True
        ctypes.pythonapi.Py_AddPendingCall(_take_over_on_main_thread, None)


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
def _take_over_on_main_thread(unused: int | None) -> int:
    _state.is_main_thread_asked = False
    with contextlib.suppress(RuntimeError):  # Python 3.12 starts no thread while it exits.
        _take_over()
    return 0


class _Watcher:
    """A thread that stops the running graph at a second Ctrl-C, or failing that the process."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        threading.Thread(target=self._watch, name="mindspore_envs Ctrl-C", daemon=True).start()

    def listen(self) -> None:
        """Become the wake-up socket, unless the program has one, as an event loop may."""
        earlier = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        if earlier not in (-1, self._writer.fileno()):
            signal.set_wakeup_fd(earlier)

    def leave_to_parent(self) -> None:
        """In a forked child, stop reporting signals to the parent's watcher.

        A terminal signals the child too, and the parent would count that as a second Ctrl-C.
        """
        earlier = signal.set_wakeup_fd(-1)
        if earlier != self._writer.fileno():
            signal.set_wakeup_fd(earlier)
        self._reader.close()
        self._writer.close()

    def _watch(self) -> None:
        # If only other threads ran graphs, it may be a Ctrl-C that let the main thread start this.
        presses = int(bool(_state.threads_in_callback))
        answers, is_unanswered, deadline = _state.answers, False, math.inf
        running = _running()
        while True:
            # A frame that is held keeps its tensors alive.
            ran_before, running = running if presses else set(), set()
            self._wait(_TURN_SECONDS if presses else None)
            # In this order, an answer is never seen before the signal that it answers.
            earlier, answers, new = answers, _state.answers, self._count_signals()
            is_ours = type(_signal.getsignal(_SIGINT)) is _Handler
            running = _running()
            # A press that was answered counts only for as long as its own graph goes on.
            if not ((is_unanswered and answers == earlier) or running & ran_before):
                presses = 0
            is_unanswered = (is_unanswered or new > 0) and answers == earlier and is_ours
            presses = presses + new if is_unanswered or running else 0
            # At exit, the main thread waits for graphs again after each answer.
            is_stuck = is_unanswered or not threading.main_thread().is_alive()
            if presses < 2 or not is_stuck:
                _state.stop_at, deadline = -1, math.inf
                continue
            _state.stop_at, deadline = answers, min(deadline, time.monotonic() + _GRACE_SECONDS)
            if running and time.monotonic() > deadline:
                _end_process()

    def _wait(self, seconds: float | None) -> None:
        self._reader.settimeout(seconds)
        with contextlib.suppress(TimeoutError):
            self._reader.recv(1, socket.MSG_PEEK)

    def _count_signals(self) -> int:
        self._reader.setblocking(False)
        try:
            return self._reader.recv(4096).count(_SIGINT)
        except BlockingIOError:
            return 0


def _graph_calls() -> set[FrameType]:
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return {frame for stack in stacks for frame, _ in stack if frame.f_code is _GRAPH}


def _running() -> set[Any]:
    """Return the calls of graphs or, if those have returned, the threads that still run them."""
    return _graph_calls() or set(_state.threads_in_callback)


def _end_process() -> NoReturn:
    """End the process at once, without the exit handlers, which would wait for the graph.

    Workers notice by themselves that their parent is gone.
    """
    with contextlib.suppress(Exception):
        os.write(2, _GIVING_UP)
        sys.stdout.flush()
    os._exit(_STATUS_OF_INTERRUPT)


def _after_fork() -> None:
    watcher, _state.watcher, _state.held, _state.stop_at = _state.watcher, None, [], -1
    if watcher:
        watcher.leave_to_parent()


after_fork(_after_fork)
