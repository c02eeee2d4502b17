"""The class that an author of a compiled MuJoCo task fills in."""

import abc
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Generic

import numpy as np
from gymnasium import spaces

from mindspore_envs.compiled.env import CompiledEnv, Config, State
from mindspore_envs.compiled.mujoco_model import load_model
from mindspore_envs.compiled.random import Random
from mindspore_envs.core.arguments import whole_number

# Hidden from type checkers, which would hold a task's methods to the signatures without `physics`.
_Base: Any = CompiledEnv


class CompiledMujoco(_Base, Generic[Config, State]):
    """A `CompiledEnv` whose methods also take `physics`, the instance's MuJoCo simulation.

    `physics` has the arrays and the named views of an `MjData`, the model as `physics.model`, and
    the methods `step`, `forward`, `reset`, `ray`, `jac_site`, `jac_body`, `jac_geom` and
    `contact_force`. The task may also call MuJoCo's `mju_` functions of vectors, quaternions and
    matrices. The action space is by default the actuators' control range.

    Args:
        config: The config class's defaults if left out.
        model: An `MjModel`, or the path of an MJCF, URDF or `.mjb` file, in place of the class's
            `model`. Once the environment is built, `self.model` is a read-only copy.
        per_instance: The values of the model that each instance has for itself, such as
            `("body_mass", "opt.gravity")`, in place of the class's `per_instance`.
        width: This and the other arguments of rendering are those of Gymnasium's `MujocoEnv`.
        changes: `jit`, and fields of the config to replace.
    """

    config: Config
    model: Any = None
    per_instance: Sequence[str] = ()
    default_camera_config: Mapping[str, Any] | None = None
    _rendering: dict[str, Any]

    def __init__(
        self,
        config: Config | None = None,
        *,
        model: Any = None,
        per_instance: Sequence[str] | None = None,
        width: int = 480,
        height: int = 480,
        camera_id: int | None = None,
        camera_name: str | None = None,
        default_camera_config: Mapping[str, Any] | None = None,
        max_geom: int = 1000,
        visual_options: Mapping[int, bool] | None = None,
        **changes: Any,
    ) -> None:
        super().__init__(config, **changes)
        self.model = load_model(self.model if model is None else model, type(self).__name__)
        names = self.per_instance if per_instance is None else per_instance
        self.per_instance = (names,) if isinstance(names, str) else tuple(names)
        if camera_id is not None and camera_name is not None:
            raise ValueError("Give camera_id or camera_name, and not both.")
        camera = self.default_camera_config
        self._rendering = {
            "default_cam_config": camera
            if default_camera_config is None
            else default_camera_config,
            "width": whole_number("width", width),
            "height": whole_number("height", height),
            "max_geom": whole_number("max_geom", max_geom),
            "camera_id": camera_id,
            "camera_name": camera_name,
            "visual_options": dict(visual_options or {}),
        }

    @functools.cached_property
    def action_space(self) -> spaces.Box:
        if not self.model.nu:
            raise ValueError(
                f"{type(self).__name__}'s model has no actuators, so there is no default "
                "action_space. A URDF file has none. Add some to the model, or define action_space "
                "and apply forces through physics.qfrc_applied."
            )
        ranges = self.model.actuator_ctrlrange
        bounds = np.where(ranges[:, :1] < ranges[:, 1:], ranges, (-np.inf, np.inf))
        low, high = bounds.astype(np.float32).T
        return spaces.Box(low, high)

    @abc.abstractmethod
    def reset(self, state: State, physics: Any, rng: Random) -> None:
        """Set up an episode. `physics` starts at the model's defaults, and `forward` follows."""

    @abc.abstractmethod
    def step(self, state: State, physics: Any, action: Any, rng: Random) -> tuple[Any, ...]:
        """Set `physics.ctrl`, call `physics.step`, and return `(reward, terminated)`."""

    @abc.abstractmethod
    def observe(self, state: State, physics: Any) -> Any:
        """Return a number, a tuple of numbers or an array, or for a Dict space a dict of those."""


def rendering_of(env: CompiledMujoco[Any, Any]) -> dict[str, Any]:
    """The arguments for Gymnasium's `MujocoRenderer`."""
    return env._rendering
