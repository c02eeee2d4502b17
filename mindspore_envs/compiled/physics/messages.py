"""Sorting what MuJoCo says into faults, and warnings from which it recovers."""

import logging
import re

from mindspore_envs.compiled.mujoco_model import mujoco_package
from mindspore_envs.compiled.physics.library import LISTENER

# It is in each of the warnings after which MuJoCo discards the state or the controls.
UNSTABLE = "simulation is unstable"
_log = logging.getLogger("mindspore_envs")


class Messages:
    """Hears the messages of one batch, on whichever thread MuJoCo gives them.

    Attributes:
        listener: The function that a trap calls.
        faults: By instance, the first error or instability that nobody has dealt with yet.
    """

    def __init__(self) -> None:
        self.faults: dict[int, str] = {}
        self._logged: set[str] = set()
        self._warning = int(mujoco_package().mjtLogLevel.mjLOG_WARNING)
        self.listener = LISTENER(self._is_harmless)

    def _is_harmless(self, row: int, level: int, message: bytes) -> bool:
        text = message.decode(errors="replace").strip()
        if level > self._warning or UNSTABLE in text:
            self.faults.setdefault(row, text)
            return False
        kind = re.sub(r"[-+]?\d[\d.e+-]*", "", text)
        if kind not in self._logged:
            self._logged.add(kind)
            _log.warning("MuJoCo warns of instance %d, and goes on: %s", row, text)
        return True
