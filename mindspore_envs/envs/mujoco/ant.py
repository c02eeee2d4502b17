"""A body on four legs, which is to walk forward."""

import math
from typing import Any

from gymnasium import spaces

from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.mujoco.base import (
    Range,
    Task,
    TaskConfig,
    add_normal,
    add_uniform,
    advance,
    clipped,
    joined,
    of_bodies,
    squared,
    unbounded,
)


class AntConfig(TaskConfig):
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 0.5
    contact_cost_weight: float = 5e-4
    healthy_reward: float = 1.0
    main_body: int | str = 1
    terminate_when_unhealthy: bool = True
    healthy_z_range: Range = (0.2, 1.0)
    contact_force_range: Range = (-1.0, 1.0)
    reset_noise_scale: float = 0.1
    exclude_current_positions_from_observation: bool = True
    include_cfrc_ext_in_observation: bool = True


class AntState(EnvState):
    x_position: float
    y_position: float
    distance_from_origin: float
    x_velocity: float
    y_velocity: float
    reward_forward: float
    reward_ctrl: float
    reward_contact: float
    reward_survive: float


class Ant(Task[AntConfig, AntState]):
    xml_file = "ant.xml"
    default_camera_config = {"distance": 4.0}

    def __init__(self, config: AntConfig | None = None, **more: Any) -> None:
        super().__init__(config, **more)
        self.torso = self.model.body(self.config.main_body).id

    @property
    def observation_space(self) -> spaces.Box:
        config, model = self.config, self.model
        skipped = 2 * config.exclude_current_positions_from_observation
        forces = 6 * (model.nbody - 1) * config.include_cfrc_ext_in_observation
        return unbounded(model.nq - skipped + model.nv + forces)

    def reset(self, state: AntState, physics: Any, rng: Random) -> None:
        add_uniform(physics.qpos, self.config.reset_noise_scale, rng)
        add_normal(physics.qvel, self.config.reset_noise_scale, rng)

    def step(self, state: AntState, physics: Any, action: Array, rng: Random) -> tuple[float, bool]:
        config, qpos, torso = self.config, physics.qpos, physics.xpos[self.torso]
        x, y = torso[0], torso[1]
        seconds = advance(physics, action, config.frame_skip)
        state.x_position, state.y_position = qpos[0], qpos[1]
        state.distance_from_origin = math.hypot(qpos[0], qpos[1])
        state.x_velocity, state.y_velocity = (torso[0] - x) / seconds, (torso[1] - y) / seconds
        is_healthy = config.healthy_z_range[0] <= qpos[2] <= config.healthy_z_range[1]
        forces = clipped(physics.cfrc_ext.ravel(), *config.contact_force_range)
        state.reward_forward = config.forward_reward_weight * state.x_velocity
        state.reward_survive = config.healthy_reward * is_healthy
        state.reward_ctrl = -config.ctrl_cost_weight * squared(physics.ctrl)
        state.reward_contact = -config.contact_cost_weight * squared(forces)
        costs = state.reward_ctrl + state.reward_contact
        is_over = config.terminate_when_unhealthy and not is_healthy
        return state.reward_forward + state.reward_survive + costs, is_over

    def observe(self, state: AntState, physics: Any) -> Array:
        config = self.config
        qpos = physics.qpos[2 * config.exclude_current_positions_from_observation :]
        forces = of_bodies(physics.cfrc_ext, config.include_cfrc_ext_in_observation)
        return joined((qpos, physics.qvel, clipped(forces, *config.contact_force_range)))
