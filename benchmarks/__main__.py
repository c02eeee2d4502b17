"""Measure every case and rewrite the page of figures, or print the cases that some words name."""

import argparse
import importlib
import multiprocessing
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor

from benchmarks.page import HEADER, publish
from benchmarks.timing import ROUNDS, Row, rows_of

GROUPS = [
    "training",
    "mujoco",
    "legged",
    "rollout",
    "defaults",
    "overlap",
    "parallel",
    "wrappers",
    "trainers",
    "serial",
    "compiled",
    "games",
    "replay",
    "planning",
    "compiling",
]


def measure(case: Callable[[], Iterable[Row]], rounds: int) -> list[Row]:
    """Each case has a fresh process, so none inherits another's threads or workers."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(rows_of, case, rounds).result()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="such as serial, or serial.memory")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="turns for each contender")
    parser.add_argument("--publish", action="store_true", help="rewrite the named groups' tables")
    args = parser.parse_args()
    if args.publish and set(args.words) - set(GROUPS):
        parser.error(f"--publish takes whole groups: {GROUPS}")
    os.environ.setdefault("GLOG_v", "3")
    # As in the examples. It holds for the loops by hand too, which run in the same process.
    os.environ.setdefault("MS_DEV_JIT_PIPELINE", "0")
    print(HEADER)
    for group in GROUPS:
        module, table = importlib.import_module(f"benchmarks.{group}"), []
        for case in module.CASES:
            name = f"{group}.{case.__name__}"
            if not args.words or any(name.startswith(word) for word in args.words):
                rows = measure(case, args.rounds)
                table += rows
                print(*rows, sep="\n", flush=True)
        if table and (args.publish or not args.words):
            publish(module.__doc__, table)


if __name__ == "__main__":
    main()
