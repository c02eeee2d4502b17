"""A car too weak to climb out of its valley at one go (Moore, 1990)."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.compiled.config import EnvConfig
from mindspore_envs.compiled.env import CompiledEnv
from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.drawing import BLUE, DARK, ORANGE, Canvas

_LEFT_WALL, _RIGHT_WALL, _MAX_SPEED = -1.2, 0.6, 0.07


class MountainCarConfig(EnvConfig):
    """The constants of `envs.MountainCar`.

    Attributes:
        force: The change of velocity that one step at full throttle gives.
        gravity: The change of velocity that one step on the steepest slope gives.
        goal_position: The position of the flag.
        goal_velocity: The least velocity with which the car must pass the flag.

    Example:
        >>> config = envs.MountainCarConfig(force=0.002)
        >>> make(envs.MountainCar(config, jit=False)).config.force
        0.002
    """

    max_steps: int = 200
    force: float = 0.001
    gravity: float = 0.0025
    goal_position: float = 0.5
    goal_velocity: float = 0.0


class MountainCarState(EnvState):
    """The state of `envs.MountainCar` and `envs.MountainCarContinuous`.

    Attributes:
        position: The car's position, from -1.2 to 0.6.
        velocity: Its change in a step, from -0.07 to 0.07.

    Example:
        >>> env = make(envs.MountainCar(jit=False), 2)
        >>> _ = env.reset()
        >>> env.get_state()["state.position"].shape
        (2,)
    """

    position: float
    velocity: float


class MountainCar(CompiledEnv[MountainCarConfig, MountainCarState]):
    """`MountainCar-v0`: a weak car that must rock to and fro to climb out of a valley.

    The observation is its float32 position and velocity. The actions 0, 1 and 2 drive left, coast,
    and drive right. Each step pays -1, and the episode terminates at the flag.

    Example:
        >>> env = make(envs.MountainCar(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 2), (2,))
    """

    observation_space = spaces.Box(
        np.array([_LEFT_WALL, -_MAX_SPEED], "f"), np.array([_RIGHT_WALL, _MAX_SPEED], "f")
    )
    action_space: Any = spaces.Discrete(3)

    def reset(self, state: MountainCarState, rng: Random) -> None:
        state.position = rng.uniform(-0.6, -0.4)

    def step(self, state: MountainCarState, action: Any, rng: Random) -> tuple[float, bool]:
        return -1.0, self.drive(state, action - 1.0)

    def drive(self, state: MountainCarState, throttle: float) -> bool:
        """Move the car by one step, and return whether it has arrived."""
        config = self.config
        pull = throttle * config.force - config.gravity * math.cos(3 * state.position)
        velocity = min(max(state.velocity + pull, -_MAX_SPEED), _MAX_SPEED)
        state.position = min(max(state.position + velocity, _LEFT_WALL), _RIGHT_WALL)
        state.velocity = max(velocity, 0.0) if state.position == _LEFT_WALL else velocity
        return state.position >= config.goal_position and state.velocity >= config.goal_velocity

    def observe(self, state: MountainCarState) -> tuple[float, ...]:
        return state.position, state.velocity

    def render(self, state: MountainCarState) -> Array:
        canvas, goal = Canvas(1.9, (-0.3, 0.08)), self.config.goal_position
        foot = 0.4 * math.sin(3 * goal)
        canvas.fill(0.4 * np.sin(3 * canvas.x) - canvas.y, DARK)
        canvas.rod((goal, foot), (goal, foot + 0.18), 0.008, ORANGE)
        slope = math.atan(1.2 * math.cos(3 * state.position))
        x, y = state.position, 0.4 * math.sin(3 * state.position)
        canvas.disc((x - 0.05 * math.sin(slope), y + 0.05 * math.cos(slope)), 0.05, BLUE)
        return canvas.image
