"""An arm of two links, whose tip is to touch a target."""

import math
from typing import Any

import numpy as np

from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.mujoco.base import (
    Task,
    TaskConfig,
    add_uniform,
    advance,
    distance,
    joined,
    squared,
    unbounded,
)


class ReacherConfig(TaskConfig):
    """The constants of `envs.Reacher`.

    Attributes:
        reward_dist_weight: The weight of the distance from the tip to the target.
        reward_control_weight: The weight of the action's sum of squares, which is a cost.

    Example:
        >>> config = envs.ReacherConfig(reward_dist_weight=2.0)
        >>> make(envs.Reacher(config, jit=False)).config.reward_dist_weight
        2.0
    """

    max_steps: int = 50
    frame_skip: int = 2
    reward_dist_weight: float = 1.0
    reward_control_weight: float = 1.0


class ReacherState(EnvState):
    """The state of `envs.Reacher`, whose fields are the info keys of Gymnasium's task.

    Attributes:
        reward_dist: The part of the reward that is the cost of the tip's distance from the target.
        reward_ctrl: The part of the reward that is the action's cost, and so is not positive.

    Example:
        >>> env = make(envs.Reacher(jit=False), 2, info={"reward_dist": float})
        >>> _ = env.reset()
        >>> env.step_with_info(env.action_space.sample())[3]["reward_dist"].shape
        (2,)
    """

    reward_dist: float
    reward_ctrl: float


class Reacher(Task[ReacherConfig, ReacherState]):
    """`Reacher-v5`: an arm of two links, whose tip is to touch a target.

    It observes 10 numbers: the angles' cosines and sines, the target's position, the joints' rates,
    and the offset from the target to the tip. The action is 2 torques in [-1, 1]. Each step costs
    that distance and the action. Only the time limit ends an episode.

    Example:
        >>> env = make(envs.Reacher(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 10), (2, 2))
    """

    xml_file = "reacher.xml"
    default_camera_config = {"trackbodyid": 0}
    observation_space = unbounded(10)

    def __init__(self, config: ReacherConfig | None = None, **more: Any) -> None:
        super().__init__(config, **more)
        self.tip, self.target = self.model.body("fingertip").id, self.model.body("target").id

    def reset(self, state: ReacherState, physics: Any, rng: Random) -> None:
        add_uniform(physics.qpos[:-2], 0.1, rng)
        add_uniform(physics.qvel[:-2], 0.005, rng)
        x = y = 1.0
        while math.hypot(x, y) >= 0.2:
            x, y = rng.uniform(-0.2, 0.2), rng.uniform(-0.2, 0.2)
        physics.qpos[-2], physics.qpos[-1] = x, y

    def step(
        self, state: ReacherState, physics: Any, action: Array, rng: Random
    ) -> tuple[float, bool]:
        config, xpos = self.config, physics.xpos
        advance(physics, action, config.frame_skip)
        state.reward_dist = -config.reward_dist_weight * distance(xpos[self.tip], xpos[self.target])
        state.reward_ctrl = -config.reward_control_weight * squared(physics.ctrl)
        return state.reward_dist + state.reward_ctrl, False

    def observe(self, state: ReacherState, physics: Any) -> Array:
        angles, gap = physics.qpos[:2], physics.xpos[self.tip] - physics.xpos[self.target]
        return joined((np.cos(angles), np.sin(angles), physics.qpos[2:], physics.qvel[:2], gap[:2]))
