"""Run examples/legged.py for three seeds, and drive each exported policy in plain MuJoCo.

The library has no part in that drive: it takes an `MjData`, ONNX Runtime and NumPy.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime

from examples.legged_task import DT, LEVEL_LENGTH, LEVELS, SCAN, SUBSTEPS, Go1Config, build_model

EXAMPLE = Path(__file__).parent.parent / "examples" / "legged.py"
COMMANDS = {"forward": (0.8, 0, 0), "sideways": (0, 0.4, 0), "turning": (0, 0, 0.8)}
GROUNDS = {"flat": -10.0, "roughest": (LEVELS - 1) * LEVEL_LENGTH}
SECONDS, TOLERANCE, MOST_SECONDS_TO_TRAIN = 10, 0.25, 360
CONFIG, GROUND_ONLY = Go1Config(), np.uint8([1, 0, 0, 0, 0, 0])


def sensors(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """The first part of the actor's input. The height scan is at its end."""
    trunk, scan = data.body("trunk"), []
    heading = np.exp(1j * math.atan2(trunk.xmat[3], trunk.xmat[0]))
    for offset in heading * (SCAN[:, 0] + 1j * SCAN[:, 1]):
        above = trunk.xpos + np.array([offset.real, offset.imag, 1])
        scan.append(mujoco.mj_ray(model, data, above, [0, 0, -1], GROUND_ONLY, True, -1, None) - 1)
    motion = data.sensor("velocity").data, data.sensor("gyro").data
    return np.concatenate([*motion, trunk.xmat[6:], data.qpos[7:], data.qvel[6:], scan])


def drive(model: mujoco.MjModel, policy: Path, command: tuple, start: float) -> np.ndarray | None:
    """The mean velocity forward, to the left and round, from a standstill. `None` after a fall."""
    session, data = onnxruntime.InferenceSession(policy), mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    data.qpos[:3] = start, 0, 0.36
    mujoco.mj_forward(model, data)
    action, velocities = np.zeros(12), []
    for _ in range(round(SECONDS / DT)):
        sensed, phase = sensors(model, data), 2 * math.pi * CONFIG.strides * data.time
        if data.body("trunk").xmat[8] < 0.5 or sensed[-len(SCAN)] < 0.15:
            return None
        seen = np.concatenate([sensed, command, [math.sin(phase), math.cos(phase)], action])
        action = session.run(["action"], {"observation.actor": np.float32([seen])})[0][0]
        data.ctrl = model.key("home").ctrl + CONFIG.reach * action
        mujoco.mj_step(model, data, SUBSTEPS)
        velocities.append([*data.sensor("velocity").data[:2], data.sensor("gyro").data[2]])
    return np.mean(velocities, 0)


def follows_commands(policy: Path) -> bool:
    """Print what the robot does. Along each command's axis, it must be within the tolerance."""
    model, is_good = build_model(), True
    for ground, start in GROUNDS.items():
        for axis, (name, command) in enumerate(COMMANDS.items()):
            found = drive(model, policy, command, start)
            print(f"  {ground}, {name}: {'fell' if found is None else found.round(2)}", flush=True)
            is_good &= found is not None and abs(found[axis] / command[axis] - 1) <= TOLERANCE
    return is_good


def trains_in_time(seed: int, folder: Path) -> bool:
    """From the launch to the exit, with no kernel on disk and no film."""
    command = [sys.executable, EXAMPLE, "--seed", str(seed), "--out", folder, "--film", "0"]
    with tempfile.TemporaryDirectory() as cache:
        started = time.monotonic()
        subprocess.run(command, env=os.environ | {"MINDSPORE_ENVS_CACHE": cache}, check=True)
        seconds = time.monotonic() - started
    print(f"Seed {seed} took {seconds:.0f} s", flush=True)
    return seconds <= MOST_SECONDS_TO_TRAIN


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.walking", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="to train with")
    parser.add_argument("--policy", type=Path, help="only drive this file")
    args = parser.parse_args()
    results = [follows_commands(args.policy)] if args.policy else []
    for seed in [] if args.policy else args.seeds:
        folder = Path("runs", f"walking-{seed}")
        results += [trains_in_time(seed, folder), follows_commands(folder / "legged/policy.onnx")]
    if not all(results):
        raise SystemExit("The robot fell, missed a command, or took too long to train.")


if __name__ == "__main__":
    main()
