"""Two legs in a plane, which are to walk forward. The rules are the hopper's."""

from typing import Any

from mindspore_envs.envs.mujoco.base import Range, Task
from mindspore_envs.envs.mujoco.hopper import Hopper, HopperState, PlanarConfig


class Walker2dConfig(PlanarConfig):
    """The constants of `envs.Walker2d`.

    Example:
        >>> config = envs.Walker2dConfig(ctrl_cost_weight=0.25)
        >>> make(envs.Walker2d(config, jit=False)).config.ctrl_cost_weight
        0.25
    """

    healthy_z_range: Range = (0.8, 2.0)
    healthy_angle_range: Range = (-1.0, 1.0)


class Walker2d(Hopper, Task[Walker2dConfig, HopperState]):
    """`Walker2d-v5`: two legs in a plane, which are to walk forward.

    By default it observes 17 positions and velocities, and the action is 6 torques in [-1, 1]. The
    rules are those of `envs.Hopper`, except that only the torso's height and angle decide whether
    it is healthy. The state is an `envs.HopperState`.

    Example:
        >>> env = make(envs.Walker2d(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 17), (2, 6))
    """

    xml_file = "walker2d_v5.xml"
    default_camera_config = {
        "trackbodyid": 2,
        "distance": 4.0,
        "lookat": (0, 0, 1.15),
        "elevation": -20.0,
    }

    def is_healthy(self, physics: Any) -> bool:
        return self.is_upright(physics)
