"""The racing game TORCS, driven over the SCR protocol."""

import sys

if sys.platform != "linux":
    raise ImportError("TORCS runs only on Linux. On this system, use a Linux container.")

from mindspore_envs.envs.torcs.env import Torcs

__all__ = ["Torcs"]
