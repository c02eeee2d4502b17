"""A lap of TORCS in one compiled `while` loop. docs/torcs.md says how to install the game."""

import argparse

import mindspore as ms
from mindspore import Tensor, ops

from mindspore_envs import make

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--track", help="the track of the game that is started; g-track-1 by default")
parser.add_argument("--port", type=int, help="join the game that waits on this port instead")
arguments = parser.parse_args()

env = make("TORCS-v0", env_kwargs={"track": arguments.track, "port": arguments.port})


def drive(sensors: dict[str, Tensor]) -> Tensor:
    """Follow the middle of the road, and go faster the more of it is clear ahead."""
    steering = 3 * sensors["angle"] - 0.5 * sensors["trackPos"]
    too_slow_by = ops.minimum(50 + sensors["track"][9], 150) - sensors["speedX"]
    return ops.stack([steering, 0.2 * too_slow_by, -0.05 * too_slow_by])  # Clipped by `step`.


def lap() -> Tensor:
    sensors = env.reset()
    steps, total, done = Tensor(0.0), Tensor(0.0), Tensor(False)
    while not done:
        sensors, reward, done = env.step(drive(sensors))
        steps, total = steps + 1, total + reward
    # MindSpore cannot return a dict that the loop has carried.
    return ops.stack(
        [steps, total, sensors["lastLapTime"], sensors["distRaced"], sensors["damage"]]
    )


steps, total, seconds, metres, damage = ms.jit(lap)().tolist()
print(f"lap time: {seconds:.2f} s" if seconds else "the lap was not finished")
print(f"{steps:.0f} steps, {metres:.0f} m, damage {damage:.0f}, return {total:.0f}")
env.close()
