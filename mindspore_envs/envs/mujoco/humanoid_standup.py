"""The human figure lying down, which is to get up."""

import math
from typing import Any

from mindspore_envs.compiled.random import Random
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.mujoco.base import Range, Task, advance, clip, squared
from mindspore_envs.envs.mujoco.humanoid import BodyConfig, BodyState, Humanoid


class HumanoidStandupConfig(BodyConfig):
    uph_cost_weight: float = 1.0  # Gymnasium takes it, and does not use it either.
    impact_cost_weight: float = 5e-7
    impact_cost_range: Range = (-math.inf, 10.0)


class HumanoidStandupState(BodyState):
    z_distance_from_origin: float
    reward_linup: float
    reward_quadctrl: float
    reward_impact: float


class HumanoidStandup(Humanoid, Task[HumanoidStandupConfig, HumanoidStandupState]):
    xml_file = "humanoidstandup.xml"
    default_camera_config = {
        "trackbodyid": 1,
        "distance": 4.0,
        "lookat": (0, 0, 0.8925),
        "elevation": -20.0,
    }

    def step(self, state: Any, physics: Any, action: Array, rng: Random) -> tuple[float, bool]:
        config: Any = self.config
        advance(physics, action, config.frame_skip)
        self.report(state, physics)
        state.z_distance_from_origin = physics.qpos[2] - self.model.qpos0[2]
        impact_cost = config.impact_cost_weight * squared(physics.cfrc_ext.ravel())
        state.reward_linup = physics.qpos[2] / physics.model.opt.timestep
        state.reward_quadctrl = -config.ctrl_cost_weight * squared(physics.ctrl)
        state.reward_impact = -clip(impact_cost, *config.impact_cost_range)
        return state.reward_linup + state.reward_quadctrl + state.reward_impact + 1, False
