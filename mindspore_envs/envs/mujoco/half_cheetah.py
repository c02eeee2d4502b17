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
    """The constants of `envs.HalfCheetah`.

    Attributes:
        forward_reward_weight: The weight of the forward velocity in the reward.
        ctrl_cost_weight: The weight of the action's sum of squares, which is a cost.
        reset_noise_scale: The size of the noise on the first positions and velocities.
        exclude_current_positions_from_observation: Whether the observation leaves out how far the
            robot has travelled.

    Example:
        >>> config = envs.HalfCheetahConfig(ctrl_cost_weight=0.25)
        >>> make(envs.HalfCheetah(config, jit=False)).config.ctrl_cost_weight
        0.25
    """

    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 0.1
    reset_noise_scale: float = 0.1
    exclude_current_positions_from_observation: bool = True


class HalfCheetahState(EnvState):
    """The state of `envs.HalfCheetah`, whose fields are the info keys of Gymnasium's task.

    Attributes:
        x_position: The robot's position along the x axis.
        x_velocity: Its mean velocity along the x axis in the last step.
        reward_forward: The part of the reward for moving forward.
        reward_ctrl: The part of the reward that is the action's cost, and so is not positive.

    Example:
        >>> env = make(envs.HalfCheetah(jit=False), 2, info={"x_velocity": float})
        >>> _ = env.reset()
        >>> env.step_with_info(env.action_space.sample())[3]["x_velocity"].shape
        (2,)
    """

    x_position: float
    x_velocity: float
    reward_forward: float
    reward_ctrl: float


class HalfCheetah(Task[HalfCheetahConfig, HalfCheetahState]):
    """`HalfCheetah-v5`: a cat-like body in a plane, which is to run forward.

    By default it observes 17 positions and velocities. The action is 6 torques in [-1, 1]. It is
    paid for its forward velocity, less the cost of its action. Only the time limit ends an episode.

    Example:
        >>> env = make(envs.HalfCheetah(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 17), (2, 6))
    """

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
