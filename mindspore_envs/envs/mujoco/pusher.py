"""An arm that is to push a cylinder to a goal."""

import math
from typing import Any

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


class PusherConfig(TaskConfig):
    """The constants of `envs.Pusher`.

    Attributes:
        reward_near_weight: The weight of the distance from the arm's tip to the cylinder.
        reward_dist_weight: The weight of the distance from the cylinder to the goal.
        reward_control_weight: The weight of the action's sum of squares, which is a cost.

    Example:
        >>> config = envs.PusherConfig(reward_near_weight=0.25)
        >>> make(envs.Pusher(config, jit=False)).config.reward_near_weight
        0.25
    """

    max_steps: int = 100
    reward_near_weight: float = 0.5
    reward_dist_weight: float = 1.0
    reward_control_weight: float = 0.1


class PusherState(EnvState):
    """The state of `envs.Pusher`, whose fields are the info keys of Gymnasium's task.

    Attributes:
        reward_dist: The part of the reward that is the cost of the cylinder's distance from the
            goal.
        reward_ctrl: The part of the reward that is the action's cost, and so is not positive.
        reward_near: The part of the reward that is the cost of the tip's distance from the
            cylinder.

    Example:
        >>> env = make(envs.Pusher(jit=False), 2, info={"reward_dist": float})
        >>> _ = env.reset()
        >>> env.step_with_info(env.action_space.sample())[3]["reward_dist"].shape
        (2,)
    """

    reward_dist: float
    reward_ctrl: float
    reward_near: float


class Pusher(Task[PusherConfig, PusherState]):
    """`Pusher-v5`: an arm that is to push a cylinder to a goal.

    It observes 23 numbers: the joints' angles and rates, and the positions of its tip, the cylinder
    and the goal. The action is 7 torques in [-2, 2]. Each step costs the distances from the tip to
    the cylinder and from there to the goal, and the action. Only the time limit ends an episode.

    Example:
        >>> env = make(envs.Pusher(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 23), (2, 7))
    """

    xml_file = "pusher_v5.xml"
    default_camera_config = {"trackbodyid": -1, "distance": 4.0}
    observation_space = unbounded(23)

    def __init__(self, config: PusherConfig | None = None, **more: Any) -> None:
        super().__init__(config, **more)
        self.bodies = tuple(self.model.body(name).id for name in ("tips_arm", "object", "goal"))

    def reset(self, state: PusherState, physics: Any, rng: Random) -> None:
        add_uniform(physics.qvel[:-4], 0.005, rng)
        x = y = 0.0
        while math.hypot(x, y) <= 0.17:
            x, y = rng.uniform(-0.3, 0.0), rng.uniform(-0.2, 0.2)
        qpos = physics.qpos
        qpos[-4], qpos[-3], qpos[-2], qpos[-1] = x, y, 0.0, 0.0

    def positions(self, physics: Any) -> tuple[Array, Array, Array]:
        tip, cylinder, goal = self.bodies
        return physics.xpos[tip], physics.xpos[cylinder], physics.xpos[goal]

    def step(
        self, state: PusherState, physics: Any, action: Array, rng: Random
    ) -> tuple[float, bool]:
        config = self.config
        advance(physics, action, config.frame_skip)
        tip, cylinder, goal = self.positions(physics)
        state.reward_near = -config.reward_near_weight * distance(cylinder, tip)
        state.reward_dist = -config.reward_dist_weight * distance(cylinder, goal)
        state.reward_ctrl = -config.reward_control_weight * squared(physics.ctrl)
        return state.reward_dist + state.reward_ctrl + state.reward_near, False

    def observe(self, state: PusherState, physics: Any) -> Array:
        tip, cylinder, goal = self.positions(physics)
        return joined((physics.qpos[:7], physics.qvel[:7], tip, cylinder, goal))
