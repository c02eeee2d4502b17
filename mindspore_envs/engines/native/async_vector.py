"""The engine for Gymnasium's AsyncVectorEnv. Only this module knows its workers' messages."""

import contextlib
import inspect
import logging
import multiprocessing.process
import secrets
import time
from typing import Any

import cloudpickle
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from gymnasium.vector.async_vector_env import AsyncState

from mindspore_envs.batch.engine import Ids
from mindspore_envs.batch.options import Options
from mindspore_envs.core.errors import WorkerLost, failure_from
from mindspore_envs.core.seeds import seeds_for
from mindspore_envs.core.system import read_some
from mindspore_envs.engines.native.vector import VectorEngine
from mindspore_envs.engines.native.wrapper_stack import ResetOptions

# Seconds that the workers get to finish what they were doing when a call was cut short.
GRACE = 2.0
_MARKER = "mindspore_envs_marker"
_UNCHANGED = object()
_log = logging.getLogger("mindspore_envs")


class _Pickled:
    """Sends a value with cloudpickle, so that even a lambda arrives in a worker as itself."""

    def __init__(self, value: Any) -> None:
        self._pickled = cloudpickle.dumps(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (self._pickled,)


class _Line:
    """Wraps the pipe to one worker, and rewrites the messages that would go wrong there.

    With `must_fill`, a worker whose episode has ended spends its next step on a reset, even if it
    has been reset since. So that *filler step* is asked for in place of the reset.
    """

    def __init__(self, pipe: Any, must_fill: bool) -> None:
        self.pipe, self._must_fill = pipe, must_fill
        self._has_ended = False
        self._asked = ""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.pipe, name)

    def send(self, message: tuple[str, Any]) -> None:
        self._asked, data = message
        if self._asked == "_setattr" and data[1] is _UNCHANGED:
            self.pipe.send(("reset-noop", None))
        elif self._asked == "reset":
            self._send_reset(data["seed"], data["options"] or None)
        else:
            self.pipe.send(message)

    def _send_reset(self, seed: int | None, options: Any) -> None:
        if self._has_ended:
            self._has_ended = False
            self.pipe.send(("step", None))
            if seed is None and options is None:
                self._asked = "filler"
                return
            self.pipe.recv()
        self.pipe.send(("reset", {"seed": seed, "options": options}))

    def recv(self) -> tuple[Any, bool]:
        reply, succeeded = self.pipe.recv()
        if succeeded and self._asked == "filler":
            return (reply[0], reply[4]), True
        if succeeded and self._must_fill and self._asked == "step":
            self._has_ended = bool(reply[2] or reply[3])
        return reply, succeeded


