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
HEADER = """| Work | Our times | Its times | Ratio (range) | Our returns | Its returns |
|---|---|---|---|---|---|"""


class Task(NamedTuple):
    title: str
    algorithm: str
    backend: str
    steps: int
    # For both sides.
    flags: str


CLIPPING = "--clip 0.2 --max-grad-norm 0.5"
OFF_POLICY = (
    "--rollout-steps 16 --capacity 200000 --batch-size 128 --width 128 --gamma 0.99 --episodes 100"
)
TASKS = {
    "halfcheetah": Task(
        "PPO, HalfCheetah with normalisers",
        "ppo",
        "compiled",
        1_000_000,
        "--env HalfCheetah-v5 --normalize --num-envs 16 --rollout-steps 256 --minibatches 16 "
        "--epochs 6 --learning-rate 1e-3 --gamma 0.99 --trace 0.95 --reward-scale 1 "
        f"--episodes 16 {CLIPPING}",
    ),
    "pendulum": Task(
        "SAC, Pendulum",
        "sac",
        "serial",
        40_000,
        f"--env Pendulum-v1 --num-envs 8 --learning-rate 2e-3 --tau 0.02 {OFF_POLICY}",
    ),
    "cartpole-dqn": Task(
        "DQN, CartPole",
        "dqn",
        "serial",
        160_000,
        "--env CartPole-v1 --num-envs 32 --learning-rate 4e-3 --n-step 8 --exploration 0.2 "
        f"--last-epsilon 0.05 --target-every 4 {OFF_POLICY}",
    ),
    "cartpole": Task(
        "PPO, CartPole",
        "ppo",
        "process",
        1_000_000,
        "--env CartPole-v1 --num-envs 32 --rollout-steps 64 --minibatches 4 --epochs 10 "
        "--learning-rate 2e-3 --gamma 0.98 --trace 0.9 --reward-scale 0.1 --episodes 100 "
        f"{CLIPPING}",
    ),
}


class Run(NamedTuple):
    seconds: float
    score: float


def output_of(command: list[object], folder: Path) -> str:
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def timed(command: list[object], folder: Path) -> Run:
    started = time.monotonic()
    score = re.search(r"Mean return over \d+ episodes: (\S+)", output_of(command, folder))[1]
    return Run(time.monotonic() - started, float(score))


def compare(task: Task, seeds: list[int], folder: Path) -> str:
    """The task's row of the table."""
    flags = task.flags.split()
    example = [sys.executable, ROOT / f"examples/{task.algorithm}.py", "--backend", task.backend]
    peer = [*PEER, task.algorithm]
    best = output_of([*peer, *flags, "--find-best"], folder).splitlines()[-1]
    print(f"{task.title}: Stable-Baselines3 is fastest with {best}", flush=True)
    if task.backend == "compiled":  # Only the first run on a machine compiles the kernel.
        output_of([*example, *flags, "--steps", 0], folder)
    ours, theirs = [], []
    for seed in seeds:
        run = [*flags, "--steps", task.steps, "--seed", seed]
        ours.append(timed([*example, *run], folder))
        theirs.append(timed([*peer, *best.split(), *run], folder))
        sides = (
            f"{side[-1].seconds:.1f} s, return {side[-1].score:.0f}" for side in (ours, theirs)
        )
        print("{}, seed {}: ours {}; its {}".format(task.title, seed, *sides), flush=True)
    ratios = [its.seconds / our.seconds for our, its in zip(ours, theirs, strict=True)]
    cells = [
        f"{task.title}, {task.steps:,} steps",
        *(", ".join(f"{run.seconds:.0f}" for run in side) + " s" for side in (ours, theirs)),
        f"**{statistics.median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})",
        *(", ".join(f"{run.score:.0f}" for run in side) for side in (ours, theirs)),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.training", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="a folder in which to leave our curves")
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        for name in args.tasks:
            rows.append(compare(TASKS[name], args.seeds, folder))
            print(rows[-1], flush=True)
    print("", HEADER, *rows, sep="\n")


if __name__ == "__main__":
    main()
