"""A human figure, which is to walk forward."""

import math
from typing import Any

from gymnasium import spaces

from mindspore_envs.compiled.env import resize_fields
from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.mujoco.base import (
    Range,
    Task,
    TaskConfig,
    add_uniform,
    advance,
    clip,
    joined,
    of_bodies,
    squared,
    unbounded,
)


class BodyConfig(TaskConfig):
    """The constants that the two humanoid tasks share.

    Attributes:
        ctrl_cost_weight: The weight of the action's sum of squares, which is a cost.
        reset_noise_scale: The size of the noise on the first positions and velocities.
        exclude_current_positions_from_observation: Whether the observation leaves out how far the
            robot has travelled.
        include_cinert_in_observation: Whether the observation has the bodies' inertias.
        include_cvel_in_observation: Whether the observation has the bodies' velocities.
        include_qfrc_actuator_in_observation: Whether the observation has the actuators' forces.
        include_cfrc_ext_in_observation: Whether the observation has the external forces on the
            bodies.
    """

    ctrl_cost_weight: float = 0.1
    reset_noise_scale: float = 1e-2
    exclude_current_positions_from_observation: bool = True
    include_cinert_in_observation: bool = True
    include_cvel_in_observation: bool = True
    include_qfrc_actuator_in_observation: bool = True
    include_cfrc_ext_in_observation: bool = True


class HumanoidConfig(BodyConfig):
    """The constants of `envs.Humanoid`.

    Attributes:
        forward_reward_weight: The weight of the forward velocity in the reward.
        contact_cost_weight: The weight of the contact forces' sum of squares, which is a cost.
        contact_cost_range: The range to which the contact cost is clipped.
        healthy_reward: The reward for each step in which the robot is healthy.
        terminate_when_unhealthy: Whether the episode terminates when the robot is not healthy.
        healthy_z_range: The heights of the torso at which the robot is healthy.

    Example:
        >>> config = envs.HumanoidConfig(ctrl_cost_weight=0.25)
        >>> make(envs.Humanoid(config, jit=False)).config.ctrl_cost_weight
        0.25
    """

    forward_reward_weight: float = 1.25
    contact_cost_weight: float = 5e-7
    contact_cost_range: Range = (-math.inf, 10.0)
    healthy_reward: float = 5.0
    terminate_when_unhealthy: bool = True
    healthy_z_range: Range = (1.0, 2.0)


class BodyState(EnvState):
    """The fields that the two humanoid tasks share.

    Attributes:
        x_position: The robot's position along the x axis.
        y_position: Its position along the y axis.
        tendon_length: Each tendon's length, float64 of shape `(ntendon,)`.
        tendon_velocity: The rate of `tendon_length`, in the same form.
    """

    x_position: float
    y_position: float
    tendon_length: Array
    tendon_velocity: Array


class HumanoidState(BodyState):
    """The state of `envs.Humanoid`, whose fields are the info keys of Gymnasium's task.

    Attributes:
        distance_from_origin: The robot's horizontal distance from the origin.
        x_velocity: The mean velocity of its centre of mass along the x axis in the last step.
        y_velocity: The same along the y axis.
        reward_forward: The part of the reward for moving forward.
        reward_ctrl: The part of the reward that is the action's cost, and so is not positive.
        reward_contact: The part of the reward that is the contacts' cost, and so is not positive.
        reward_survive: The part of the reward for staying healthy.

    Example:
        >>> env = make(envs.Humanoid(jit=False), 2, info={"x_velocity": float})
        >>> _ = env.reset()
        >>> env.step_with_info(env.action_space.sample())[3]["x_velocity"].shape
        (2,)
    """

    distance_from_origin: float
    x_velocity: float
    y_velocity: float
    reward_forward: float
    reward_ctrl: float
    reward_contact: float
    reward_survive: float


