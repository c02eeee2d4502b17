"""Whole training"""

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import Row

ROOT = Path(__file__).parent.parent
PEER = [ROOT / ".venv-stable-baselines3/bin/python", ROOT / "benchmarks/foreign/sb3_peer.py"]
# JAX's default generator takes longer to compile, and to run.
JAX_PEER = [
    ROOT / ".venv-gymnax/bin/python",
    ROOT / "benchmarks/foreign/jax_ppo_peer.py",
    "--generator=unsafe_rbg",
]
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


def _example(name: str, backend: str, *flags: str) -> list[object]:
    return [sys.executable, ROOT / f"examples/{name}.py", "--backend", backend, *flags]


def _race(task: Task, ours: dict[str, list[object]], name: str, peer: list[object]) -> list[Row]:
    """A row for each of our commands, by its title. They all race the same runs of the peer."""
    flags, commands = task.flags.split(), [*ours.values(), peer]
    if task.backend == "compiled":  # Only the first run on a machine compiles the kernel.
        output_of([*commands[0], *flags, "--steps", 1, "--episodes", 1])
    by_seed = []
    for seed in SEEDS:
        by_seed.append(
            [timed([*x, *flags, "--steps", task.steps, "--seed", seed]) for x in commands]
        )
        print(f"Seed {seed}: {by_seed[-1][:-1]} against {by_seed[-1][-1]}", flush=True)
    *sides, theirs = zip(*by_seed, strict=True)
    return [_row(title, name, side, theirs) for title, side in zip(ours, sides, strict=True)]


def _row(title: str, peer: str, ours: Sequence[Run], theirs: Sequence[Run]) -> Row:
    ratios = [its.seconds / our.seconds for our, its in zip(ours, theirs, strict=True)]
    times = (statistics.median(run.seconds for run in side) for side in (ours, theirs))
    notes = [f", scoring {' / '.join(f'{x.score:,.0f}' for x in side)}" for side in (ours, theirs)]
    return Row(title, peer, *times, ratios, "s", tuple(notes))


def _compare(task: Task, others: dict[str, list[object]] | None = None) -> list[Row]:
    peer = [*PEER, task.algorithm]
    best = output_of([*peer, *task.flags.split(), "--find-best"]).splitlines()[-1]
    print(f"{task.title}: Stable-Baselines3 is fastest with {best}", flush=True)
    ours = {task.title: _example(task.algorithm, task.backend)} | (others or {})
    return _race(task, ours, "Stable-Baselines3", [*peer, *best.split()])


def halfcheetah() -> list[Row]:
    task = TASKS["halfcheetah"]
    overlapped = _example("parallel_ppo", task.backend, "--overlap", "--threads=1")
    return _compare(task, {f"{task.title}, collecting while learning": overlapped})


def pendulum() -> list[Row]:
    return _compare(TASKS["pendulum"])


def dqn() -> list[Row]:
    return _compare(TASKS["cartpole-dqn"])


def cartpole() -> list[Row]:
    return _compare(TASKS["cartpole"])


def jax() -> list[Row]:
    task = TASKS["cartpole"]._replace(backend="compiled")
    ours = {f"{task.title}, compiled": _example(task.algorithm, task.backend)}
    return _race(task, ours, "a PPO wholly in JAX", JAX_PEER)


CASES = [halfcheetah, pendulum, dqn, cartpole, jax]
