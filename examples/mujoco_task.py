"""PPO on a MuJoCo task of one's own: slide a crate of unknown mass and friction onto a mark."""

import math
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces
from ppo import argument_parser, parse, run

from mindspore_envs import CompiledMujoco, EnvConfig, EnvState, Random

XML = """
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <light pos="0 0 4"/>
    <!-- A contact has the greater friction of its two geoms, so the crate's counts. -->
    <geom type="plane" size="3 3 1" friction="0" rgba="0.8 0.8 0.8 1"/>
    <body name="crate" pos="0 0 0.1">
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint name="y" type="slide" axis="0 1 0"/>
      <joint type="slide" axis="0 0 1"/>
      <geom name="crate" type="box" size="0.1 0.1 0.1" mass="1" rgba="0.8 0.4 0.1 1"/>
    </body>
    <body mocap="true"><site type="cylinder" size="0.2 0.002" rgba="0.1 0.7 0.2 1"/></body>
  </worldbody>
  <actuator>
    <motor joint="x" gear="20" ctrlrange="-1 1"/>
    <motor joint="y" gear="20" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
"""


class CrateConfig(EnvConfig):
    max_steps: int = 50
    masses: tuple[float, float] = (0.5, 2.0)
    frictions: tuple[float, float] = (0.1, 0.6)


class Crate(CompiledMujoco[CrateConfig, EnvState]):
    """The mark is a mocap body, so MuJoCo holds all of the state."""

    model = mujoco.MjModel.from_xml_string(XML)
    per_instance = ("body_mass", "geom_friction")
    default_camera_config = {"distance": 3.5, "elevation": -50}  # noqa: RUF012
    observation_space = spaces.Box(-np.inf, np.inf, (4,))

    def __init__(self, config: CrateConfig | None = None, **more: Any) -> None:
        super().__init__(config, **more)
        self.body, self.geom = self.model.body("crate").id, self.model.geom("crate").id

    def reset(self, state: EnvState, physics: Any, rng: Random) -> None:
        physics.model.body_mass[self.body] = rng.uniform(*self.config.masses)
        physics.model.geom_friction[self.geom, 0] = rng.uniform(*self.config.frictions)
        angle = rng.uniform(-math.pi, math.pi)
        physics.mocap_pos[0, 0], physics.mocap_pos[0, 1] = math.cos(angle), math.sin(angle)

    def step(self, state: EnvState, physics: Any, action: Any, rng: Random) -> tuple[float, bool]:
        physics.ctrl[:] = action
        physics.step(4)
        x, y, _, _ = self.observe(state, physics)
        return -math.hypot(x, y), False

    def observe(self, state: EnvState, physics: Any) -> tuple[float, ...]:
        mark, place, speed = physics.mocap_pos[0], physics.qpos, physics.qvel
        return mark[0] - place[0], mark[1] - place[1], speed[0] / 4, speed[1] / 4


def main() -> None:
    """A crate that is left alone scores -50."""
    run(parse(argument_parser(__doc__), env=Crate, steps=100_000, gamma=0.95))


if __name__ == "__main__":
    main()
