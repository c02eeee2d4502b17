"""A pole on a cart, which is to be kept upright."""

from typing import Any

from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.mujoco.base import (
    Task,
    TaskConfig,
    add_uniform,
    advance,
    joined,
    unbounded,
)


class InvertedPendulumConfig(TaskConfig):
    """The constants of `envs.InvertedPendulum`.

    Attributes:
        reset_noise_scale: The size of the noise on the first positions and velocities.

    Example:
        >>> config = envs.InvertedPendulumConfig(reset_noise_scale=0.1)
        >>> make(envs.InvertedPendulum(config, jit=False)).config.reset_noise_scale
        0.1
    """

    frame_skip: int = 2
    reset_noise_scale: float = 0.01


class InvertedPendulumState(EnvState):
    """The state of `envs.InvertedPendulum`, whose field is the info key of Gymnasium's task.

    Attributes:
        reward_survive: The last step's reward, 1 or 0.

    Example:
        >>> env = make(envs.InvertedPendulum(jit=False), 2, info={"reward_survive": float})
        >>> _ = env.reset()
        >>> env.step_with_info(env.action_space.sample())[3]["reward_survive"].shape
        (2,)
    """

    reward_survive: int


class InvertedPendulum(Task[InvertedPendulumConfig, InvertedPendulumState]):
    """`InvertedPendulum-v5`: a pole on a cart, which is to be kept upright.

    It observes the cart's position, the pole's angle, and their rates. The action is one force in
    [-3, 3]. Each step pays 1, until the pole tilts by more than 0.2 radians, which pays 0 and
    terminates the episode.

    Example:
        >>> env = make(envs.InvertedPendulum(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 4), (2, 1))
    """

    xml_file = "inverted_pendulum.xml"
    default_camera_config = {"trackbodyid": 0, "distance": 2.04}
    observation_space = unbounded(4)

    def reset(self, state: InvertedPendulumState, physics: Any, rng: Random) -> None:
        add_uniform(physics.qpos, self.config.reset_noise_scale, rng)
        add_uniform(physics.qvel, self.config.reset_noise_scale, rng)

    def step(
        self, state: InvertedPendulumState, physics: Any, action: Array, rng: Random
    ) -> tuple[float, bool]:
        advance(physics, action, self.config.frame_skip)
        has_fallen = abs(physics.qpos[1]) > 0.2
        state.reward_survive = int(not has_fallen)
        return float(state.reward_survive), has_fallen

    def observe(self, state: InvertedPendulumState, physics: Any) -> Array:
        return joined((physics.qpos, physics.qvel))
