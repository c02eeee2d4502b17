"""A legged robot"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import compiled_loop, foreign
from benchmarks.timing import CORES, Contender, Row, compare
from benchmarks.training import ROOT, output_of
from mindspore_envs import ObsNormEnv, Rollout, jit, make

PEER = "`mujoco.batch` and PyTorch"
SHARED_FLAGS = (
    "seed steps num_envs rollout_steps epochs minibatches learning_rate gamma trace clip "
    "max_grad_norm reward_scale"
)
BUILD = """
import sys, time
from examples.legged_task import Go1, build_model
from mindspore_envs import make

started = time.monotonic()
make(Go1(model=build_model(), push=float(sys.argv[1])), 256)
print(time.monotonic() - started)
"""


def _example() -> Any:
    sys.path.insert(0, str(ROOT / "examples"))
    import legged

    return legged


def _robots(example: Any, size: int) -> Any:
    task = example.Go1(model=example.build_model(), camera_name="track")
    return make(task, size, seed=0, info=example.INFO, max_restarts=1000)


def _peer_flags(example: Any, args: Any, threads: int = CORES) -> list[str]:
    values = {name: getattr(args, name) for name in SHARED_FLAGS.split()}
    values |= {"width": example.WIDTH, "deviation": example.FIRST_DEVIATION, "threads": threads}
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def _bare_physics(example: Any, robots: Any, actions: np.ndarray, has_rays: bool) -> Contender:
    """Each turn starts from our robots' present state. One model serves them all, with no task."""
    from legged_task import DOWN, FEET, SCAN, SUBSTEPS
    from mujoco.batch import Batch

    model, state = example.build_model(), robots.get_state()
    batch = Batch(model, robots.num_envs, CORES)
    targets = model.key("home").ctrl + robots.config.reach * actions
    origins = state["physics.qpos"][:, None, :3].repeat(len(SCAN) + len(FEET), 1)

    def run() -> int:
        for name in ("qpos", "qvel", "qacc_warmstart"):
            batch.bind(name)[:] = state[f"physics.{name}"]
        for batch.ctrl in targets:
            batch.step(nstep=SUBSTEPS)
            if has_rays:
                batch.ray(origins, DOWN, [1, 0, 0, 0, 0, 0])
        return len(targets) * robots.num_envs

    return run


def stepping() -> Iterator[Row]:
    example = _example()
    robots = _robots(example, size := example.parse([]).num_envs)
    actions = np.random.default_rng(0).normal(0, example.FIRST_DEVIATION, (8, size, 12))
    ours = compiled_loop(robots, 2, drawn=list(np.float32(actions.clip(-1, 1))))
    ours(), ours()  # The robots land.
    peers = {
        "the bare physics": _bare_physics(example, robots, actions, False),
        "the bare physics and rays": _bare_physics(example, robots, actions, True),
    }
    yield from compare(f"{size} Go1, compiled", ours, peers)


def collecting() -> Iterator[Row]:
    example = _example()
    args = example.parse([])
    env = ObsNormEnv(_robots(example, args.num_envs))
    rollout = jit(Rollout(env, example.Agent(env, 0).actor, args.rollout_steps, None, "host"))
    observation = env.reset()

    def ours() -> int:
        nonlocal observation
        observation, steps = rollout(observation)
        return steps["done"].asnumpy().size

    peer = foreign("legged", "collect", *_peer_flags(example, args), python=Path(sys.executable))
    yield from compare(f"Rollout, {args.num_envs} Go1, compiled", ours, {PEER: peer})


def _timed(command: list[object]) -> tuple[float, str]:
    started = time.monotonic()
    reward = re.search(r"Mean reward of a step: (\S+)", output_of(command))[1]
    return time.monotonic() - started, f", with a reward of {reward}"


def training() -> Iterator[Row]:
    example = _example()
    args = example.parse([])
    _robots(example, args.num_envs).close()  # Only the first run on a machine compiles the kernel.
    ours = _timed([sys.executable, example.__file__, "--film", 0])
    peer = [sys.executable, "-m", "benchmarks.foreign.legged_peer", "train"]
    theirs = _timed([*peer, *_peer_flags(example, args)])
    times, notes = zip(ours, theirs, strict=True)
    work = "Whole PPO run, Go1"
    yield Row(work, PEER, *times, [times[1] / times[0]], "s", notes)


def starting() -> Iterator[Row]:
    """The model is loaded within the time. The third start has another value of a float."""
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"MINDSPORE_ENVS_CACHE": cache}
        commands = ([sys.executable, "-c", BUILD, push] for push in ("0.4", "0.4", "0.5"))
        first, *later = (
            1000 * float(subprocess.check_output(command, cwd=ROOT, env=variables))
            for command in commands
        )
    for work, again in zip(("again", "again, with another float"), later, strict=True):
        yield Row(f"Building Go1 {work}", "the first time", again, first, [again / first], "ms")


CASES = [stepping, collecting, training, starting]
