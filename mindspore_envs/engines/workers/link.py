"""A pool's end of its connection to one worker, and the jobs that pass over it."""

import abc
import dataclasses
from typing import Any

from mindspore_envs.batch.engine import Ids
from mindspore_envs.engines.workers.worker import pack


@dataclasses.dataclass(slots=True, eq=False)
class Job:
    """One command for a worker, and its reply.

    `name` is `"step"` or a method of `Worker`; `ids` count from the worker's first instance.
    """

    name: str
    ids: Ids = None
    arguments: tuple[Any, ...] = ()
    # It came from `send`, so `collect` reports it.
    is_sent: bool = False
    is_abandoned: bool = False
    seeds: dict[int, int] | None = None
    reply: Any = None
    error: Exception | None = None
    # For "roll_out", the pool's runner, which holds the buffer for the results.
    run: Any = None

    @property
    def moves_instances(self) -> bool:
        return self.name in ("step", "reset", "restart", "roll_out")

    def packed_arguments(self) -> bytes:
        leading = () if self.seeds is None else (self.ids, self.seeds)
        return pack(leading + self.arguments, "The arguments")


class WorkerGone(Exception):
    """Raised when a worker will answer no more. The message completes "Its worker ..."."""

    def __init__(self, how: str, signal: int | None = None) -> None:
        super().__init__(how)
        self.signal = signal


class Link(abc.ABC):
    """A pool's connection to one worker, which answers jobs in the order of their posting."""

    @abc.abstractmethod
    def post(self, job: Job) -> None:
        """Hand over a job without waiting. A dead worker shows only in `receive`."""

    @abc.abstractmethod
    def receive(self, job: Job) -> Any:
        """Return the reply to the oldest job, once its rows are in the pool's `worker_table`.

        Raises what the command raised, or `WorkerGone`.
        """

    @abc.abstractmethod
    def resync(self, seconds: float) -> bool:
        """Throw away all replies that are due, however many that is.

        Returns whether the worker then stands idle, with its instances built, within this time.
        """

    def disown(self) -> None:  # noqa: B027
        """In a forked child, drop the connection and leave the worker alone."""

    def cursor(self) -> int | None:
        """Return the instance that the worker was last running, or `None` if that is unknown."""
        return None

    @abc.abstractmethod
    def step_began(self, job: Job, job_began: float, step_timeout: float) -> float:
        """Return the latest time at which the worker may have begun a rollout's present step."""

    def halt(self) -> None:  # noqa: B027
        """Ask the worker to leave a rollout unfinished, if it can be reached during one."""

    @abc.abstractmethod
    def stop(self) -> None:
        """End the worker in bounded time, whatever it is doing. This may be repeated."""
