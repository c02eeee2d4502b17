"""Two legs in a plane, which are to walk forward. The rules are the hopper's."""

from typing import Any

from mindspore_envs.envs.mujoco.base import Range, Task
from mindspore_envs.envs.mujoco.hopper import Hopper, HopperState, PlanarConfig


class Walker2dConfig(PlanarConfig):
    healthy_z_range: Range = (0.8, 2.0)
    healthy_angle_range: Range = (-1.0, 1.0)


class Walker2d(Hopper, Task[Walker2dConfig, HopperState]):
    xml_file = "walker2d_v5.xml"
    default_camera_config = {
        "trackbodyid": 2,
        "distance": 4.0,
        "lookat": (0, 0, 1.15),
        "elevation": -20.0,
    }

    def is_healthy(self, physics: Any) -> bool:
        return self.is_upright(physics)
