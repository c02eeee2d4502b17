"""The memory of this process and its workers together."""

import gc
import subprocess
import sys
from collections.abc import Callable

import psutil

# In a process of its own, since a thread here could not run during a copy that holds the GIL.
_WATCHER = """
import select, sys, psutil
processes = [psutil.Process(int(pid)) for pid in sys.argv[1:]]
used = lambda: sum(process.memory_full_info().pss for process in processes)
first = peak = used()
print(flush=True)
while not select.select([sys.stdin], [], [], 0.002)[0]:
    peak = max(peak, used())
print(peak - first)
"""


def peak_growth(work: Callable[[], object], repeats: int = 3) -> float:
    """In MiB. A page that several processes share counts once."""
    gc.collect()
    pids = [str(each.pid) for each in (psutil.Process(), *psutil.Process().children(True))]
    command = [sys.executable, "-c", _WATCHER, *pids]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as watcher:
        watcher.stdout.readline()
        for _ in range(repeats):
            work()
        return int(watcher.communicate()[0]) / 2**20
