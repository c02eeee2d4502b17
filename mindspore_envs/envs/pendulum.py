"""A pendulum to be swung up and held by a weak motor."""

import math

import numpy as np
from gymnasium import spaces

from mindspore_envs.compiled.config import EnvConfig
from mindspore_envs.compiled.env import CompiledEnv
from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.drawing import DARK, ORANGE, Canvas


class PendulumConfig(EnvConfig):
    """The constants of `envs.Pendulum`.

    Attributes:
        g: The acceleration of gravity.
        mass: The rod's mass.
        length: The rod's length.
        dt: The seconds that a step lasts.
        max_spin: The limit on the angular speed, in radians a second.
        max_torque: The limit on the action.

    Example:
        >>> config = envs.PendulumConfig(g=1.6)
        >>> make(envs.Pendulum(config, jit=False)).config.g
        1.6
    """

    max_steps: int = 200
    g: float = 10.0
    mass: float = 1.0
    length: float = 1.0
    dt: float = 0.05
    max_spin: float = 8.0
    max_torque: float = 2.0


class PendulumState(EnvState):
    """The state of `envs.Pendulum`.

    Attributes:
        angle: The angle from upright, in radians. It is not wrapped.
        spin: The rate of `angle`.

    Example:
        >>> env = make(envs.Pendulum(jit=False), 2)
        >>> _ = env.reset()
        >>> env.get_state()["state.angle"].shape
        (2,)
    """

    angle: float
    spin: float


def wrapped(angle: float) -> float:
    """Return the same angle in [-pi, pi]. It avoids a remainder, which would not be vectorised."""
    return angle - math.tau * np.rint(angle * (1 / math.tau))


class Pendulum(CompiledEnv[PendulumConfig, PendulumState]):
    """`Pendulum-v1`: a pendulum that is to be swung up and held by a weak motor.

    The observation is three float32 numbers: the angle's cosine and sine, and its rate. The action
    is one float32 torque. Each step costs `angle**2 + 0.1 * spin**2 + 0.001 * torque**2`, with the
    angle in [-pi, pi]. Only the time limit ends an episode.

    Example:
        >>> env = make(envs.Pendulum(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 3), (2, 1))
    """

    @property
    def observation_space(self) -> spaces.Box:
        high = np.array([1, 1, self.config.max_spin], np.float32)
        return spaces.Box(-high, high)

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-self.config.max_torque, self.config.max_torque, (1,))

    def reset(self, state: PendulumState, rng: Random) -> None:
        state.angle, state.spin = rng.uniform(-math.pi, math.pi), rng.uniform(-1.0, 1.0)

    def step(self, state: PendulumState, action: Array, rng: Random) -> tuple[float, bool]:
        config = self.config
        torque = min(max(float(action[0]), -config.max_torque), config.max_torque)
        cost = wrapped(state.angle) ** 2 + 0.1 * state.spin**2 + 0.001 * torque**2
        turn = 1.5 * config.g / config.length * math.sin(state.angle)
        turn += 3 / (config.mass * config.length**2) * torque
        state.spin = min(max(state.spin + config.dt * turn, -config.max_spin), config.max_spin)
        state.angle += config.dt * state.spin
        return -cost, False

    def observe(self, state: PendulumState) -> tuple[float, ...]:
        return math.cos(state.angle), math.sin(state.angle), state.spin

    def render(self, state: PendulumState) -> Array:
        canvas = Canvas(3.6)
        canvas.rod((0, 0), (-math.sin(state.angle), math.cos(state.angle)), 0.08, ORANGE)
        canvas.disc((0, 0), 0.04, DARK)
        return canvas.image
