"""The mountain car with a throttle, which pays for arriving and charges for fuel."""

from typing import Any

from gymnasium import spaces

from mindspore_envs.compiled.env import CompiledEnv
from mindspore_envs.compiled.random import Random
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.mountain_car import (
    MountainCar,
    MountainCarConfig,
    MountainCarState,
)


class MountainCarContinuousConfig(MountainCarConfig):
    """The constants of `envs.MountainCarContinuous`.

    Example:
        >>> config = envs.MountainCarContinuousConfig(force=0.002)
        >>> make(envs.MountainCarContinuous(config, jit=False)).config.force
        0.002
    """

    max_steps: int = 999
    force: float = 0.0015
    goal_position: float = 0.45


class MountainCarContinuous(MountainCar, CompiledEnv[MountainCarContinuousConfig, Any]):
    """`MountainCarContinuous-v0`: the task of `envs.MountainCar` with a throttle.

    The action is one float32 number in [-1, 1]. Each step costs a tenth of its square, and arriving
    pays 100. The state is an `envs.MountainCarState`.

    Example:
        >>> env = make(envs.MountainCarContinuous(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 2), (2, 1))
    """

    action_space = spaces.Box(-1, 1, (1,))

    def step(self, state: MountainCarState, action: Array, rng: Random) -> tuple[float, bool]:
        throttle = float(action[0])
        has_arrived = self.drive(state, min(max(throttle, -1.0), 1.0))
        return (100.0 if has_arrived else 0.0) - 0.1 * throttle**2, has_arrived
