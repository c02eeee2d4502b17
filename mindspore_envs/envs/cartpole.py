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
    position: float
    velocity: float
    angle: float
    spin: float


class CartPole(CompiledEnv[CartPoleConfig, CartPoleState]):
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
