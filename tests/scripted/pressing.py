"""Simulators that press Ctrl-C themselves, so that it comes at a known step."""

import os
import signal
import time

from tests.scripted import Counter

PRESS, PRESS_TWICE, HANG = 1, 2, 3


def press(pid=None):
    os.kill(pid or os.getpid(), signal.SIGINT)
    time.sleep(0.3)  # Python merges signals that come together.


class Pressing(Counter):
    """Actions above 0 send that many signals to a process, and `HANG` sends two and then hangs."""

    def __init__(self, pid):
        super().__init__(limit=10**9)
        self.pid = pid

    def step(self, action):
        for _ in range(min(action, 2)):
            press(self.pid)
        if action == HANG:
            time.sleep(10**6)
        return super().step(0)
