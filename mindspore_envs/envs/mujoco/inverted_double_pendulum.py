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
    healthy_reward: float = 10.0
    reset_noise_scale: float = 0.1


class InvertedDoublePendulumState(EnvState):
    reward_survive: float
    distance_penalty: float
    velocity_penalty: float


class InvertedDoublePendulum(Task[InvertedDoublePendulumConfig, InvertedDoublePendulumState]):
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
