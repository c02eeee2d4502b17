"""Two hanging links with a motor at the elbow (Sutton and Barto, 1998, section 11.3)."""

import math

import numpy as np
from gymnasium import spaces

from mindspore_envs.compiled.config import EnvConfig
from mindspore_envs.compiled.env import CompiledEnv
from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.drawing import BLUE, DARK, ORANGE, Canvas
from mindspore_envs.envs.pendulum import wrapped

Motion = tuple[float, float, float, float]


class AcrobotConfig(EnvConfig):
    """The constants of `envs.Acrobot`.

    Attributes:
        gravity: The acceleration of gravity.
        dt: The seconds that a step lasts.
        max_shoulder_spin: The limit on the upper link's angular speed, in radians a second.
        max_elbow_spin: The same for the elbow.

    Example:
        >>> config = envs.AcrobotConfig(gravity=1.6)
        >>> make(envs.Acrobot(config, jit=False)).config.gravity
        1.6
    """

    max_steps: int = 500
    gravity: float = 9.8
    dt: float = 0.2
    max_shoulder_spin: float = 4 * math.pi
    max_elbow_spin: float = 9 * math.pi


class AcrobotState(EnvState):
    """The state of `envs.Acrobot`.

    Attributes:
        shoulder: The upper link's angle from straight down, in radians.
        elbow: The lower link's angle from the upper one.
        shoulder_spin: The rate of `shoulder`.
        elbow_spin: The rate of `elbow`.

    Example:
        >>> env = make(envs.Acrobot(jit=False), 2)
        >>> _ = env.reset()
        >>> env.get_state()["state.elbow"].shape
        (2,)
    """

    shoulder: float
    elbow: float
    shoulder_spin: float
    elbow_spin: float


def _moved(at: Motion, rate: Motion, time: float) -> Motion:
    return (
        at[0] + time * rate[0],
        at[1] + time * rate[1],
        at[2] + time * rate[2],
        at[3] + time * rate[3],
    )


class Acrobot(CompiledEnv[AcrobotConfig, AcrobotState]):
    """`Acrobot-v1`: two hanging links, whose tip is to be swung up by a motor at the elbow.

    The observation is six float32 numbers: the cosine and sine of each angle, and then their rates.
    The actions 0, 1 and 2 are torques of -1, 0 and 1. Each step pays -1, until the tip rises one
    link's length above the shoulder, which pays 0 and terminates the episode. Each link has unit
    mass, length and moment of inertia, and its weight at its middle.

    Example:
        >>> env = make(envs.Acrobot(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 6), (2,))
    """

    action_space = spaces.Discrete(3)
    render_fps = 15

    @property
    def observation_space(self) -> spaces.Box:
        high = np.array(
            [1, 1, 1, 1, self.config.max_shoulder_spin, self.config.max_elbow_spin], "f"
        )
        return spaces.Box(-high, high)

    def reset(self, state: AcrobotState, rng: Random) -> None:
        state.shoulder, state.elbow = rng.uniform(-0.1, 0.1), rng.uniform(-0.1, 0.1)
        state.shoulder_spin, state.elbow_spin = rng.uniform(-0.1, 0.1), rng.uniform(-0.1, 0.1)

    def _rate(self, motion: Motion, torque: float) -> Motion:
        shoulder, elbow, shoulder_spin, elbow_spin = motion
        sin, cos, shoulder_sin = math.sin(elbow), math.cos(elbow), math.sin(shoulder)
        inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
        weight = 0.5 * self.config.gravity * (shoulder_sin * cos + math.cos(shoulder) * sin)
        on_shoulder = sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin) - weight
        on_shoulder -= 1.5 * self.config.gravity * shoulder_sin
        on_elbow = torque - 0.5 * sin * shoulder_spin**2 - weight
        inverse = 1 / (1.25 * inertia - coupling**2)
        return (
            shoulder_spin,
            elbow_spin,
            inverse * (1.25 * on_shoulder - coupling * on_elbow),
            inverse * (inertia * on_elbow - coupling * on_shoulder),
        )

    def step(self, state: AcrobotState, action: int, rng: Random) -> tuple[float, bool]:
        """Advance the motion by one step of fourth-order Runge-Kutta."""
        config, torque, dt = self.config, action - 1.0, self.config.dt
        start = state.shoulder, state.elbow, state.shoulder_spin, state.elbow_spin
        first = self._rate(start, torque)
        second = self._rate(_moved(start, first, dt / 2), torque)
        third = self._rate(_moved(start, second, dt / 2), torque)
        fourth = self._rate(_moved(start, third, dt), torque)
        end = _moved(
            start, _moved(_moved(_moved(first, second, 2.0), third, 2.0), fourth, 1.0), dt / 6
        )
        state.shoulder, state.elbow = wrapped(end[0]), wrapped(end[1])
        state.shoulder_spin = min(max(end[2], -config.max_shoulder_spin), config.max_shoulder_spin)
        state.elbow_spin = min(max(end[3], -config.max_elbow_spin), config.max_elbow_spin)
        is_up = -math.cos(state.shoulder) - math.cos(state.shoulder + state.elbow) > 1
        return 0.0 if is_up else -1.0, is_up

    def observe(self, state: AcrobotState) -> tuple[float, ...]:
        shoulder = math.cos(state.shoulder), math.sin(state.shoulder)
        elbow = math.cos(state.elbow), math.sin(state.elbow)
        return shoulder + elbow + (state.shoulder_spin, state.elbow_spin)

    def render(self, state: AcrobotState) -> Array:
        canvas, outer = Canvas(6.6), state.shoulder + state.elbow
        x, y = math.sin(state.shoulder), -math.cos(state.shoulder)
        canvas.rod((-2.2, 1), (2.2, 1), 0.01, DARK)
        canvas.rod((0, 0), (x, y), 0.08, BLUE)
        canvas.rod((x, y), (x + math.sin(outer), y - math.cos(outer)), 0.08, ORANGE)
        return canvas.image
