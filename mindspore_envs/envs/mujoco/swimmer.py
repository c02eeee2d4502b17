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
    """The constants of `envs.Swimmer`.

    Attributes:
        forward_reward_weight: The weight of the forward velocity in the reward.
        ctrl_cost_weight: The weight of the action's sum of squares, which is a cost.
        reset_noise_scale: The size of the noise on the first positions and velocities.
        exclude_current_positions_from_observation: Whether the observation leaves out how far the
            robot has travelled.

    Example:
        >>> config = envs.SwimmerConfig(ctrl_cost_weight=0.25)
        >>> make(envs.Swimmer(config, jit=False)).config.ctrl_cost_weight
        0.25
    """

    frame_skip: int = 4
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 1e-4
    reset_noise_scale: float = 0.1
    exclude_current_positions_from_observation: bool = True


class SwimmerState(EnvState):
    """The state of `envs.Swimmer`, whose fields are the info keys of Gymnasium's task.

    Attributes:
        x_position: The robot's position along the x axis.
        y_position: Its position along the y axis.
        distance_from_origin: Its distance from the origin in that plane.
        x_velocity: Its mean velocity along the x axis in the last step.
        y_velocity: The same along the y axis.
        reward_forward: The part of the reward for moving forward.
        reward_ctrl: The part of the reward that is the action's cost, and so is not positive.

    Example:
        >>> env = make(envs.Swimmer(jit=False), 2, info={"x_velocity": float})
        >>> _ = env.reset()
        >>> env.step_with_info(env.action_space.sample())[3]["x_velocity"].shape
        (2,)
    """

    x_position: float
    y_position: float
    distance_from_origin: float
    x_velocity: float
    y_velocity: float
    reward_forward: float
    reward_ctrl: float


class Swimmer(Task[SwimmerConfig, SwimmerState]):
    """`Swimmer-v5`: a chain of three links in a fluid, which is to swim forward.

    By default it observes 8 angles and velocities. The action is 2 torques in [-1, 1]. It is paid
    for its forward velocity, less the cost of its action. Only the time limit ends an episode.

    Example:
        >>> env = make(envs.Swimmer(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 8), (2, 2))
    """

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
