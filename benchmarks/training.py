"""Whole training"""

import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import Row

ROOT = Path(__file__).parent.parent
PEER = [ROOT / ".venv-stable-baselines3/bin/python", ROOT / "benchmarks/foreign/sb3_peer.py"]
SEEDS = (0, 1, 2)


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
        "Whole PPO run, HalfCheetah",
        "ppo",
        "compiled",
        1_000_000,
        "--env HalfCheetah-v5 --normalize --num-envs 16 --rollout-steps 256 --minibatches 16 "
        "--epochs 6 --learning-rate 1e-3 --gamma 0.99 --trace 0.95 --reward-scale 1 "
        f"--episodes 16 {CLIPPING}",
    ),
    "pendulum": Task(
        "Whole SAC run, Pendulum",
        "sac",
        "serial",
        40_000,
        f"--env Pendulum-v1 --num-envs 8 --learning-rate 2e-3 --tau 0.02 {OFF_POLICY}",
    ),
    "cartpole-dqn": Task(
        "Whole DQN run, CartPole",
        "dqn",
        "serial",
        160_000,
        "--env CartPole-v1 --num-envs 32 --learning-rate 4e-3 --n-step 8 --exploration 0.2 "
        f"--last-epsilon 0.05 --target-every 4 {OFF_POLICY}",
    ),
    "cartpole": Task(
        "Whole PPO run, CartPole",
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


def output_of(command: list[object]) -> str:
    """With default settings, as a user runs it. The examples leave their curves in runs/."""
    variables = {k: v for k, v in os.environ.items() if k not in ("GLOG_v", "MS_DEV_JIT_PIPELINE")}
    done = subprocess.run(
        list(map(str, command)), cwd=ROOT, env=variables, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def timed(command: list[object]) -> Run:
    """From the launch to the final score."""
    started = time.monotonic()
    score = re.search(r"Mean return over \d+ episodes: (\S+)", output_of(command))[1]
    return Run(time.monotonic() - started, float(score))


def _compare(task: Task) -> list[Row]:
    flags = task.flags.split()
    example = [sys.executable, ROOT / f"examples/{task.algorithm}.py", "--backend", task.backend]
    peer = [*PEER, task.algorithm]
    best = output_of([*peer, *flags, "--find-best"]).splitlines()[-1]
    print(f"{task.title}: Stable-Baselines3 is fastest with {best}", flush=True)
    if task.backend == "compiled":  # Only the first run on a machine compiles the kernel.
        output_of([*example, *flags, "--steps", 0])
    ours, theirs = [], []
    for seed in SEEDS:
        run = [*flags, "--steps", task.steps, "--seed", seed]
        ours.append(timed([*example, *run]))
        theirs.append(timed([*peer, *best.split(), *run]))
        print(f"Seed {seed}: {ours[-1]} against {theirs[-1]}", flush=True)
    ratios = [its.seconds / our.seconds for our, its in zip(ours, theirs, strict=True)]
    times = (statistics.median(run.seconds for run in side) for side in (ours, theirs))
    notes = [f", scoring {' / '.join(f'{x.score:,.0f}' for x in side)}" for side in (ours, theirs)]
    return [Row(task.title, "Stable-Baselines3", *times, ratios, "s", tuple(notes))]


def halfcheetah() -> list[Row]:
    return _compare(TASKS["halfcheetah"])


def pendulum() -> list[Row]:
    return _compare(TASKS["pendulum"])


def dqn() -> list[Row]:
    return _compare(TASKS["cartpole-dqn"])


def cartpole() -> list[Row]:
    return _compare(TASKS["cartpole"])


CASES = [halfcheetah, pendulum, dqn, cartpole]
