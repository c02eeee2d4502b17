"""One leg in a plane, which is to hop forward."""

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
    add_uniform,
    advance,
    clipped,
    joined,
    squared,
    unbounded,
)


class PlanarConfig(TaskConfig):
    """The constants that the hopper and the walker share.

    Attributes:
        forward_reward_weight: The weight of the forward velocity in the reward.
        ctrl_cost_weight: The weight of the action's sum of squares, which is a cost.
        healthy_reward: The reward for each step in which the robot is healthy.
        terminate_when_unhealthy: Whether the episode terminates when the robot is not healthy.
        healthy_z_range: The heights of the torso at which the robot is healthy.
        healthy_angle_range: The angles of the torso, in radians, at which the robot is healthy.
        reset_noise_scale: The size of the noise on the first positions and velocities.
        exclude_current_positions_from_observation: Whether the observation leaves out how far the
            robot has travelled.
    """

    frame_skip: int = 4
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 1e-3
    healthy_reward: float = 1.0
    terminate_when_unhealthy: bool = True
    healthy_z_range: Range = (0.7, math.inf)
    healthy_angle_range: Range = (-0.2, 0.2)
    reset_noise_scale: float = 5e-3
    exclude_current_positions_from_observation: bool = True


class HopperConfig(PlanarConfig):
    """The constants of `envs.Hopper`.

    Attributes:
        healthy_state_range: The range in which every angle and velocity must lie for the robot to
            be healthy.

    Example:
        >>> config = envs.HopperConfig(ctrl_cost_weight=0.25)
        >>> make(envs.Hopper(config, jit=False)).config.ctrl_cost_weight
        0.25
    """

    healthy_state_range: Range = (-100.0, 100.0)


class HopperState(EnvState):
    """The state of `envs.Hopper` and `envs.Walker2d`, whose fields are Gymnasium's info keys.

    Attributes:
        x_position: The robot's position along the x axis.
        z_distance_from_origin: The torso's height above where the model puts it.
        x_velocity: Its mean velocity along the x axis in the last step.
        reward_forward: The part of the reward for moving forward.
        reward_ctrl: The part of the reward that is the action's cost, and so is not positive.
        reward_survive: The part of the reward for staying healthy.

    Example:
        >>> env = make(envs.Hopper(jit=False), 2, info={"x_velocity": float})
        >>> _ = env.reset()
        >>> env.step_with_info(env.action_space.sample())[3]["x_velocity"].shape
        (2,)
    """

    x_position: float
    z_distance_from_origin: float
    x_velocity: float
    reward_forward: float
    reward_ctrl: float
    reward_survive: float


class Hopper(Task[HopperConfig, HopperState]):
    """`Hopper-v5`: one leg in a plane, which is to hop forward.

    By default it observes 11 positions and velocities, of which the velocities are clipped to
    [-10, 10]. The action is 3 torques in [-1, 1]. It is paid for its forward velocity and for
    staying healthy, less the cost of its action. The episode terminates when it leaves one of the
    config's healthy ranges.

    Example:
        >>> env = make(envs.Hopper(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 11), (2, 3))
    """

    xml_file = "hopper.xml"
    default_camera_config = {
        "trackbodyid": 2,
        "distance": 3.0,
        "lookat": (0, 0, 1.15),
        "elevation": -20.0,
    }

    @property
    def observation_space(self) -> spaces.Box:
        skipped = self.config.exclude_current_positions_from_observation
        return unbounded(self.model.nq - skipped + self.model.nv)

    def reset(self, state: HopperState, physics: Any, rng: Random) -> None:
        add_uniform(physics.qpos, self.config.reset_noise_scale, rng)
        add_uniform(physics.qvel, self.config.reset_noise_scale, rng)

    def is_upright(self, physics: Any) -> bool:
        heights, angles = self.config.healthy_z_range, self.config.healthy_angle_range
        return heights[0] < physics.qpos[1] < heights[1] and angles[0] < physics.qpos[2] < angles[1]

    def is_healthy(self, physics: Any) -> bool:
        low, high = self.config.healthy_state_range
        for value in joined((physics.qpos[2:], physics.qvel)):
            if not low < value < high:
                return False
        return self.is_upright(physics)

    def step(
        self, state: HopperState, physics: Any, action: Array, rng: Random
    ) -> tuple[float, bool]:
        config, before = self.config, physics.qpos[0]
        seconds = advance(physics, action, config.frame_skip)
        state.x_position = physics.qpos[0]
        state.z_distance_from_origin = physics.qpos[1] - self.model.qpos0[1]
        state.x_velocity = (state.x_position - before) / seconds
        is_healthy = self.is_healthy(physics)
        state.reward_forward = config.forward_reward_weight * state.x_velocity
        state.reward_survive = config.healthy_reward * is_healthy
        state.reward_ctrl = -config.ctrl_cost_weight * squared(physics.ctrl)
        is_over = config.terminate_when_unhealthy and not is_healthy
        return state.reward_forward + state.reward_survive + state.reward_ctrl, is_over

    def observe(self, state: HopperState, physics: Any) -> Array:
        skipped = int(self.config.exclude_current_positions_from_observation)
        return joined((physics.qpos[skipped:], clipped(physics.qvel, -10.0, 10.0)))
