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

    Subclass `CompiledMujoco[MyConfig, MyState]`, give it a `model` and an `observation_space`, and
    write `reset`, `step` and `observe`. An optional `render(state, physics)` gets an `MjData`, and
    replaces Gymnasium's renderer, which the arguments from `width` to `visual_options` are for. It
    needs the `compiled` and `mujoco` extras.

    Args:
        config: An instance of its `EnvConfig` class; by default, one with that class's defaults.
        model: An `MjModel`, or the path of an MJCF, URDF or `.mjb` file, in place of the class's
            `model`.
        per_instance: The names of the model's values that each instance has for itself, in place of
            the class's `per_instance`.
        width: The width of a rendered frame, in pixels.
        height: Its height.
        camera_id: The id of the model's camera to render from.
        camera_name: The name of that camera, in place of its id and of the class's `camera_name`.
        default_camera_config: Attributes of the free camera, such as `{"distance": 4.0}`, in place
            of the class's `default_camera_config`.
        max_geom: The most geoms that a rendered scene may hold.
        visual_options: A flag for any of MuJoCo's `mjtVisFlag`.
        changes: `jit`, as for `CompiledEnv`, and fields of the config to replace.

    Attributes:
        model: On the class, the model or its path. Once the task is built, it is a read-only copy
            of the model as loaded, with an `MjModel`'s arrays and named views. MuJoCo's own
            functions do not take it.
        per_instance: The model's values that each instance has for itself, such as
            `("body_mass", "opt.gravity")`. Change them through `physics.model` or
            `Environment.set_attr`. They outlive episodes.
        action_space: By default, a float32 Box of shape `(model.nu,)` with the actuators' control
            ranges.

    Raises:
        FileNotFoundError: There is no file at the model's path.
        ValueError: The model cannot be loaded, or both `camera_id` and `camera_name` are given.
        ImportError: MuJoCo is not installed.

    Example:
        >>> import mujoco
        >>> XML = (
        ...     '<mujoco><worldbody><body><joint name="x" type="slide" axis="1 0 0"/>'
        ...     '<geom size="0.1"/></body></worldbody>'
        ...     '<actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>'
        ... )
        >>> class Slide(CompiledMujoco[EnvConfig, EnvState]):
        ...     model = mujoco.MjModel.from_xml_string(XML)
        ...     observation_space = spaces.Box(-np.inf, np.inf, (2,))
        ...
        ...     def reset(self, state, physics, rng):
        ...         physics.qpos[0] = rng.uniform(-1.0, 1.0)
        ...
        ...     def step(self, state, physics, action, rng):
        ...         physics.ctrl[:] = action
        ...         physics.step(5)
        ...         return -abs(physics.qpos[0]), False
        ...
        ...     def observe(self, state, physics):
        ...         return physics.qpos[0], physics.qvel[0]
        >>> env = make(Slide(jit=False), 2)  # Leave jit out to compile it.
        >>> _ = env.reset()
        >>> speed = env.step([[-1.0], [1.0]])[0][:, 1]
        >>> (speed > 0).tolist()
        [False, True]
    """

    config: Config
    model: Any = None
    per_instance: Sequence[str] = ()
    camera_name: str | None = None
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
        if camera_id is None and camera_name is None:
            camera_name = self.camera_name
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
        """Set up one instance for a new episode. A subclass must define this.

        Args:
            state: The instance's `EnvState`, to change in place.
            physics: The instance's simulation, which starts at the model's defaults. The library
                calls `physics.forward` afterwards.
            rng: The instance's `Random`.

        Example:
            >>> class Tilted(envs.InvertedPendulum):
            ...     def reset(self, state, physics, rng):
            ...         physics.joint("hinge").qpos = 0.125
            >>> make(Tilted(jit=False)).reset().tolist()
            [0.0, 0.125, 0.0, 0.0]
        """

    @abc.abstractmethod
    def step(self, state: State, physics: Any, action: Any, rng: Random) -> tuple[Any, ...]:
        """Set `physics.ctrl`, call `physics.step`, and pay the reward. A subclass must define this.

        Args:
            state: The instance's `EnvState`, to change in place.
            physics: The instance's simulation.
            action: One instance's action; by default, a float32 array of shape `(model.nu,)`.
            rng: The instance's `Random`.

        Returns:
            `(reward, terminated)`, a number and a flag, or `(reward, terminated, truncated)`.

        Example:
            >>> class PushCost(envs.InvertedPendulum):
            ...     def step(self, state, physics, action, rng):
            ...         reward, fell = super().step(state, physics, action, rng)
            ...         return reward - action[0] ** 2, fell
            >>> env = make(PushCost(jit=False))
            >>> _ = env.reset()
            >>> float(env.step([0.5])[1])
            0.75
        """

    @abc.abstractmethod
    def observe(self, state: State, physics: Any) -> Any:
        """Say what the agent sees of one instance. A subclass must define this.

        Args:
            state: The instance's `EnvState`.
            physics: The instance's simulation.

        Returns:
            A number, a tuple of numbers or an array, in the shape of `observation_space`. For a
            Dict space it is a dict of those.

        Example:
            >>> class PositionsOnly(envs.InvertedPendulum):
            ...     observation_space = spaces.Box(-np.inf, np.inf, (2,))
            ...
            ...     def observe(self, state, physics):
            ...         return physics.qpos
            >>> make(PositionsOnly(jit=False), 3).reset().shape
            (3, 2)
        """


def rendering_of(env: CompiledMujoco[Any, Any]) -> dict[str, Any]:
    """Return the task's arguments for Gymnasium's `MujocoRenderer`."""
    return env._rendering
