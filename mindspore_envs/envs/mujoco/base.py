"""What the tasks share. Their arithmetic is in loops, which compile far sooner than NumPy's."""

import math
import os
import warnings
from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.compiled.config import EnvConfig
from mindspore_envs.compiled.env import Config, State
from mindspore_envs.compiled.mujoco_env import CompiledMujoco
from mindspore_envs.compiled.mujoco_model import mujoco_package
from mindspore_envs.compiled.random import Random
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Array

Range = tuple[float, float]


class TaskConfig(EnvConfig):
    """The constants that all of Gymnasium's MuJoCo tasks have.

    Attributes:
        frame_skip: The number of MuJoCo's steps that each action lasts.
    """

    frame_skip: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("frame_skip", self.frame_skip)


class Task(CompiledMujoco[Config, State]):
    """The base of Gymnasium's tasks. An `xml_file` with no folder is one of Gymnasium's own."""

    xml_file: str

    def __init__(self, config: Config | None = None, *, xml_file: Any = None, **more: Any) -> None:
        mujoco_package()
        from gymnasium.envs.mujoco.mujoco_env import expand_model_path

        if xml_file is not None and "model" in more:
            raise ValueError("Give xml_file or model, and not both.")
        path = xml_file or self.model or self.xml_file
        if isinstance(path, str) and not os.path.isabs(path):
            path = expand_model_path(path)
        with warnings.catch_warnings():
            if path == expand_model_path(self.xml_file):  # A user cannot mend Gymnasium's files.
                warnings.filterwarnings("ignore", "MuJoCo: .* is deprecated")
            super().__init__(config, model=more.pop("model", path), **more)

    @property
    def render_fps(self) -> int:
        config: Any = self.config
        return max(1, round(1 / (self.model.opt.timestep * config.frame_skip)))


def unbounded(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float64)


def advance(physics: Any, action: Array, frame_skip: int) -> float:
    """Apply the action for `frame_skip` steps of MuJoCo, and return the seconds that passed."""
    for index in range(len(action)):
        physics.ctrl[index] = action[index]
    physics.step(frame_skip)
    return physics.model.opt.timestep * frame_skip


def add_uniform(values: Array, scale: float, rng: Random) -> None:
    for index in range(len(values)):
        values[index] += rng.uniform(-scale, scale)


def add_normal(values: Array, scale: float, rng: Random) -> None:
    for index in range(len(values)):
        values[index] += scale * rng.normal()


def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def clipped(values: Array, low: float, high: float) -> Array:
    result = np.empty(len(values))
    for index in range(len(values)):
        result[index] = clip(values[index], low, high)
    return result


def squared(values: Array) -> float:
    """Return the sum of the squares."""
    total = 0.0
    for value in values:
        total += value * value
    return total


def distance(here: Array, there: Array) -> float:
    return math.sqrt(
        (here[0] - there[0]) ** 2 + (here[1] - there[1]) ** 2 + (here[2] - there[2]) ** 2
    )


def of_bodies(values: Array, is_included: bool) -> Array:
    """Flatten a table of bodies without the world's row, or return nothing if it is left out."""
    return values.ravel()[values.shape[1] if is_included else values.size :]


def joined(parts: tuple[Array, ...]) -> Array:
    size = 0
    for part in parts:
        size += len(part)
    result, at = np.empty(size), 0
    for part in parts:
        for value in part:
            result[at] = value
            at += 1
    return result
