"""A cat-like body in a plane, which is to run forward."""

from typing import Any

from gymnasium import spaces

from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.mujoco.base import (
    Task,
    TaskConfig,
    add_normal,
    add_uniform,
    advance,
    joined,
    squared,
    unbounded,
)


class HalfCheetahConfig(TaskConfig):
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 0.1
    reset_noise_scale: float = 0.1
    exclude_current_positions_from_observation: bool = True


class HalfCheetahState(EnvState):
    x_position: float
    x_velocity: float
    reward_forward: float
    reward_ctrl: float


class HalfCheetah(Task[HalfCheetahConfig, HalfCheetahState]):
    xml_file = "half_cheetah.xml"
    default_camera_config = {"distance": 4.0}

    @property
    def observation_space(self) -> spaces.Box:
        skipped = self.config.exclude_current_positions_from_observation
        return unbounded(self.model.nq - skipped + self.model.nv)

    def reset(self, state: HalfCheetahState, physics: Any, rng: Random) -> None:
        add_uniform(physics.qpos, self.config.reset_noise_scale, rng)
        add_normal(physics.qvel, self.config.reset_noise_scale, rng)

    def step(
        self, state: HalfCheetahState, physics: Any, action: Array, rng: Random
    ) -> tuple[float, bool]:
        config, before = self.config, physics.qpos[0]
        seconds = advance(physics, action, config.frame_skip)
        state.x_position = physics.qpos[0]
        state.x_velocity = (state.x_position - before) / seconds
        state.reward_forward = config.forward_reward_weight * state.x_velocity
        state.reward_ctrl = -config.ctrl_cost_weight * squared(physics.ctrl)
        return state.reward_forward + state.reward_ctrl, False

    def observe(self, state: HalfCheetahState, physics: Any) -> Array:
        skipped = int(self.config.exclude_current_positions_from_observation)
        return joined((physics.qpos[skipped:], physics.qvel))
