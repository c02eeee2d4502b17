"""Time whole runs of the examples beside Stable-Baselines3, from launch to the final score."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
PEER = [ROOT / ".venv-stable-baselines3/bin/python", ROOT / "benchmarks/foreign/sb3_peer.py"]


class Task(NamedTuple):
    algorithm: str
    # For both sides.
    flags: str
    backend: str


TASKS = {
    "cartpole": Task(
        "ppo",
        "--env CartPole-v1 --steps 1000000 --num-envs 32 --rollout-steps 64 --minibatches 4 "
        "--epochs 10 --learning-rate 2e-3 --gamma 0.98 --trace 0.9 --reward-scale 0.1 "
        "--episodes 100",
        "process",
    ),
    "halfcheetah": Task(
        "ppo",
        "--env HalfCheetah-v5 --normalize --steps 1000000 --num-envs 16 --rollout-steps 256 "
        "--minibatches 16 --epochs 6 --learning-rate 1e-3 --gamma 0.99 --trace 0.95 "
        "--reward-scale 1 --episodes 16",
        "process",
    ),
    "pendulum": Task(
        "sac",
        "--env Pendulum-v1 --steps 40000 --num-envs 8 --learning-rate 2e-3 --gamma 0.99 "
        "--episodes 100",
        "serial",
    ),
}


def timed(command: list[object], folder: Path) -> tuple[float, float]:
    """Seconds, and the final score."""
    started = time.monotonic()
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    score = re.search(r"Mean return over \d+ episodes: (\S+)", done.stdout)[1]
    return time.monotonic() - started, float(score)


def compare(name: str, seeds: list[int], folder: Path) -> None:
    task, ratios = TASKS[name], []
    example = [sys.executable, ROOT / f"examples/{task.algorithm}.py", "--backend", task.backend]
    for seed in seeds:
        flags = [*task.flags.split(), "--seed", seed]
        ours = timed([*example, *flags], folder)
        theirs = timed([*PEER, task.algorithm, *flags], folder)
        ratios.append(theirs[0] / ours[0])
        sides = (f"{seconds:.0f} s, return {score:.0f}" for seconds, score in (ours, theirs))
        print("{}, seed {}: ours {}; theirs {}".format(name, seed, *sides), flush=True)
    print(f"{name}: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.training", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="a folder in which to leave our curves")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in args.tasks:
            compare(name, args.seeds, args.keep or Path(folder))


if __name__ == "__main__":
    main()
