"""Peers that cannot be installed beside MindSpore. Each runs in a process of its own."""

import sys
from collections.abc import Callable


def serve(run: Callable[[], int]) -> None:
    for _ in sys.stdin:
        print("steps", run(), flush=True)