def centre_of_mass(physics: Any) -> tuple[float, float]:
    x = y = total = 0.0
    for body, mass in enumerate(physics.model.body_mass):
        x += mass * physics.xipos[body, 0]
        y += mass * physics.xipos[body, 1]
        total += mass
    return x / total, y / total


class Humanoid(Task[HumanoidConfig, HumanoidState]):
    """`Humanoid-v5`: a human figure, which is to walk forward.

    By default it observes 348 numbers: positions, velocities, inertias and forces. The action is 17
    torques in [-0.4, 0.4]. It is paid for its forward velocity and for staying healthy, less the
    costs of its action and contacts. The episode terminates when the torso leaves
    `healthy_z_range`.

    Example:
        >>> env = make(envs.Humanoid(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 348), (2, 17))
    """

    xml_file = "humanoid.xml"
    default_camera_config = {
        "trackbodyid": 1,
        "distance": 4.0,
        "lookat": (0, 0, 2.0),
        "elevation": -20.0,
    }

    def __init__(self, config: HumanoidConfig | None = None, **more: Any) -> None:
        super().__init__(config, **more)
        resize_fields(self, tendon_length=self.model.ntendon, tendon_velocity=self.model.ntendon)

    @property
    def observation_space(self) -> spaces.Box:
        config, model = self.config, self.model
        size = model.nq - 2 * config.exclude_current_positions_from_observation + model.nv
        size += (model.nv - 6) * config.include_qfrc_actuator_in_observation
        for_each_body = 10 * config.include_cinert_in_observation
        for_each_body += 6 * config.include_cvel_in_observation
        for_each_body += 6 * config.include_cfrc_ext_in_observation
        return unbounded(size + (model.nbody - 1) * for_each_body)

    def reset(self, state: HumanoidState, physics: Any, rng: Random) -> None:
        add_uniform(physics.qpos, self.config.reset_noise_scale, rng)
        add_uniform(physics.qvel, self.config.reset_noise_scale, rng)

    def report(self, state: BodyState, physics: Any) -> None:
        state.x_position, state.y_position = physics.qpos[0], physics.qpos[1]
        for index in range(len(state.tendon_length)):
            state.tendon_length[index] = physics.ten_length[index]
            state.tendon_velocity[index] = physics.ten_velocity[index]

    def step(
        self, state: HumanoidState, physics: Any, action: Array, rng: Random
    ) -> tuple[float, bool]:
        config, before = self.config, centre_of_mass(physics)
        seconds = advance(physics, action, config.frame_skip)
        x, y = centre_of_mass(physics)
        self.report(state, physics)
        state.distance_from_origin = math.hypot(state.x_position, state.y_position)
        state.x_velocity, state.y_velocity = (x - before[0]) / seconds, (y - before[1]) / seconds
        is_healthy = config.healthy_z_range[0] < physics.qpos[2] < config.healthy_z_range[1]
        contact_cost = config.contact_cost_weight * squared(physics.cfrc_ext.ravel())
        state.reward_forward = config.forward_reward_weight * state.x_velocity
        state.reward_survive = config.healthy_reward * is_healthy
        state.reward_ctrl = -config.ctrl_cost_weight * squared(physics.ctrl)
        state.reward_contact = -clip(contact_cost, *config.contact_cost_range)
        costs = state.reward_ctrl + state.reward_contact
        is_over = config.terminate_when_unhealthy and not is_healthy
        return state.reward_forward + state.reward_survive + costs, is_over

    def observe(self, state: HumanoidState, physics: Any) -> Array:
        config = self.config
        unactuated = 6 if config.include_qfrc_actuator_in_observation else len(physics.qvel)
        parts = (
            physics.qpos[2 * config.exclude_current_positions_from_observation :],
            physics.qvel,
            of_bodies(physics.cinert, config.include_cinert_in_observation),
            of_bodies(physics.cvel, config.include_cvel_in_observation),
            physics.qfrc_actuator[unactuated:],
            of_bodies(physics.cfrc_ext, config.include_cfrc_ext_in_observation),
        )
        return joined(parts)
