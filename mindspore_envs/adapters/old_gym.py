"""Gym, from before it became Gymnasium, and classes that only look like it."""

import inspect
from typing import Any

import gymnasium
from gymnasium import spaces
from gymnasium.utils.step_api_compatibility import convert_to_terminated_truncated_step_api

from mindspore_envs.adapters.base import Adapter, Start, Step
from mindspore_envs.spaces.field import GymSpace


class OldGym(Adapter):
    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.observation_space = _converted(source.observation_space)
        self.action_space = _converted(source.action_space)
        if "rgb_array" in getattr(source, "metadata", {}).get("render.modes", ()):
            self.render_mode = self.render_mode or "rgb_array"
        taken = inspect.signature(getattr(source, "unwrapped", source).reset).parameters
        self._takes_seed = "seed" in taken
        # Gym 0.22 to 0.25 take a seed, but give info only when asked.
        self._gives_info = self._takes_seed and "return_info" not in taken

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        super().reset(seed=seed)
        if self._takes_seed:
            start = self.source.reset(seed=seed, **{"options": options} if options else {})
        else:
            if seed is not None and hasattr(self.source, "seed"):
                self.source.seed(seed)
            start = self.source.reset(**options or {})
        return start if self._gives_info else (start, {})

    def step(self, action: Any) -> Step:
        result = self.source.step(action)
        if len(result) == 4:
            result = (*result[:3], dict(result[3] or {}))
        converted: Any = convert_to_terminated_truncated_step_api(result)
        return converted


def _converted(space: Any) -> GymSpace:
    if isinstance(space, gymnasium.Space):
        return space
    kinds = {base.__name__ for base in type(space).__mro__}
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if "Tuple" in kinds:
        return spaces.Tuple([_converted(part) for part in space.spaces])
    if "Dict" in kinds:
        return spaces.Dict([(key, _converted(part)) for key, part in space.spaces.items()])
    raise TypeError(
        f"The Gym space {space!r:.60} has no fixed tensor form. Encode it in a wrapper."
    )


adapt = OldGym