class AsyncEngine(VectorEngine):
    honours_mask = True

    def __init__(self, layers: list[Any], options: Options) -> None:
        super().__init__(layers, options)
        env = self.simulator
        self._must_fill = env.autoreset_mode == AutoresetMode.NEXT_STEP and not env.shared_memory
        env.parent_pipes = [_Line(pipe, self._must_fill) for pipe in env.parent_pipes]
        self._is_down = False
        # The last value that `set_attr` gave each name in each row, for rebuilt workers.
        self._attributes: dict[str, list[Any]] = {}

    def reset(self, ids: Ids, options: ResetOptions) -> None:
        # Ctrl-C in a terminal ends the workers too, even between calls.
        is_whole = ids is None or len(ids) == self.size or self.has_failed
        if is_whole and not all(process.is_alive() for process in self.simulator.processes):
            self.abandon()
        with self.reporting("reset"):
            self._revive()
        super().reset(ids, options)

    def abandon(self) -> None:
        super().abandon()
        # A worker that takes filler steps cannot be asked whether one is due, so it is rebuilt.
        if self._is_down or self._must_fill or not self._catch_up():
            self._is_down = True
            self._stop()
        self.simulator._state = AsyncState.DEFAULT

    def _catch_up(self) -> bool:
        """Discard the workers' pending replies, and return whether all workers answered in time.

        Each is asked to echo a marker. All bytes before that are dropped, half-read messages too.
        """
        marker, deadline = secrets.token_hex(), time.monotonic() + GRACE
        if None in self.simulator.parent_pipes:
            return False
        try:
            for line in self.simulator.parent_pipes:
                line.pipe.send(("_setattr", (_MARKER, marker)))
                line.pipe.send(("_call", (_MARKER, (), {})))
            return all(
                _skip_past(line, marker.encode(), deadline) for line in self.simulator.parent_pipes
            )
        except (EOFError, OSError):
            return False

    def _stop(self) -> None:
        for line in filter(None, self.simulator.parent_pipes):
            with contextlib.suppress(OSError):
                line.pipe.send(("close", None))
            line.pipe.close()
        deadline = time.monotonic() + GRACE
        for process in self.simulator.processes:
            process.join(max(0.0, deadline - time.monotonic()))
            process.kill()
            process.join()

    def _revive(self) -> None:
        """Start new workers from the source's `env_fns`, if the old ones were lost."""
        if not self._is_down:
            return
        _log.warning(
            "The workers of an AsyncVectorEnv were lost, and are rebuilt from its env_fns with "
            "fresh seeds. Only the attributes set through this environment are set again."
        )
        env = self.simulator
        self._stop()
        settings = inspect.signature(AsyncVectorEnv).parameters  # It keeps each as an attribute.
        new: Any = AsyncVectorEnv(**{name: getattr(env, name) for name in settings})
        self.seeds = dict(enumerate(seeds_for(None, self.size))) | self.seeds
        lines = [_Line(pipe, self._must_fill) for pipe in new.parent_pipes]
        parts = {name: getattr(new, name) for name in ("processes", "error_queue", "observations")}
        vars(env).update(parts, parent_pipes=lines)
        new.closed = True  # Or it would end the workers as it is freed.
        for name, values in self._attributes.items():
            env.set_attr(name, values)
        self._is_down = False

    def disown(self) -> None:
        self.simulator.closed = True
        for line in filter(None, self.simulator.parent_pipes):
            line.pipe.close()
        # At exit, `multiprocessing` ends every daemon that it takes for a child of this process.
        multiprocessing.process._children.difference_update(self.simulator.processes)  # type: ignore[attr-defined]

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], ids: Ids) -> list[Any]:
        self.refuse_some(ids)
        with self.reporting("construction"):
            self._revive()
        if name != "has_wrapper_attr":
            self.require_attr(name, None)
        args, kwargs = tuple(map(_Pickled, args)), {k: _Pickled(v) for k, v in kwargs.items()}
        try:
            return super().call(name, args, kwargs, None)
        except Exception as error:
            raise _lost(error, name) from error

    def get_attr(self, name: str) -> list[Any]:
        return self.call(name, (), {}, None)

    def set_attr(self, name: str, value: Any, ids: Ids) -> None:
        self.require_attr(name, ids)
        values, value = [_UNCHANGED] * self.size, _Pickled(value)
        kept = list(self._attributes.get(name, values))
        for row in self.listed(ids):
            values[row] = kept[row] = value
        try:
            self.simulator.set_attr(name, values)
        except Exception as error:
            raise _lost(error, "set_attr") from error
        self._attributes[name] = kept

    def render(self, ids: Ids) -> list[Any]:
        self._revive()
        return super().render(ids)


def _lost(error: Exception, activity: str) -> WorkerLost:
    """Return the error for an exception in a worker, since any exception ends that worker."""
    failure = failure_from(error, None, activity)
    return WorkerLost(str(failure), traceback=failure.traceback)


def _skip_past(pipe: Any, marker: bytes, deadline: float) -> bool:
    """Read from the pipe until past `marker`, and return whether it came before the deadline."""
    heard, has_echoed = b"", False
    # The echo is written at once, so its last bytes have arrived as soon as any have.
    while pipe.poll(0 if has_echoed else max(0.0, deadline - time.monotonic())):
        heard = heard[-len(marker) :] + read_some(pipe)
        has_echoed = has_echoed or marker in heard
    return has_echoed
