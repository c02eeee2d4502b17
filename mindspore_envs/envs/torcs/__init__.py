"""The racing game TORCS, driven over the SCR protocol."""

from mindspore_envs.envs.torcs.env import Torcs

__all__ = ["Torcs"]
