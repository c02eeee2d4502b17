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
    """The constants of `envs.Ant`.

    Attributes:
        forward_reward_weight: The weight of the forward velocity in the reward.
        ctrl_cost_weight: The weight of the action's sum of squares, which is a cost.
        contact_cost_weight: The weight of the contact forces' sum of squares, which is a cost.
        healthy_reward: The reward for each step in which the robot is healthy.
        main_body: The id or the name of the body whose velocity is paid.
        terminate_when_unhealthy: Whether the episode terminates when the robot is not healthy.
        healthy_z_range: The heights of the torso at which the robot is healthy.
        contact_force_range: The range to which contact forces are clipped, in the observation and
            in the cost.
        reset_noise_scale: The size of the noise on the first positions and velocities.
        exclude_current_positions_from_observation: Whether the observation leaves out how far the
            robot has travelled.
        include_cfrc_ext_in_observation: Whether the observation has the external forces on the
            bodies.

    Example:
        >>> config = envs.AntConfig(ctrl_cost_weight=0.25)
        >>> make(envs.Ant(config, jit=False)).config.ctrl_cost_weight
        0.25
    """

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
    """The state of `envs.Ant`, whose fields are the info keys of Gymnasium's task.

    Attributes:
        x_position: The robot's position along the x axis.
        y_position: Its position along the y axis.
        distance_from_origin: Its distance from the origin in that plane.
        x_velocity: Its mean velocity along the x axis in the last step.
        y_velocity: The same along the y axis.
        reward_forward: The part of the reward for moving forward.
        reward_ctrl: The part of the reward that is the action's cost, and so is not positive.
        reward_contact: The part of the reward that is the contacts' cost, and so is not positive.
        reward_survive: The part of the reward for staying healthy.

    Example:
        >>> env = make(envs.Ant(jit=False), 2, info={"x_velocity": float})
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
    reward_contact: float
    reward_survive: float


class Ant(Task[AntConfig, AntState]):
    """`Ant-v5`: a body on four legs, which is to walk forward.

    By default it observes 105 numbers: positions, velocities and contact forces. The action is 8
    torques in [-1, 1]. It is paid for its forward velocity and for staying healthy, less the costs
    of its action and contacts. The episode terminates when the torso leaves `healthy_z_range`.

    Example:
        >>> env = make(envs.Ant(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 105), (2, 8))
    """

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
