"""Two poles on a cart, one upon the other, which are to be kept upright."""

from typing import Any

import numpy as np

from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.mujoco.base import (
    Task,
    TaskConfig,
    add_normal,
    add_uniform,
    advance,
    clipped,
    joined,
    unbounded,
)


class InvertedDoublePendulumConfig(TaskConfig):
    """The constants of `envs.InvertedDoublePendulum`.

    Attributes:
        healthy_reward: The reward for each step in which the tip is higher than 1.
        reset_noise_scale: The size of the noise on the first positions and velocities.

    Example:
        >>> config = envs.InvertedDoublePendulumConfig(healthy_reward=5.0)
        >>> make(envs.InvertedDoublePendulum(config, jit=False)).config.healthy_reward
        5.0
    """

    healthy_reward: float = 10.0
    reset_noise_scale: float = 0.1


class InvertedDoublePendulumState(EnvState):
    """The state of `envs.InvertedDoublePendulum`, whose fields are Gymnasium's info keys.

    Attributes:
        reward_survive: The part of the reward for keeping the tip up.
        distance_penalty: The part of the reward that is the cost of the tip's distance from the
            top, and so is not positive.
        velocity_penalty: The part of the reward that is the cost of the poles' speeds, and so is
            not positive.

    Example:
        >>> env = make(envs.InvertedDoublePendulum(jit=False), 2, info={"reward_survive": float})
        >>> _ = env.reset()
        >>> env.step_with_info(env.action_space.sample())[3]["reward_survive"].shape
        (2,)
    """

    reward_survive: float
    distance_penalty: float
    velocity_penalty: float


class InvertedDoublePendulum(Task[InvertedDoublePendulumConfig, InvertedDoublePendulumState]):
    """`InvertedDoublePendulum-v5`: two poles on a cart, one upon the other, to be kept upright.

    It observes 9 numbers: the cart's position, the angles' sines and cosines, the velocities, and
    the constraint force on the cart. The action is one force in [-1, 1]. It is paid for each step
    upright, less costs for the tip's distance from the top and for the poles' speeds. The episode
    terminates when the tip falls to a height of 1.

    Example:
        >>> env = make(envs.InvertedDoublePendulum(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 9), (2, 1))
    """

    xml_file = "inverted_double_pendulum.xml"
    observation_space = unbounded(9)

    def reset(self, state: InvertedDoublePendulumState, physics: Any, rng: Random) -> None:
        add_uniform(physics.qpos, self.config.reset_noise_scale, rng)
        add_normal(physics.qvel, self.config.reset_noise_scale, rng)

    def step(
        self, state: InvertedDoublePendulumState, physics: Any, action: Array, rng: Random
    ) -> tuple[float, bool]:
        advance(physics, action, self.config.frame_skip)
        x, height = physics.site_xpos[0, 0], physics.site_xpos[0, 2]
        state.reward_survive = self.config.healthy_reward * (height > 1)
        state.distance_penalty = -(0.01 * x**2 + (height - 2) ** 2)
        state.velocity_penalty = -(1e-3 * physics.qvel[1] ** 2 + 5e-3 * physics.qvel[2] ** 2)
        return state.reward_survive + state.distance_penalty + state.velocity_penalty, height <= 1

    def observe(self, state: InvertedDoublePendulumState, physics: Any) -> Array:
        qpos, qvel, force = physics.qpos, physics.qvel, physics.qfrc_constraint[:1]
        return joined(
            (
                qpos[:1],
                np.sin(qpos[1:]),
                np.cos(qpos[1:]),
                clipped(qvel, -10.0, 10.0),
                clipped(force, -10.0, 10.0),
            )
        )
