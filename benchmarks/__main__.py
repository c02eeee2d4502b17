"""Measure every case, or those whose names hold one of the given words."""

import argparse
import importlib
import multiprocessing
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor

from benchmarks.timing import Row, rows_of

GROUPS = ["serial", "parallel", "compiled", "wrappers", "rollout"]
HEADER = "| Work | Ours | Peer | Peer's | Ratio (quartiles) |\n|---|---:|---|---:|---|"


def measure(case: Callable[[], Iterable[Row]]) -> list[Row]:
    """Each case has a fresh process, so none inherits another's threads or workers."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(rows_of, case).result()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="such as serial, or serial.memory")
    words = parser.parse_args().words
    os.environ.setdefault("GLOG_v", "3")
    print(HEADER)
    for group in GROUPS:
        for case in importlib.import_module(f"benchmarks.{group}").CASES:
            if not words or any(word in f"{group}.{case.__name__}" for word in words):
                print(*measure(case), sep="\n", flush=True)


if __name__ == "__main__":
    main()
