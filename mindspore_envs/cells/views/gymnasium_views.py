"""Our environments behind Gymnasium's two interfaces."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from mindspore_envs.cells.views.arrays import ArrayEnv, summed
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.spaces.layout import repeated


class _View:
    def __init__(self, arrays: ArrayEnv) -> None:
        self._arrays, self._env = arrays, arrays.env
        self.render_mode: str | None = "rgb_array" if arrays.render_mode == "rgb_array" else None
        modes = [self.render_mode] if self.render_mode else []
        self.metadata: dict[str, Any] = {"render_modes": modes, "render_fps": arrays.render_fps}

    def _observed(self, observation: Nest) -> Nest:
        """Return an observation as NumPy values of the space's own dtypes."""
        return map_leaves(_unwrapped, self._arrays.observed(observation), self._arrays.layout.nest)

    def _step(self, action: Nest) -> tuple[Any, ...]:
        """Step, and return the observation, the final one, the reward, two flags and the info.

        The two observations are only borrowed. The rest is the caller's to keep.
        """
        observation, reward, _, borrowed = self._arrays.step(action)
        final = borrowed["next_observation"]
        info = {
            key: value.copy() if type(value) is np.ndarray else map_leaves(np.array, value)
            for key, value in borrowed.items()
            if key != "next_observation"
        }
        if reward.ndim > self._env.batched:  # Gymnasium's reward is one number.
            info["rewards"] = reward.astype(float)
        flags = info.pop("terminated"), info.pop("truncated")
        return observation, final, summed(reward, int(self._env.batched)), *flags, info

    def render(self) -> Any:
        return self._env.render() if self.render_mode else None


def _unwrapped(array: Any, field: Any) -> Any:
    return array[()] if field.is_discrete else array


class EnvView(_View, gymnasium.Env[Any, Any]):
    def __init__(self, arrays: ArrayEnv) -> None:
        super().__init__(arrays)
        self.observation_space, self.action_space = arrays.spaces

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._env.seed(seed)
        return self._observed(self._env.reset(options=options or None)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        _, final, reward, terminated, truncated, info = self._step(action)
        return self._observed(final), float(reward), bool(terminated), bool(truncated), info

    def close(self) -> None:
        self._env.close()


class VectorView(_View, VectorEnv[Any, Any, Any]):
    honours_reset_mask = True

    def __init__(self, arrays: ArrayEnv) -> None:
        super().__init__(arrays)
        self.num_envs = self._env.num_envs
        self.single_observation_space, self.single_action_space = arrays.spaces
        self.observation_space, self.action_space = (
            repeated(space, self.num_envs) for space in arrays.spaces
        )
        mode = AutoresetMode.SAME_STEP if self._env.autoreset else AutoresetMode.DISABLED
        self.metadata["autoreset_mode"] = mode

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._env.seed(seed)
        options = dict(options or {})
        mask = options.pop("reset_mask", None)
        if mask is None:
            return self._observed(self._env.reset(options=options or None)), {}
        if options:
            raise ValueError("reset_mask cannot be given with other options.")
        return self._observed(self._env.reset_where(mask)), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, final, reward, terminated, truncated, info = self._step(actions)
        extra = _with_masks(info, np.ones(self.num_envs, bool))
        done = terminated | truncated
        if self._env.autoreset and done.any():
            finals = np.full(self.num_envs, None, object)
            rows = np.flatnonzero(done)
            ended = map_leaves(lambda column: column[rows], self._observed(final))
            for row, value in zip(rows, iterate(self.observation_space, ended), strict=True):
                finals[row] = value
            extra |= {"final_obs": finals, "_final_obs": done}
            extra |= {"final_info": _with_masks(info, done), "_final_info": done}
        return self._observed(observation), reward, terminated, truncated, extra

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each instance. As in Gymnasium, another attribute gives its values."""
        if name == "render":
            return tuple(self._env.render())
        try:
            return tuple(self._env.call(name, *args, **kwargs))
        except (TypeError, ValueError):
            if args or kwargs or any(map(callable, values := self._env.get_attr(name))):
                raise
            return tuple(values)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute. As in Gymnasium, a list or a tuple has a value for each instance."""
        if not isinstance(values, (list, tuple)):
            self._env.set_attr(name, values)
        elif len(values) == self.num_envs:
            self._env.set_attr(name, values, each=True)
        else:
            raise ValueError(
                f"A list has a value for each of the {self.num_envs} instances, and this one has "
                f"{len(values)}. To give each the whole list, pass [values] * {self.num_envs}."
            )

    def close_extras(self, **kwargs: Any) -> None:
        self._env.close()


def _with_masks(info: dict[str, Any], mask: Any) -> dict[str, Any]:
    values = {
        key: _with_masks(value, mask) if isinstance(value, dict) else value
        for key, value in info.items()
    }
    return values | {f"_{key}": mask for key in info}
