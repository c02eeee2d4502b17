"""A pole balanced on a cart (Barto, Sutton and Anderson, 1983)."""

import math

import numpy as np
from gymnasium import spaces

from mindspore_envs.compiled.config import EnvConfig
from mindspore_envs.compiled.env import CompiledEnv
from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.drawing import BLUE, DARK, ORANGE, Canvas


class CartPoleConfig(EnvConfig):
    """The constants of `envs.CartPole`.

    Attributes:
        gravity: The acceleration of gravity.
        cart_mass: The cart's mass.
        pole_mass: The pole's mass.
        half_length: Half the pole's length.
        force: The force of a push.
        dt: The seconds that a step lasts.
        max_position: The distance from the centre beyond which the episode terminates.
        max_angle: The angle from upright, in radians, beyond which the episode terminates.
        sutton_barto_reward: Whether to pay -1 for a fall and 0 otherwise, in place of 1 a step.

    Example:
        >>> config = envs.CartPoleConfig(gravity=1.6)
        >>> make(envs.CartPole(config, jit=False)).config.gravity
        1.6
    """

    max_steps: int = 500
    gravity: float = 9.8
    cart_mass: float = 1.0
    pole_mass: float = 0.1
    half_length: float = 0.5
    force: float = 10.0
    dt: float = 0.02
    max_position: float = 2.4
    max_angle: float = 12 * math.tau / 360
    sutton_barto_reward: bool = False


class CartPoleState(EnvState):
    """The state of `envs.CartPole`.

    Attributes:
        position: The cart's distance to the right of the centre.
        velocity: The rate of `position`.
        angle: The pole's angle to the right of upright, in radians.
        spin: The rate of `angle`.

    Example:
        >>> env = make(envs.CartPole(jit=False), 2)
        >>> _ = env.reset()
        >>> env.get_state()["state.angle"].shape
        (2,)
    """

    position: float
    velocity: float
    angle: float
    spin: float


class CartPole(CompiledEnv[CartPoleConfig, CartPoleState]):
    """`CartPole-v1`: a pole that is to be kept upright on a cart.

    The observation is four float32 numbers, which are the fields of the state in order. Action 0
    pushes the cart left, and 1 pushes it right. Each step pays 1, and the episode terminates when
    the pole tilts or the cart strays too far. `CartPole-v0` is the same with `max_steps=200`.

    Example:
        >>> env = make(envs.CartPole(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 4), (2,))
    """

    action_space = spaces.Discrete(2)
    render_fps = 50

    @property
    def observation_space(self) -> spaces.Box:
        high = np.array([self.config.max_position, np.inf, self.config.max_angle, np.inf], "f")
        return spaces.Box(-2 * high, 2 * high)

    def reset(self, state: CartPoleState, rng: Random) -> None:
        state.position, state.velocity = rng.uniform(-0.05, 0.05), rng.uniform(-0.05, 0.05)
        state.angle, state.spin = rng.uniform(-0.05, 0.05), rng.uniform(-0.05, 0.05)

    def step(self, state: CartPoleState, action: int, rng: Random) -> tuple[float, bool]:
        config = self.config
        per_mass = 1 / (config.cart_mass + config.pole_mass)
        pole_share = config.pole_mass * per_mass
        sin, cos = math.sin(state.angle), math.cos(state.angle)
        push = (config.force if action else -config.force) * per_mass
        push += pole_share * config.half_length * state.spin**2 * sin
        turn = (config.gravity * sin - push * cos) / (
            config.half_length * (4 / 3 - pole_share * cos**2)
        )
        state.position += config.dt * state.velocity
        state.velocity += config.dt * (push - pole_share * config.half_length * turn * cos)
        state.angle += config.dt * state.spin
        state.spin += config.dt * turn
        fell = abs(state.position) > config.max_position or abs(state.angle) > config.max_angle
        return (-1.0 if fell else 0.0) if config.sutton_barto_reward else 1.0, fell

    def observe(self, state: CartPoleState) -> tuple[float, ...]:
        return state.position, state.velocity, state.angle, state.spin

    def render(self, state: CartPoleState) -> Array:
        x, length, edge = state.position, 2 * self.config.half_length, self.config.max_position
        canvas = Canvas(2.3 * edge, (0, length / 2))
        tip = x + length * math.sin(state.angle), length * math.cos(state.angle)
        canvas.rod((-edge, 0), (edge, 0), 0.01, DARK)
        canvas.rod((x - 0.15, 0), (x + 0.15, 0), 0.12, BLUE)
        canvas.rod((x, 0), tip, 0.04, ORANGE)
        return canvas.image
