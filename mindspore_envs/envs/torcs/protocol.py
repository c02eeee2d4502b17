"""The text of the SCR protocol's packets (Loiacono, Cardamone and Lanzi, arXiv:1304.1672)."""

import math
import re

import numpy as np

from mindspore_envs.core.errors import EnvFailure
from mindspore_envs.core.nests import Array

Sensors = dict[str, Array]

FIRST_PORT = 3001
NUM_ROBOTS = 10
SENSOR_SHAPES: dict[str, tuple[int, ...]] = {
    "angle": (),
    "curLapTime": (),
    "damage": (),
    "distFromStart": (),
    "distRaced": (),
    "fuel": (),
    "gear": (),
    "lastLapTime": (),
    "opponents": (36,),
    "racePos": (),
    "rpm": (),
    "speedX": (),
    "speedY": (),
    "speedZ": (),
    "track": (19,),
    "trackPos": (),
    "wheelSpinVel": (4,),
    "z": (),
}

# The greeting sets the range finders' angles, in degrees.
GREETING = f"SCR(init {' '.join(map(str, range(-90, 91, 10)))})".encode()
IDENTIFIED = b"***identified***"
RACE_OVER = (b"***restart***", b"***shutdown***")
RESTART = b"(meta 1)"

_GROUP = re.compile(rb"\((\w+) ([^()]*)\)")
_GROUPS = re.compile(rb"(?:\s*\(\w+ [^()]*\))+\s*")
_LARGEST = float(np.finfo(np.float32).max)


def action_packet(steer: float, throttle: float, brake: float, gear: int) -> bytes:
    """Nine digits give a float32 back exactly. A focus of 360 asks for no focus sensors."""
    pedals = f"(accel {throttle:.9g})(brake {brake:.9g})"
    return f"{pedals}(gear {gear})(steer {steer:.9g})(clutch 0)(focus 360)(meta 0)".encode()


def read_sensors(packet: bytes) -> Sensors:
    """Sensors that only some servers send are left out."""
    if not _GROUPS.fullmatch(packet):
        raise _malformed(packet, "it is not a list of sensors")
    groups = _GROUP.findall(packet)
    texts = dict(groups)
    if len(texts) < len(groups):
        raise _malformed(packet, "it names a sensor twice")
    sensors = {}
    for name, shape in SENSOR_SHAPES.items():
        try:
            values = [float(word) for word in texts.get(name.encode(), b"").split()]
        except ValueError:
            values = []
        if len(values) != math.prod(shape) or not all(abs(each) < _LARGEST for each in values):
            raise _malformed(packet, f"{name} must be {math.prod(shape)} finite number(s)")
        sensors[name] = np.array(values, np.float32).reshape(shape)
    return sensors


def _malformed(packet: bytes, why: str) -> EnvFailure:
    return EnvFailure(
        f"TORCS sent a malformed packet: {why}. Call reset to start a new race. "
        f"The packet was {packet!r:.1100}"
    )
