"""Threads that wait for jobs, such as a share of a kernel's work or a rollout that was sent."""

import functools
import os
import queue
import threading
from collections.abc import Callable

_Jobs = queue.SimpleQueue[Callable[[], object] | None]


class ThreadPool:
    """Threads that start when first needed, in whichever process needs them."""

    def __init__(self) -> None:
        self._process = os.getpid()
        # An interrupt can leave a queue of the first list with no thread, but none of the second.
        self._opened: list[_Jobs] = []
        self._served: list[_Jobs] = []

    def offer(self, job: Callable[[], object], count: int) -> None:
        """Have `count` threads each call `job`."""
        self._forget_if_forked()
        while len(self._served) < count:
            jobs = _Jobs()
            self._opened.append(jobs)
            threading.Thread(target=_serve, args=(jobs,), daemon=True).start()
            self._served.append(jobs)
        for jobs in self._served[:count]:
            jobs.put(job)

    def wait(self) -> None:
        """Return once every job that was ever offered is over."""
        self._forget_if_forked()
        for jobs in self._served:
            answers: queue.SimpleQueue[None] = queue.SimpleQueue()
            jobs.put(functools.partial(answers.put, None))
            answers.get()

    def close(self) -> None:
        self._served = []
        for jobs in self._opened:
            jobs.put(None)

    def _forget_if_forked(self) -> None:
        if self._process != os.getpid():
            self._opened, self._served = [], []
            self._process = os.getpid()


def _serve(jobs: _Jobs) -> None:
    while job := jobs.get():
        job()
        del job  # It may hold an environment, which would then outlive its last user.
