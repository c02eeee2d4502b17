"""Rendering an instance, with Gymnasium's renderer and a model of its own."""

import copy
import functools
import operator
from collections.abc import Mapping
from typing import Any

from mindspore_envs.compiled.mujoco_env import CompiledMujoco, rendering_of
from mindspore_envs.compiled.mujoco_model import mujoco_package, source_of, warning_in_python
from mindspore_envs.core.nests import Array


class Drawing:
    def __init__(self, env: CompiledMujoco[Any, Any]) -> None:
        self._settings, self._model = rendering_of(env), copy.copy(source_of(env.model))
        self.data = mujoco_package().MjData(self._model)
        screen = self._model.vis.global_
        screen.offwidth = max(screen.offwidth, self._settings["width"])
        screen.offheight = max(screen.offheight, self._settings["height"])

    @warning_in_python()
    def pose(self, state: Mapping[str, Array], values: Mapping[str, Array]) -> None:
        """Make `data` show one instance, which has these `values` of the model."""
        mujoco, model = mujoco_package(), self._model
        for name, value in values.items():
            owner, _, field = name.rpartition(".")
            setattr(operator.attrgetter(owner)(model) if owner else model, field, value)
        if values:
            extent, center = model.stat.extent, model.stat.center.copy()
            mujoco.mj_setConst(model, self.data)
            model.stat.extent, model.stat.center = extent, center  # They place the camera.
        for name, value in state.items():
            setattr(self.data, name, value)
        mujoco.mj_forward(model, self.data)

    @functools.cached_property
    def _renderer(self) -> Any:
        from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

        if (name := self._settings["camera_name"]) is not None:
            self._model.camera(name)  # Gymnasium takes an unknown name for the free camera.
        return MujocoRenderer(self._model, self.data, **self._settings)

    @warning_in_python()
    def image(self) -> Array:
        if self._renderer.viewer:
            self._renderer.viewer.make_context_current()  # Another may have drawn since.
            return self._renderer.render("rgb_array")
        try:
            return self._renderer.render("rgb_array")  # The first frame opens OpenGL.
        except (mujoco_package().FatalError, RuntimeError) as error:
            raise RuntimeError(
                "MuJoCo cannot draw. With no display, set the environment variable MUJOCO_GL=egl "
                f"before Python starts. The cause was: {error}"
            ) from error

    def close(self) -> None:
        if "_renderer" in vars(self):
            self._renderer.close()
