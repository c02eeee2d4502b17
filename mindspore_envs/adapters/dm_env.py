"""dm_env simulators, dm_control's among them."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from mindspore_envs.adapters.base import Adapter, Start, Step
from mindspore_envs.adapters.chain import layers_of
from mindspore_envs.core.nests import Nest
from mindspore_envs.spaces.field import GymSpace
from mindspore_envs.spaces.layout import unbounded

MARK = "observation_spec"


def fits(source: Any) -> bool:
    """Whether this is a dm_env. OpenSpiel and PySC2 have its methods too, but give bare shapes."""
    methods: list[Any] = [getattr(source, name, None) for name in (MARK, "action_spec")]
    return all(callable(method) and _is_spec(method()) for method in methods)


class DmEnv(Adapter):
    """The adapter of dm_env. Only dm_control, which has `physics`, can seed or render."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self._observation_spec, self._action_spec = source.observation_spec(), source.action_spec()
        self.observation_space = _space(self._observation_spec)
        self.action_space = _space(self._action_spec)
        reward_spec = source.reward_spec() if hasattr(source, "reward_spec") else None
        self._no_reward: Any = 0.0
        if np.prod(shape := getattr(reward_spec, "shape", ())) > 1:
            self.reward_space, self._no_reward = unbounded(np.float32, shape), np.zeros(shape)
        self._has_physics = hasattr(source, "physics")
        if self._has_physics:
            self.metadata = {"render_modes": ["rgb_array", "depth_array"]}
            self.render_mode = "rgb_array"
            self.render_kwargs: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        """Forward dm_control's attributes, which wrappers written for Shimmy's class read."""
        if not vars(self).get("_has_physics"):
            raise AttributeError(name)
        if name == "dt" and not hasattr(self.source, name):
            return self.source.control_timestep()
        return getattr(self.source, name)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        super().reset(seed=seed)
        if seed is not None and self._has_physics:
            self._seed_task(seed)
        timestep = self.source.reset()
        return _observed(self._observation_spec, timestep.observation), _info(timestep)

    def _seed_task(self, seed: int) -> None:
        """Seed dm_control's generator, which Composer's environment or the suite's task holds."""
        for layer in layers_of(self.source):
            if isinstance(getattr(layer, "random_state", None), np.random.RandomState):
                layer.random_state.seed(seed)
                return
            task = getattr(layer, "task", None)
            if isinstance(getattr(task, "random", None), np.random.RandomState):
                # Replaced, since a factory may have given all its tasks the same one.
                task._random = np.random.RandomState(seed)  # type: ignore[union-attr]
                return

    def step(self, action: Any) -> Step:
        timestep = self.source.step(_acted(self._action_spec, action))
        reward = self._no_reward if timestep.reward is None else timestep.reward
        if isinstance(reward, np.ndarray) and reward.size == 1:
            reward = reward.item()
        is_last = bool(timestep.last())
        is_cut = is_last and bool(np.any(timestep.discount))
        observation = _observed(self._observation_spec, timestep.observation)
        return observation, reward, is_last and not is_cut, is_cut, _info(timestep)

    def render(self) -> Any:
        if not self._has_physics:
            return super().render()
        depth = {"depth": True} if self.render_mode == "depth_array" else {}
        return self.source.physics.render(**depth, **self.render_kwargs)

    def close(self) -> None:
        if self._has_physics and hasattr(self.source.physics, "free"):
            self.source.physics.free()
        super().close()


def _info(timestep: Any) -> dict[str, Any]:
    return {"timestep.discount": timestep.discount, "timestep.step_type": timestep.step_type}


def _parts(spec: Any) -> Mapping[Any, Any] | None:
    if isinstance(spec, (tuple, list)):
        return dict(enumerate(spec))
    return spec if isinstance(spec, Mapping) else None


def _is_spec(spec: Any) -> bool:
    parts = _parts(spec)
    if parts is None:
        return hasattr(spec, "dtype") and hasattr(spec, "shape") and not hasattr(spec, "ndim")
    return all(map(_is_spec, parts.values()))


def _is_empty(spec: Any) -> bool:
    """Whether a spec has no elements, which no tensor can hold. Composer's walkers have such."""
    parts = _parts(spec)
    return 0 in spec.shape if parts is None else all(map(_is_empty, parts.values()))


def _space(spec: Any) -> GymSpace:
    parts = _parts(spec)
    if parts is not None:
        kept = {key: _space(part) for key, part in parts.items() if not _is_empty(part)}
        # Gymnasium sorts these keys, so a network fits Shimmy's id for the same task too.
        return spaces.Dict(kept) if isinstance(spec, Mapping) else spaces.Tuple(kept.values())
    if hasattr(spec, "num_values"):
        return spaces.Discrete(spec.num_values, dtype=spec.dtype)
    if hasattr(spec, "minimum"):
        low, high = (np.broadcast_to(bound, spec.shape) for bound in (spec.minimum, spec.maximum))
        return spaces.Box(low, high, spec.shape, spec.dtype)
    is_numeric = np.dtype(spec.dtype).kind in "biuf"
    return unbounded(spec.dtype, spec.shape) if is_numeric else gymnasium.Space()


def _observed(spec: Any, value: Any) -> Nest:
    """Convert an observation to arrays, leaving out its empty parts.

    A value that does not have its spec's structure is left for the engine to report.
    """
    parts, given = _parts(spec), _parts(value)
    if parts is None:
        return np.asarray(value)
    if given is None:
        return value
    kept = {
        key: _observed(parts[key], part) if key in parts else part
        for key, part in given.items()
        if key not in parts or not _is_empty(parts[key])
    }
    return kept if isinstance(value, Mapping) else tuple(kept.values())


def _acted(spec: Any, action: Nest) -> Any:
    """Return an action in the containers of its spec, with the empty parts put back."""
    parts = _parts(spec)
    if parts is None:
        return np.zeros(spec.shape, spec.dtype) if action is None else action
    if isinstance(spec, Mapping):
        return {key: _acted(part, (action or {}).get(key)) for key, part in parts.items()}
    given = iter(action or ())
    values = [_acted(part, None if _is_empty(part) else next(given)) for part in spec]
    return type(spec)(*values) if hasattr(spec, "_fields") else type(spec)(values)


adapt = DmEnv
