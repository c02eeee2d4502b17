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
    frame_skip: int = 2
    reset_noise_scale: float = 0.01


class InvertedPendulumState(EnvState):
    reward_survive: int


class InvertedPendulum(Task[InvertedPendulumConfig, InvertedPendulumState]):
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
