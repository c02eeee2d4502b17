"""The human figure lying down, which is to get up."""

import math
from typing import Any

from mindspore_envs.compiled.random import Random
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.mujoco.base import Range, Task, advance, clip, squared
from mindspore_envs.envs.mujoco.humanoid import BodyConfig, BodyState, Humanoid


class HumanoidStandupConfig(BodyConfig):
    """The constants of `envs.HumanoidStandup`.

    Attributes:
        uph_cost_weight: It has no effect. Gymnasium takes it, and does not use it either.
        impact_cost_weight: The weight of the contact forces' sum of squares, which is a cost.
        impact_cost_range: The range to which that cost is clipped.

    Example:
        >>> config = envs.HumanoidStandupConfig(ctrl_cost_weight=0.25)
        >>> make(envs.HumanoidStandup(config, jit=False)).config.ctrl_cost_weight
        0.25
    """

    uph_cost_weight: float = 1.0
    impact_cost_weight: float = 5e-7
    impact_cost_range: Range = (-math.inf, 10.0)


class HumanoidStandupState(BodyState):
    """The state of `envs.HumanoidStandup`, whose fields are the info keys of Gymnasium's task.

    Attributes:
        z_distance_from_origin: The torso's height above where the model puts it.
        reward_linup: The part of the reward for the torso's height.
        reward_quadctrl: The part of the reward that is the action's cost, and so is not positive.
        reward_impact: The part of the reward that is the contacts' cost, and so is not positive.

    Example:
        >>> env = make(envs.HumanoidStandup(jit=False), 2, info={"reward_linup": float})
        >>> _ = env.reset()
        >>> env.step_with_info(env.action_space.sample())[3]["reward_linup"].shape
        (2,)
    """

    z_distance_from_origin: float
    reward_linup: float
    reward_quadctrl: float
    reward_impact: float


class HumanoidStandup(Humanoid, Task[HumanoidStandupConfig, HumanoidStandupState]):
    """`HumanoidStandup-v5`: a human figure lying down, which is to get up.

    The observation and the action are those of `envs.Humanoid`. Each step pays 1 and the torso's
    height divided by MuJoCo's timestep, less the costs of the action and the contacts. Only the
    time limit ends an episode.

    Example:
        >>> env = make(envs.HumanoidStandup(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 348), (2, 17))
    """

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
