"""A chain of links in a fluid, which is to swim forward."""

import math
from typing import Any

from gymnasium import spaces

from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.mujoco.base import (
    Task,
    TaskConfig,
    add_uniform,
    advance,
    joined,
    squared,
    unbounded,
)


class SwimmerConfig(TaskConfig):
    frame_skip: int = 4
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 1e-4
    reset_noise_scale: float = 0.1
    exclude_current_positions_from_observation: bool = True


class SwimmerState(EnvState):
    x_position: float
    y_position: float
    distance_from_origin: float
    x_velocity: float
    y_velocity: float
    reward_forward: float
    reward_ctrl: float


class Swimmer(Task[SwimmerConfig, SwimmerState]):
    xml_file = "swimmer.xml"

    @property
    def observation_space(self) -> spaces.Box:
        skipped = 2 * self.config.exclude_current_positions_from_observation
        return unbounded(self.model.nq - skipped + self.model.nv)

    def reset(self, state: SwimmerState, physics: Any, rng: Random) -> None:
        add_uniform(physics.qpos, self.config.reset_noise_scale, rng)
        add_uniform(physics.qvel, self.config.reset_noise_scale, rng)

    def step(
        self, state: SwimmerState, physics: Any, action: Array, rng: Random
    ) -> tuple[float, bool]:
        config, qpos = self.config, physics.qpos
        x, y = qpos[0], qpos[1]
        seconds = advance(physics, action, config.frame_skip)
        state.x_position, state.y_position = qpos[0], qpos[1]
        state.distance_from_origin = math.hypot(qpos[0], qpos[1])
        state.x_velocity, state.y_velocity = (qpos[0] - x) / seconds, (qpos[1] - y) / seconds
        state.reward_forward = config.forward_reward_weight * state.x_velocity
        state.reward_ctrl = -config.ctrl_cost_weight * squared(physics.ctrl)
        return state.reward_forward + state.reward_ctrl, False

    def observe(self, state: SwimmerState, physics: Any) -> Array:
        skipped = 2 * self.config.exclude_current_positions_from_observation
        return joined((physics.qpos[skipped:], physics.qvel))
